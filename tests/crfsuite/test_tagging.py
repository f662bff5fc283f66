"""Features and model files mean the same in both packages."""

import random
import struct
import tracemalloc
from collections import Counter, OrderedDict, defaultdict
from fractions import Fraction
from types import MappingProxyType

import numpy as np
import pycrfsuite
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chaincrf import crfsuite
from chaincrf.crfsuite import model_file
from chaincrf.crfsuite.items import as_plain
from chaincrf.crfsuite.native import Attributes
from tests.crfsuite.corpus import (
    LABELS,
    assert_same_weights,
    both,
    opened,
    sequences,
    train,
    weights,
)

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


NAMES = st.text("ab:\0é北😀", max_size=20) | st.binary(max_size=3)
NUMBERS = st.booleans() | st.integers(-9, 9) | st.floats(-9, 9, width=16)
TOKENS = st.recursive(
    st.lists(NAMES, max_size=3),
    lambda inner: st.dictionaries(
        NAMES, NAMES | NUMBERS | st.lists(NUMBERS, max_size=12) | inner, max_size=4
    ),
)


def attributes(group, prefix=b""):
    """Each name and weight, as the docstring of ItemSequence defines them."""

    def utf8(text):
        return text.encode() if isinstance(text, str) else text

    for key, value in group.items() if isinstance(group, dict) else ((x, 1) for x in group):
        name = prefix + utf8(key)
        if isinstance(value, int | float):
            yield name, value
        elif isinstance(value, str | bytes):
            yield name + b":" + utf8(value), 1
        elif isinstance(value, dict) or not value or isinstance(value[0], str | bytes):
            yield from attributes(value, name + b":")
        elif len(value) == 1:
            yield name, value[0]
        else:
            yield from ((b"%s:%d" % (name, n), x) for n, x in enumerate(value))


@given(TOKENS)
def test_a_token_has_the_attributes_that_are_documented(token):
    expected = defaultdict(float)
    for name, weight in attributes(token):
        expected[name.partition(b"\0")[0].decode(errors="surrogateescape")] += weight
    assert crfsuite.ItemSequence([token]).items() == [expected]


@pytest.mark.parametrize(
    "token",
    [
        *({"a": np.array(3, code)[()], "v": [*np.ones(2, code), 0.5]} for code in "fdebhilqBHILQ?"),
        {np.str_("é"): np.str_("北"), np.bytes_(b"k"): np.bytes_(b"v"), "no": np.False_},
        {"v": np.arange(24, dtype=">f4")[::-2], "one": np.array(2), "s": np.array(["p", "q"])},
        {"v": (1, np.float32(0.1)), "s": set("fedcba"), "f": frozenset(["é", b"z", "北"]), "e": ()},
        defaultdict(float, a=Counter("abb"), b=OrderedDict(c=np.array([]))),
        np.array(["p", "q"]),
        ("q", "p"),
        set("fedcba"),
    ],
    ids=lambda token: type(token).__name__,
)
def test_common_types_are_read_with_no_copy_and_as_their_copies_are(token):
    own, copied = Attributes(), Attributes()
    assert own.read([token]) == copied.read(as_plain([token])) != b""
    assert own.names().split() == copied.names().split()


def test_other_types_are_converted(tmp_path):
    X = [[MappingProxyType({"a": Fraction(1, 2)}), {"b": np.longdouble(2)}]]
    train(crfsuite, tmp_path / "found", data=(X, ["PQ"]))
    train(crfsuite, tmp_path / "expected", data=([[{"a": 0.5}, {"b": 2}]], ["PQ"]))
    assert (tmp_path / "found").read_bytes() == (tmp_path / "expected").read_bytes()
    assert opened(crfsuite, tmp_path / "found").tag(X[0]) == ["P", "Q"]


@pytest.mark.parametrize("count", [1, 2, 5, 8, 17, 70])
@pytest.mark.parametrize("constraints", [None, "BIO"])
def test_the_best_path_is_the_engines_ties_included(native_backend, count, constraints):
    """PA always takes its largest step here, so the weights are multiples of it, and often tie."""
    rng = random.Random(count)
    names = ["O", *(f"{prefix}-{n}" for n in range(count) for prefix in "BI")][:count]
    y = [[name.replace("I", "B"), name] for name in names * 3]
    X = [
        [[rng.choice("abcdef")] for _ in range(length)] for length in [2] * len(y) + [1, 3, 40] * 9
    ]
    crf = crfsuite.CRF("pa", c=2**-6, averaging=False, max_iterations=1, constraints=constraints)
    crf.fit(X[: len(y)], y)
    for xseq in X[len(y) :]:
        expected = crf.distribution(xseq).top_k(1).tags[0, 0]
        assert crf.predict_single(xseq) == [crf.classes_[tag] for tag in expected]


@given(TOKENS)
def test_training_sees_the_attributes_that_item_sequence_shows(tmp_path, token):
    """One update of PA makes the weights proportional to the attributes' values."""
    params = {"feature.minfreq": -1e9, "max_iterations": 1, "c": 1e-3, "averaging": False}
    train(crfsuite, tmp_path / "model", "pa", params, ([[[]], [token]], [["P"], ["Q"]]))
    [item] = crfsuite.ItemSequence([token]).items()
    step = min(1e-3, 1 / (sum(value**2 for value in item.values()) or 1))
    expected = {(name, "Q"): step * value for name, value in item.items()}
    assert_same_weights(weights(tmp_path / "model"), expected, 1e-6)


@both
def test_a_name_may_be_bytes_that_are_not_utf8(package, tmp_path):
    X = [[{"word": "北".encode("gbk")}, {b"\xff": 1}, [b"\xfe", bytearray(b"\xfd")]]]
    train(package, tmp_path / "model", data=(X, ["PQR"]))
    for reader in (crfsuite, pycrfsuite):
        tagger = opened(reader, tmp_path / "model")
        assert [tagger.tag([token]) for token in X[0]] == [["P"], ["Q"], ["R"]]
        tagger.dump(str(tmp_path / reader.__name__))
    assert (tmp_path / "chaincrf.crfsuite").read_bytes() == (tmp_path / "pycrfsuite").read_bytes()
    assert "\udcff" in opened(crfsuite, tmp_path / "model").info().attributes


@pytest.mark.parametrize("kind", [list, tuple, np.array, np.float32, lambda x: [*np.float32(x)]])
def test_a_list_or_array_of_numbers_is_a_vector(kind):
    [item] = crfsuite.ItemSequence([{"v": kind([0.5, -2]), "w": {"one": kind([3])}}]).items()
    assert item == {"v:0": 0.5, "v:1": -2, "w:one": 3}


def test_negative_elements_of_a_vector_are_learnt_as_crfsuite_learns_them_unfiltered(tmp_path):
    rng = np.random.default_rng(0)
    rows, y = rng.normal(-2, 1, (40, 3, 5)), rng.choice(["P", "Q", "R"], (40, 3)).tolist()
    X = [[{"v": row} for row in xseq] for xseq in rows]
    spelt = [crfsuite.ItemSequence(xseq).items() for xseq in X]
    exact = {"epsilon": 1e-8, "delta": 1e-13}
    train(crfsuite, tmp_path / "ours", None, exact, (X, y))
    train(pycrfsuite, tmp_path / "theirs", None, exact | {"feature.minfreq": -1e9}, (spelt, y))
    assert_same_weights(weights(tmp_path / "ours"), weights(tmp_path / "theirs"))
    ours, theirs = (opened(x, tmp_path / "ours") for x in (crfsuite, pycrfsuite))
    assert ours.tag(X[0]) == theirs.tag(spelt[0])
    assert ours.probability(y[0]) == pytest.approx(theirs.probability(y[0]))


@both
def test_tag_calls_the_set_of_a_subclass(package, tmp_path):
    class OnWords(package.Tagger):
        def __init__(self, path):
            self.open(path)

        def set(self, xseq):
            super().set([{"word": word} for word in xseq])

    train(package, tmp_path / "model")
    assert OnWords(str(tmp_path / "model")).tag(["B-LOC1", "I-LOC1"]) == ["B-LOC", "I-LOC"]


@both
def test_an_empty_sequence_has_probability_zero(package, tmp_path):
    train(package, tmp_path / "model")
    tagger = opened(package, tmp_path / "model")
    assert (tagger.tag([]), tagger.probability(["O"]), tagger.marginal("O", 0)) == ([], 0, 0)


@pytest.mark.parametrize(
    ("token", "error", "message"),
    [
        ({"a": None}, TypeError, "token 1 .* 'a' must be a number"),
        ({1: 1}, TypeError, "expected a string, got 1"),
        ({"a": [1, "b"]}, TypeError, "only numbers or only strings"),
        ({"a": ["b", 1]}, TypeError, "expected a string, got 1"),
        ({"a": np.ones((2, 2))}, TypeError, "'a' must be a number"),
        ({"a": {1, 2}}, TypeError, "expected names"),
        ({"a": np.float32("nan")}, ValueError, "'a' of token 1 is nan"),
        ([0.5, 1.5], TypeError, "'vector': row"),
        ({"a": [1, np.inf]}, ValueError, "'a:1' of token 1 is inf"),
        (None, TypeError, "token 1"),
        ({"a": "\ud800"}, ValueError, "surrogates"),
        ({"\ud800": 1}, ValueError, "surrogates"),
        ({"a": 10**400}, OverflowError, "too large"),
    ],
)
def test_a_feature_that_cannot_be_read_is_named_and_adds_nothing(token, error, message, tmp_path):
    trainer = crfsuite.Trainer(verbose=False)
    with pytest.raises(error, match=message):
        trainer.append([["fine"], token], ["P", "Q"])
    trainer.train(tmp_path / "model")
    assert opened(crfsuite, tmp_path / "model").labels() == []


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
