"""`CRF`: sklearn-crfsuite's estimator."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from chaincrf.crfsuite.dataset import Dataset
from chaincrf.crfsuite.log import TrainLog
from chaincrf.crfsuite.metrics import flat_accuracy_score
from chaincrf.crfsuite.model import Model
from chaincrf.crfsuite.native import Array
from chaincrf.crfsuite.options import ALGORITHMS
from chaincrf.crfsuite.tagger import Pairs, ParsedDump, Tagger
from chaincrf.crfsuite.trainer import BaseTrainer, Trainer
from chaincrf.numpy import LinearChain
from chaincrf.tags.schemes import TagSet

_KEYWORDS = {
    "feature.minfreq": "min_freq",
    "feature.possible_states": "all_possible_states",
    "feature.possible_transitions": "all_possible_transitions",
    "type": "pa_type",
}
_OPTIONS = {
    name: _KEYWORDS.get(name, name.replace(".", "_")) for own in ALGORITHMS.values() for name in own
}
_MISSING = object()


class ModelFile(NamedTuple):
    name: str | None


@dataclass(eq=False, repr=False)
class CRF(BaseEstimator):  # type: ignore[misc]
    """A linear-chain CRF on features that you make, with sklearn-crfsuite's arguments and methods.

    A training option that is None has CRFsuite's default; `Trainer(algorithm).help` explains each.

    Args:
        model_filename: where `fit` writes the model, or an existing model to use.
        constraints: a scheme's name, such as "BIO" or "auto", or a `TagSet`. They hold in training
            and in every prediction.
        warm_start: whether `fit` starts from the present model, and keeps its labels and features.
    """

    algorithm: str | None = None
    min_freq: float | None = None
    all_possible_states: bool | None = None
    all_possible_transitions: bool | None = None
    c1: float | None = None
    c2: float | None = None
    max_iterations: int | None = None
    num_memories: int | None = None
    epsilon: float | None = None
    period: int | None = None
    delta: float | None = None
    linesearch: str | None = None
    max_linesearch: int | None = None
    calibration_eta: float | None = None
    calibration_rate: float | None = None
    calibration_samples: int | None = None
    calibration_candidates: int | None = None
    calibration_max_trials: int | None = None
    pa_type: int | None = None
    c: float | None = None
    error_sensitive: bool | None = None
    averaging: bool | None = None
    variance: float | None = None
    gamma: float | None = None
    verbose: bool = False
    model_filename: str | os.PathLike[str] | None = None
    keep_tempfiles: bool = False
    trainer_cls: type[BaseTrainer] | None = None
    _: KW_ONLY
    constraints: str | TagSet | None = None
    warm_start: bool = False

    def __post_init__(self) -> None:
        self.training_log_: TrainLog | None = None
        self._stored: bytes | None = None  # the model file
        self._derived: dict[str, Any] = {}

    def fit(
        self,
        X: Iterable[Any],
        y: Iterable[Iterable[str | None]],
        X_dev: Iterable[Any] | None = None,
        y_dev: Iterable[Iterable[str | None]] | None = None,
        *,
        sample_weight: Iterable[float] | None = None,
    ) -> CRF:
        """Train on sequences of tokens. Each argument is read once, so it may be a generator.

        Args:
            y: the labels. None marks a token whose label is unknown.
            X_dev, y_dev: scored after each iteration, in `training_log_`.
            sample_weight: one value for each sequence. For `lbfgs` it counts as that many copies.
        """
        if (X_dev is None) != (y_dev is None):
            raise ValueError("Pass both X_dev and y_dev to use the holdout data")
        trainer = self._trainer()
        has_model = self.__sklearn_is_fitted__()
        trainer._data = data = Dataset(self._model() if self.warm_start and has_model else None)
        _append(data, 0, X, y, sample_weight)
        if X_dev is not None and y_dev is not None:
            _append(data, 1, X_dev, y_dev, None)
        if not data.label_names:
            raise ValueError("There is no labelled token to train on")
        stored = trainer._train(self.model_filename, 1, self.constraints)
        self._stored, self._derived, self.training_log_ = stored, {}, trainer.logparser
        return self

    def predict(self, X: Iterable[Any]) -> Array:
        """The most probable labels of each sequence, as an array of objects."""
        score = self._model().score
        return np.array([score(xseq)[1] for xseq in X], dtype=object)

    def predict_single(self, xseq: Any) -> list[str]:
        return self._tagger().tag(xseq)

    def predict_marginals(self, X: Iterable[Any]) -> Array:
        """For each token of each sequence, a dict of each label's probability."""
        return np.array(list(map(self.predict_marginals_single, X)), dtype=object)

    def predict_marginals_single(self, xseq: Any) -> list[dict[str, float]]:
        labels, marginals = self._model().labels, self.distribution(xseq).marginals()[0]
        return [dict(zip(labels, token, strict=True)) for token in marginals.tolist()]

    def distribution(self, xseq: Any) -> LinearChain:
        """A `chaincrf.numpy.LinearChain` of this one sequence. Its tags index `classes_`."""
        model = self._model()
        return model.chain(model.score(xseq)[0])

    def score(self, X: Iterable[Any], y: Any) -> Any:
        """The share of the tokens that get the right label."""
        return flat_accuracy_score(y, self.predict(X))

    @property
    def tagger_(self) -> Tagger | None:
        return self._tagger() if self.__sklearn_is_fitted__() else None

    @property
    def classes_(self) -> list[str] | None:
        return self._tagger().labels() if self.tagger_ else None

    @property
    def size_(self) -> int | None:
        """The size of the model file, in bytes."""
        return len(self._stored or b"") if self.tagger_ else None

    @property
    def num_attributes_(self) -> int | None:
        return len(self._model().attributes) if self.tagger_ else None

    @property
    def attributes_(self) -> list[str] | None:
        """The attributes that have a weight."""
        return list(self._info().attributes) if self.tagger_ else None

    @property
    def state_features_(self) -> Pairs | None:
        """The weight of each (attribute, label)."""
        return self._info().state_features if self.tagger_ else None

    @property
    def transition_features_(self) -> Pairs | None:
        """The weight of each (label, next label)."""
        return self._info().transitions if self.tagger_ else None

    @property
    def modelfile(self) -> ModelFile:
        """An object whose `name` is the model's path: `model_filename`, or a temporary file."""
        if self.model_filename is not None or self._stored is None:
            return ModelFile(os.fspath(self.model_filename) if self.model_filename else None)
        if "path" not in self._derived:
            with tempfile.NamedTemporaryFile(suffix=".crfsuite", delete=False) as file:
                file.write(self._stored)
            if not self.keep_tempfiles:
                weakref.finalize(self, Path(file.name).unlink, missing_ok=True)
            self._derived["path"] = file.name
        return ModelFile(self._derived["path"])

    def __sklearn_is_fitted__(self) -> bool:
        if self._stored is not None:
            return True
        # An empty file, as `tempfile` makes it, is only the place for a model.
        path = self.model_filename
        return path is not None and os.path.isfile(path) and os.path.getsize(path) > 0

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model itself, also one that came from `model_filename`."""
        if self.__sklearn_is_fitted__():
            self._tagger()
        return {**super().__getstate__(), "_derived": {}}

    def _trainer(self) -> BaseTrainer:
        given = {name: getattr(self, keyword) for name, keyword in _OPTIONS.items()}
        params = {name: value for name, value in given.items() if value is not None}
        kind = self.trainer_cls or Trainer
        if not issubclass(kind, BaseTrainer):
            raise TypeError(f"trainer_cls must derive from chaincrf.crfsuite.Trainer, got {kind}")
        return kind(algorithm=self.algorithm, params=params, verbose=self.verbose)

    def _tagger(self) -> Tagger:
        derived = self._derived
        if "tagger" not in derived or derived["constraints"] is not self.constraints:
            tagger = Tagger()
            if self._stored is None:
                if self.model_filename is None:
                    raise NotFittedError(
                        "This CRF has no model: call `fit`, or give `model_filename`"
                    )
                self._stored = tagger._open_file(self.model_filename)
            else:
                tagger.open_inmemory(self._stored)
            tagger._model.constrain(self.constraints)
            derived.update(constraints=self.constraints, tagger=tagger)
        found: Tagger = derived["tagger"]
        return found

    def _model(self) -> Model:
        return self._tagger()._model

    def _info(self) -> ParsedDump:
        if "info" not in self._derived:
            self._derived["info"] = self._tagger().info()
        info: ParsedDump = self._derived["info"]
        return info


def _append(data: Dataset, group: int, X: Iterable[Any], y: Iterable[Any], weights: Any) -> None:
    given = {"X": X, "y": y} | ({} if weights is None else {"sample_weight": weights})
    for row, parts in enumerate(zip_longest(*given.values(), fillvalue=_MISSING)):
        if short := [name for name, part in zip(given, parts, strict=True) if part is _MISSING]:
            raise ValueError(f"{short[0]} ends after {row} sequences, and the others go on")
        try:
            data.append(parts[0], parts[1], group, *parts[2:])
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{'dev ' * group}sequence {row}: {error}") from None
