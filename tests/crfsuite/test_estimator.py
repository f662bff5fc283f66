"""`CRF` beside sklearn-crfsuite's, and what it adds."""

import copy
import functools
import gzip
import inspect
import itertools
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pycrfsuite
import pytest
import sklearn_crfsuite
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import RandomizedSearchCV, cross_val_score
from sklearn_crfsuite import metrics as their_metrics
from sklearn_crfsuite import utils as their_utils

from chaincrf import TagSet, crfsuite
from chaincrf.crfsuite import CRF, metrics, scorers, utils
from tests.crfsuite.corpus import LABELS, assert_same_weights, opened, sequences

X, Y = sequences()
X_TEST, Y_TEST = sequences(40, seed=1)
EXACT = {"epsilon": 1e-8, "delta": 1e-13}
ALGORITHMS = ["lbfgs", "l2sgd", "ap", "pa", "arow"]
both = pytest.mark.parametrize("kind", [CRF, sklearn_crfsuite.CRF], ids=["ours", "theirs"])


def test_it_has_the_same_arguments_attributes_and_results():
    ours, theirs = (
        inspect.signature(kind).parameters.values() for kind in (CRF, sklearn_crfsuite.CRF)
    )
    assert [(p.name, p.default) for p in ours][:-2] == [(p.name, p.default) for p in theirs]
    names = [name for name in dir(sklearn_crfsuite.CRF()) if name[0] != "_" and name[-1] == "_"]
    assert len(names) == 8 and [getattr(CRF(), name) for name in names] == [None] * 8

    ours, theirs = (
        kind(c1=0.1, **EXACT).fit(X, Y, X_TEST, Y_TEST) for kind in (CRF, sklearn_crfsuite.CRF)
    )
    for name in ("classes_", "size_", "num_attributes_", "attributes_"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert_same_weights(ours.state_features_, theirs.state_features_)
    assert_same_weights(ours.transition_features_, theirs.transition_features_)
    for some in (X_TEST, X_TEST[:1], []):
        found, expected = ours.predict(some), theirs.predict(some)
        assert (found.shape, found.tolist()) == (expected.shape, expected.tolist())
    for found, expected in zip(
        *(x.predict_marginals(X_TEST[:5]) for x in (ours, theirs)), strict=True
    ):
        assert found == [pytest.approx(token, abs=1e-3) for token in expected]
    accuracy = ours.training_log_.last_iteration["item_accuracy_float"]
    assert ours.score(X_TEST, Y_TEST) == theirs.score(X_TEST, Y_TEST) == accuracy
    assert ours.predict_single(X[0]) == ours.tagger_.tag() == theirs.predict_single(X[0])
    assert ours.predict_marginals_single([]) == []


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("flat_accuracy_score", {}),
        ("sequence_accuracy_score", {}),
        ("flat_classification_report", {"labels": LABELS[1:], "digits": 3}),
        *((f"flat_{name}_score", {"average": "macro"}) for name in ("precision", "recall", "f1")),
    ],
)
def test_the_metrics_are_the_same(name, options):
    found = CRF(max_iterations=9).fit(X, Y).predict(X_TEST)
    assert getattr(metrics, name)(Y_TEST, found, **options) == getattr(their_metrics, name)(
        Y_TEST, found, **options
    )


@both
@pytest.mark.parametrize("method", ["predict", "predict_marginals"])
def test_the_tagger_answers_for_the_last_sequence_that_was_predicted(kind, method):
    crf = kind(max_iterations=9).fit(X, Y)
    theirs = opened(pycrfsuite, crf.modelfile.name)
    crf.predict_single(X[0])
    getattr(crf, method)(X_TEST[:3])
    theirs.set(X_TEST[2])
    assert crf.tagger_.probability(Y_TEST[2]) == pytest.approx(theirs.probability(Y_TEST[2]))
    assert crf.tagger_.marginal("O", 0) == pytest.approx(theirs.marginal("O", 0))
    assert crf.tagger_.tag() == theirs.tag()


@both
def test_the_methods_of_a_subclass_are_called(kind):
    class Lower(kind):
        def predict_single(self, xseq):
            return [label.lower() for label in super().predict_single(xseq)]

        def predict_marginals_single(self, xseq):
            return [len(token) for token in super().predict_marginals_single(xseq)]

        def _get_trainer(self):
            trainer = super()._get_trainer()
            trainer.set("max_iterations", 2)
            return trainer

    crf = Lower().fit([[["a"], ["b"]]], [["P", "Q"]])
    assert crf.predict([[["a"]]]).tolist() == [["p"]] and crf.score([[["a"]]], [["p"]]) == 1
    assert crf.predict_marginals([[["a"]]]).tolist() == [[2]]
    assert len(crf.training_log_.iterations) == 2


@pytest.mark.parametrize(
    ("kind", "package"), [(CRF, crfsuite), (CRF, pycrfsuite), (sklearn_crfsuite.CRF, pycrfsuite)]
)
def test_fit_calls_the_methods_of_a_trainer_cls(kind, package):
    calls = []

    class Lower(package.Trainer):
        def append(self, xseq, yseq, *group):
            calls.append(group)
            super().append(xseq, [label.lower() for label in yseq], *group)

        def train(self, model, holdout):
            super().train(model, holdout)
            calls.append((holdout, opened(package, model).labels()))

    data = [[["a"], ["b"]]], [["P", "Q"]]
    crf = kind(trainer_cls=functools.partial(Lower)).fit(*data, *data)
    assert calls == [(), (1,), (1, ["p", "q"])] and crf.classes_ == ["p", "q"]
    assert crf.training_log_.last_iteration["item_accuracy"] == 1


def test_what_we_add_passes_through_our_trainers_and_is_refused_with_others():
    class Twice(crfsuite.Trainer):
        def append(self, xseq, yseq):
            super().append(xseq * 2, yseq * 2)

    data = [[["x"]]] * 2, [["A"], ["B"]]
    assert CRF(trainer_cls=Twice).fit(*data, sample_weight=[1, 5]).predict_single([["x"]]) == ["B"]
    with pytest.raises(TypeError, match="need a trainer_cls"):
        CRF(trainer_cls=pycrfsuite.Trainer).fit(*data, sample_weight=[1, 5])


@both
def test_a_verbose_fit_ends_with_the_holdout_scores(kind, capsys):
    kind(verbose=True).fit(*[[[["a"], ["b"]]], [["P", "Q"]]] * 2)
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["Q", "1.000", "1.000", "1.000", "1"] in lines


@both
@pytest.mark.parametrize("keep", [False, True])
def test_cleanup_deletes_the_temporary_file(kind, keep):
    crf = kind(keep_tempfiles=keep).fit([[["a"]]], [["P"]])
    path = Path(crf.modelfile.name)
    assert crf.classes_ == ["P"]
    copied = copy.copy(crf.modelfile)
    assert Path(copied.name).read_bytes() == path.read_bytes() and copied.name != str(path)
    os.remove(copied.name)
    crf.modelfile.cleanup()
    assert path.exists() == keep and crf.modelfile.name == (str(path) if keep else None)
    assert crf.predict_single([["a"]]) == ["P"]
    assert opened(pycrfsuite, crf.fit([[["a"]]], [["Q"]]).modelfile.name).labels() == ["Q"]
    for name in {path, crf.modelfile.name}:
        Path(name).unlink(missing_ok=True)


@both
def test_a_model_can_be_put_in_the_model_file(kind, tmp_path):
    first, second = (str(tmp_path / label) for label in "PQ")
    for path in (first, second):
        kind(model_filename=path).fit([[["a"]]], [[path[-1]]])
    for crf in (kind(), kind(model_filename=second), kind(model_filename=second).fit(X, Y)):
        crf.modelfile.name = first
        assert crf.classes_ == pickle.loads(pickle.dumps(crf)).classes_ == ["P"]
        assert clone(crf).model_filename != first
        crf.modelfile.name = None  # or else theirs deletes the file
    crf = kind()
    crf.modelfile.ensure_name()
    Path(crf.modelfile.name).write_bytes(Path(first).read_bytes())
    assert crf.classes_ == ["P"]
    crf = kind()
    crf.modelfile = kind().fit([[["a"]]], [["R"]]).modelfile
    assert crf.classes_ == ["R"]


def test_parameters_that_are_set_later_take_effect_and_a_copy_is_separate(tmp_path):
    crf = CRF(max_iterations=9).fit(X, Y)
    earlier, temporary, insisting = copy.copy(crf), crf.modelfile.name, [{"inside": 50}]
    assert crf.predict_single(insisting)[0][0] == "I"
    assert crf.set_params(constraints="BIO").predict_single(insisting)[0][0] != "I"
    crf.set_params(model_filename=tmp_path / "model").fit([[["a"]]], [["O"]])
    assert opened(pycrfsuite, tmp_path / "model").labels() == crf.classes_ == ["O"]
    assert sorted(earlier.classes_) == sorted(LABELS) and not os.path.exists(temporary)


@pytest.mark.parametrize(
    "flat", [np.eye(2), np.eye(2).tolist(), np.ones(2), sparse.eye(2).tocsr(), [{"a": 1}] * 2]
)
def test_a_flat_matrix_is_told_to_be_sequences(flat):
    crf = CRF().fit([[["a"]]], [["P"]])
    for call in (lambda: crf.fit(flat, [0, 1]), lambda: crf.predict(flat)):
        with pytest.raises(TypeError, match="X is a list of sequences"):
            call()


@pytest.mark.parametrize("y", [[0, 1], ["cat", "dog"]])
def test_a_flat_matrix_of_strings_is_told_by_its_labels(y):
    with pytest.raises((TypeError, ValueError), match="X is a list of sequences"):
        CRF().fit([["a", "b"], ["c", "d"]], y)


def test_flatten_is_where_programs_import_it_from():
    assert utils.flatten(Y) == their_utils.flatten(Y)


def test_the_metrics_pass_over_unknown_labels():
    true, found = [["A", None], ["B", "A"]], [["A", "B"], ["A", "A"]]
    assert metrics.sequence_accuracy_score(true, found) == 0.5
    assert metrics.flat_fbeta_score(true, found, 2, average="micro") == pytest.approx(2 / 3)


def test_scikit_learn_can_clone_pickle_and_search_it():
    crf = CRF(c2=0.5, max_iterations=20, constraints="BIO")
    assert repr(clone(crf)) == "CRF(c2=0.5, constraints='BIO', max_iterations=20)"
    assert min(cross_val_score(crf, X, Y, cv=3)) > 0.6
    options = {"n_iter": 2, "cv": 2, "scoring": scorers.flat_accuracy}
    search = RandomizedSearchCV(crf, {"c1": [0.01, 1000]}, **options).fit(X, Y)
    assert search.best_params_ == {"c1": 0.01}
    best = search.best_estimator_
    assert pickle.loads(pickle.dumps(best)).predict(X).tolist() == best.predict(X).tolist()
    assert clone(best).classes_ is None


def test_the_model_file_is_written_read_and_cleared_away(tmp_path):
    expected = CRF(model_filename=tmp_path / "model").fit(X, Y).predict(X).tolist()
    assert (
        sklearn_crfsuite.CRF(model_filename=str(tmp_path / "model")).predict(X).tolist() == expected
    )
    stored = pickle.dumps(CRF(model_filename=str(tmp_path / "model")))
    (tmp_path / "model").unlink()
    assert pickle.loads(stored).predict(X).tolist() == expected
    crf = CRF().fit(iter(X), (iter(labels) for labels in Y))
    path = Path(crf.modelfile.name)
    assert opened(pycrfsuite, path).tag(X[0]) == expected[0]
    del crf
    assert not path.exists()


def test_an_empty_file_is_a_place_for_the_model_and_a_damaged_one_is_named(tmp_path):
    (path := tmp_path / "model").touch()
    crf = pickle.loads(pickle.dumps(CRF(model_filename=path, warm_start=True)))
    assert crf.fit([[["a"]]], [["P"]]).classes_ == CRF(model_filename=path).classes_ == ["P"]
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"Invalid model file .*model.*should have"):
        CRF(model_filename=path).predict(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CRF().predict(X), "no model"),
        (lambda: CRF("ap", c1=1).fit(X, Y), "Parameter not found: c1"),
        (lambda: CRF().fit(X, Y, X), "both X_dev and y_dev"),
        (lambda: CRF().fit(X, Y[:3]), "y ends after 3 sequences"),
        (lambda: CRF().fit([X[0], X[0]], [Y[0], []]), "sequence 1: The numbers of items"),
        (lambda: CRF().fit(X, Y, sample_weight=[-1] * 60), "at least 0"),
        (lambda: CRF().fit([], []), "no labelled token"),
        (lambda: CRF(constraints="auto").fit([[[]]], [["NOUN"]]), "finds no scheme"),
        (
            lambda: CRF(constraints="BIO").fit([[[]] * 3], [["B-A", "O", "I-A"]]),
            "token 2: O -> I-A",
        ),
        (lambda: CRF().fit(X, Y).predict([[{"bias": np.nan}]]), "NaN or infinite"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_constraints_hold_and_unknown_labels_are_learnt_around(algorithm):
    partial = [[None if (n + t) % 3 else x for t, x in enumerate(y)] for n, y in enumerate(Y * 3)]
    crf = CRF(
        algorithm, max_iterations=30, all_possible_transitions=True, constraints=TagSet(LABELS)
    )
    crf.fit(X * 3, partial)
    assert crf.score(X_TEST, Y_TEST) > 0.6
    insisting = [{"word": "I-LOC1", "inside": 50}] * 2
    assert not TagSet(LABELS).illegal_moves(crf.predict_single(insisting))
    assert crf.predict_marginals_single(insisting)[0]["I-LOC"] == 0
    theirs = opened(pycrfsuite, crf.modelfile.name)
    theirs.set(insisting)
    assert theirs.probability(["O", "I-LOC"]) == 0


def test_with_unknown_labels_and_constraints_the_weights_are_a_stationary_point():
    """The loss is worked out again from `distribution`, and differentiated by differences."""
    xs, ys = X[:6], [[None if t % 2 else x for t, x in enumerate(y[:5])] for y in Y[:6]]
    xs = [x[:5] for x in xs]
    crf = CRF(c2=0.3, constraints=TagSet(LABELS), all_possible_transitions=True, **EXACT).fit(
        xs, ys
    )
    vector, numbers = crf.tagger_._model._vector, {label: n for n, label in enumerate(crf.classes_)}

    def loss():
        total = 0.3 * (vector[vector > -1e3] ** 2).sum()
        for xseq, yseq in zip(xs, ys, strict=True):
            paths = list(
                itertools.product(*(numbers.values() if x is None else [numbers[x]] for x in yseq))
            )
            total -= np.logaddexp.reduce(crf.distribution(xseq).log_prob([paths])[0])
        return total

    assert loss() == pytest.approx(crf.training_log_.last_iteration["loss"])
    for at in np.flatnonzero((vector != 0) & (vector > -1e3))[::5]:
        before = loss()
        vector[at] += 1e-6
        assert (loss() - before) / 1e-6 == pytest.approx(0, abs=1e-4)


def test_a_sample_weight_counts_as_that_many_copies():
    counts = [n % 3 for n in range(len(X))]
    repeated = (
        [item for item, n in zip(part, counts, strict=True) for _ in range(n)] for part in (X, Y)
    )
    found, expected = CRF(**EXACT).fit(X, Y, sample_weight=counts), CRF(**EXACT).fit(*repeated)
    assert_same_weights(found.state_features_, expected.state_features_, 1e-5)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_heavier_sequence_wins(algorithm):
    for weights, winner in (([5, 0.01], "A"), ([0.01, 5], "B")):
        crf = CRF(algorithm, max_iterations=20).fit(
            [[["x"]]] * 2, ["A", "B"], sample_weight=weights
        )
        assert crf.predict_single([["x"]]) == [winner]


def test_a_warm_start_goes_on_from_the_weights_and_learns_new_labels(tmp_path):
    loss = CRF(model_filename=tmp_path / "m").fit(X, Y).training_log_.last_iteration["loss"]
    crf = CRF(model_filename=tmp_path / "m", warm_start=True, max_iterations=1).fit(X, Y)
    assert crf.training_log_.last_iteration["loss"] == pytest.approx(loss, rel=1e-4)
    before = crf.predict(X_TEST).tolist()
    crf.set_params(algorithm="ap").fit([[["new"] * 9]] * 3, [["NEW"]] * 3)
    assert crf.predict_single([["new"] * 9]) == ["NEW"]
    assert metrics.flat_accuracy_score(before, crf.predict(X_TEST)) > 0.9


def test_it_needs_no_torch_and_only_the_estimator_needs_scikit_learn():
    script = """
import sys
sys.modules["torch"] = None
import chaincrf.crfsuite as pycrfsuite
trainer = pycrfsuite.Trainer(verbose=False)
trainer.append([["a"], ["b"]], ["P", "Q"])
trainer.train("")
assert trainer.logparser.iterations and "sklearn" not in sys.modules
del sys.modules["torch"]
assert pycrfsuite.CRF().fit([[["a"]]], [["P"]]).classes_ == ["P"] and "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_released_pickle_predicts_as_it_did():
    crf = pickle.loads(gzip.decompress(Path(__file__).with_name("saved.pickle.gz").read_bytes()))
    assert crf.predict_single([["name"], ["name"], ["verb"]]) == ["B-PER", "I-PER", "O"]
    assert crf.predict_marginals_single([["name"]])[0]["I-PER"] == 0
    assert crf.training_log_.last_iteration["scores"]["O"].f1 == 1
