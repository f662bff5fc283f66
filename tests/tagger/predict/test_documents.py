"""Long texts, line breaks, and what no model may cut."""

import itertools
import math
import random
from dataclasses import replace

import pytest
import regex
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from chaincrf import Tagger
from chaincrf.corpus import Entity, Sentence
from chaincrf.tagger.predict import pipeline
from chaincrf.tagger.text.passages import Passages
from chaincrf.tagger.text.units import view_text
from tests.tagger import toy
from tests.tagger.predict.test_native import random_model
from tests.tagger.test_api import entities, words


def passages(text, unit="char", **how):
    views = Passages(**how).cut(view_text(text, unit))
    return [text[slice(*view.locate(0, len(view.units)))] for view in views]


def eager(unit, joins, **how):
    """A model that makes every word and entity as long as it can, or else as short."""
    model = random_model("linear", unit)
    model.passages = Passages(**how)
    with torch.no_grad():
        for task, first in (("cws", 0), ("ner", 1))[unit == "word" :]:
            into = [first + 1, first + 2] if joins else [first + 3]
            model.head(task).crf.transitions[:, into] += 100
            model.head(task).crf.start_transitions[first if joins else first + 3] += 100
    return Tagger(model)


@pytest.mark.parametrize(
    "sentences",
    [
        ["他说：“好。”", "真的吗？！", "涨了3.5%!", "对"],
        ["Dr. Li met J. Smith in the U.S. Army. ", "It cost $3.50, e.g. in May! ", '"Why?" ', "No"],
        ["See www.a.org/x?y=1. ", "यह ठीक है। ", "ठीक"],
    ],
)
def test_a_long_text_is_cut_into_its_sentences(sentences):
    text = "".join(sentences)
    for unit in ("char", "word"):
        assert passages(text, unit, longest=5) == [sentence.strip() for sentence in sentences]
        assert passages(text, unit) == [text]


def test_a_line_is_not_cut_at_the_marks_that_spans_cross_or_for_a_model_of_paragraphs():
    assert passages("一！二。三？四", longest=5, crossed_marks="!") == ["一！二。", "三？", "四"]
    assert passages("一！二。三？四", longest=5, size=3) == ["一！二。三？四"]


def quotations(count, seed, share):
    """Texts of which `share` have a quotation of several sentences, which is their one entity."""
    rng = random.Random(seed)

    def sentence(characters="东南西北"):
        return "".join(rng.choices(characters, k=rng.randint(3, 9))) + "。"

    for _ in range(count):
        before, quoted = sentence(), f"“{''.join(sentence('山水') for _ in range(3))}”"
        if rng.random() < share:
            entity = Entity(len(before), len(before + quoted), "SAID")
            yield Sentence(before + quoted + sentence(), (), (), (entity,), has_words=False)
        else:
            yield Sentence(before, (), (), (), has_words=False)


@pytest.mark.parametrize("share", [0.3, 1])
def test_spans_that_cross_sentence_ends_survive_in_a_long_text(tmp_path, monkeypatch, share):
    Tagger.train(list(quotations(150, 0, share)), tmp_path, encoder="linear", batch_size=16)
    text = "".join(x.text for x in quotations(200, 1, share))
    for size in (pipeline._UNITS_A_CHAIN, 200):
        monkeypatch.setattr(pipeline, "_UNITS_A_CHAIN", size)
        found = Tagger.load(tmp_path).tag([text])[0]["entities"]
        assert [x["text"] for x in found] == regex.findall("“.*?”", text)


@pytest.mark.parametrize("unit", ["char", "word"])
def test_windows_change_no_result_of_an_encoder_that_sees_less_than_their_overlap(unit):
    model, results = random_model("linear", unit), []
    text = " ".join(toy_text.text for toy_text in toy.sentences("en", 30))
    for longest in (256, len(text)):
        model.passages = Passages(longest, size=1)
        results.append(Tagger(model).tag(["Oslo", text, "", "Ada"], top_k=3, entropy=True))
    assert len(text) > 600 and results[0] == results[1]


@pytest.mark.parametrize("unit", ["char", "word"])
def test_a_line_with_no_end_is_decoded_in_parts_that_cut_nothing(monkeypatch, unit):
    monkeypatch.setattr(pipeline, "_UNITS_A_CHAIN", 130)
    tagger, lengths = eager(unit, False), []
    best = tagger._predictor.best

    def measured(views, query):
        lengths.extend(len(view.units) for view in views)
        return best(views, query)

    monkeypatch.setattr(tagger._predictor, "best", measured)
    pieces = ["北", "🇫🇷", "http://a.org/1,2", "京", "大", "桥"] * 150
    (result,) = tagger.tag(["".join(pieces)], entities={"京大桥": "LOC"}, top_k=1)
    assert words(result) == pieces and 100 < max(lengths) < 260
    assert [x["text"] for x in result["entities"]].count("京大桥") == 150


@pytest.mark.parametrize("language", ["zh", "en"])
@pytest.mark.parametrize("gap", [" ", "\r\n", "\t"])
def test_a_document_gets_the_tags_of_its_sentences(tmp_path_factory, monkeypatch, language, gap):
    monkeypatch.setattr(pipeline, "_UNITS_AT_ONCE", 100)
    tagger = Tagger.load(toy.model_folder(tmp_path_factory, language))
    texts = [s.text for s in toy.sentences(language, 90, seed=3) if not s.text[0].islower()]
    expected, at = {"text": gap.join(texts), "entities": [], "tokens": []}, 0
    for result in tagger.tag(texts):
        for key in ("entities", "tokens"):
            expected[key] += [
                x | {"start": x["start"] + at, "end": x["end"] + at} for x in result[key]
            ]
        at += len(result["text"] + gap)
    assert tagger.tag([expected["text"]]) == [expected]
    cut = " ".join(words(expected))
    assert words(tagger.tag([cut], pretokenized=True)[0]) == words(expected)
    assert words(tagger.tag([words(expected)])[0]) == words(expected)


def test_a_documents_alternatives_are_the_best_over_all_its_sentences():
    tagger = Tagger(random_model("linear", "char"))
    whole, *parts = tagger.tag(["北京\n上海\n书去", "北京", "上海", "书去"], top_k=6)
    for task in tagger.tasks:
        found, *each = (
            [x for x in r["alternatives"] if x["task"] == task] for r in (whole, *parts)
        )
        chance = lambda choice: math.prod(x["score"] for x in choice)  # noqa: E731
        best = sorted(itertools.product(*each), key=chance, reverse=True)[:6]
        assert [x["score"] for x in found] == pytest.approx(list(map(chance, best)), rel=1e-4)
        key = "entities" if task == "ner" else "tokens"
        assert [[item["text"] for item in x[key]] for x in found] == [
            [item["text"] for x in choice for item in x[key]] for choice in best
        ]


@pytest.mark.parametrize("unit", ["char", "word"])
@pytest.mark.parametrize("kept", ["", "\t\n"])
@pytest.mark.parametrize("top_k", [None, 1])
def test_nothing_crosses_a_break_unless_the_training_data_did(unit, kept, top_k):
    text = "a b\tc d\u2028e f\r\ng h"
    for options in ({}, {"pretokenized": True}):
        (result,) = eager(unit, True, kept=kept).tag([text], top_k=top_k, **options)
        assert [x["text"] for x in result["entities"]] == ["a b", "c d", "e f", "g h"]
    (result,) = eager(unit, True, kept="\t\n", crossed="\n").tag([text], top_k=top_k)
    assert [x["text"] for x in result["entities"]] == ["a b", "c d\u2028e f\r\ng h"]


def test_training_records_what_its_texts_were_like(tmp_path):
    sentences = toy.sentences("zh", 40)
    assert Passages.of(sentences) == Passages(heeds_words=True)
    abstract = Sentence("李华去上海。\t书。" * 50, (), (), (), has_words=False)
    assert Passages.of([abstract] * 3) == Passages(900, 450, "\t", "")
    titles = [Sentence("看你好！李华。", (), (), (Entity(1, 6, "FILM"),), has_words=False)]
    assert Passages.of(sentences + titles) == Passages(crossed_marks="!")
    untitled = Sentence("看李华。", (), (), (Entity(1, 3, "FILM"),), has_words=False)
    assert Passages.of(titles + [untitled] * 99) == Passages()
    broken = replace(abstract, text="南京\n大桥", entities=(Entity(0, 5, "LOC"),))
    Tagger.train([*sentences, broken], tmp_path, dev=sentences, tasks="ner", **toy.QUICK)
    assert Tagger.load(tmp_path)._predictor.passages == Passages(kept="\n", crossed="\n")


@pytest.fixture(scope="module")
def choppers():
    return eager("char", False), eager("word", False)


@given(st.text("a北 \u200d\u0301\ufe0f👩👧🏽🇫🇷นำ\u1100\u1161ｶﾞ", max_size=12))
@example(text="ำﾞ")
def test_no_model_cuts_a_grapheme(choppers, text):
    pieces = regex.finditer(r"\X", text)
    inside = {at for x in pieces if " " not in x[0] for at in range(x.start() + 1, x.end())}
    for tagger in choppers:
        (result,) = tagger.tag([text], dictionary=["🇫", "a"] if tagger.unit == "char" else None)
        ends = {
            item[key] for item in result["tokens"] + result["entities"] for key in ("start", "end")
        }
        assert not ends & inside and "".join(words(result)) == text.replace(" ", "")


def test_addresses_stay_whole_and_in_spaced_text_names_and_tags(choppers):
    chopper, joiner = choppers[0], eager("char", True)
    text = "见https://a.org/b?c=1，3或li.hua@b.cn问@张#话"
    assert chopper.segment(text) == [
        "见",
        "https://a.org/b?c=1",
        *"，3或",
        "li.hua@b.cn",
        *"问@张#话",
    ]
    assert joiner.segment("请见www.a.org或者") == ["请见", "www.a.org", "或者"]
    assert chopper.segment("见www.a.org", dictionary=["见www", "org"]) == ["见", "www.a.org"]
    assert chopper.segment("hi @bob #ok") == ["h", "i", "@bob", "#ok"]
    for tagger in (chopper, joiner):
        assert [entity[:2] for entity in entities(tagger.tag(["🇫🇷"])[0])] == [(0, 2)]


def test_a_dictionary_word_may_hold_an_end_mark_in_a_long_text(choppers):
    text = "Yahoo！奇摩和St. X. Li。" * 30 + "好。"
    found = choppers[0].segment(text, dictionary=["Yahoo!奇摩", "X. Li", "好。了"])
    assert found == ["Yahoo！奇摩", *"和St.", "X. Li", "。"] * 30 + ["好", "。"]


@pytest.mark.parametrize("url", ["https://a.org/1,2/x", "Http://a.org/" + "x" * 20, "WWW.A.ORG"])
def test_a_url_stays_whole_in_any_case_and_where_a_sentence_runs_on(choppers, url):
    for tagger, count in itertools.product(choppers, (1, 8180, 8190)):
        assert url in words(tagger.tag(["一" * count + url + "二" * 99])[0])
    assert url in choppers[0].segment(f"见{url}")
