"""Turns the corpus's words into those that jieba's users expect. The model card lists the rules."""

import re
from collections.abc import Mapping, Sequence

Span = tuple[int, int]
Listed = Mapping[str, tuple[int, str]]
"""Each word of jieba's list, with its frequency and its tag."""

NOUNS = {"n", "ng", "nr", "nrt", "nrfg", "ns", "nt", "nz", "j", "vn", "b"}

_DIGIT = "[0-9０-９〇○零一二三四五六七八九十]"
_DATE = re.compile(f"{_DIGIT}{{4}}年|{_DIGIT}{{1,2}}月份?|(?<=月){_DIGIT}{{1,3}}[日号]")
_DASH_OR_DOTS = re.compile(r"—+|…+|\.{2,}")
_ADVERB_AND_HEAD = re.compile(
    "[不就都也而又却便竟更倒正真]是|不[能会想敢知]|[很太较最更][大小好快高低难强]"
)
_COUNTED = re.compile("[这那哪一二两三四五六七八九十几][个种次件位条家名年天]")
_LEAST_FOR_IDIOM, _LEAST_FOR_PAIR = 20, 50
_ABOVE_CHANCE = 30
"""Two characters are one word if the list has them together this much more often than by chance."""


class WordRules:
    def __init__(self, listed: Listed) -> None:
        self._listed, self._total = listed, sum(count for count, _ in listed.values())

    def apply(self, text: str, words: Sequence[Span], names: Mapping[Span, str]) -> list[Span]:
        """The words of a text by our rules, from the corpus's words and the types of its names."""
        done: list[Span] = []
        for start, stop in words:
            if _ADVERB_AND_HEAD.fullmatch(text, start, stop):
                done += [(start, start + 1), (start + 1, stop)]
                continue
            for count in (3, 2, 1):
                run = [*done[-count:], (start, stop)]
                if len(run) > count and self._is_one_word(text, run, names):
                    start, done = run[0][0], done[:-count]
                    break
            done.append((start, stop))
        return done

    def _is_one_word(self, text: str, run: list[Span], names: Mapping[Span, str]) -> bool:
        span = run[0][0], run[-1][1]
        whole, parts = text[slice(*span)], [text[start:stop] for start, stop in run]
        count, tag = self._listed.get(whole, (0, ""))
        if "".join(parts) != whole or _COUNTED.fullmatch(whole):
            return False
        if _DATE.fullmatch(text, *span) or _DASH_OR_DOTS.fullmatch(whole):
            return True
        if len(whole) == 4:
            is_name = span in names and (names[span] == "PER" or len(parts[-1]) == 1)
            return is_name or (tag == "i" and (count >= _LEAST_FOR_IDIOM or len(parts) > 2))
        if len(whole) == 3:
            return span in names or tag in NOUNS
        if len(whole) == 2:
            first, second = (self._listed.get(part, (1, ""))[0] for part in parts)
            is_tight = count * self._total >= _ABOVE_CHANCE * first * second
            return span in names or (
                is_tight and count >= _LEAST_FOR_PAIR and tag not in ("m", "s")
            )
        return False
