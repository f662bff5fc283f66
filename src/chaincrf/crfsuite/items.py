"""From a token's features, in any of python-crfsuite's forms, to its attributes."""

from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import repeat
from typing import Any

Item = dict[str, float]


class ItemSequence:
    """The features of each token of one sequence.

    A token is a list of names, each of weight 1, or a dict. In a dict, a number or bool is the
    weight of its key, and a string makes the name `key:value`. A nested dict, list or set puts
    `key:` before each of its own names.
    """

    def __init__(self, pyseq: Iterable[Any]) -> None:
        self._items: list[Item] = flattened(pyseq)

    def items(self) -> list[Item]:
        """For each token, a dict from name to weight. A repeated name's weights add up."""
        return [dict(item) for item in self._items]

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"<ItemSequence of size {len(self)}>"


def as_list(xseq: Any) -> list[Any]:
    if type(xseq) is list:
        return xseq
    if isinstance(xseq, Mapping):
        raise TypeError("a sequence is a list with the features of each token, got one dict")
    return xseq._items if isinstance(xseq, ItemSequence) else list(xseq)


def flattened(xseq: Iterable[Any]) -> list[Item]:
    items = []
    for position, token in enumerate(as_list(xseq)):
        item: Item = {}
        try:
            for name, weight in _attributes(token, ""):
                name = name.partition("\0")[0]  # as in CRFsuite
                item[name] = item.get(name, 0.0) + weight
        except TypeError as error:
            raise TypeError(f"the features of token {position} cannot be read: {error}") from None
        items.append(item)
    return items


def as_text(name: object) -> str:
    if isinstance(name, bytes):
        return name.decode()
    if not isinstance(name, str):
        raise TypeError(f"expected a string, got {name!r:.60}")
    return name.encode().decode()  # half of a surrogate pair fails here


def _attributes(group: Any, prefix: str) -> Iterator[tuple[str, float]]:
    if not isinstance(group, Mapping):
        names = [prefix + as_text(name) for name in group]
        # A set's order changes from process to process, and the model's would with it.
        yield from zip(sorted(names) if isinstance(group, Set) else names, repeat(1.0))
        return
    for key, value in group.items():
        name = prefix + as_text(key)
        if isinstance(value, str | bytes):
            yield f"{name}:{as_text(value)}", 1.0
        elif isinstance(value, Mapping | list | tuple | set | frozenset):
            yield from _attributes(value, f"{name}:")
        else:
            try:
                weight = float(value)
            except TypeError:
                kinds = "a number, a string, or a dict, list or set"
                raise TypeError(f"{name!r} must be {kinds}, got {value!r:.60}") from None
            yield name, weight
