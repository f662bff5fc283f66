"""The epochs of a run: train, score, keep the best, and leave a checkpoint to go on from."""

import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from chaincrf.corpus.notices import note
from chaincrf.corpus.scoring.scores import Scores
from chaincrf.tagger.calibration import Calibration, Outcomes
from chaincrf.tagger.evaluate import Evaluation
from chaincrf.tagger.features.recipe import BUILT_IN
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.network.storage import load_model, save_model
from chaincrf.tagger.predict.on_torch import predictor_of
from chaincrf.tagger.train.checks import check_dev_scores, heads_at_zero
from chaincrf.tagger.train.learner import Learner
from chaincrf.tagger.train.parallel import Group, leader_only
from chaincrf.tagger.train.plan import Plan
from chaincrf.tagger.train.progress import Display
from chaincrf.tagger.train.run_folder import Position, RunFolder

# Besides the checkpoint after each epoch, a long epoch gets one this often.
CHECKPOINT_SECONDS = 300.0

OnEpoch = Callable[[dict[str, Any]], object]

_LOGGED = ("precision", "recall", "f1", "accuracy")


@dataclass
class Loop:
    learner: Learner
    plan: Plan
    folder: RunFolder
    display: Display
    on_epoch: OnEpoch | None
    position: Position = field(default_factory=Position)

    @property
    def group(self) -> Group:
        return self.learner.group

    @property
    def chooses(self) -> bool:
        """Whether the dev set chooses the epoch to keep. If not, the last is kept."""
        return self.learner.start.trusts_dev if self.learner.start else bool(self.plan.dev)

    def run(self) -> None:
        """Train from the last checkpoint, if there is one, to the end."""
        settings = self.learner.settings
        self.display.show_model(self.learner.model, self.group)
        if self.learner.start:
            self.display.show_start(self.learner.start)
        if not self.chooses:
            self.display.say("no dev set here can tell the best epoch, so the last will be kept")
        patience = settings.patience if self.chooses else 0
        self._resume()
        while len(self.position.epochs) < settings.epochs:
            if patience and _stale_epochs(self.position.epochs) >= patience:
                self.display.say(f"stopping early: no better in {patience} epochs")
                break
            started = time.monotonic()
            self._train_epoch()
            self.position = self._close_epoch(started)
            if self._is_told_to_stop():
                break
        self.folder.finish()
        if stuck := " and ".join(heads_at_zero(self.position.epochs)):
            fault = f"its {stuck} dev score is zero"
            self.display.say(f"a model is in {self.folder.path}, but do not rely on it: {fault}")
        elif not any(record["best"] for record in self.position.epochs):
            note(f"no epoch did as well as the earlier model, which is kept in {self.folder.path}")
        else:
            self.display.say(f"the best model is in {self.folder.path}")

    def _resume(self) -> None:
        if (checkpoint := self._load_checkpoint()) is None:
            return
        self.position, state = checkpoint
        with self.folder.checkpoint_errors():
            self.learner.restore(state)
        done = len(self.position.epochs)
        self.display.say(f"resuming after {done} epochs, at step {self.position.step + 1}")

    @leader_only
    def _load_checkpoint(self) -> tuple[Position, dict[str, Tensor]] | None:
        """The last checkpoint, adapted if an earlier release had other batches or another model."""
        with self.folder.checkpoint_errors():
            if (checkpoint := self.folder.load_checkpoint()) is None:
                return None
            position, state = checkpoint
            epochs, steps = position.epochs, len(self.learner.batches)
            start = len(epochs) * steps
            if (epochs and epochs[-1]["step"] != start) or not 0 <= position.step - start <= steps:
                position = Position(start, {}, epochs)
            if not self.learner.fits(state):
                if not epochs:  # With no saved model, nothing says what its features were.
                    return None
                self.learner.inherit(load_model(self.folder.path), state)
                state = self.learner.state()
                self.folder.save_checkpoint(position, state)
        self.folder.write_log(position)
        return position, state

    def _train_epoch(self) -> None:
        learner, position = self.learner, self.position
        epoch = len(position.epochs)
        batches = learner.batches.of_epoch(epoch)
        done = position.step - epoch * len(batches)
        saved = time.monotonic()
        learner.model.train()
        learner.data.vary(learner.seed, epoch)
        with self.display.bar(f"epoch {epoch + 1}", done, len(batches)) as advance:
            for indices in batches[done:]:
                losses = learner.step(position.step, indices)
                position.step += 1
                for name, loss in zip(learner.model.loss_names, losses, strict=True):
                    position.losses[name] = position.losses.get(name, 0.0) + loss
                advance(1)
                if learner.group.leads and time.monotonic() - saved > CHECKPOINT_SECONDS:
                    self.folder.save_checkpoint(position, learner.state())
                    saved = time.monotonic()

    @leader_only
    def _close_epoch(self, started: float) -> Position:
        """Score the epoch and write its results. A kill between two writes only repeats work."""
        learner, earlier = self.learner, self.position.epochs
        record, outcomes = self._record()
        rivals = [other["joint"] for other in earlier]
        if learner.start and learner.start.competes:
            rivals.append(learner.start.on_dev["joint"])
        # A tie goes to the later epoch, whose gain a small dev set may be unable to show.
        record["best"] = not self.chooses or all(record["joint"] >= joint for joint in rivals)
        if record["best"]:
            self._calibrate(outcomes if self.chooses else ())
            self._save(learner.model, record)
        elif not earlier and learner.start and learner.rehearsal:
            self._save(learner.rehearsal.earlier, {"epoch": 0, **_logged(learner.start.on_dev)})
        record["seconds"] = round(time.monotonic() - started, 2)
        position = Position(self.position.step, {}, [*earlier, record])
        self.folder.save_checkpoint(position, self.learner.state())
        self.folder.write_log(position)
        self.display.show_epoch(record, self.learner.settings.epochs)
        if self.chooses:
            check_dev_scores(position.epochs, may_stop=self.learner.settings.patience > 0)
        return position

    @leader_only
    def _is_told_to_stop(self) -> bool:
        answer = self.on_epoch and self.on_epoch(deepcopy(self.position.epochs[-1]))
        # A logger's call may return some other true value, such as the length that it wrote.
        return answer is True or answer is np.True_

    def _calibrate(self, outcomes: Outcomes) -> None:
        model, rehearsal = self.learner.model, self.learner.rehearsal
        model.calibration = rehearsal.earlier.calibration if rehearsal else None
        is_by_teacher = any(x.is_model_labelled and "ner" in x.tasks for x in self.plan.dev)
        if "ner" in model.tasks and not is_by_teacher:
            model.calibration = Calibration.fit(outcomes, model.calibration)

    def _save(self, model: Model, record: dict[str, Any]) -> None:
        learner, start = self.learner, self.learner.start
        summary = {
            "epoch": record["epoch"],
            "sentences": start.sentences if start else len(learner.data.lengths),
            # A later run measures its new sentences against these scores.
            "dev": (start.recorded if start else {}) | (record["dev"] if self.chooses else {}),
            "joint": record["joint"],
            "settings": {"seed": learner.seed, **asdict(learner.settings)},
        }
        is_student = bool(self.plan.unlabelled) and model.encoder.kind in BUILT_IN
        save_model(model, self.folder.path, summary, in_8_bits=is_student)

    def _record(self) -> tuple[dict[str, Any], Outcomes]:
        learner, position = self.learner, self.position
        learner.model.eval().calibration = None
        evaluation = Evaluation(predictor_of(learner.model), self.plan.dev)
        scores = evaluation.scores()
        losses = {task: loss / len(learner.data.lengths) for task, loss in position.losses.items()}
        return {
            "epoch": len(position.epochs) + 1,
            "step": position.step,
            "lr": learner.settings.encoder_lr * learner.rate(position.step - 1),
            "loss": sum(learner.loss_weights.get(t, 1) * losses[t] for t in learner.model.tasks),
            "losses": losses,
            **_logged(scores),
        }, evaluation.outcomes


def _logged(scores: Scores) -> dict[str, Any]:
    heads = {task: own for task, own in scores.items() if task != "joint"}
    dev = {task: {x: own[x] for x in _LOGGED if x in own} for task, own in heads.items()}
    return {"dev": dev, "joint": scores["joint"]}


def _stale_epochs(records: list[dict[str, Any]]) -> int:
    """Epochs since the joint score last rose, or 0 while it has always been zero."""
    scores = [record["joint"] for record in records]
    return len(scores) - 1 - scores.index(max(scores)) if any(scores) else 0
