"""A small, noisy corpus with every kind of value, and both packages' models of it."""

import random

import pycrfsuite
import pytest

from chaincrf import crfsuite

LABELS = ["O", "B-人", "I-人", "B-LOC", "I-LOC"]


def sequences(count=60, seed=0):
    rng, X, y = random.Random(seed), [], []
    for _ in range(count):
        labels = []
        for _ in range(rng.randint(1, 5)):
            kind = rng.choice(["", "", "人", "LOC"])
            labels += [f"B-{kind}", *[f"I-{kind}"] * rng.randint(0, 2)] if kind else ["O"]
        X.append(
            [token(rng, label if rng.random() < 0.8 else rng.choice(LABELS)) for label in labels]
        )
        y.append(labels)
    return X, y


def token(rng, label):
    return {
        "bias": 1,
        "word": f"{label}{rng.randrange(6)}",
        "rare": "x" * rng.randrange(40),
        "inside": label[0] == "I",
        "noise": rng.gauss(0, 1),
        "near": {"kind": label[2:], "marks": rng.sample("abcde", 2)},
    }


def train(package, path, algorithm=None, params=None, data=None):
    trainer = package.Trainer(algorithm, params, verbose=False)
    for xseq, yseq in zip(*(data or sequences()), strict=True):
        trainer.append(xseq, yseq)
    trainer.train(str(path))
    return trainer


def opened(package, path):
    tagger = package.Tagger()
    tagger.open(str(path))
    return tagger


def weights(path):
    info = opened(crfsuite, path).info()
    return info.state_features | {("from", *pair): x for pair, x in info.transitions.items()}


def assert_same_weights(found, expected, within=1e-3):
    every = dict.fromkeys([*found, *expected], 0)
    assert every | found == pytest.approx(every | expected, abs=within)


both = pytest.mark.parametrize("package", [crfsuite, pycrfsuite], ids=["ours", "theirs"])
