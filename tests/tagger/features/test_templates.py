import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chaincrf.tagger.features import templates as features_module
from chaincrf.tagger.features.attributes import describe
from chaincrf.tagger.features.templates import Features, Template
from chaincrf.tagger.text import rarity

NAMES = ["form 0", "lower -2", "lower 2", "lower -1 0", "lower 1 2", "lower -1 1", "outline -1 0 1"]
TEMPLATES = [Template.parse(name) for name in [*NAMES, "suffix2 0"]]

UNITS = st.sampled_from(["a", "A", "ab", "b1", "b2", "北", " ", "\n", "\x00", "\ud800", "😀"])
SENTENCES = st.lists(st.lists(UNITS, max_size=6), max_size=5)


@pytest.fixture(scope="module", autouse=True)
def nothing_is_rare():
    """Forgetting is tested in tests/tagger/train/test_privacy.py."""
    with pytest.MonkeyPatch.context() as patch:
        for module in (rarity, features_module):
            patch.setattr(module, "LEAST_SENTENCES", 1)
        yield


def spelled_out(sentences, template):
    """The template's value at each unit, by its definition. None lies outside the sentence."""
    for sentence in sentences:
        values = dict(enumerate(describe(sentence)(template.attribute)))
        for at in range(len(sentence)):
            yield tuple(values.get(at + offset) for offset in template.offsets)


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        ("McDonald's2", ["mcdonald's0", "XxXxx'xd", "XxXx", "mc", "'s0"]),
        ("1998", ["0000", "dd", "d", "00", "000"]),
        ("北", ["北", "c", "c", "北", "北"]),
        ("三", ["三", "n", "n", "三", "三"]),
        ("京", ["京", "c", "c", "京", "京"]),
        ("½", ["½", "n", "n", "½", "½"]),
        ("!!!?", ["!!!?", "!!?", "!?", "!!", "!!?"]),
    ],
)
def test_attributes_keep_the_values_that_saved_models_know(unit, expected):
    values = describe([unit])
    names = ["lower", "shape", "outline", "prefix2", "suffix3"]
    assert [values(name)[0] for name in names] == expected


@settings(max_examples=60, deadline=None, derandomize=True)
@given(SENTENCES.filter(any), SENTENCES)
def test_a_number_stands_for_one_feature_and_zero_for_the_unseen(train, other):
    features = Features.collect(TEMPLATES, train)
    seen, met = features.extract(train), features.extract(other)
    for column, template in enumerate(TEMPLATES):
        pairs = set(zip(spelled_out(train, template), seen[:, column].tolist(), strict=True))
        numbers = dict(pairs)
        assert len(pairs) == len(numbers) == len(set(numbers.values()))
        assert 0 not in numbers.values()
        for value, number in zip(spelled_out(other, template), met[:, column], strict=True):
            if value in numbers:
                assert number == numbers[value]
            else:
                assert number not in numbers.values()


def test_an_unseen_unit_makes_every_feature_that_reads_it_unseen():
    features = Features.collect([Template.parse("lower 0"), Template.parse("lower 0 1")], ["ab"])
    assert (features.extract(["axb"]) > 0).tolist() == [[True, False], [False, False], [True, True]]


def test_features_are_numbered_by_falling_count_of_sentences():
    template = Template.parse("lower 0 1")
    text = ["abababcd", "abcd"]
    features = Features.collect([template], text)
    counts = features.counts(template)
    expected = Counter(value for line in text for value in set(spelled_out([line], template)))
    assert (np.diff(counts) <= 0).all()
    assert counts[features.extract(text)[:, 0] - 1].tolist() == [
        expected[value] for value in spelled_out(text, template)
    ]


def test_a_string_has_the_features_of_its_list_of_characters():
    text = ["北京a\ud800\x00", "", "😀北京A"]
    features = Features.collect(TEMPLATES, text[:1])
    assert np.array_equal(features.extract(text), features.extract([list(s) for s in text]))


def test_look_up_agrees_with_a_dict_where_keys_collide():
    random = np.random.default_rng(0)
    keys = np.unique(random.integers(2**60, size=5000))
    table = features_module._Table(keys, np.ones_like(keys))
    assert len(set(table._first_slot(keys).tolist())) < len(keys)
    queries = np.concatenate([keys[::-1], random.integers(2**60, size=5000)])
    numbers = {key: number for number, key in enumerate(keys.tolist(), 1)}
    assert table.find(queries).tolist() == [numbers.get(key, 0) for key in queries.tolist()]


def test_a_full_table_leaves_out_the_rarest():
    features = Features.collect([Template.parse("lower 0")], ["cba", "ba", "a"], most=2)
    assert features.extract(["abc"]).ravel().tolist() == [1, 2, 0]


def test_saved_features_give_the_same_numbers(tmp_path):
    text = [["Ab", "\ud800", "北", "\n", last] for last in "xy"]
    features = Features.collect(TEMPLATES, text)
    features.save(tmp_path)
    assert np.array_equal(Features.load(tmp_path).extract(text), features.extract(text))


def test_features_do_not_depend_on_the_process(tmp_path):
    script = (
        "from pathlib import Path\n"
        "from chaincrf.tagger.features.templates import Features, Template\n"
        f"templates = [Template.parse(name) for name in {NAMES!r}]\n"
        "text = [s.split() for s in ['The cat sat on 2 mats .', 'A dog , the Dog !']]\n"
        "text = [[*words, last] for words in text for last in 'xyz']\n"
        f"Features.collect(templates, text).save(Path({str(tmp_path)!r}))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    here = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    environment = {**os.environ, "PYTHONHASHSEED": "random"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == here != {}


@pytest.mark.parametrize("text", ["colour 0", "lower", "lower 0 1 2 3", "lower x"])
def test_a_bad_template_is_refused(text):
    with pytest.raises(ValueError, match=r"template|invalid literal"):
        Template.parse(text)
