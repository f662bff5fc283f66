"""The layer on the batches that real use brings, beside pytorch-crf and a softmax.

Usage: python benchmarks/realistic.py [--data DATA] [--tagger FOLDER FILE]... [--rounds N]

With DATA, the folder of corpora, it adds batches with their sentences' lengths. Each --tagger adds
the scores that a trained tagger gives to a labelled file.
"""

import argparse
import copy
import random
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import torch
from baseline import corpus_file
from problem import Job, Problem
from timing import duration, medians, print_header, print_machine, print_row
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from chaincrf import CRF, Tagger
from chaincrf.corpus import read
from chaincrf.torch import native

BATCH, BATCHES = 32, 8
# The corpus, its tag count as the tagger trains on it, and whether its unit is the character.
CORPORA = [("uner_zh_gsdsimp", 13, True), ("ud_en_ewt", 17, False), ("wnut17", 25, False)]
Case = tuple[str, list[Problem]]


def shuffled_batches(items: list) -> list[list]:
    chosen = random.Random(0).sample(items, BATCH * BATCHES)
    return [chosen[first : first + BATCH] for first in range(0, len(chosen), BATCH)]


def padded(lengths: list[int], num_tags: int) -> Problem:
    p = Problem(len(lengths), max(lengths), num_tags)
    p.mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    return p


def shapes() -> Iterator[Case]:
    for shape in [(32, 128, 73), (4, 128, 17), (1, 100_000, 17)]:
        if shape[2] != 73:
            yield Problem(*shape).name, [Problem(*shape)]
        p = Problem(*shape)
        p.constrain()
        yield f"{p.name}, BIOES constraints", [p]


def real_lengths(data: Path) -> Iterator[Case]:
    for corpus, num_tags, by_character in CORPORA:
        lengths = [
            len("".join(sentence.tokens)) if by_character else len(sentence.tokens)
            for sentence in read(corpus_file(data, corpus, "train"))
        ]
        batches = [padded(some, num_tags) for some in shuffled_batches(lengths)]
        yield f"lengths of {corpus}, {num_tags} tags", batches


def trained(folder: Path, file: Path) -> Iterator[Case]:
    """Each head's own layer and emissions, with the best paths for gold tags."""
    rows: dict[CRF, list[Tensor]] = {}
    distribution = CRF.distribution

    def record(crf: CRF, emissions: Tensor, mask: Tensor, **options: Tensor) -> object:
        rows.setdefault(crf, []).extend(e[on] for e, on in zip(emissions, mask, strict=True))
        return distribution(crf, emissions, mask, **options)

    with mock.patch.object(CRF, "distribution", record):
        Tagger.load(folder, device="cpu").evaluate(file)
    for crf, emissions in rows.items():
        batches = []
        for some in shuffled_batches(emissions):
            p = padded([len(row) for row in some], crf.num_tags)
            p.crf = copy.deepcopy(crf).requires_grad_()
            p.peer.load_state_dict(crf.state_dict())
            p.emissions = pad_sequence(some, batch_first=True).clone().requires_grad_()
            p.tags = p.crf.distribution(p.emissions, p.mask).viterbi().tags.clamp(min=0)
            batches.append(p)
        yield f"scores of trained {folder.name}, {crf.num_tags} tags", batches


def in_turn(jobs: list[Job]) -> Job:
    return lambda: [job() for job in jobs]


def measure(name: str, batches: list[Problem], rounds: int) -> None:
    jobs = {
        "ours": in_turn([p.ours() for p in batches]),
        "softmax": in_turn([p.softmax() for p in batches]),
        "decode": in_turn([p.decode(p.crf) for p in batches]),
    }
    # pytorch-crf's backward pass is quadratic in the length: the longest row would take an hour.
    if with_peer := batches[0].mask.shape[1] <= 1000:
        jobs["peer"] = in_turn([p.pytorch_crf() for p in batches])
        jobs["peer decode"] = in_turn([p.decode(p.peer) for p in batches])
    before = native.default().rows_in_double()
    jobs["ours"]()
    slow = native.default().rows_in_double() - before
    t = medians(jobs, rounds)
    print_row([
        name, duration(t["ours"] / len(batches)), f"{t['ours'] / t['softmax']:.2f}",
        f"{t['peer'] / t['ours']:.0f}" if with_peer else "", duration(t["decode"] / len(batches)),
        f"{t['peer decode'] / t['decode']:.0f}" if with_peer else "",
        f"{slow} of {sum(len(p.mask) for p in batches)}",
    ])  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--tagger", nargs=2, type=Path, action="append", default=[])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print_machine()
    print_header(
        "Realistic batches", "batch", "loss and backward", "softmaxes",
        "times faster than pytorch-crf", "`decode`", "times faster", "rows off the fast path",
    )  # fmt: skip
    groups = [shapes(), *([real_lengths(options.data)] if options.data else [])]
    for group in [*groups, *(trained(*pair) for pair in options.tagger)]:
        for name, batches in group:
            measure(name, batches, options.rounds)


if __name__ == "__main__":
    main()
