"""CRFPipeline."""

import itertools

import pytest
import torch
from transformers import pipeline

from chaincrf import TagSet
from chaincrf.hf import CRFCollator, CRFPipeline, WordAligner
from tests.hf.toy import BIOES
from tests.tagger.network.encoders.tiny import KINDS

LONG = " ".join(f"{word}{number % 7}" for number, word in enumerate(["ab", "c", "the"] * 20))


def places(entities):
    return [(e["entity_group"], e["start"], e["end"]) for e in entities]


def forward(model, tokenizer, words):
    inputs = CRFCollator(tokenizer)([WordAligner(model, tokenizer)(words)])
    output = model(**inputs)
    return output.logits[inputs["word_mask"]], output.tags[inputs["word_mask"]]


def test_entities_are_viterbi_s_and_a_score_is_the_probability_of_exactly_that_span(make):
    tagset = TagSet(["O", "B-X", "I-X"])
    model, tokenizer = make(labels=tagset)
    model.classifier.bias.data[0] = -3
    text, offsets = "ada  saw the Inn.", [(0, 3), (5, 8), (9, 12), (13, 16), (16, 17)]
    emissions, best = forward(model, tokenizer, [text[a:b] for a, b in offsets])
    paths = list(itertools.product(range(3), repeat=5))
    chain = model.crf.distribution(emissions[None])
    weighted = list(
        zip(paths, chain.log_prob(torch.tensor([paths]))[0].exp().tolist(), strict=True)
    )
    expected = [
        {
            "entity_group": "X",
            "score": pytest.approx(
                sum(p for path, p in weighted if span in tagset.spans(path)), abs=1e-5
            ),
            "word": text[offsets[span.start][0] : offsets[span.stop - 1][1]],
            "start": offsets[span.start][0],
            "end": offsets[span.stop - 1][1],
        }
        for span in tagset.spans(best)
    ]
    assert expected and CRFPipeline(model, tokenizer)(text) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_text_is_one_chain_with_a_tag_for_every_word(kind, make):
    model, tokenizer = make(kind)
    model.classifier.bias.data[BIOES.labels.index("I-LOC")] = 100
    [entity] = CRFPipeline(model, tokenizer, max_length=16)(LONG)
    assert (entity["entity_group"], entity["word"]) == ("LOC", LONG)
    model, _ = make(kind, labels=["NOUN", "VERB"])
    assert [e["word"] for e in CRFPipeline(model, tokenizer, max_length=16)(LONG)] == LONG.split()


@pytest.mark.parametrize(
    ("pooling", "stride"),
    [("first", 0), ("first", 3), ("first", 9), ("last", 0), ("last", 3), ("mean", 6)],
)
def test_windows_give_each_word_its_own_emissions(pooling, stride, make):
    """An encoder that sees no context gives the same answer in windows of any size."""
    model, tokenizer = make(pooling=pooling)
    model.encoder.embeddings.position_embeddings.weight.data.zero_()
    model.encoder.encoder.layer[0].attention.output.dense.weight.data.zero_()
    emissions = torch.cat([forward(model, tokenizer, [word])[0] for word in LONG.split()])
    spans = BIOES.spans(model.crf.decode(emissions[None])[0])
    found = CRFPipeline(model, tokenizer, max_length=12)(LONG, stride=stride, batch_size=4)
    assert len(spans) > 5
    assert [(e["entity_group"], e["word"].split()) for e in found] == [
        (type_, LONG.split()[start:stop]) for start, stop, type_ in spans
    ]


def test_batches_and_generators_give_what_single_texts_do(make):
    tag = CRFPipeline(*make())
    texts = ["ada saw", "", LONG, " \n", "北 the", "\u200b", "a\ud800b"]
    alone = [places(tag(text)) for text in texts]
    assert alone[1] == alone[3] == tag([]) == [] and alone[2]
    assert list(map(places, tag(texts, batch_size=4))) == alone
    assert list(map(places, tag((text for text in texts), batch_size=3))) == alone


def test_a_character_model_tags_each_character_and_keeps_offsets(make):
    tag = CRFPipeline(*make(labels=["A", "Z"], unit="char"))
    found = tag("😀北 2008年")
    assert [(e["word"], e["start"]) for e in found] == list(
        zip("😀北2008年", [0, 1, 3, 4, 5, 6, 7], strict=True)
    )
    [split] = tag(["北京", "08"], is_split_into_words=True, delimiter="")
    assert split == tag("北京08")


@pytest.mark.parametrize(
    "text", ["他去了北京。", "北京", "他 去 了 北京", "東京に住む", "เขาไปกรุงเทพ"]
)
def test_a_word_model_refuses_raw_text_whose_words_it_cannot_find(text, make):
    tag = CRFPipeline(*make(labels=["NOUN", "VERB"]))
    with pytest.raises(ValueError, match=r"is_split_into_words=True.*unit='char'"):
        tag(["ada", text])
    [found] = tag([text, "。"], is_split_into_words=True)
    assert [e["word"] for e in found] == [text, "。"]


def test_a_word_model_takes_a_chinese_name_in_english_text(make):
    found = CRFPipeline(*make(labels=["NOUN", "VERB"]))("ada saw the 北京 inn")
    assert [e["word"] for e in found] == ["ada", "saw", "the", "北", "京", "inn"]


def test_given_words_are_not_split_again(make):
    tag = CRFPipeline(*make(labels=["O", "NOUN"]), is_split_into_words=True)
    [found] = tag(["a.b", "new york"], ignore_labels=[])
    assert [(e["word"], e["start"], e["end"]) for e in found] == [
        ("a.b", 0, 3),
        ("new york", 4, 12),
    ]
    assert tag([["a.b", "new york"], []]) == [[e for e in found if e["entity_group"] != "O"], []]


def test_a_model_in_training_mode_tags_without_dropout_and_stays_so(make):
    model, tokenizer = make()
    tag = CRFPipeline(model, tokenizer)
    expected = tag(LONG)
    model.train()
    assert tag(LONG) == expected and all(module.training for module in model.modules())


def test_the_pipeline_function_makes_it_and_the_stock_class_refuses(make, tmp_path):
    tag = CRFPipeline(*make())
    tag.save_pretrained(tmp_path)
    loaded = pipeline("ner", tmp_path, pipeline_class=CRFPipeline, aggregation_strategy="simple")
    assert loaded(LONG) == tag(LONG)
    with pytest.raises(ValueError, match=r"pipeline_class=chaincrf\.hf\.CRFPipeline"):
        pipeline("ner", tmp_path)("ada")


def test_bad_input_is_refused(make):
    model, tokenizer = make()
    tag = CRFPipeline(model, tokenizer)
    with pytest.raises(ValueError, match="is_split_into_words"):
        tag([["ada", "saw"]])
    with pytest.raises(ValueError, match="stride must be from 0 to 21"):
        tag("ada", stride=22)
    with pytest.raises(ValueError, match="aggregation_strategy='max'"):
        tag("ada", aggregation_strategy="max")
    with pytest.raises(ValueError, match="ignore_labels must be a list"):
        tag("ada", ignore_labels="PERSON")
    with pytest.raises(TypeError, match="no option strides"):
        tag("ada", strides=2)
    with pytest.raises(ValueError, match="got a BertModel"):
        CRFPipeline(model.encoder, tokenizer)
    model.classifier.bias.data[0] = torch.nan
    with pytest.raises(ValueError, match="diverged"):
        tag("ada")
