"""Learns where a corpus cuts words unlike the fixed tokeniser, and cuts raw text as it does.

Text is taken apart into runs of letters, runs of digits and single signs. A rule says whether to
cut at the gap between two of those, from what stands on each side. Its context is written like
`l' || W`, with `|` where the fixed tokeniser cuts, `||` where it does not, and `_kind`'s capitals.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

from chaincrf.tagger.text.rarity import common
from chaincrf.text.graphemes import joints
from chaincrf.text.tokens import Offsets, addresses, is_unspaced, tokenize

Contexts = tuple[str, str, str, str]
"""Four ways to write a gap: both sides by kind, the right spelt out, the left, and both."""

_LEAST_RATIO = 2
"""A rule is kept if it corrects more than this many gaps for each one that it breaks."""
_RUNS_KEPT = 2**16
_PIECE = re.compile(r"[^\W\d_]+|\d+|.")
_MAY_BE_UNSPACED = re.compile("[^\0-\u0dff\u1e00-\u1fff\uac00-\ud7a3]")
_DIGIT = re.compile("[1-9]")
_RUN = re.compile(r"\S+")
_ATTACHED_LEFT = ",.;:!?"
_ANY_WORD = "zzzz"
"""Stands for any longer word. No abbreviation that the fixed tokeniser knows is longer."""


class Cutter:
    """A tokeniser: the fixed one, corrected by rules from contexts to whether to cut there."""

    def __init__(self, rules: Mapping[str, bool]) -> None:
        self._rules = rules
        self.joins = {tuple(context.split()) for context in rules if "|" not in context}
        """The pairs of syllables that belong to one word, though a space stands between them."""
        self._spelt = {word for context in rules for word in _PIECE.findall(context)}
        self._cut_run = lru_cache(_RUNS_KEPT)(self._words_of_run)

    def __call__(self, text: str) -> Offsets:
        words, after = [], 0
        for run in text.split():
            first = text.find(run, after)
            after = first + len(run)
            if run.isalpha() and run.isascii():
                words.append((first, after))
            else:
                for start, stop in self._cut_run(run):
                    words.append((first + start, first + stop))
        return tuple(self._joined(text, words) if self.joins else words)

    def _words_of_run(self, run: str) -> Offsets:
        if _is_plain(run):
            return ((0, len(run)),)
        # Share the cache among numbers of one shape, and among words that no rule names.
        if (zeros := _DIGIT.sub("0", run)) != run:
            return self._cut_run(zeros)
        word = run.rstrip(_ATTACHED_LEFT)
        extra = len(word) - len(_ANY_WORD)
        if extra > 0 and _is_plain(word) and word.lower() not in self._spelt:
            alike = self._cut_run(_ANY_WORD + run[len(word) :])
            return tuple([(start and start + extra, stop + extra) for start, stop in alike])
        cuts = {start for start, _ in tokenize(run)}
        for at, is_cut, contexts in _gaps(run, cuts.copy()):
            if _decide(self._rules, contexts, is_cut):
                cuts.add(at)
            else:
                cuts.discard(at)
        return tuple(pairwise([*sorted(cuts), len(run)]))

    def _joined(self, text: str, words: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Join the words that the corpus has as one with a space inside, as Vietnamese does."""
        joined = words[:1]
        for (a, b), (c, d) in pairwise(words):
            if text[b:c] == " " and (text[a:b].lower(), text[c:d].lower()) in self.joins:
                c = joined.pop()[0]
            joined.append((c, d))
        return joined


def learn_cuts(texts: Sequence[tuple[str, Offsets]]) -> dict[str, bool]:
    """A `Cutter`'s rules, from texts in the normal form and their words. None has a rare word."""
    texts = [(text, words) for text, words in texts if not is_unspaced(text)]
    sentences = [[text[start:stop] for start, stop in words] for text, words in texts]
    if not any(b == c for _, words in texts for (_, b), (c, _) in pairwise(words)):
        texts = [*map(_likely_text, sentences)]
    # For each gap: its sentence, its contexts, whether the corpus cuts there, and whether we do.
    gaps: list[tuple[int, Contexts, bool, bool]] = []
    of_run = lru_cache(_RUNS_KEPT)(lambda run: [*_gaps(run, {x for x, _ in tokenize(run)})])
    for number, (text, words) in enumerate(texts):
        edges = {edge for word in words for edge in word}
        for found in _RUN.finditer(text):
            if not found[0].isalpha():
                gaps += [
                    (number, c, found.start() + at in edges, x) for at, x, c in of_run(found[0])
                ]
    rules: dict[str, bool] = {}
    for level in range(4):
        votes = [(n, c[level], cut, cut != _decide(rules, c, ours)) for n, c, cut, ours in gaps]
        rules |= _winners(sentences, votes)
    if any(" " in word for sentence in sentences for word in sentence):
        rules |= _winners(sentences, _spaces(sentences))
    return rules


def _winners(
    sentences: Sequence[Sequence[str]], votes: Iterable[tuple[int, str, bool, bool]]
) -> dict[str, bool]:
    """The rules that correct enough gaps, in at least two distinct sentences.

    A vote has a sentence's index, a context, whether the corpus cuts there, and whether we differ.
    """
    mended, right = Counter[tuple[str, bool]](), Counter[tuple[str, bool]]()
    held = defaultdict(list)
    for number, context, cut, is_wrong in votes:
        (mended if is_wrong else right)[context, cut] += 1
        if is_wrong:
            held[number].append((context, cut))
    found = common([sentences[number] for number in held], held.values())
    return {x: cut for x, cut in sorted(found) if mended[x, cut] > _LEAST_RATIO * right[x, not cut]}


def _spaces(sentences: Sequence[Sequence[str]]) -> Iterator[tuple[int, str, bool, bool]]:
    """A vote for each space between two runs of letters."""
    for number, sentence in enumerate(sentences):
        parts = [(n, x) for n, word in enumerate(sentence) for x in word.lower().split()]
        for (word, left), (other, right) in pairwise(parts):
            if left.isalpha() and right.isalpha():
                yield number, f"{left} {right}", word != other, word == other


def _is_plain(run: str) -> bool:
    """Whether it is all letters, of scripts that are written with spaces."""
    return run.isalpha() and (run.isascii() or not _MAY_BE_UNSPACED.search(run))


def _likely_text(words: Sequence[str]) -> tuple[str, Offsets]:
    """A likely text for a file that gives only words: signs touch the words beside them."""
    text, offsets = "", []
    for before, word in pairwise(["", *words]):
        if before[-1:] in _ATTACHED_LEFT or (before[-1:] + word[0]).isalnum():
            text += "" if word.lower() == "n't" else " "
        offsets.append((len(text), len(text := text + word)))
    return text, tuple(offsets)


def _gaps(run: str, cuts: set[int]) -> Iterator[tuple[int, bool, Contexts]]:
    """Each gap in a run with no space: its offset, whether it is among `cuts`, and its contexts."""
    edges = cuts.union(piece.end() for piece in _PIECE.finditer(run)).difference(joints(run))
    for start, stop in addresses(run):
        edges.difference_update(range(start + 1, stop))
    places = sorted(edges)
    spelt = ["", *(run[start:stop].lower() for start, stop in pairwise(places)), ""]
    kinds = [*map(_kind, spelt)]
    spelt = [
        kind if kind in ("N", "X") else piece for piece, kind in zip(spelt, kinds, strict=True)
    ]
    for n, at in enumerate(places[1:-1], 1):
        sign = " | " if at in cuts else " || "
        # A sign is taken together with the word or number beyond it.
        first = n - (kinds[n - 1].isalpha() and not kinds[n].isalpha())
        last = n + 2 + (kinds[n + 2].isalpha() and not kinds[n + 1].isalpha())
        left_kind, left = "".join(kinds[first : n + 1]) + sign, "".join(spelt[first : n + 1]) + sign
        right_kind, right = "".join(kinds[n + 1 : last]), "".join(spelt[n + 1 : last])
        contexts = left_kind + right_kind, left_kind + right, left + right_kind, left + right
        yield at, at in cuts, contexts


def _kind(piece: str) -> str:
    """N for a number, L for a letter, W for a word, X for an address, and a sign for itself."""
    if piece.isdigit():
        return "N"
    if len(piece) <= 1:
        return "L" if piece.isalpha() else piece
    return "W" if piece[0].isalpha() and not addresses(piece) else "X"


def _decide(rules: Mapping[str, bool], contexts: Contexts, default: bool) -> bool:
    """The most specific rule's answer."""
    for context in reversed(contexts):
        if context in rules:
            return rules[context]
    return default
