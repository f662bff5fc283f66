"""WordAligner."""

import pickle

import pytest
import torch

from chaincrf import TagSet
from chaincrf.hf import CRFCollator, WordAligner
from tests.tagger.network.encoders.tiny import KINDS, WINDOW


def names(model, inputs):
    return [model.config.id2label[label] for label in inputs["labels"] if label != -100]


def test_each_word_s_tag_goes_to_its_first_sub_word(make):
    model, tokenizer = make()
    align = pickle.loads(pickle.dumps(WordAligner(model, tokenizer)))
    inputs = align(["ada", "the", "bo"], ["S-PER", "O", "S-LOC"])
    pieces = ["[CLS]", "a", "##d", "##a", "the", "b", "##o", "[SEP]"]
    assert tokenizer.convert_ids_to_tokens(inputs["input_ids"]) == pieces
    assert inputs["word_mask"] == [0, 1, 0, 0, 1, 1, 0, 0]
    assert inputs["labels"] == [-100, 8, -100, -100, 0, 4, -100, -100]
    assert align(["ada", "the", "bo"], torch.tensor([8, 0, 4])) == inputs
    assert "labels" not in align(["ada"])


@pytest.mark.parametrize("kind", KINDS)
def test_every_word_is_chained_whatever_the_tokenizer_makes_of_it(kind, make):
    model, tokenizer = make(kind)
    tags = ["B-PER", "I-PER", "E-PER", "O", "S-LOC"]
    inputs = WordAligner(model, tokenizer)(["a", "\u200b", "", "😀", "[SEP]"], tags)
    assert names(model, inputs) == tags
    assert inputs["input_ids"].count(tokenizer.sep_token_id) <= 1


@pytest.mark.parametrize("scheme", ["BIO", "IOB1", "BIOES", "BILOU", "BMES", "BIOS", "IOE", "IOE1"])
def test_a_span_cut_by_truncation_ends_at_the_cut(scheme, make):
    tagset = TagSet.for_types(["PER"], scheme)
    model, tokenizer = make(labels=tagset)
    spans = [(1, 5, "PER"), (5, 7, "PER")]
    for kept in range(1, 8):
        with pytest.warns(UserWarning, match="truncated"):
            align = WordAligner(model, tokenizer, max_length=kept + 2)
            inputs = align(list("abcdefgh"), tagset.tags(spans, 8))
        cut = [(start, min(stop, kept), type_) for start, stop, type_ in spans if start < kept]
        assert names(model, inputs) == tagset.tags(cut, kept)
        assert len(inputs["input_ids"]) == kept + 2


def test_a_cut_span_that_the_labels_cannot_spell_leaves_the_chain(make):
    model, tokenizer = make(labels=["O", "B-PER", "E-PER"])
    with pytest.warns(UserWarning, match="truncated"):
        inputs = WordAligner(model, tokenizer, max_length=4)(list("abc"), ["O", "B-PER", "E-PER"])
    assert inputs["word_mask"] == [0, 1, 0, 0] and names(model, inputs) == ["O"]


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_the_length_is_the_model_s_own_limit(kind, make):
    model, tokenizer = make(kind)
    align = WordAligner(model, tokenizer)
    assert align(["the"] * (WINDOW - 2))["attention_mask"] == [1] * WINDOW
    assert align(["the"] * (WINDOW - 1))["attention_mask"] == [1] * WINDOW + [2] * WINDOW
    with pytest.raises(ValueError, match=f"at most {WINDOW}"):
        WordAligner(model, tokenizer, max_length=WINDOW + 1)
    with pytest.raises(ValueError, match="no room"):
        WordAligner(model, tokenizer, max_length=2)


def test_a_character_model_spells_out_words_and_their_spans(make):
    model, tokenizer = make(unit="char")
    align = WordAligner(model, tokenizer)
    inputs = align(["去", "北京", "大学", "2008"], ["O", "B-LOC", "E-LOC", "O"])
    tags = ["O", "B-LOC", "I-LOC", "I-LOC", "E-LOC", "O", "O", "O", "O"]
    assert names(model, inputs) == tags and inputs == align(list("去北京大学2008"), tags)


@pytest.mark.parametrize(
    ("words", "tags", "message"),
    [
        ("ada saw", None, "list of strings"),
        ([["ada"]], None, "one sentence"),
        (["ada"], ["O", "O"], "2 tags for the 1 words"),
        (["ada"], ["S-ORG"], "'S-ORG' of the word 'ada'"),
        (["ada"], [-100], "-100 of the word 'ada'"),
        (["a", "b"], ["O", "E-PER"], "no transition from O to E-PER, at word 1"),
        (["a"], ["B-PER"], "no transition from B-PER to the end"),
    ],
)
def test_bad_sentences_are_refused(words, tags, message, make):
    with pytest.raises(ValueError, match=message):
        WordAligner(*make())(words, tags)


def test_an_unconstrained_loss_takes_illegal_tags_as_they_are(make):
    model, tokenizer = make(constrain_loss=False)
    inputs = WordAligner(model, tokenizer)(["a", "b"], ["O", "E-PER"])
    assert names(model, inputs) == ["O", "E-PER"]
    assert model(**CRFCollator(tokenizer)([inputs])).loss.isfinite()
