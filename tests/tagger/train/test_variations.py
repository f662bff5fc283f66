"""A model copes with other letter case and a missing final stop, though its corpus has neither."""

import random

import pytest

from chaincrf import Tagger
from chaincrf.corpus import Sentence


def sentences(count, seed):
    """Names are made up, so only their capitals and their place give them away."""
    rng, made = random.Random(seed), []
    for _ in range(count):
        name, thing = ("".join(rng.choices("abcdefgh", k=6)) for _ in range(2))
        tokens = ["we", "met", name.title(), "with", "a", thing, "."]
        pos = ["PRON", "VERB", "PROPN", "ADP", "DET", "NOUN", "PUNCT"]
        start = rng.choice([0, 1])
        made.append(
            Sentence.from_tokens(tokens[start:], [(2 - start, 3 - start, "PER")], pos[start:])
        )
    return made


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    options = {"dev": sentences(20, 1), "epochs": 4, "batch_size": 8, "device": "cpu"}
    return Tagger.train(sentences(200, 0), tmp_path_factory.mktemp("model"), **options)


@pytest.mark.parametrize("change", [str.lower, str.upper, str.title])
def test_other_case_gets_the_same_tags(tagger, change):
    (found,) = tagger.tag([change("we met Hagfed with a cabbed.")])
    assert [x["text"] for x in found["entities"]] == [change("Hagfed")]


def test_the_last_word_is_not_taken_for_a_stop(tagger):
    (found,) = tagger.tag(["we met Hagfed with a cabbed"])
    assert found["tokens"][-1]["pos"] == "NOUN"
