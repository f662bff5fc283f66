"""Features and model files mean the same in both packages."""

import random
import struct
import tracemalloc
from collections import OrderedDict

import numpy as np
import pycrfsuite
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chaincrf import crfsuite
from chaincrf.crfsuite import model_file
from chaincrf.crfsuite.dataset import Dataset
from tests.crfsuite.corpus import LABELS, both, opened, sequences, train

FORMS = [
    {"a": "b", "n": {"x": 1, "y": "z", "l": ["p", "q"]}, "s": {"u"}, "t": True, b"by": b"te"},
    ["k", b"j", "é北😀"],
    ("m",),
    OrderedDict(a=np.float32(2), b=np.str_("q"), c=np.bool_(True), d={}, f=False),
    {"cut\0here": 2.5},
    {},
]


def test_every_form_of_feature_gives_the_same_attributes():
    ours = crfsuite.ItemSequence(iter(FORMS))
    assert ours.items() == pycrfsuite.ItemSequence(FORMS).items()
    assert repr(crfsuite.ItemSequence(ours)) == "<ItemSequence of size 6>"
    assert "".join(crfsuite.ItemSequence([set("fedcba")]).items()[0]) == "abcdef"


NAMES = st.text("ab:\0é北😀", max_size=20)
TOKENS = st.recursive(
    st.lists(NAMES, max_size=3),
    lambda inner: st.dictionaries(
        NAMES, NAMES | st.booleans() | st.integers(-9, 9) | inner, max_size=4
    ),
)


@given(st.lists(TOKENS, max_size=4))
def test_the_native_reader_agrees_with_the_python_one(tokens):
    data = Dataset()
    data.append(tokens, ["O"] * len(tokens))
    names, found = data.attributes.names().decoded(), [{} for _ in tokens]
    for item, first, stop in zip(found, data.firsts, data.firsts[1:], strict=False):
        for number, value in zip(
            data._attributes[first:stop], data.values[first:stop], strict=True
        ):
            item[names[number]] = item.get(names[number], 0) + value
    assert found == crfsuite.ItemSequence(tokens).items()


@pytest.mark.parametrize(
    ("token", "error", "message"),
    [
        ({"a": None}, TypeError, "token 1 .* 'a' must be a number"),
        ({1: 1}, TypeError, "expected a string, got 1"),
        (None, TypeError, "token 1"),
        ({"a": "\ud800"}, ValueError, "surrogates"),
        ({"\ud800": 1}, ValueError, "surrogates"),
        ({"a": 10**400}, OverflowError, "too large"),
    ],
)
def test_a_feature_that_cannot_be_read_is_named_and_adds_nothing(token, error, message):
    trainer = crfsuite.Trainer()
    with pytest.raises(error, match=message):
        trainer.append([["fine"], token], ["P", "Q"])
    assert not trainer._data.labels and not trainer._data.label_names


@both
def test_a_model_of_either_gives_the_same_in_both(native_backend, package, tmp_path):
    X, y = sequences()
    train(package, tmp_path / "model", None, {"c1": 0.05}, ([*X, FORMS * 900], [*y, LABELS * 1080]))
    ours, theirs = (opened(x, tmp_path / "model") for x in (crfsuite, pycrfsuite))
    assert ours.labels() == theirs.labels()
    for xseq, yseq in [*zip(*sequences(30, seed=1), strict=True), (FORMS, ["O"] * 6), ([], [])]:
        assert (
            ours.tag(xseq)
            == theirs.tag(xseq)
            == ours.tag()
            == ours.tag(crfsuite.ItemSequence(xseq))
        )
        assert ours.probability(yseq) == pytest.approx(theirs.probability(yseq), rel=1e-9)
        for position, label in enumerate(yseq):
            assert ours.marginal(label, position) == pytest.approx(theirs.marginal(label, position))


def test_the_info_the_dump_and_the_files_layout_are_crfsuites(tmp_path, capsys):
    train(pycrfsuite, tmp_path / "model", None, {"c1": 0.1})
    ours, theirs = (opened(x, tmp_path / "model") for x in (crfsuite, pycrfsuite))
    assert vars(ours.info()) == vars(theirs.info())
    ours.dump()
    theirs.dump(str(tmp_path / "dump"))
    assert capsys.readouterr().out == (tmp_path / "dump").read_text("utf-8")
    model, data = ours._model, (tmp_path / "model").read_bytes()
    again = model_file.write(
        model.labels, model.attributes.names(), model.states, model.transitions
    )
    header = model_file.read_header(data)
    # Strings that collide may take their slots in another order.
    for part in (slice(header.off_labels), slice(header.off_labelrefs, None)):
        assert again[part] == data[part]


@both
@pytest.mark.parametrize("data", [([], []), ([[[]]], [["O"]])], ids=["nothing", "no feature"])
def test_an_empty_model_opens_in_both(package, data, tmp_path):
    train(package, tmp_path / "model", data=data)
    for reader in (crfsuite, pycrfsuite):
        assert opened(reader, tmp_path / "model").labels() == ["O"] * len(data[1])


@both
def test_misuse_raises_what_it_does_in_python_crfsuite(package, tmp_path):
    train(package, tmp_path / "model")
    tagger, data = package.Tagger(), (tmp_path / "model").read_bytes()
    with tagger.open_inmemory(data):
        tagger.set([["a"]])
        for error, call in (
            (ValueError, lambda: tagger.probability([])),
            (ValueError, lambda: tagger.marginal("O", 1)),
            (ValueError, lambda: tagger.marginal("O", -1)),
            (RuntimeError, lambda: tagger.marginal("Z", 0)),
            (RuntimeError, lambda: tagger.probability(["Z"])),
            (FileNotFoundError, lambda: tagger.open(str(tmp_path / "missing"))),
            (ValueError, lambda: tagger.open(__file__)),
        ):
            with pytest.raises(error):
                call()
    with pytest.raises(ValueError, match="not opened"):
        tagger.tag([["a"]])
    with pytest.raises(RuntimeError, match="closed"):
        tagger.info()


def test_a_damaged_file_is_a_value_error_and_takes_little_memory(tmp_path):
    X, y = sequences(3)
    train(pycrfsuite, tmp_path / "model", data=(X, y))
    whole, rng, tagger = (tmp_path / "model").read_bytes(), random.Random(0), crfsuite.Tagger()
    header = model_file.read_header(whole)
    places = [at for at in range(len(whole) - 4) if any(whole[at : at + 4])]

    def damaged():
        for at in [*range(0, 60, 4), *(x + n for x in header[-5:] for n in range(0, 24, 4))]:
            for value in (0, 1, 4095, len(whole), 2**31 - 1, 2**32 - 1):
                yield whole[:at] + struct.pack("<I", value) + whole[at + 4 :]
        for _ in range(700):
            at, size = rng.choice(places), rng.choice([1, 1, 4, 40])
            yield (whole[:at] + rng.randbytes(size) + whole[at + size :])[: len(whole)]

    for size in range(0, len(whole), 97):
        with pytest.raises(ValueError, match="Invalid model"):
            tagger.open_inmemory(whole[:size])
    refused, expected = 0, opened(crfsuite, tmp_path / "model").info()
    tracemalloc.start()
    try:
        for data in damaged():
            try:
                tagger.open_inmemory(data)
            except ValueError:
                refused += 1
            else:  # a weight or a spare field: the format has no checksum
                assert tagger.labels() == list(expected.labels) and len(tagger.tag(X[0])) == len(
                    X[0]
                )
                assert tagger.info().attributes == expected.attributes
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
    assert refused > 700
