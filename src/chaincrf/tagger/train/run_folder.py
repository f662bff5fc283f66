"""The files that a run keeps beside its model, so that it can be resumed after any stop."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load
from torch import Tensor

from chaincrf import atomic
from chaincrf.corpus.notices import note
from chaincrf.errors import InputError, argument
from chaincrf.tagger.features.recipe import BUILT_IN
from chaincrf.tagger.model_folder import MANIFEST, checksum, open_model
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.network.storage import build_model, write_tensors
from chaincrf.tagger.train.examples import Emissions
from chaincrf.tagger.train.parallel import Group, leader_only

FORMAT_VERSION = 3
RUN = "training.json"
CHECKPOINT = "checkpoint.safetensors"
EMISSIONS = "teacher.safetensors"
LOG = "metrics.jsonl"
LOCK = ".lock"
_DIGITS_AT_END = 4
"""The digits that a finished run keeps of its data's hash, too few to confirm a guessed secret."""
_CONTENTS = "the files with the checksum {:.12}"


@dataclass
class Position:
    """How far a run has come."""

    step: int = 0
    losses: dict[str, float] = field(default_factory=dict)
    """Each head's loss, summed over the steps of the current epoch."""
    epochs: list[dict[str, Any]] = field(default_factory=list)
    """The log's record of each finished epoch."""


class RunFolder:
    """The output folder of one run. Only the leader of the `group` touches it."""

    def __init__(self, path: Path, group: Group, *, resume: bool, overwrite: bool) -> None:
        self.path, self.group, self._resume, self._overwrite = path, group, resume, overwrite
        self._lock = FileLock(path / LOCK, timeout=0, thread_local=False)
        self._run: dict[str, Any] = {}

    @leader_only
    def check_free(self) -> None:
        """Refuse a folder that is taken, before the run spends time on reading its files."""
        self._refuse_if_taken(may_hold_a_run=self._resume or self._overwrite)

    @leader_only
    def open(self, run: dict[str, Any], fingerprint: Callable[[int], str]) -> bool:
        """Lock the folder for this run, and return whether the run has finished already.

        `fingerprint` hashes the run's data, given a format version.
        """
        self._run = {"format_version": FORMAT_VERSION, **json.loads(json.dumps(run))}
        self._run["data"] = fingerprint(FORMAT_VERSION)
        self.path.mkdir(parents=True, exist_ok=True)
        self._take_lock()
        if self._resume and (self.path / RUN).exists():
            if finished := self._check_same_run(fingerprint):
                self._drop_working_files()
            return finished
        if self._resume and (self.path / MANIFEST).exists():
            raise InputError(
                f"Cannot resume: {self.path} holds a model but no {RUN}. To train that model "
                f"further, use {argument('init_from')} with another {argument('out')}."
            )
        self._refuse_if_taken(may_hold_a_run=self._overwrite)
        # An old model stays until the new run has one to put in its place.
        for name in (RUN, CHECKPOINT, EMISSIONS, LOG):
            atomic.remove(self.path / name)
        atomic.write_json(self.path / RUN, {**self._run, "finished": False})
        return False

    def close(self) -> None:
        if self._lock.is_locked:
            with suppress(OSError):
                (self.path / LOCK).unlink()
            self._lock.release()

    def save_checkpoint(self, position: Position, tensors: dict[str, Tensor]) -> None:
        with atomic.replacing(self.path / CHECKPOINT) as draft:
            write_tensors(draft, tensors, {"position": json.dumps(asdict(position))})

    def load_checkpoint(self) -> tuple[Position, dict[str, Tensor]] | None:
        path = self.path / CHECKPOINT
        if not path.exists():
            return None
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            return Position(**json.loads(file.metadata()["position"])), tensors

    @leader_only
    def save_emissions(self, texts: Sequence[Emissions]) -> None:
        joined = {task: np.concatenate([text[task] for text in texts]) for task in texts[0]}
        with atomic.replacing(self.path / EMISSIONS) as draft:
            write_tensors(draft, {task: torch.from_numpy(x) for task, x in joined.items()})

    @leader_only
    def load_emissions(self, lengths: Sequence[int]) -> list[Emissions] | None:
        """The teacher's emissions for texts of these lengths, or None if none are saved."""
        try:
            joined = load((self.path / EMISSIONS).read_bytes())
        except (FileNotFoundError, SafetensorError):
            return None
        bounds = pairwise(accumulate(lengths, initial=0))
        return [{task: x[start:stop] for task, x in joined.items()} for start, stop in bounds]

    @leader_only
    def load_best(self) -> Model:
        return open_model(self.path, build_model)

    @contextmanager
    def checkpoint_errors(self) -> Iterator[None]:
        """Report a failure to read or to apply the checkpoint as damage."""
        try:
            yield
        except (SafetensorError, RuntimeError, ValueError, TypeError, KeyError) as error:
            raise InputError(
                f"{self.path / CHECKPOINT} is damaged ({str(error).splitlines()[0]}). Delete it, "
                f"and {argument('resume', True)} will run again from the first epoch."
            ) from None

    def write_log(self, position: Position) -> None:
        lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in position.epochs)
        try:
            atomic.write_text(self.path / LOG, "".join(lines))
        except PermissionError as error:
            # On Windows a program that watches the log can block it. The next write catches up.
            note(f"not brought up to date: {error.strerror}", str(self.path / LOG))

    @leader_only
    def finish(self) -> None:
        data = self._run["data"][:_DIGITS_AT_END]
        atomic.write_json(self.path / RUN, {**self._run, "data": data, "finished": True})
        self._drop_working_files()

    def _drop_working_files(self) -> None:
        for name in (CHECKPOINT, EMISSIONS):
            atomic.remove(self.path / name)

    def _refuse_if_taken(self, *, may_hold_a_run: bool) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(
                f"{self.path} is a file. A model is a folder: choose another {argument('out')}."
            )
        is_taken = any((self.path / name).exists() for name in (MANIFEST, CHECKPOINT, LOG))
        if is_taken and not may_hold_a_run:
            raise InputError(
                f"{self.path} already holds a model or a training run. Choose another "
                f"{argument('out')}, go on with {argument('resume', True)}, or replace it with "
                f"{argument('overwrite', True)}."
            )

    def _take_lock(self) -> None:
        try:
            self._lock.acquire()
        except Timeout:
            # Without file-system locks, filelock relies on a file, which a kill leaves behind.
            raise InputError(
                f"Another run is training into {self.path}. Stop it, or choose another "
                f"{argument('out')}. If that run was killed, delete {self.path / LOCK}."
            ) from None
        except (OSError, NotImplementedError):
            pass  # Some network file systems have no locks, which is no reason not to train there.
        atomic.clear_drafts(self.path)

    def _check_same_run(self, fingerprint: Callable[[int], str]) -> bool:
        try:
            saved = json.loads((self.path / RUN).read_text(encoding="utf-8"))
            version, options, data = saved["format_version"], dict(saved["options"]), saved["data"]
            finished = bool(saved["finished"])
            if version < 3:  # It holds paths, and the teacher's as "PATH (model CHECKSUM)".
                teacher = options.get("teacher")
                options = without_paths(options)
                options["teacher"] = teacher and _CONTENTS.format(teacher[-13:-1])
        except (ValueError, TypeError, KeyError):
            raise InputError(
                f"Cannot resume: {self.path / RUN} is damaged. Start again with "
                f"{argument('overwrite', True)}."
            ) from None
        differences = [
            f"{argument(name)} was {_shown(options.get(name))} and is now {_shown(value)}"
            for name, value in self._run["options"].items()
            if _shown(options.get(name)) != _shown(value)
        ]
        if version not in range(1, FORMAT_VERSION + 1):
            differences = [f"it is in format version {version}, not {FORMAT_VERSION}"]
        whole = fingerprint(version)
        if not differences and data not in (whole, whole[:_DIGITS_AT_END]):
            differences = ["the training or dev sentences have changed"]
        if differences:
            raise InputError(
                f"Cannot resume the run in {self.path}: {'; '.join(differences)}. Repeat the first "
                f"run's arguments with {argument('resume', True)} added, or train that model "
                f"further with {argument('init_from')}."
            )
        return finished


def without_paths(options: dict[str, Any]) -> dict[str, Any]:
    """The options, with a checksum of the contents in place of each file or folder."""
    recorded = dict(options)
    for name in ("encoder", "vectors", "teacher", "init_from"):
        if not (value := options.get(name)) or (name == "encoder" and value in BUILT_IN):
            continue
        path = Path(value)
        if (path / MANIFEST).is_file():
            recorded[name] = _CONTENTS.format(checksum(path / MANIFEST))
        elif path.exists():
            files = sorted(filter(Path.is_file, [path, *path.glob("*")]))
            joined = "".join(map(checksum, files)).encode()
            recorded[name] = _CONTENTS.format(hashlib.sha256(joined).hexdigest())
    return recorded


def _shown(value: Any) -> str:
    """An option's value as text. Empty values compare equal."""
    if value in (None, [], {}):
        return "not set"
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
