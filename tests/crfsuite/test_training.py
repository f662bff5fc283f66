"""The five algorithms, beside CRFsuite's own."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pycrfsuite
import pytest

from chaincrf import TagSet, crfsuite
from tests.crfsuite.corpus import assert_same_weights, both, opened, sequences, train, weights

CONVERGED = {"epsilon": 1e-8, "delta": 1e-13, "max_iterations": 3000}


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"c2": 0.1, "linesearch": "Backtracking", "num_memories": 2},
        {"c2": 0.1, "linesearch": "StrongBacktracking", "feature.minfreq": 2},
        {"c1": 0.3, "c2": 0.05},
        {
            "c1": 0.1,
            "c2": 0.1,
            "feature.possible_states": True,
            "feature.possible_transitions": True,
        },
    ],
    ids=str,
)
def test_lbfgs_ends_on_crfsuites_weights(native_backend, tmp_path, params):
    logs = [
        train(x, tmp_path / x.__name__, None, params | CONVERGED).logparser
        for x in (crfsuite, pycrfsuite)
    ]
    ours, theirs = weights(tmp_path / "chaincrf.crfsuite"), weights(tmp_path / "pycrfsuite")
    assert_same_weights(ours, theirs)
    assert len(ours) == pytest.approx(len(theirs), abs=1)
    assert logs[0].featgen_num_features == logs[1].featgen_num_features
    assert logs[0].last_iteration["loss"] == pytest.approx(logs[1].last_iteration["loss"])


@pytest.mark.parametrize("params", [{"c1": 0.23, "max_iterations": 8}, {"c1": 0.23, "delta": 0.01}])
def test_owlqn_takes_crfsuites_steps_and_stops_where_it_does(tmp_path, params):
    ours, theirs = (
        train(x, tmp_path / "m", None, params).logparser for x in (crfsuite, pycrfsuite)
    )
    for found, expected in zip(ours.iterations, theirs.iterations, strict=True):
        assert found.keys() == expected.keys()
        for key in ("num", "loss", "feature_norm", "active_features", "linesearch_trials"):
            assert found[key] == pytest.approx(expected[key], rel=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "params"),
    [
        ("ap", {}),
        ("arow", {"variance": 0.5, "gamma": 3}),
        ("pa", {"c": 0.02}),
        ("pa", {"type": 0, "averaging": False}),
        ("pa", {"type": 3, "c": 0.02}),
        ("pa", {"type": -1, "c": 0.02}),
        ("pa", {"type": 2, "c": 0.1, "error_sensitive": False}),
    ],
)
def test_a_mistake_moves_the_weights_as_in_crfsuite(tmp_path, algorithm, params):
    """With copies of one sequence, the order of a pass cannot matter."""
    X, y = ([item for row in part for item in row] for part in sequences(8))
    params = params | {"max_iterations": 3}
    ours, theirs = (
        train(package, tmp_path / name, algorithm, params, ([X] * 2, [y] * 2)).logparser
        for package, name in ((crfsuite, "ours"), (pycrfsuite, "theirs"))
    )
    assert_same_weights(weights(tmp_path / "ours"), weights(tmp_path / "theirs"), 2e-6)
    for key in ("loss", "feature_norm"):
        assert ours.iterations[0][key] == pytest.approx(theirs.iterations[0][key], abs=1e-5)


@pytest.mark.parametrize(("count", "rate"), [(1, 0.1), (3, 0.1), (8, 0.1), (29, 0.1), (3, 300)])
def test_sgd_takes_the_steps_that_the_engine_gives(native_backend, count, rate):
    """Any constraints send a sequence to the engine, and so do huge weights."""
    rng, names = np.random.default_rng(0), [f"L{n}" for n in range(count)]
    y = [rng.choice(names, length).tolist() for length in (1, 2, 7, 400, 1, 30)]
    X = [[{"word": str(rng.integers(9)), "x": rng.random()} for _ in labels] for labels in y]
    options = {
        "c2": 1e-4,
        "max_iterations": 1,
        "calibration_eta": rate,
        "calibration_max_trials": 1,
    }
    found, expected = (
        crfsuite.CRF("l2sgd", constraints=constraints, **options).fit(
            X, y, sample_weight=[1, 2, 1, 0.1, 3, 1]
        )
        for constraints in (None, TagSet(names, "none"))
    )
    assert_same_weights(found.state_features_, expected.state_features_, 1e-5)
    assert_same_weights(found.transition_features_, expected.transition_features_, 1e-5)
    losses = [crf.training_log_.last_iteration["loss"] for crf in (found, expected)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("algorithm", ["l2sgd", "ap"])
def test_a_frequent_attribute_gets_no_weight_for_a_label_that_it_never_had(algorithm):
    X, y = sequences(300)
    X = [
        [t | {"own": label[0]} for t, label in zip(*pair, strict=True)]
        for pair in zip(X, y, strict=True)
    ]
    pairs = crfsuite.CRF(algorithm, max_iterations=3).fit(X, y).state_features_
    assert {(name[-1], label[0]) for name, label in pairs if name.startswith("own")} == {
        (prefix, prefix) for prefix in "BIO"
    }


@pytest.mark.parametrize("c2", [1, 20])
def test_sgd_nears_the_minimum_of_lbfgs(tmp_path, c2):
    train(pycrfsuite, tmp_path / "exact", None, {"c2": c2} | CONVERGED)
    train(crfsuite, tmp_path / "sgd", "l2sgd", {"c2": c2, "max_iterations": 300, "period": 0})
    assert_same_weights(weights(tmp_path / "sgd"), weights(tmp_path / "exact"), 0.03)


@pytest.mark.parametrize("algorithm", ["lbfgs", "l2sgd", "ap", "pa", "arow"])
def test_each_has_crfsuites_options_and_its_accuracy_and_repeats(tmp_path, monkeypatch, algorithm):
    ours, theirs = crfsuite.Trainer(algorithm), pycrfsuite.Trainer(algorithm)
    assert [*ours.get_params().items()] == [*theirs.get_params().items()]
    assert all(map(ours.help, ours.params()))
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    data, (X, y), right = sequences(900), sequences(200, seed=1), {}
    for package, name in ((crfsuite, "first"), (crfsuite, "again"), (pycrfsuite, "theirs")):
        train(package, tmp_path / name, algorithm, {"max_iterations": 25}, data)
        tags = map(opened(package, tmp_path / name).tag, X)
        right[name] = np.mean(np.concatenate(list(tags)) == np.concatenate(y))
    assert (tmp_path / "first").read_bytes() == (tmp_path / "again").read_bytes()
    assert right["first"] > right["theirs"] - 0.03 > 0.6


def test_threads_change_only_the_roundings(tmp_path, monkeypatch):
    X, y = sequences(900)
    X = [
        [
            x | {"own": f"{n} {t}", "more": [f"{n}{t}{k}" for k in "abcdefgh"]}
            for t, x in enumerate(xs)
        ]
        for n, xs in enumerate(X)
    ]
    for count in "13":
        monkeypatch.setenv("OMP_NUM_THREADS", count)
        train(crfsuite, tmp_path / count, None, {"c1": 0.01, "max_iterations": 8}, (X, y))
    assert_same_weights(weights(tmp_path / "1"), weights(tmp_path / "3"), 1e-5)


def test_a_holdout_group_is_scored_and_not_trained_on(tmp_path, capsys):
    seen = []
    for package in (crfsuite, pycrfsuite):

        class Watching(package.Trainer):
            def on_iteration(self, log, info):
                seen.append(info)

        trainer = Watching(params={"c1": 0.1, "max_iterations": 1})
        for n, pair in enumerate(zip(*sequences(), strict=True)):
            trainer.append(*pair, n % 3)
        trainer.train(str(tmp_path / "model"), holdout=1)
        assert capsys.readouterr().out
    ours, theirs = ({**info, "time": 0, "scores": 0} for info in seen)
    assert ours == pytest.approx(theirs, abs=1e-4)
    assert seen[0]["scores"] == {
        k: pytest.approx(x, abs=1e-4) for k, x in seen[1]["scores"].items()
    }


@both
def test_misuse_raises_what_it_does_in_python_crfsuite(package):
    trainer = package.Trainer("passive-aggressive", {"max_iterations": 2.7, "averaging": 0.5})
    assert (trainer.get("max_iterations"), trainer.get("averaging")) == (2, False)
    for call in (
        lambda: package.Trainer("newton"),
        lambda: package.Trainer().select("ap", "crf2d"),
        lambda: trainer.set("c1", 1),
        lambda: trainer.get("c1"),
        lambda: trainer.help("c1"),
        lambda: trainer.append([["a"]], []),
    ):
        with pytest.raises(ValueError):
            call()
    with pytest.raises(TypeError):
        trainer.append([["a"]], [1])


def test_what_crfsuite_passes_over_in_silence_is_an_error(tmp_path):
    for params in ({"c1": "abc"}, {"c2": -1}, {"num_memories": 0}, {"linesearch": "x"}):
        with pytest.raises(ValueError, match=f"{next(iter(params))} must be"):
            crfsuite.Trainer(params=params)
    with pytest.raises(FileNotFoundError):
        train(crfsuite, tmp_path / "missing" / "model")
    with pytest.raises(ValueError, match="'b' of token 1 is nan"):
        train(crfsuite, tmp_path / "model", data=([[{"a": 1}, {"b": np.nan}]], [["P", "Q"]]))
    with pytest.raises(ValueError, match="limit of 4096 labels"):
        train(crfsuite, tmp_path / "model", data=([[[]] * 4097], [map(str, range(4097))]))
    with pytest.raises(ValueError, match="no labelled token"):
        train(crfsuite, tmp_path / "model", data=([[["a"]]], [[None]]))
    assert not list(tmp_path.iterdir())


@both
def test_the_group_minus_one_is_left_out_by_default(package, tmp_path):
    trainer = package.Trainer(verbose=False)
    trainer.append([["a"], ["b"]], ["P", "Q"])
    trainer.append([["c"]], ["P"], -1)
    trainer.train(str(tmp_path / "model"))
    assert list(opened(package, tmp_path / "model").info().attributes) == ["a", "b"]
    assert package.CRFSUITE_VERSION == "0.12.2"


def test_a_trainer_that_was_pickled_trains_as_it_did():
    saved = gzip.decompress(Path(__file__).with_name("saved_trainer.pickle.gz").read_bytes())
    released, items, crf = pickle.loads(saved)
    for trainer in (released, pickle.loads(pickle.dumps(released))):
        expected = trainer.logparser.last_iteration
        trainer.train("", holdout=1)
        assert trainer.logparser.last_iteration["loss"] == pytest.approx(expected["loss"])
        assert trainer.logparser.last_iteration["scores"] == expected["scores"]
    assert items.items() == [{"w:name": 1}]
    assert crf.predict_single([["a"], ["b"]]) == ["P", "Q"]
    assert crf.modelfile.name == "gone.crfsuite"


@both
@pytest.mark.parametrize(("labels", "expected"), [("PQ", [1, 2]), ("PP", ["prepare_error"])])
def test_a_subclass_can_feed_the_log_parser(package, labels, expected):
    seen = []

    class Watching(package.Trainer):
        def message(self, message):
            if (event := self.logparser.feed(message)) == "iteration":
                seen.append(self.logparser.last_iteration["num"])
            elif event == "prepare_error":
                seen.append(event)

    trainer = Watching(params={"max_iterations": 2})
    trainer.append([["a"], ["b"]], list(labels))
    trainer.train("")
    assert seen == expected


def test_features_too_large_for_any_step_give_a_warning(tmp_path, capsys):
    trainer = crfsuite.Trainer(params={"c1": 0.1})
    trainer.append([{"time": 1e9}, {"time": 2e9}, {"time": 4e9}], ["P", "Q", "P"])
    with pytest.warns(RuntimeWarning, match="all weights are 0"):
        trainer.train(tmp_path / "model")
    assert "no iteration changed the weights" in capsys.readouterr().out
