"""Splits a corpus into train, dev and test files, or into folds."""

import math
import random
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from chaincrf.corpus.roles import role_of_name
from chaincrf.corpus.sentence import Corpus, Sentence, squeezed
from chaincrf.corpus.write import convert
from chaincrf.corpus.writers import FORMATS
from chaincrf.errors import InputError

Parts = Mapping[str, Sequence[int]]
"""For each file's name, without its suffix, the indices of its sentences."""


def train_dev_test(corpus: Corpus, dev: float, test: float, seed: int) -> Parts:
    if dev + test >= 1:
        raise InputError("The dev and test shares leave nothing to train on")
    shares = {x: y for x, y in {"train": 1 - dev - test, "dev": dev, "test": test}.items() if y}
    return dict(zip(shares, _deal(corpus, list(shares.values()), seed), strict=True))


def folds(corpus: Corpus, count: int, seed: int) -> Parts:
    parts: dict[str, list[int]] = {}
    for number, held in enumerate(_deal(corpus, [1 / count] * count, seed), 1):
        parts[f"fold-{number}/train"] = sorted({*range(len(corpus))}.difference(held))
        parts[f"fold-{number}/test"] = held
    return parts


def write_parts(corpus: Corpus, parts: Parts, folder: Path) -> Iterator[tuple[Path, int]]:
    """Write each part, and yield its path and its number of sentences."""
    format, suffix = corpus.format, Path(corpus.path.removesuffix(".gz")).suffix
    if format not in FORMATS:
        format, suffix = "jsonl", ".jsonl"
    if format in ("json", "jsonl") and corpus.scheme is None and "ner" in corpus.tasks:
        format, suffix = "spans", ".jsonl"  # Tags would move a span that cuts a token.
    paths = {name: folder / f"{name}{'.txt' if format == 'brat' else suffix}" for name in parts}
    if taken := [path for path in paths.values() if path.exists()]:
        raise InputError(f"{taken[0]} exists already. Choose another folder")
    for name, path in paths.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        convert(replace(corpus, sentences=tuple(corpus[n] for n in parts[name])), path, format)
        yield path, len(parts[name])


def _deal(corpus: Corpus, shares: Sequence[float], seed: int) -> list[list[int]]:
    """Deal out the groups by iterative stratification (Sechidis et al. 2011).

    Those with the rarest labels go first, each to the part that most lacks its rarest label.
    """
    groups = _groups(corpus)
    if len(groups) < len(shares):
        raise InputError(
            f"{corpus.path} has too few separate documents or texts for {len(shares)} parts: "
            f"{len(groups)}. Documents that share a text count as one"
        )
    random.Random(seed).shuffle(groups)
    labelled = [(group, Counter(x for n in group for x in _labels(corpus[n]))) for group in groups]
    totals = Counter(label for _, labels in labelled for label in labels.elements())
    sizes = [round(share * len(corpus), 6) for share in shares]
    parts: list[list[int]] = [[] for _ in shares]
    held = [Counter[str]() for _ in shares]

    def order(item: tuple[list[int], Counter[str]]) -> tuple[bool, float]:
        rarest = min(map(totals.__getitem__, item[1]), default=math.inf)
        return len(item[0]) < min(sizes), rarest

    for done, (group, labels) in enumerate(sorted(labelled, key=order)):
        room = [size - len(part) for size, part in zip(sizes, parts, strict=True)]
        choices = [n for n, part in enumerate(parts) if not part]
        if len(choices) < len(groups) - done:
            choices = [n for n, x in enumerate(room) if x >= len(group)] or [room.index(max(room))]
        rarest = min(labels, key=totals.__getitem__, default="")
        chosen = min(choices, key=lambda n: (held[n][rarest] / sizes[n], -room[n]))
        parts[chosen] += group
        held[chosen].update(labels)
    return [sorted(part) for part in parts]


def _labels(sentence: Sentence) -> list[str]:
    return [*(entity.type for entity in sentence.entities or ()), *(sentence.pos or ())]


def _groups(corpus: Corpus) -> list[list[int]]:
    """The sentences that must stay together, since they share a document or a text."""
    leaders = list(range(len(corpus)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    first: dict[object, int] = {}
    for index, sentence in enumerate(corpus):
        named = ((x, str(y)) for x, y in sentence.extra.items() if y not in (None, ""))
        keys: list[object] = [squeezed(sentence)]
        keys += [pair for pair in named if role_of_name(str(pair[0])) == "document"]
        if len(corpus.documents) > 1:
            keys.append(bisect(corpus.documents, index))
        for key in keys:
            leaders[leader(index)] = leader(first.setdefault(key, index))
    groups = defaultdict(list)
    for index in range(len(corpus)):
        groups[leader(index)].append(index)
    return list(groups.values())
