import numpy as np
import pytest

from chaincrf.corpus import Entity, Sentence
from chaincrf.errors import InputError
from chaincrf.text.tokens import split_characters


def test_entities_map_to_other_units():
    entities = (Entity(0, 1, "A"), Entity(1, 2, "B"), Entity(3, 5, "C"))
    sentence = Sentence("北京 大学", ("北京", "大学"), ((0, 2), (3, 5)), entities)
    assert sentence.spans() == [(0, 1, "A"), (1, 2, "C")]
    assert sentence.spans(split_characters(sentence.text)) == [
        (0, 1, "A"),
        (1, 2, "B"),
        (2, 4, "C"),
    ]


def test_spans_may_come_in_any_order_and_as_any_integers():
    spans = [(np.int64(2), np.int64(3), "LOC"), [0, 1, "PER"]]
    sentence = Sentence.from_tokens(["Ann", "saw", "Rome"], spans)
    assert sentence.entities == (Entity(0, 3, "PER"), Entity(8, 12, "LOC"))


@pytest.mark.parametrize(
    ("tokens", "layers", "message"),
    [
        (["a", ""], {}, "none empty"),
        (["a", 1], {}, "must be strings"),
        (["a", "b"], {"pos": [1, 2]}, "must be strings"),
        (["a", "b"], {"pos": ["X"]}, "2 tokens but 1 POS tags"),
        (["a", "b"], {"spans": ["B-X", "O"]}, "'B-X' is no span"),
        (["a", "b"], {"spans": [(1, 1, "X")]}, "is empty"),
        (["a", "b"], {"spans": [(-1, 1, "X")]}, "outside 0 to 2"),
        (["a", "b"], {"spans": [(0, 2, "X"), (1, 2, "Y")]}, "overlaps"),
    ],
)
def test_labels_that_do_not_fit_the_tokens_are_refused(tokens, layers, message):
    with pytest.raises(InputError, match=message):
        Sentence.from_tokens(tokens, **layers)
