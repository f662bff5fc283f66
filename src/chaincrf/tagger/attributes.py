"""What is read off a single unit: its spelling, shape and affixes. Saved models depend on these."""

import re
from collections.abc import Callable, Sequence

_DIGIT = re.compile(r"\d")
_THIRD_ALIKE = re.compile(r"(.)(?=\1\1)", re.DOTALL)
_SECOND_ALIKE = re.compile(r"(.)(?=\1)", re.DOTALL)
_OUTLINE_LENGTH = 4
_AFFIXES = {
    **{f"prefix{length}": slice(length) for length in range(1, 5)},
    **{f"suffix{length}": slice(-length, None) for length in range(1, 5)},
}

ATTRIBUTES = ("form", "lower", "shape", "outline", *_AFFIXES)


class _Classes(dict[int, str]):
    """A table for `str.translate` that gives letters and digits their class, and keeps the rest."""

    def __missing__(self, point: int) -> str:
        character = chr(point)
        if character.isupper():
            kind = "X"
        elif character.islower():
            kind = "x"
        elif character.isdigit():
            kind = "d"
        elif character.isnumeric():  # Chinese numerals, fractions
            kind = "n"
        elif character.isalpha():  # scripts without case
            kind = "c"
        else:
            kind = character
        self[point] = kind
        return kind


_CLASSES = _Classes()


def describe(units: Sequence[str]) -> Callable[[str], Sequence[str]]:
    """A function from an attribute's name to its value for each unit.

    "McDonald's2" has the lower "mcdonald's0", the shape "XxXxx'xd" and the outline "XxXx". Affixes
    are cut from the lower form.
    """
    lower = [unit.lower() if unit.isalpha() else _DIGIT.sub("0", unit.lower()) for unit in units]
    classes = [unit.translate(_CLASSES) for unit in units]

    def values(attribute: str) -> Sequence[str]:
        if attribute == "form":
            return units
        if attribute == "lower":
            return lower
        if attribute in _AFFIXES:
            cut = _AFFIXES[attribute]
            return [unit[cut] for unit in lower]
        squeeze = _shape if attribute == "shape" else _outline
        squeezed = {kinds: squeeze(kinds) for kinds in set(classes)}
        return [squeezed[kinds] for kinds in classes]

    return values


def _shape(classes: str) -> str:
    return _THIRD_ALIKE.sub("", classes)


def _outline(classes: str) -> str:
    return _SECOND_ALIKE.sub("", classes)[:_OUTLINE_LENGTH]
