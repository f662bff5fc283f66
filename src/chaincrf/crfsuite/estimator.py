"""`CRF`: sklearn-crfsuite's estimator."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from itertools import zip_longest
from typing import Any, NoReturn

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from chaincrf.crfsuite.file_resource import FileResource
from chaincrf.crfsuite.items import ASK_FOR_SEQUENCES
from chaincrf.crfsuite.log import TrainLog
from chaincrf.crfsuite.metrics import flat_accuracy_score
from chaincrf.crfsuite.native import Array
from chaincrf.crfsuite.tagger import Pairs, ParsedDump, Tagger
from chaincrf.crfsuite.trainer import BaseTrainer, LinePerIterationTrainer, ModelNotSavedError
from chaincrf.crfsuite.training.options import ALGORITHMS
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
_HOLDOUT = 1  # the group of the dev sequences
_MISSING = object()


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
        self._file = FileResource(self.model_filename, self.keep_tempfiles)
        self._tagger: Tagger | None = None
        self._info_cached: ParsedDump | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        """Pass a changed parameter on to the file or the tagger that was made with it."""
        super().__setattr__(name, value)
        if name == "constraints":
            self._tagger = None
        elif name == "model_filename" and hasattr(self, "_file"):
            self._file.filename = value
        elif name == "keep_tempfiles" and hasattr(self, "_file"):
            self._file.keep_tempfiles = value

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

        If the model file cannot be written, this raises `OSError`, but the estimator is fitted.

        Args:
            y: the labels. None marks a token whose label is unknown.
            X_dev, y_dev: scored after each iteration, in `training_log_`.
            sample_weight: one value for each sequence. For `lbfgs` it counts as that many copies.
        """
        if (X_dev is None) != (y_dev is None):
            raise ValueError("Pass both X_dev and y_dev to use the holdout data")
        trainer = self._get_trainer()
        base = self.tagger_ if self.warm_start else None
        if isinstance(trainer, BaseTrainer):
            trainer._constraints, trainer._base = self.constraints, base._model if base else None
        elif base or self.constraints is not None or sample_weight is not None:
            raise TypeError(
                "constraints, warm_start and sample_weight need a trainer_cls that derives from "
                f"chaincrf.crfsuite.Trainer, got {type(trainer)}"
            )
        if not _append_all(trainer, X, y, sample_weight):
            raise ValueError("There is no labelled token to train on")
        if X_dev is not None and y_dev is not None:
            _append_all(trainer, X_dev, y_dev, None, is_holdout=True)
        self._train(trainer, holdout=-1 if X_dev is None else _HOLDOUT)
        return self

    def predict(self, X: Iterable[Any]) -> Array:
        """The most probable labels of each sequence, as an array of objects."""
        return np.array(list(map(self.predict_single, _sequences(X))), dtype=object)

    def predict_single(self, xseq: Any) -> list[str]:
        return (self.tagger_ or self._raise_not_fitted()).tag(xseq)

    def predict_marginals(self, X: Iterable[Any]) -> Array:
        """For each token of each sequence, a dict of each label's probability."""
        return np.array(list(map(self.predict_marginals_single, _sequences(X))), dtype=object)

    def predict_marginals_single(self, xseq: Any) -> list[dict[str, float]]:
        marginals, labels = self.distribution(xseq).marginals()[0], self.classes_ or []
        return [dict(zip(labels, token, strict=True)) for token in marginals.tolist()]

    def distribution(self, xseq: Any) -> LinearChain:
        """A `chaincrf.numpy.LinearChain` of this one sequence. Its tags index `classes_`."""
        tagger = self.tagger_ or self._raise_not_fitted()
        return tagger._model.chain(tagger._set(xseq)[0])

    def score(self, X: Iterable[Any], y: Any) -> Any:
        """The share of the tokens that get the right label."""
        return flat_accuracy_score(y, self.predict(X))

    @property
    def tagger_(self) -> Tagger | None:
        """The `Tagger` that predicts. It remembers the last sequence that was predicted."""
        tagger, file = self._tagger, self._file
        if tagger is not None and not file.is_assigned:
            return tagger
        path = file.unread_path()
        if path or (tagger is None and file.data is not None):
            tagger = Tagger()
            if path:
                file.keep(tagger._open_file(path))
            elif file.data is not None:
                tagger.open_inmemory(file.data)
            self._tagger = self._info_cached = None
            tagger._model.constrain(self.constraints)
            self._tagger = tagger
        return tagger

    @property
    def classes_(self) -> list[str] | None:
        return tagger.labels() if (tagger := self.tagger_) else None

    @property
    def size_(self) -> int | None:
        """The size of the model file, in bytes."""
        return tagger._header.size if (tagger := self.tagger_) else None

    @property
    def num_attributes_(self) -> int | None:
        return tagger._header.num_attrs if (tagger := self.tagger_) else None

    @property
    def attributes_(self) -> list[str] | None:
        """The attributes that have a weight."""
        return list(info.attributes) if (info := self._info) else None

    @property
    def state_features_(self) -> Pairs | None:
        """The weight of each (attribute, label)."""
        return info.state_features if (info := self._info) else None

    @property
    def transition_features_(self) -> Pairs | None:
        """The weight of each (label, next label)."""
        return info.transitions if (info := self._info) else None

    @property
    def modelfile(self) -> FileResource:
        """An object whose `name` is the model's path: `model_filename`, or a temporary file.

        Assign to that `name` to use another model. `cleanup()` deletes the temporary file.
        """
        return self._file

    @modelfile.setter
    def modelfile(self, file: Any) -> None:
        self._file.name = file.name
        _ = self.tagger_  # read it now, since a temporary file is deleted with its owner

    def __sklearn_is_fitted__(self) -> bool:
        return self._file.data is not None or self._file.unread_path() is not None

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model itself, also one that came from `model_filename`."""
        data = self._file.data if self.tagger_ else None
        kept = {"_stored": data, "_path": self._file.filename, "_is_unsaved": self._file.is_unsaved}
        left_out = {"_file": None, "_tagger": None, "_info_cached": None}
        return {**super().__getstate__(), **left_out, **kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        file = FileResource(state.pop("_path", state["model_filename"]), state["keep_tempfiles"])
        file.data, file.is_unsaved = state.pop("_stored"), state.pop("_is_unsaved", False)
        super().__setstate__({**state, "_file": file, "_tagger": None, "_info_cached": None})

    # The names `_info` and `_get_trainer` are sklearn-crfsuite's, whose subclasses use them.
    @property
    def _info(self) -> ParsedDump | None:
        if (tagger := self.tagger_) and self._info_cached is None:
            self._info_cached = tagger.info()
        return self._info_cached

    def _get_trainer(self) -> BaseTrainer:
        given = {name: getattr(self, keyword) for name, keyword in _OPTIONS.items()}
        params = {name: value for name, value in given.items() if value is not None}
        kind = self.trainer_cls or LinePerIterationTrainer
        return kind(algorithm=self.algorithm, params=params, verbose=self.verbose)

    def _train(self, trainer: BaseTrainer, holdout: int) -> None:
        """Call the trainer's `train`, and take its model. A failure leaves the present model."""
        path = self._file.filename
        try:
            if type(trainer).train is BaseTrainer.train:
                trainer.train(path or "", holdout=holdout)
                data = trainer._trained
            else:  # a subclass's `train` needs a real path, and may edit the file afterwards
                new = FileResource(path)
                new.ensure_name()
                trainer.train(name := new.name or "", holdout=holdout)
                data = Tagger()._open_file(name)
        except ModelNotSavedError as error:
            self._keep(error.model, trainer, is_unsaved=True)
            raise
        self._keep(data, trainer)

    def _keep(self, data: bytes, trainer: BaseTrainer, *, is_unsaved: bool = False) -> None:
        self._file.drop_temporary()
        self._file.keep(data)
        self._file.is_unsaved = is_unsaved
        self._tagger = self._info_cached = None
        self.training_log_ = trainer.logparser

    def _raise_not_fitted(self) -> NoReturn:
        if self._file.filename:
            Tagger().open(self._file.filename)  # raises what is wrong with the file
        raise NotFittedError("This CRF has no model: call `fit`, or give `model_filename`")


def _sequences(X: Iterable[Any]) -> Iterator[Any]:
    # Iterating would give a data frame's column names, or a sparse matrix's matrices.
    if hasattr(X, "columns") or hasattr(X, "toarray"):
        raise TypeError(f"got a {type(X).__name__} for X. {ASK_FOR_SEQUENCES}")
    return iter(X)


def _append_all(
    trainer: Any, X: Iterable[Any], y: Iterable[Any], weights: Any, *, is_holdout: bool = False
) -> int:
    """Append the sequences through the trainer's own `append`, and return how many there were."""
    given = {"X": _sequences(X), "y": y} | ({} if weights is None else {"sample_weight": weights})
    group, kind = ((_HOLDOUT,), "dev sequence") if is_holdout else ((), "sequence")
    row = -1
    for row, parts in enumerate(zip_longest(*given.values(), fillvalue=_MISSING)):
        if short := [name for name, part in zip(given, parts, strict=True) if part is _MISSING]:
            raise ValueError(f"{short[0]} ends after {row} sequences, and the others go on")
        if weights is not None:
            trainer._weight = parts[2]
        try:
            trainer.append(parts[0], parts[1], *group)
        except (TypeError, ValueError) as error:
            if type(error) not in (TypeError, ValueError, UnicodeEncodeError, UnicodeDecodeError):
                raise  # a subclass's own error, which its caller may catch by type
            wrapper = TypeError if isinstance(error, TypeError) else ValueError
            raise wrapper(f"{kind} {row}: {error}") from None
    if weights is not None:
        trainer._weight = 1.0
    return row + 1
