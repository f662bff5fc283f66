import json
from pathlib import Path

import pytest

from chaincrf.corpus import read
from tests.corpus.sample import names, words

FOLDER = Path(__file__).with_name("inputs")
EXPECTED = json.loads((FOLDER / "expected.json").read_text("utf-8"))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_file_reads_right_with_no_option_and_with_its_format(name):
    corpus = read(FOLDER / name)
    found = {
        "entities": [list(map(list, x)) for x in names(corpus) if x is not None],
        "words": words(corpus),
        "tasks": list(corpus.tasks),
    }
    assert {key: found[key] for key in EXPECTED[name]} == EXPECTED[name]
    assert not any("en:" in token for sentence in corpus for token in sentence.tokens)
    assert read(FOLDER / name, format=corpus.format).sentences == corpus.sentences
