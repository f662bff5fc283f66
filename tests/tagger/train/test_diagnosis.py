import random
import string
from dataclasses import replace

import pytest

from chaincrf.corpus import Sentence
from chaincrf.errors import InputError
from chaincrf.tagger import Tagger
from chaincrf.tagger.train import diagnosis
from tests.tagger import toy
from tests.tagger.train.test_plan import plan

ENGLISH, CHINESE = toy.sentences("en", 80), toy.sentences("zh", 160)
BARE = [replace(sentence, entities=()) for sentence in ENGLISH]


def doubts(train, dev, from_scratch=True, **options):
    return diagnosis.check_dev_data(plan(train, dev, **options), from_scratch=from_scratch)


def respelt(sentences, spell):
    return [Sentence.from_tokens([*map(spell, s.tokens)], s.spans(), s.pos) for s in sentences]


def retyped(sentences, rename):
    return [
        replace(s, entities=tuple(e._replace(type=rename(e.type)) for e in s.entities))
        for s in sentences
    ]


def by_character(sentences):
    spelt = [([*"".join(s.tokens)], bool(s.entities)) for s in sentences]
    return [Sentence.from_tokens(tokens, [(0, 1, "PER")] * marked) for tokens, marked in spelt]


@pytest.mark.parametrize("sentences", [ENGLISH, CHINESE])
def test_sound_data_raises_no_doubt(sentences, caplog):
    assert doubts(sentences[20:], sentences[:20]) == doubts(sentences, []) == []
    assert not caplog.text


def test_chinese_entities_may_come_by_word_in_one_file_and_by_character_in_the_other():
    assert doubts(CHINESE, by_character(CHINESE), tasks=["ner"]) == []


def test_a_dev_file_may_match_only_one_of_the_training_files():
    assert doubts([CHINESE, ENGLISH], ENGLISH, tasks=["ner"]) == []


@pytest.mark.parametrize(
    ("dev", "message"),
    [
        (BARE, "has no entities, so every epoch would score zero"),
        (retyped(ENGLISH, str.lower), "labels 'loc', 'per', and training has 'LOC', 'PER'"),
        (by_character(ENGLISH), "has one character a token"),
        (respelt(ENGLISH, lambda word: 5 * word), r"has tokens of \d+ characters on average"),
        ([Sentence.from_tokens(["Oslo"], [(0, 1, "LOC")])] * 60, "has one token a sentence"),
        (respelt(ENGLISH, lambda word: "ж" * len(word)), "100% of the letters .* such as 'ж'"),
    ],
)
def test_dev_data_that_cannot_choose_an_epoch_is_refused_at_the_start(dev, message, tmp_path):
    with pytest.raises(InputError, match=message):
        Tagger.train(ENGLISH, tmp_path / "model", dev=dev, tasks=["ner"])
    assert not (tmp_path / "model").exists()


def test_a_misread_training_file_is_named_with_how_each_was_read(tmp_path):
    train = toy.write_entities(tmp_path / "train.txt", by_character(ENGLISH))
    dev = toy.write_entities(tmp_path / "dev.txt", ENGLISH)
    with pytest.raises(InputError, match=r"train.txt has one char.*dev.txt was read as \w+, in"):
        doubts(train, dev)


def test_a_pretrained_model_may_be_scored_on_another_script():
    dev = respelt(ENGLISH, lambda word: "ж" * len(word))
    assert doubts(ENGLISH, dev, from_scratch=False) == []


def test_unseen_words_are_a_doubt_since_their_spelling_may_tell(caplog):
    draw = random.Random(0).choices
    dev = respelt(ENGLISH, lambda word: "".join(draw(string.ascii_lowercase, k=len(word) + 2)))
    (doubt,) = doubts(ENGLISH, dev)
    assert "100% of the words" in doubt
    assert doubt in caplog.text


def test_a_few_labels_that_training_lacks_are_only_noted(caplog):
    assert doubts([s for s in ENGLISH if "NUM" not in s.pos], ENGLISH) == []
    assert "pos labels that the training data lacks: NUM" in caplog.text


def test_a_run_with_one_head_at_zero_says_so_and_names_no_best_model(tmp_path, caplog, capsys):
    Tagger.train(ENGLISH[:16], tmp_path, dev=BARE, progress=True, **toy.QUICK)
    assert "no entities to score" in caplog.text
    assert "the ner dev score is still zero after 3 epochs" in caplog.text
    last = capsys.readouterr().err.splitlines()[-1]
    assert "do not rely on it" in last and "its ner dev score is zero" in last


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, r"On training sentences the model scores \d\d"),
        ({"miss_cost": 0, "lr": 0, "head_lr": 1e-9}, "has not learnt its training sentences"),
    ],
)
def test_a_score_that_stays_at_zero_stops_the_run(tmp_path, monkeypatch, options, cause):
    monkeypatch.setattr(diagnosis, "_STEPS_TO_STOP", 25)
    dev = [Sentence.from_tokens(["Oslo", "likes", "Grace", "."] * 4, [(1, 16, "PER")])]
    options |= {**toy.QUICK, "epochs": 6, "dev": dev, "tasks": ["ner"]}
    with pytest.raises(InputError, match=f"still zero after 5 epochs.*{cause}.*patience=0"):
        Tagger.train(ENGLISH[:40], tmp_path, **options)
    Tagger.train(ENGLISH[:40], tmp_path, patience=0, overwrite=True, **options)
    assert len((tmp_path / "metrics.jsonl").read_text().splitlines()) == 6
