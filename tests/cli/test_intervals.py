"""F1's interval, and `--against`, in `score` and `evaluate`."""

import json
import math
from dataclasses import replace
from unittest.mock import patch

import pytest

from chaincrf import Tagger
from tests.cli.running import run
from tests.tagger import toy


def save(path, types):
    path.write_text("".join(f"w{n} B-{x}\nis O\n\n" for n, x in enumerate(types)))
    return path


def test_the_interval_is_the_binomial_one_where_each_sentence_is_right_or_wrong(capsys, tmp_path):
    gold = save(tmp_path / "gold", "A" * 1000)
    predicted = save(tmp_path / "predicted", "A" * 700 + "B" * 300)
    shown = run(capsys, "score", gold, predicted, "--json").out
    half = 1.96 * math.sqrt(0.7 * 0.3 / 1000)
    assert json.loads(shown)["ner"]["interval"] == pytest.approx([0.7 - half, 0.7 + half], abs=3e-3)
    assert run(capsys, "score", gold, predicted, "--json").out == shown


def test_the_difference_is_paired_and_so_shows_a_gain_that_two_intervals_hide(capsys, tmp_path):
    gold = save(tmp_path / "gold", "A" * 1000)
    new, old = (save(tmp_path / str(n), "A" * n + "B" * (1000 - n)) for n in (720, 700))
    scores = json.loads(run(capsys, "score", gold, new, "--against", old, "--json").out)["ner"]
    half = 1.96 * math.sqrt(0.02 * 0.98 / 1000)
    assert scores["interval"][0] < 0.7
    assert scores["difference"]["f1"] == pytest.approx(0.02)
    assert scores["difference"]["interval"] == pytest.approx([0.02 - half, 0.02 + half], abs=2e-3)
    assert "F1 less the other's: -2.00" in run(capsys, "score", gold, old, "--against", new).out


def test_the_other_system_may_also_be_a_last_column(capsys, tmp_path):
    for name, right in (("new", 3), ("old", 2)):
        rows = (f"w{n} B-A B-{'A' if n < right else 'B'}\nis O O\n\n" for n in range(4))
        (tmp_path / name).write_text("".join(rows))
    shown = run(capsys, "score", tmp_path / "new", "--against", tmp_path / "old", "--json").out
    assert json.loads(shown)["ner"]["difference"]["f1"] == pytest.approx(0.25)


def test_evaluate_compares_the_heads_that_two_models_share(capsys, tmp_path, tmp_path_factory):
    model, made = toy.model_folder(tmp_path_factory, "zh"), toy.sentences("zh", 30, seed=4)
    no_people = [replace(s, entities=tuple(e for e in s.entities if e.type != "PER")) for s in made]
    other = Tagger.train(no_people, tmp_path / "other", tasks="ner", encoder="linear", epochs=3)
    gold = toy.write_entities(tmp_path / "gold", made)

    scores = json.loads(
        run(capsys, "evaluate", model, gold, "--against", tmp_path / "other", "--json").out
    )
    gain = scores["ner"]["f1"] - other.evaluate(gold)["ner"]["f1"]
    low, high = scores["ner"]["difference"]["interval"]
    assert 0 < low < scores["ner"]["difference"]["f1"] == pytest.approx(gain) and gain < high
    assert "difference" not in scores["cws"]
    assert scores == Tagger.load(model).evaluate(gold, against=other)

    assert "lacks the labels 'PER'" in run(capsys, "evaluate", tmp_path / "other", gold).err
    assert "lacks the labels" not in run(capsys, "evaluate", model, gold).err


def test_the_other_model_runs_on_the_same_device(capsys, tmp_path, tmp_path_factory):
    model = toy.model_folder(tmp_path_factory, "zh")
    gold = toy.write_entities(tmp_path / "gold", toy.sentences("zh", 3))
    with patch.object(Tagger, "load", wraps=Tagger.load) as load:
        run(capsys, "evaluate", model, gold, "--against", model, "--device=cpu")
    assert [call.kwargs for call in load.call_args_list] == [{"device": "cpu"}] * 2
