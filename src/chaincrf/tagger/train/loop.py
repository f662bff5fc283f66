"""The epochs of a run: train, score, keep the best, and leave a checkpoint to go on from."""

import time
from dataclasses import asdict, dataclass, field
from typing import Any

from torch import Tensor

from chaincrf.tagger.calibration import Calibration, Outcomes
from chaincrf.tagger.evaluate import Evaluation
from chaincrf.tagger.features.recipe import BUILT_IN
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

_LOGGED = ("precision", "recall", "f1", "accuracy")


@dataclass
class Loop:
    learner: Learner
    plan: Plan
    folder: RunFolder
    display: Display
    position: Position = field(default_factory=Position)

    @property
    def group(self) -> Group:
        return self.learner.group

    def run(self) -> None:
        """Train from the last checkpoint, if there is one, to the end."""
        settings = self.learner.settings
        self.display.show_model(self.learner.model, self.group)
        self._resume()
        while len(self.position.epochs) < settings.epochs:
            if settings.patience and _stale_epochs(self.position.epochs) >= settings.patience:
                self.display.say(f"stopping early: no better in {settings.patience} epochs")
                break
            started = time.monotonic()
            self._train_epoch()
            self.position = self._close_epoch(started)
        self.folder.finish()
        if stuck := " and ".join(heads_at_zero(self.position.epochs)):
            fault = f"its {stuck} dev score is zero"
            self.display.say(f"a model is in {self.folder.path}, but do not rely on it: {fault}")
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
        model, earlier = self.learner.model, self.position.epochs
        record, outcomes = self._record()
        # A tie goes to the later epoch, whose gain a small dev set may be unable to show.
        record["best"] = all(record["joint"] >= other["joint"] for other in earlier)
        if record["best"]:
            summary = {name: record[name] for name in ("epoch", "dev", "joint")}
            summary["settings"] = {"seed": self.learner.seed, **asdict(self.learner.settings)}
            is_by_teacher = any(x.is_model_labelled and "ner" in x.tasks for x in self.plan.dev)
            if outcomes and not is_by_teacher:
                model.calibration = Calibration.fit(outcomes)
            is_student = bool(self.plan.unlabelled) and model.encoder.kind in BUILT_IN
            save_model(model, self.folder.path, summary, in_8_bits=is_student)
        record["seconds"] = round(time.monotonic() - started, 2)
        position = Position(self.position.step, {}, [*earlier, record])
        self.folder.save_checkpoint(position, self.learner.state())
        self.folder.write_log(position)
        self.display.show_epoch(record, self.learner.settings.epochs)
        check_dev_scores(position.epochs, may_stop=self.learner.settings.patience > 0)
        return position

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
            "dev": {
                task: {name: scores[task][name] for name in _LOGGED if name in scores[task]}
                for task in evaluation.tasks
            },
            "joint": scores["joint"],
        }, evaluation.outcomes


def _stale_epochs(records: list[dict[str, Any]]) -> int:
    """Epochs since the joint score last rose, or 0 while it has always been zero."""
    scores = [record["joint"] for record in records]
    return len(scores) - 1 - scores.index(max(scores)) if any(scores) else 0
