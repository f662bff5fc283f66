"""`Trainer`: sequences in, a model file out."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from chaincrf.crfsuite import lbfgs, online
from chaincrf.crfsuite.dataset import Dataset
from chaincrf.crfsuite.log import Message, TrainLog, holdout_scores, iteration_line
from chaincrf.crfsuite.options import ALGORITHMS, LONG_NAMES, Option
from chaincrf.crfsuite.problem import Problem


class CRFSuiteError(Exception):
    """Training failed."""


class BaseTrainer:
    """Gathers sequences and trains on them. Override `message` to get the log.

    `algorithm` is lbfgs (the default), l2sgd, ap, pa or arow, and `params` are its options.
    """

    logparser: TrainLog | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # Here, since subclasses of python-crfsuite's class need not call its `__init__`.
        self = super().__new__(cls)
        self.verbose = False
        BaseTrainer.select(self, "lbfgs")
        BaseTrainer.clear(self)
        return self

    def __init__(
        self,
        algorithm: str | None = None,
        params: Mapping[str, Any] | None = None,
        verbose: bool = True,
    ) -> None:
        if algorithm is not None:
            self.select(algorithm)
        self.set_params(params or {})
        self.verbose = verbose

    def append(self, xseq: Any, yseq: Iterable[str | None], group: int = 0) -> None:
        """Add a sequence and its labels. None marks a token whose label is unknown."""
        self._data.append(xseq, yseq, group)

    def clear(self) -> None:
        """Forget all sequences."""
        self._data = Dataset()

    def select(self, algorithm: str, type: str = "crf1d") -> None:
        """Choose the algorithm. Its options start from their defaults."""
        name = LONG_NAMES.get(algorithm.lower(), algorithm.lower())
        if name not in ALGORITHMS or type != "crf1d":
            raise ValueError(
                f"Bad arguments: algorithm={algorithm!r}, type={type!r}. The algorithms are "
                f"{', '.join(ALGORITHMS)}, and the type is crf1d"
            )
        self._algorithm = name
        self._options = {name: option.default for name, option in ALGORITHMS[name].items()}

    def params(self) -> list[str]:
        """The names of the algorithm's options."""
        return list(self._options)

    def get_params(self) -> dict[str, Any]:
        """All the options, as a dict."""
        return dict(self._options)

    def set_params(self, params: Mapping[str, Any]) -> None:
        """Set several options from a dict."""
        for name, value in params.items():
            self.set(name, value)

    def get(self, name: str) -> Any:
        """One option's value."""
        self._option(name)
        return self._options[name]

    def set(self, name: str, value: Any) -> None:
        """Set one option."""
        self._options[name] = self._option(name).parsed(name, value)

    def help(self, name: str) -> str:
        """One option's description."""
        return self._option(name).help

    def message(self, message: str) -> None:
        """Called with each piece of the log."""
        if self.verbose:
            print(message, end="")

    def train(self, model: str | os.PathLike[str], holdout: int = -1) -> None:
        """Train, and write the model to this path, unless it is empty.

        The sequences of the group `holdout` are scored after each iteration, and not trained on.
        """
        self._train(model, holdout)

    def _train(self, path: Any, holdout: int, constraints: Any = None) -> bytes:
        if not path:
            return self._model_file(holdout, constraints)
        # In place, as CRFsuite does: the caller may hold the file open. A bad path fails at once.
        is_new = not os.path.lexists(path)
        open(path, "ab").close()
        if is_new:
            os.remove(path)
        stored = self._model_file(holdout, constraints)
        Path(os.fsdecode(path)).write_bytes(stored)
        return stored

    def _model_file(self, holdout: int, constraints: Any) -> bytes:
        data, log, started = self._data, TrainLog(), time.perf_counter()
        self.logparser, is_held = log, (np.array(data.groups) == holdout) & (holdout >= 0)
        rows, held = data.rows(~is_held), data.rows(is_held)
        self._say(f"{self._algorithm} on {len(rows):,} sequences\n", "start")
        problem = Problem(data, rows, dict(self._options), constraints)
        log.featgen_percent, log.featgen_num_features = 100, int(problem.features.is_used.sum())
        log.featgen_seconds = time.perf_counter() - started
        self._say("", "featgen_progress", 100)
        self._say(f"{log.featgen_num_features:,} features\n", "featgen_end")
        self._say(f"{self._options}\n", "prepared")
        try:
            vector = self._iterate(problem, held, log)
            log.training_seconds = time.perf_counter() - started - log.featgen_seconds
            self._say(f"trained in {log.training_seconds:.2f} s\n", "optimization_end")
            stored = problem.model_file(vector)
        except OverflowError as error:
            raise CRFSuiteError(
                f"Training overflowed: {error}. Scale down the features' values"
            ) from None
        log.storing_seconds = (
            time.perf_counter() - started - log.featgen_seconds - log.training_seconds
        )
        self._say(f"the model has {len(stored):,} bytes\n", "end")
        return stored

    def _iterate(self, problem: Problem, held: Any, log: TrainLog) -> Any:
        vector, before, size = None, time.perf_counter(), len(problem.data.groups)
        if self._algorithm == "lbfgs":
            iterations = lbfgs.minimise(problem)
        elif self._algorithm == "l2sgd":
            iterations = online.descend(problem)
        else:
            iterations = online.correct(problem, self._algorithm)
        for number, (vector, figures) in enumerate(iterations if len(problem.rows) else (), 1):
            info = {"num": number, "scores": {}, **figures, "time": time.perf_counter() - before}
            if len(held):
                info |= holdout_scores(problem.data, held, problem.best_paths(vector, held))
            log.iterations.append(info)
            self._say(iteration_line(info), "iteration", info)
            if len(problem.data.groups) != size:  # the arrays that the engine reads may have moved
                raise CRFSuiteError("A sequence was appended during training")
            before = time.perf_counter()
        if vector is None:
            self._say("no iteration changed the weights\n", "prepare_error")
            return problem.start()
        return vector

    def _option(self, name: str) -> Option:
        if name not in self._options:
            known = ", ".join(self._options)
            raise ValueError(f"Parameter not found: {name}. Those of {self._algorithm} are {known}")
        return ALGORITHMS[self._algorithm][name]

    def _say(self, text: str, event: str, *details: Any) -> None:
        message = Message(text)
        message.event, message.details = event, details
        if self.logparser is not None:
            self.logparser.log.append(text)
        self.message(message)


class Trainer(BaseTrainer):
    """A `BaseTrainer` that prints its log if `verbose`. Override a hook to change that."""

    def message(self, message: str) -> None:
        if self.verbose:
            hook = getattr(self, f"on_{getattr(message, 'event', 'start')}")
            hook(str(message), *getattr(message, "details", ()))

    def on_start(self, log: str) -> None:
        print(log, end="")

    on_featgen_end = on_prepared = on_prepare_error = on_optimization_end = on_end = on_start

    def on_featgen_progress(self, log: str, percent: int) -> None:
        print(log, end="")

    def on_iteration(self, log: str, info: dict[str, Any]) -> None:
        print(log, end="")
