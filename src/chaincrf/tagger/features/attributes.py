"""A unit's attributes: its spelling, shape and affixes. Saved models need them never to change."""

import re
from collections.abc import Callable, Sequence

_DIGIT = re.compile(r"\d")
_THIRD_ALIKE = re.compile(r"(.)(?=\1\1)", re.DOTALL)
_SECOND_ALIKE = re.compile(r"(.)(?=\1)", re.DOTALL)
# The Han characters that are numeric in Python 3.11. From 3.13 on there are more, such as 京.
_HAN_NUMERALS = (
    "㐅㒃㠪㭍一七万三九二五亖亿什仟仨伍佰億兆兩八六十千卄卅卌叁"
    "参參叄四壱壹幺廾廿弌弍弎弐拾捌柒漆玖百肆萬貮貳贰阡陆陌陸零"
    "\uf96b\uf973\uf978\uf9b2\uf9d1\uf9d3\uf9fd"
    "\U00020001\U00020064\U000200e2\U00020121\U0002092a\U00020983\U0002098c\U0002099c"
    "\U00020aea\U00020afd\U00020b19\U00022390\U00022998\U00023b1b\U0002626d\U0002f890"
)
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
        elif character in _HAN_NUMERALS or (character.isnumeric() and not character.isalpha()):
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
