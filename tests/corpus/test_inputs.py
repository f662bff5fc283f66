"""The sample files read right with no option, and again with the flags that reading gives."""

import json
from pathlib import Path

import pytest

from chaincrf.corpus import read
from chaincrf.corpus.guess import labels, layout
from chaincrf.errors import InputError
from tests.corpus.sample import as_keywords, names, words

FOLDER = Path(__file__).with_name("inputs")
EXPECTED = json.loads((FOLDER / "expected.json").read_text("utf-8"))
READABLE = [name for name in EXPECTED if "refused" not in EXPECTED[name]]


@pytest.mark.parametrize("name", READABLE)
def test_a_file_reads_right_with_no_option_and_with_its_format(name):
    corpus, expected = read(FOLDER / name), dict(EXPECTED[name])
    found = {
        "entities": [sorted(map(list, x)) for x in names(corpus) if x is not None],
        "words": words(corpus),
        "texts": [sentence.text for sentence in corpus],
        "tasks": list(corpus.tasks),
    }
    if "entities" in expected:
        expected["entities"] = list(map(sorted, expected["entities"]))
    assert {key: found[key] for key in expected} == expected
    assert not any("en:" in token for sentence in corpus for token in sentence.tokens)
    assert read(FOLDER / name, format=corpus.format).sentences == corpus.sentences


@pytest.mark.parametrize("name", READABLE)
def test_its_flags_read_a_file_the_same_with_no_guess(name, monkeypatch):
    corpus = read(FOLDER / name)
    monkeypatch.setattr(layout, "guess_layout", None)
    monkeypatch.setattr(labels, "guess_labels", None)
    again = read(FOLDER / name, **as_keywords(corpus.flags))
    assert (again.sentences, again.flags) == (corpus.sentences, corpus.flags)


@pytest.mark.parametrize("name", [name for name in EXPECTED if name not in READABLE])
def test_a_refusal_names_its_cause(name):
    with pytest.raises(InputError, match=EXPECTED[name]["refused"]):
        read(FOLDER / name)
