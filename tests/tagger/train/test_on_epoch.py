"""`Tagger.train(on_epoch=...)`"""

import json

import pytest

from chaincrf import Tagger
from tests.tagger import toy

DATA, DEV = toy.sentences("zh", 40), toy.sentences("zh", 100, seed=1)
OPTIONS = {"dev": DEV, "encoder": "linear", "epochs": 4, "patience": 0}


def logged(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def test_it_gets_each_line_of_the_log_and_cannot_disturb_the_run(tmp_path):
    seen = []

    def meddle(record):
        seen.append(json.dumps(record))
        record["dev"].clear()
        return len(seen[-1])

    Tagger.train(DATA, tmp_path, on_epoch=meddle, **OPTIONS)
    assert [json.loads(line) for line in seen] == logged(tmp_path)
    assert [record["epoch"] for record in logged(tmp_path)] == [1, 2, 3, 4]


def test_true_ends_the_run_with_its_best_model(tmp_path):
    tagger = Tagger.train(DATA, tmp_path, on_epoch=lambda record: record["epoch"] == 2, **OPTIONS)
    first, second = (record["joint"] for record in logged(tmp_path))
    assert tagger.evaluate(DEV)["joint"] == pytest.approx(max(first, second))
    assert not (tmp_path / "checkpoint.safetensors").exists()


def test_optuna_prunes_a_trial_whose_model_still_loads(tmp_path):
    optuna = pytest.importorskip("optuna")

    def objective(trial):
        def report(record):
            trial.report(record["joint"], record["epoch"])
            if trial.should_prune():
                raise optuna.TrialPruned

        return Tagger.train(DATA, tmp_path, on_epoch=report, **OPTIONS).evaluate(DEV)["joint"]

    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(lower=2, n_warmup_steps=2))
    study.optimize(objective, n_trials=1)
    (trial,) = study.trials
    assert trial.state == optuna.trial.TrialState.PRUNED
    assert trial.intermediate_values == {x["epoch"]: x["joint"] for x in logged(tmp_path)}
    assert len(trial.intermediate_values) == 2
    assert Tagger.load(tmp_path).evaluate(DEV)["joint"] == max(trial.intermediate_values.values())
