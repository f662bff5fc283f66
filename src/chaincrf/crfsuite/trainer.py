"""`Trainer`: sequences in, a model file out."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from chaincrf.atomic import overwrite
from chaincrf.crfsuite.dataset import Dataset, Sequences
from chaincrf.crfsuite.file_resource import FileResource
from chaincrf.crfsuite.log import Message, TrainLog, holdout_scores, iteration_line, label_table
from chaincrf.crfsuite.model import Model
from chaincrf.crfsuite.native import Array
from chaincrf.crfsuite.training import lbfgs, online
from chaincrf.crfsuite.training.interrupts import interruptibly
from chaincrf.crfsuite.training.options import ALGORITHMS, LONG_NAMES, Option
from chaincrf.crfsuite.training.problem import Problem


class CRFSuiteError(Exception):
    """Training failed."""


class ModelNotSavedError(OSError):
    """Training finished, but its file could not be written. `model` has the file's bytes."""

    model: bytes


class BaseTrainer:
    """Gathers sequences and trains on them. Override `message` to get the log.

    `algorithm` is lbfgs (the default), l2sgd, ap, pa or arow, and `params` are its options.
    """

    logparser: TrainLog | None = None
    # `CRF.fit` sets these. As arguments, they would break a subclass's `append` or `train`.
    _weight = 1.0  # of the sequences that are appended now
    _constraints: Any = None
    _base: Model | None = None  # the model to start from
    _trained = b""  # the latest model file

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # Not in `__init__`, which subclasses of python-crfsuite's class need not call.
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
        if params is not None:
            self.set_params(params)
        self.verbose = verbose

    def append(self, xseq: Any, yseq: Iterable[str | None], group: int = 0) -> None:
        """Add a sequence and its labels. None marks a token whose label is unknown.

        Any thread may call this at any time. A training that has begun does not see the sequence.
        """
        self._data.append(xseq, yseq, group, self._weight)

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
        return {name: self.get(name) for name in self.params()}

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
        If the disk is full, an earlier file stays as it was. The `OSError` then has the new file's
        bytes as its `model`, and names a temporary copy if one could be written.
        """
        path = Path(os.fsdecode(model)) if model else None
        if path:
            _check_writable(path)
        self._trained = trained = self._train(holdout)
        if path:
            _save(path, trained)
        self._say(f"the model has {len(trained):,} bytes\n", "end")

    def _train(self, holdout: int) -> bytes:
        """Train on the present sequences and options, and return the model file."""
        started, algorithm, options = time.perf_counter(), self._algorithm, dict(self._options)
        data, log = Sequences(self._data, self._base), TrainLog()
        if len(data.groups) and not data.label_names:
            raise ValueError("There is no labelled token to train on")
        self.logparser, rows = log, data.rows(data.groups != holdout)
        held = data.rows((data.groups == holdout) & (holdout >= 0))
        self._say(f"{algorithm} on {len(rows):,} sequences\n", "start")
        problem = interruptibly(data, Problem, data, rows, options, self._constraints)
        log.featgen_percent, log.featgen_num_features = 100, int(problem.features.is_used.sum())
        log.featgen_seconds = time.perf_counter() - started
        self._say("", "featgen_progress", 100)
        self._say(f"{log.featgen_num_features:,} features\n", "featgen_end")
        self._say(f"{options}\n", "prepared")
        try:
            vector = self._iterate(algorithm, problem, held, log)
            log.training_seconds = time.perf_counter() - started - log.featgen_seconds
            self._say(f"trained in {log.training_seconds:.2f} s\n", "optimization_end")
            started = time.perf_counter()
            trained = interruptibly(data, problem.model_file, vector)
        except OverflowError as error:
            raise CRFSuiteError(
                f"Training overflowed: {error}. Scale down the features' values"
            ) from None
        log.storing_seconds = time.perf_counter() - started
        return trained

    def _iterate(self, algorithm: str, problem: Problem, held: Array, log: TrainLog) -> Array:
        """Run the algorithm, log each iteration, and return the weights."""
        if algorithm == "lbfgs":
            iterations = lbfgs.minimise(problem)
        elif algorithm == "l2sgd":
            iterations = online.descend(problem)
        else:
            iterations = online.learn_from_mistakes(problem, algorithm)
        data, vector, started = problem.data, None, time.perf_counter()
        while len(problem.rows) and (iteration := interruptibly(data, next, iterations, None)):
            vector, figures = iteration
            info = {"num": len(log.iterations) + 1, "scores": {}, **figures}
            info["time"] = time.perf_counter() - started
            if len(held):
                paths = interruptibly(data, problem.best_paths, vector, held)
                info |= holdout_scores(data, held, paths)
            log.iterations.append(info)
            self._say(iteration_line(info), "iteration", info)
            started = time.perf_counter()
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
        if (log := self.logparser) is not None:
            log.events.append((event, len(log.log), len(log.log) + 1))
            log.log.append(text)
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


class LinePerIterationTrainer(Trainer):
    """sklearn-crfsuite's default trainer. It ends with each label's scores on the holdout data."""

    def on_optimization_end(self, log: str) -> None:
        last = self.logparser.last_iteration if self.logparser else None
        if last and last["scores"]:
            print(label_table(last["scores"]), end="")
        super().on_optimization_end(log)


def _check_writable(path: Path) -> None:
    """Raise now, and not after training, if the path cannot be written."""
    is_new = not os.path.lexists(path)
    path.open("ab").close()
    if is_new:
        path.unlink()


def _save(path: Path, model: bytes) -> None:
    try:
        overwrite(path, model)
    except OSError as error:
        kept = "this error's `model`"
        # The temporary folder may be on another disk.
        with suppress(OSError):
            copy = FileResource(keep_tempfiles=True)
            copy.keep(model)
            kept = f"{copy.name}"
        unsaved = ModelNotSavedError(
            error.errno,
            f"{error.strerror}: cannot write {path}. Any earlier model there is unchanged, and the "
            f"new one is in {kept}",
        )
        unsaved.model = model
        raise unsaved from None
