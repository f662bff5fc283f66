"""What a training run keeps beside its model, so that it can go on after any interruption."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import load
from torch import Tensor

from chaincrf import atomic
from chaincrf.corpus.notices import note
from chaincrf.errors import InputError, argument
from chaincrf.tagger.model_folder import MANIFEST
from chaincrf.tagger.network.storage import write_tensors

FORMAT_VERSION = 2
RUN = "training.json"
CHECKPOINT = "checkpoint.safetensors"
READINGS = "teacher.safetensors"
LOG = "metrics.jsonl"
LOCK = ".lock"


@dataclass
class Position:
    """How far a run has come."""

    step: int = 0
    losses: dict[str, float] = field(default_factory=dict)
    """Each head's loss, summed over the steps of the current epoch."""
    epochs: list[dict[str, Any]] = field(default_factory=list)
    """The log's record of each finished epoch."""


class RunFolder:
    """The output folder of one run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = FileLock(path / LOCK, timeout=0, thread_local=False)
        self._run: dict[str, Any] = {}

    def refuse_if_taken(self, *, may_hold_a_run: bool) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(
                f"{self.path} is a file. A model is a folder: choose another {argument('out')}."
            )
        if not may_hold_a_run and any(
            (self.path / x).exists() for x in (MANIFEST, CHECKPOINT, LOG)
        ):
            raise InputError(
                f"{self.path} already holds a model or a training run. Choose another "
                f"{argument('out')}, go on with {argument('resume', True)}, or replace it with "
                f"{argument('overwrite', True)}."
            )

    def holds_version_1(self) -> bool:
        with suppress(OSError, ValueError, TypeError, KeyError):
            return bool(json.loads((self.path / RUN).read_bytes())["format_version"] == 1)
        return False

    def open(self, run: dict[str, Any], *, resume: bool, overwrite: bool) -> bool:
        """Take the folder for this run, and say whether the run has finished already."""
        self._run = {"format_version": FORMAT_VERSION, **json.loads(json.dumps(run))}
        self.path.mkdir(parents=True, exist_ok=True)
        self._take_lock()
        if resume and (self.path / RUN).exists():
            if finished := self._check_same_run():
                self._drop_working_files()
            return finished
        if resume and (self.path / MANIFEST).exists():
            raise InputError(
                f"Cannot resume: {self.path} holds a model but no {RUN}. To train that model "
                f"further, use {argument('init_from')} with another {argument('out')}."
            )
        self.refuse_if_taken(may_hold_a_run=overwrite)
        # An old model stays until the new run has one to put in its place.
        for name in (RUN, CHECKPOINT, READINGS, LOG):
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
        try:
            with safe_open(path, "pt") as file:
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
                return Position(**json.loads(file.metadata()["position"])), tensors
        except (SafetensorError, ValueError, TypeError, KeyError) as error:
            raise self.damaged_checkpoint(error) from None

    def save_readings(self, tensors: dict[str, Tensor]) -> None:
        with atomic.replacing(self.path / READINGS) as draft:
            write_tensors(draft, tensors)

    def load_readings(self) -> dict[str, Tensor] | None:
        """What the teacher made of the texts, unless it has yet to read them."""
        with suppress(FileNotFoundError, SafetensorError):
            return load((self.path / READINGS).read_bytes())
        return None

    def damaged_checkpoint(self, error: Exception) -> InputError:
        return InputError(
            f"{self.path / CHECKPOINT} is damaged ({str(error).splitlines()[0]}). Delete it, and "
            f"{argument('resume', True)} will run again from the first epoch."
        )

    def write_log(self, position: Position) -> None:
        lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in position.epochs)
        try:
            atomic.write_text(self.path / LOG, "".join(lines))
        except PermissionError as error:
            # On Windows it is enough to be watching the log. Each write has every epoch so far.
            note(f"not brought up to date: {error.strerror}", str(self.path / LOG))

    def finish(self) -> None:
        atomic.write_json(self.path / RUN, {**self._run, "finished": True})
        self._drop_working_files()

    def _drop_working_files(self) -> None:
        for name in (CHECKPOINT, READINGS):
            atomic.remove(self.path / name)

    def _take_lock(self) -> None:
        try:
            self._lock.acquire()
        except Timeout:
            # Where the file system has no locks, filelock goes by a file that a kill leaves behind.
            raise InputError(
                f"Another run is training into {self.path}. Stop it, or choose another "
                f"{argument('out')}. If that run was killed, delete {self.path / LOCK}."
            ) from None
        except (OSError, NotImplementedError):
            pass  # Some network file systems have no locks, which is no reason not to train there.
        atomic.clear_drafts(self.path)

    def _check_same_run(self) -> bool:
        try:
            saved = json.loads((self.path / RUN).read_text(encoding="utf-8"))
            version, options, data = saved["format_version"], dict(saved["options"]), saved["data"]
            finished = bool(saved["finished"])
        except (ValueError, TypeError, KeyError):
            raise InputError(
                f"Cannot resume: {self.path / RUN} is damaged. Start again with "
                f"{argument('overwrite', True)}."
            ) from None
        differences = [
            f"{argument(name)} was {_shown(options.get(name))} and is now {_shown(value)}"
            for name, value in self._run["options"].items()
            if options.get(name) != value
        ]
        if version not in (1, FORMAT_VERSION):
            differences = [f"it is in format version {version}, not {FORMAT_VERSION}"]
        if not differences and data != self._run["data"]:
            differences = ["the training or dev sentences have changed"]
        if differences:
            raise InputError(
                f"Cannot resume the run in {self.path}: {'; '.join(differences)}. Repeat the first "
                f"run's arguments with {argument('resume', True)} added, or train that model "
                f"further with {argument('init_from')}."
            )
        self._run["format_version"] = version  # which says how the model was built
        return finished


def _shown(value: Any) -> str:
    return "not set" if value in (None, [], {}) else json.dumps(value, ensure_ascii=False)
