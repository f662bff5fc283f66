"""The layer on the batches that real use brings, beside pytorch-crf and a softmax.

Usage: python benchmarks/realistic.py [--data DATA] [--tagger FOLDER FILE]... [--rounds N]

With DATA, the folder of corpora, it adds batches with their sentences' lengths, and the scores of
three models with many tags, which take a minute to train. Each --tagger adds the scores that a
trained tagger gives to a labelled file.
"""

import argparse
import random
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from unittest import mock

import torch
from baseline import corpus_file
from joint_labels import JointTagger, read_words
from problem import Job, Problem
from timing import duration, medians, print_header, print_machine, print_row, warm_up
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from chaincrf import CRF, Tagger
from chaincrf.corpus import read
from chaincrf.numpy import LinearChain
from chaincrf.torch import native

BATCH, BATCHES = 32, 8
# The corpus, its tag count as the tagger trains on it, and whether its unit is the character.
CORPORA = [("uner_zh_gsdsimp", 13, True), ("ud_en_ewt", 17, False), ("wnut17", 25, False)]
TREEBANK = "ud_zh_gsd_r1.4/zh-ud-{}.conllu"
WEIGHTS = ("transitions", "start_transitions", "end_transitions")
# Beyond these, pytorch-crf takes minutes or hours. Its backward pass is quadratic in the length.
MOST_PEER_LENGTH, MOST_PEER_TAGS = 1000, 73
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


def with_scores(crf: CRF, rows: list[Tensor]) -> list[Problem]:
    """Batches of a layer's own emissions, with the best paths for gold tags.

    They are sorted by length, so that the softmax does not pay for much padding.
    """
    chosen, batches = sorted(chain(*shuffled_batches(rows)), key=len), []
    for first in range(0, len(chosen), BATCH):
        some = chosen[first : first + BATCH]
        p = padded([len(row) for row in some], crf.num_tags)
        p.crf = crf
        p.peer.load_state_dict(crf.state_dict())
        p.emissions = pad_sequence(some, batch_first=True).detach().requires_grad_()
        p.tags = crf.distribution(p.emissions, p.mask).viterbi().tags.clamp(min=0)
        batches.append(p)
    return batches


def trained(folder: Path, file: Path) -> Iterator[Case]:
    """The scores of each of a tagger's heads. Asked for entropy, it makes a chain of them."""
    tagger, texts = Tagger.load(folder, device="cpu"), [sentence.text for sentence in read(file)]
    make = LinearChain.__init__
    with mock.patch.object(LinearChain, "__init__", autospec=True, side_effect=make) as made:
        tagger.tag(texts, entropy=True)
    if not made.called:
        raise SystemExit(f"{folder} gave no scores: it must have a built-in encoder")
    heads: dict[bytes, tuple[CRF, list[Tensor]]] = {}
    for (_, emissions, *weights), options in made.call_args_list:
        crf = CRF(emissions.shape[2], batch_first=True)
        crf.load_state_dict(dict(zip(WEIGHTS, map(torch.tensor, weights), strict=True)))
        _, rows = heads.setdefault(weights[0].tobytes(), (crf, []))
        rows += [torch.tensor(e[on]) for e, on in zip(emissions, options["mask"], strict=True)]
    for crf, rows in heads.values():
        yield f"scores of trained {folder.name}, {crf.num_tags} tags", with_scores(crf, rows)


def joint_labels(data: Path) -> Iterator[Case]:
    """The scores that taggers with many tags, trained here, give to sentences new to them."""
    train, test = (read_words(data / TREEBANK.format(split)) for split in ("train", "test"))
    for num_types in (18, 66, 250):
        model = JointTagger(train, num_types)
        model.fit(train)
        with torch.no_grad():
            rows = [model([model.encode(sentence)])[0][0] for sentence in test]
        yield f"scores of joint labels, {model.crf.num_tags} tags", with_scores(model.crf, rows)


def in_turn(jobs: list[Job]) -> Job:
    return lambda: [job() for job in jobs]


def measure(name: str, batches: list[Problem], options: argparse.Namespace) -> None:
    jobs = {
        "ours": in_turn([p.ours() for p in batches]),
        "softmax": in_turn([p.softmax() for p in batches]),
        "decode": in_turn([p.decode(p.crf) for p in batches]),
    }
    _, length, num_tags = batches[0].emissions.shape
    if with_peer := options.peer and length <= MOST_PEER_LENGTH and num_tags <= MOST_PEER_TAGS:
        jobs["peer"] = in_turn([p.pytorch_crf() for p in batches])
        jobs["peer decode"] = in_turn([p.decode(p.peer) for p in batches])
    before = native.default().rows_in_double()
    jobs["ours"]()
    slow = native.default().rows_in_double() - before
    t = medians(jobs, options.rounds)
    print_row([
        name, duration(t["ours"] / len(batches)), f"{t['ours'] / t['softmax']:.2f}",
        f"{t['peer'] / t['ours']:.0f}" if with_peer else "", duration(t["decode"] / len(batches)),
        f"{t['decode'] / t['softmax']:.2f}",
        f"{t['peer decode'] / t['decode']:.0f}" if with_peer else "",
        f"{slow} of {sum(len(p.mask) for p in batches)}",
    ])  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--tagger", nargs=2, type=Path, action="append", default=[])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--no-peer", dest="peer", action="store_false", help="skip pytorch-crf")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print_machine()
    warm_up()
    print_header(
        "Realistic batches", "batch", "loss and backward", "softmaxes",
        "times faster than pytorch-crf", "`decode`", "softmaxes", "times faster",
        "rows off the fast path",
    )  # fmt: skip
    groups = [shapes(), *(trained(*pair) for pair in options.tagger)]
    if options.data:
        groups += [real_lengths(options.data), joint_labels(options.data)]
    for name, batches in chain(*groups):
        measure(name, batches, options)


if __name__ == "__main__":
    main()
