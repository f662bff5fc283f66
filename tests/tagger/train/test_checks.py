from dataclasses import replace

import pytest

from chaincrf.corpus import Sentence
from chaincrf.errors import InputError
from chaincrf.tagger import Tagger
from chaincrf.tagger.train import checks
from tests.tagger import toy

ENGLISH, CHINESE = toy.sentences("en", 40), toy.sentences("zh", 40)
BARE = [replace(sentence, entities=()) for sentence in ENGLISH]
LOWER = [
    replace(s, entities=tuple(e._replace(type=e.type.lower()) for e in s.entities)) for s in ENGLISH
]
ONE_EPOCH = {**toy.QUICK, "epochs": 1, "encoder": "linear"}


@pytest.mark.parametrize("sentences", [ENGLISH, CHINESE])
def test_sound_data_gives_no_note(sentences, tmp_path, caplog):
    Tagger.train(sentences[10:], tmp_path, dev=sentences[:10], **ONE_EPOCH)
    assert not caplog.text


@pytest.mark.parametrize(
    ("dev", "message"),
    [
        (BARE, "has no entities, so every epoch would score zero"),
        (LOWER, "labels 'loc', 'per', and training has 'LOC', 'PER'"),
    ],
)
def test_dev_data_that_cannot_choose_an_epoch_is_refused_at_the_start(dev, message, tmp_path):
    with pytest.raises(InputError, match=message):
        Tagger.train(ENGLISH, tmp_path / "model", dev=dev, tasks=["ner"])
    assert not (tmp_path / "model").exists()


def test_a_word_for_a_flag_is_refused_and_overwrites_nothing(tmp_path):
    Tagger.train(ENGLISH, tmp_path, **ONE_EPOCH)
    before = (tmp_path / "model.json").read_bytes()
    with pytest.raises(InputError, match="`overwrite` must be True or False, not 'false'"):
        Tagger.train(CHINESE, tmp_path, overwrite="false", **ONE_EPOCH)
    assert (tmp_path / "model.json").read_bytes() == before


def test_a_few_labels_that_training_lacks_are_only_noted(tmp_path, caplog):
    Tagger.train([s for s in ENGLISH if "NUM" not in s.pos], tmp_path, dev=ENGLISH, **ONE_EPOCH)
    assert "pos labels that the training data lacks: NUM" in caplog.text


def test_a_run_with_one_head_at_zero_says_so_and_names_no_best_model(tmp_path, caplog, capsys):
    Tagger.train(ENGLISH[:16], tmp_path, dev=BARE, progress=True, **toy.QUICK)
    assert "the ner dev score is still zero after 3 epochs" in caplog.text
    last = capsys.readouterr().err.splitlines()[-1]
    assert "do not rely on it" in last and "its ner dev score is zero" in last


def test_a_score_that_stays_at_zero_stops_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "_STEPS_TO_STOP", 25)
    dev = [Sentence.from_tokens(["Oslo", "likes", "Grace", "."] * 4, [(1, 16, "PER")])]
    options = {**toy.QUICK, "epochs": 6, "dev": dev, "tasks": ["ner"]}
    with pytest.raises(InputError, match=r"still zero after 5 epochs.*chaincrf check.*patience=0"):
        Tagger.train(ENGLISH, tmp_path, **options)
    Tagger.train(ENGLISH, tmp_path, patience=0, overwrite=True, **options)
    assert len((tmp_path / "metrics.jsonl").read_text().splitlines()) == 6
