import itertools
from collections import Counter

import pytest
import torch

from chaincrf.errors import InputError
from chaincrf.tagger import Tagger
from chaincrf.tagger.network.encoders import build_encoder
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.predict.on_torch import predictor_of
from chaincrf.tagger.predict.pipeline import predict
from chaincrf.tagger.predict.predictor import Query
from chaincrf.tagger.text.units import view_text
from tests.tagger import toy

AWKWARD = [
    "",
    "   ",
    "书",
    " 王小明　喜欢\t北京 ",
    "李华访问２００８朋友😀👩‍👩‍👧 e\u0301\u2028\x00ok",
    "Ada Lovelace doesn't visit New York!",
    "张伟去上海。" * 60,
]


@pytest.fixture(scope="module")
def chinese(tmp_path_factory):
    return Tagger.load(toy.model_folder(tmp_path_factory, "zh"), device="cpu")


@pytest.fixture(scope="module")
def english(tmp_path_factory):
    return Tagger.load(toy.model_folder(tmp_path_factory, "en"), device="cpu")


@pytest.fixture(scope="module")
def untrained():
    """Random weights, so that only the constraints keep its answers legal."""
    torch.manual_seed(0)
    encoder = build_encoder("cnn", AWKWARD[1:], unit="char")
    model = Model(encoder, "char", {"cws": [], "pos": ["N", "V", "X"], "ner": ["A", "B"]})
    for parameter in model.heads.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    return model.eval()


def entities(result):
    return [(e["start"], e["end"], e["label"]) for e in result["entities"]]


def words(result):
    return [token["text"] for token in result["tokens"]]


def test_raw_chinese_gets_words_pos_and_entities(chinese):
    (result,) = chinese.tag(["王小明喜欢南京大桥。"])
    assert [(t["start"], t["end"], t["text"], t["pos"]) for t in result["tokens"]] == [
        (0, 3, "王小明", "PROPN"),
        (3, 5, "喜欢", "VERB"),
        (5, 7, "南京", "PROPN"),
        (7, 9, "大桥", "PROPN"),
        (9, 10, "。", "PUNCT"),
    ]
    assert entities(result) == [(0, 3, "PER"), (5, 9, "LOC")]


def test_raw_english_is_tokenised_with_offsets_into_the_text(english):
    (result,) = english.tag(["  Ada Lovelace  visits New York."])
    assert words(result) == ["Ada", "Lovelace", "visits", "New", "York", "."]
    assert entities(result) == [(2, 14, "PER"), (23, 31, "LOC")]


def test_full_width_text_is_tagged_as_half_width_but_comes_back_unchanged(chinese):
    wide, narrow = (chinese.tag([text])[0] for text in ("李华去２００８书。", "李华去2008书。"))
    assert words(wide) == ["李华", "去", "２００８", "书", "。"]
    assert wide["entities"] == narrow["entities"]


def test_given_words_are_kept(chinese, english):
    for given in ("王 小明 喜欢北 京", ["王", "小明", "喜欢北", "京"]):
        (result,) = chinese.tag([given], pretokenized=True)
        assert words(result) == ["王", "小明", "喜欢北", "京"]
        assert result["entities"][0]["text"].replace(" ", "") == "王小明"
    assert words(english.tag(["Grace's book."], pretokenized=True)[0]) == ["Grace's", "book."]


def test_words_cover_all_but_white_space_and_each_has_one_tag(untrained, chinese, english):
    for tagger in (Tagger(untrained), chinese, english):
        for text, result in zip(AWKWARD, tagger.tag(AWKWARD), strict=True):
            assert result["text"] == text
            assert "".join(words(result)) == "".join(text.split())
            assert all(token["pos"] for token in result["tokens"])
            for item in result["tokens"] + result["entities"]:
                assert item["text"] == text[item["start"] : item["end"]] == item["text"].strip()


def test_a_text_gets_the_same_tags_alone_as_in_a_batch(chinese, english):
    for tagger, language in ((chinese, "zh"), (english, "en")):
        texts = AWKWARD + [sentence.text for sentence in toy.sentences(language, 40, seed=5)]
        for text, together in zip(texts, tagger.tag(texts), strict=True):
            (alone,) = tagger.tag([text])
            assert alone["tokens"] == together["tokens"]
            assert alone["entities"] == [pytest.approx(e, abs=1e-4) for e in together["entities"]]


@pytest.fixture(scope="module")
def enumerated(untrained):
    """A short text, and the probability of each set of entities, from all paths of its chain."""
    text, head = "王小明去", untrained.head("ner")
    with torch.no_grad():
        batch = untrained.encoder.collate(untrained.encoder.prepare([text]))
        emissions = head.projection(untrained.encoder(batch), batch)[0].double()
        paths = itertools.product(range(len(head.tags)), repeat=len(text))
        legal = torch.tensor([path for path in paths if not head.tags.illegal_moves(path)])
        scores = emissions[range(len(text)), legal].sum(1)
        scores += head.crf.transitions[legal[:, :-1], legal[:, 1:]].sum(1)
        scores += head.crf.start_transitions[legal[:, 0]] + head.crf.end_transitions[legal[:, -1]]
    spans = (tuple(head.tags.spans(path)) for path in legal)
    return text, Counter(dict(zip(spans, scores.softmax(0).tolist(), strict=True)))


def test_alternatives_and_entity_scores_match_enumeration(untrained, enumerated):
    text, probabilities = enumerated
    (result,) = Tagger(untrained).tag([text], top_k=6)
    alternatives = [other for other in result["alternatives"] if other["task"] == "ner"]
    assert alternatives[0]["entities"] == result["entities"]
    for other, (spans, probability) in zip(alternatives, probabilities.most_common(6), strict=True):
        assert entities(other) == list(spans)
        assert other["score"] == pytest.approx(probability, rel=1e-4)
        for entity, span in zip(other["entities"], spans, strict=True):
            exact = sum(p for found, p in probabilities.items() if span in found)
            assert entity["score"] == pytest.approx(exact, rel=1e-4)


def test_alternatives_stop_where_the_paths_run_out(untrained):
    (result,) = Tagger(untrained).tag(["北京"], top_k=50)
    by_task = {t: [a for a in result["alternatives"] if a["task"] == t] for t in untrained.tasks}
    assert sorted(map(words, by_task["cws"])) == [["北", "京"], ["北京"]]
    assert len(by_task["pos"]) == 3 ** len(result["tokens"])
    assert all(words(other) == words(result) for other in by_task["pos"])
    for alternatives in by_task.values():
        assert sum(other["score"] for other in alternatives) == pytest.approx(1, abs=1e-4)


def test_a_dictionary_holds_the_segmenter_and_pos_follows(chinese):
    text = "王小明喜欢南京大桥。"
    (result,) = chinese.tag([text], dictionary=["南京大桥", "明喜"], force_dictionary=True)
    assert {"南京大桥", "明喜"} <= set(words(result))
    assert "".join(words(result)) == text
    assert result["tokens"][-2]["pos"] == "PROPN"
    assert entities(result) == [(0, 3, "PER"), (5, 9, "LOC")]


def test_words_may_hold_spaces_where_the_training_words_did(untrained):
    labels, texts = {"cws": []}, ["Hà Nội là thủ đô"]
    for known, expected in (([], texts[0].split()), (["Hà Nội"], texts)):
        model = Model(untrained.encoder, "char", labels, dict.fromkeys(known, 2)).eval()
        with torch.no_grad():
            model.head("cws").crf.transitions[:2, 1:3] += 100  # words as long as can be
        assert words(Tagger(model).tag(texts)[0]) == expected


def test_some_heads_give_their_part_of_the_whole(chinese, english):
    (whole,) = chinese.tag([text := "王小明喜欢南京大桥。"])
    assert chinese.tag([text], tasks="ner") == [{"text": text, "entities": whole["entities"]}]
    assert chinese.tag([text], tasks=["pos"]) == [{"text": text, "tokens": whole["tokens"]}]
    (cut,) = chinese.tag([text], tasks=["cws"])
    assert words(cut) == words(whole) and "pos" not in cut["tokens"][0] and "entities" not in cut
    assert set(english.tag(["Grace sees Oslo"], tasks=["ner"])[0]["tokens"][0]) == set(
        cut["tokens"][0]
    )
    with pytest.raises(InputError, match="tasks are pos, ner, but it was asked for cws"):
        english.tag([], tasks=["cws"])


def test_segment_gives_the_words_of_tag(untrained, chinese, english):
    for tagger in (Tagger(untrained), chinese):
        for text in [*AWKWARD, "龘 书\ud800", "a\0b c", "去https://a.org/北京"]:
            assert tagger.segment(text) == words(tagger.tag([text])[0]) == tagger.segment(text)
    assert "明喜" in chinese.segment("王小明喜欢书", dictionary=["明喜"], force_dictionary=True)
    with pytest.raises(InputError, match="one string"):
        chinese.segment(["北京"])
    with pytest.raises(InputError, match="asked for cws"):
        english.segment("Paris")


def test_requests_that_cannot_be_met_are_refused(chinese, english):
    with pytest.raises(InputError, match="list of texts"):
        chinese.tag("北京")
    with pytest.raises(InputError, match="`top_k` must be"):
        chinese.tag(["北京"], top_k=0)
    with pytest.raises(InputError, match="is for the task cws"):
        english.tag(["Paris"], dictionary=["Paris"])
    with pytest.raises(InputError, match="leave out `dictionary`"):
        chinese.tag(["北 京"], dictionary=["北京"], pretokenized=True)


def test_the_joint_score_weighs_the_heads(untrained):
    scores = Tagger(untrained).evaluate(toy.sentences("zh", 10))
    assert 0 < scores["cws"]["f1"] < 1
    expected = scores["cws"]["f1"] + 0.3 * scores["pos"]["f1"] + 0.2 * scores["ner"]["f1"]
    assert scores["joint"] == pytest.approx(expected)
    assert "accuracy" not in scores["pos"]


def test_pos_on_given_words_is_scored_as_accuracy(chinese, english):
    assert english.evaluate(toy.sentences("en", 20, seed=9))["pos"]["accuracy"] == 1
    scores = chinese.evaluate(toy.sentences("zh", 20, seed=9), pretokenized=True)
    assert scores["pos"]["accuracy"] == 1
    assert "cws" not in scores


def test_each_file_scores_only_its_own_heads(chinese, tmp_path, caplog):
    made = toy.sentences("zh", 10, seed=9)
    characters = toy.write_entities(tmp_path / "chars.txt", made, by_character=True)
    assert set(chinese.evaluate(characters)) == {"ner", "joint"}
    assert "not scored, for want of labels: cws, pos" in caplog.text
    scores = chinese.evaluate([characters, toy.write_pos(tmp_path / "pos.conllu", made[:4])])
    assert scores["cws"]["gold"] == sum(len(sentence.tokens) for sentence in made[:4])
    assert scores["ner"]["gold"] == sum(len(sentence.entities) for sentence in made)
    assert scores["cws"]["oov_rate"] == 0


def test_a_word_model_says_once_that_it_cannot_segment(tmp_path_factory, caplog):
    tagger = Tagger.load(toy.model_folder(tmp_path_factory, "en"))
    tagger.tag(["Grace sees Oslo", ["北京", "大学"]])
    assert not caplog.records
    for _ in range(2):
        tagger.tag(["北京大学"])
    assert caplog.text.count("use pretokenized=True") == 1


def test_strict_scoring_leaves_out_a_gold_span_that_nothing_opened(english, tmp_path):
    (tmp_path / "gold").write_text(
        "Grace B-PER\nsees O\nOslo B-LOC\n\nGrace B-PER\nsees O\nOslo I-LOC\n"
    )
    for strict, mode, count in ((False, "conlleval", 4), (True, "strict", 3)):
        scores = english.evaluate(tmp_path / "gold", strict=strict)["ner"]
        assert (scores["mode"], scores["gold"]) == (mode, count)


def test_a_tag_is_no_surer_than_its_word(untrained):
    views = [view_text(text, "char") for text in AWKWARD[2:6]]
    for reading in predict(predictor_of(untrained), views, Query(untrained.tasks, confidence=True)):
        pairs = list(zip(reading.confidence["pos"], reading.confidence["cws"], strict=True))
        assert len(pairs) == len(reading.words)
        assert all(0 < tag < word for tag, word in pairs)


def test_a_callers_autocast_changes_nothing(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CHAINCRF_BACKEND", "portable")
    chinese = Tagger.load(toy.model_folder(tmp_path_factory, "zh"))
    texts = [sentence.text for sentence in toy.sentences("zh", 40)]
    with torch.autocast("cpu", torch.bfloat16):
        found = chinese.tag(texts)
    assert found == chinese.tag(texts)
