"""The forms that a token's features may take, and the attributes that they stand for.

csrc/sparse/tokens.cpp reads tokens that are *plain*: made only of Python's own dicts, lists,
strings, bytes and numbers, and of the types that native.py lists, such as NumPy's. `as_plain`
converts all others, and names what is wrong with a bad one.
"""

from array import array
from collections.abc import Iterable, Mapping, Set
from itertools import pairwise
from numbers import Number
from typing import Any

from chaincrf.crfsuite.native import Attributes, parts_of

_TEXT = str | bytes | bytearray
_MAX_DEPTH = 64  # of nested dicts, as in csrc/sparse/tokens.cpp
ASK_FOR_SEQUENCES = (
    "A CRF needs sequences: X is a list of sequences, each a list of tokens, and each token a dict "
    "of features. A row of numbers goes in that dict, as in X = [[{'vector': row}, ...], ...]"
)


class ItemSequence:
    """The features of each token of one sequence.

    A token is a list of names, each of weight 1, or a dict. In a dict, a number or bool is the
    weight of its key, and a string makes the name `key:value`. A list or array of numbers gives the
    weights of `key:0`, `key:1` and so on. A nested dict, or a list or set of names, puts `key:`
    before each of its own names.
    """

    def __init__(self, pyseq: Iterable[Any]) -> None:
        self._items = as_plain(as_list(pyseq))

    def items(self) -> list[dict[str, float]]:
        """For each token, a dict from name to weight. A repeated name's weights add up."""
        items: list[dict[str, float]] = [{} for _ in self._items]
        for position, name, weight in attributes_of(self._items):
            items[position][name] = items[position].get(name, 0.0) + weight
        return items

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"<ItemSequence of size {len(self)}>"


def as_list(xseq: Any) -> list[Any]:
    """The tokens in a new list, whose length no other code can change."""
    if type(xseq) is list:
        return xseq[:]
    if isinstance(xseq, Mapping | Number):
        raise TypeError(f"got one {type(xseq).__name__} for a sequence. {ASK_FOR_SEQUENCES}")
    return list(xseq._items if isinstance(xseq, ItemSequence) else xseq)


def as_plain(tokens: list[Any]) -> list[Any]:
    """A plain copy of the tokens."""
    copies = []
    for position, token in enumerate(tokens):
        if isinstance(token, Number):
            raise TypeError(f"token {position} is the number {token}. {ASK_FOR_SEQUENCES}")
        try:
            copies.append(_plain_group(token, 0))
        except TypeError as error:
            raise TypeError(f"the features of token {position} cannot be read: {error}") from None
    return copies


def as_text(text: object) -> str:
    """An exact `str`, from a string or from UTF-8."""
    plain = _plain_text(text)
    return plain.decode() if isinstance(plain, bytes) else plain


def decode_name(name: bytes) -> str:
    """An attribute's name as text. Bytes that are not UTF-8 become surrogates, as in file names."""
    return name.decode(errors="surrogateescape")


def attributes_of(tokens: list[Any]) -> list[tuple[int, str, float]]:
    """The token's position, the name and the weight of each attribute of plain tokens."""
    table = Attributes()
    firsts, weights, numbers = parts_of(table.read(tokens, must_be_finite=False), len(tokens))
    names = list(map(decode_name, table.names().split()))
    return [
        (position, names[numbers[n]], weights[n])
        for position, bounds in enumerate(pairwise(firsts))
        for n in range(*bounds)
    ]


def _plain_group(group: Any, depth: int) -> Any:
    if depth > _MAX_DEPTH:
        raise TypeError(f"they are nested more than {_MAX_DEPTH} deep")
    if isinstance(group, (dict, Mapping)):
        return {_plain_text(key): _plain_value(key, value, depth) for key, value in group.items()}
    if _is_vector(names := list(group)):
        raise TypeError(f"expected names, got {names!r:.60}. {ASK_FOR_SEQUENCES}")
    names = list(map(_plain_text, names))
    # A set's order changes from process to process, and the model's would with it.
    return sorted(names, key=_encode) if isinstance(group, Set) else names


def _plain_value(key: object, value: Any, depth: int) -> Any:
    if type(value) is str:  # the usual values first, for speed
        return _plain_text(value)
    if type(value) in (float, bool, int):
        return float(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, _TEXT):
        return _plain_text(value)
    is_vector = _is_vector(value)
    if not is_vector and isinstance(value, (dict, list, tuple, Mapping, Set)):
        return _plain_group(value, depth + 1)
    try:
        return array("d", value).tolist() if is_vector else float(value)
    except TypeError:
        kinds = "a number, a string, a dict, or a list of only numbers or only strings"
        raise TypeError(f"{key!r} must be {kinds}, got {value!r:.60}") from None


def _plain_text(text: object) -> str | bytes:
    if type(text) is str and text.isascii():
        return text
    if isinstance(text, str):
        return str.encode(text).decode()  # half of a surrogate pair fails here
    if isinstance(text, bytes | bytearray):
        return bytes(memoryview(text))
    raise TypeError(f"expected a string, got {text!r:.60}")


def _is_vector(value: object) -> bool:
    return isinstance(value, (list, tuple)) and len(value) > 0 and not isinstance(value[0], _TEXT)


def _encode(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text
