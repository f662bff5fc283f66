"""What training shows on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from chaincrf.corpus.scoring.scores import Scores
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.train.further import Start
from chaincrf.tagger.train.parallel import Group
from chaincrf.tagger.train.plan import Plan
from chaincrf.terminal import printable


class Display:
    def __init__(self, shown: bool) -> None:
        self._shown = shown

    def say(self, message: str) -> None:
        if self._shown:
            print(printable(message), file=sys.stderr, flush=True)

    def show_plan(self, plan: Plan) -> None:
        for role, datasets in plan.roles:
            for dataset in datasets:
                count = (
                    f"{len(dataset.corpus):,} sentences{' held out' if dataset.held_out else ''}"
                )
                types = f"={'+'.join(dataset.types)}" if dataset.types else ""
                self.say(f"{role:5} {dataset.name} ({count}) -> {', '.join(dataset.tasks)}{types}")

    def show_model(self, model: Model, group: Group) -> None:
        count = sum(parameter.numel() for parameter in model.parameters())
        where = f"{group.device} in {group.size} processes" if group.size > 1 else group.device
        self.say(f"model {model.encoder.kind} by {model.unit}, {count:,} parameters, on {where}")

    def show_start(self, start: Start) -> None:
        for name, scores in (("the new sentences", start.on_training), ("dev", start.on_dev)):
            if figures := _figures(scores):
                self.say(f"the earlier model on {name}: {figures}")

    def show_epoch(self, record: dict[str, Any], epochs: int) -> None:
        figures = _figures({**record["dev"], "joint": record["joint"]})
        dev = f"dev {figures}  " if figures else ""
        saved = "  saved" if record["best"] else ""
        self.say(
            f"epoch {record['epoch']:{len(str(epochs))}}/{epochs}  loss {record['loss']:7.3f}  "
            f"{dev}{record['seconds']:.0f} s{saved}"
        )

    @contextmanager
    def bar(self, title: str, done: int, total: int) -> Iterator[Callable[[int], None]]:
        """A progress bar, at a terminal only. Yields the function that moves it on."""
        if not (self._shown and sys.stderr.isatty()):
            yield lambda _: None
            return
        with click.progressbar(length=total - done, label=title, file=sys.stderr) as bar:
            yield bar.update
        # The epoch's scores take the place of the finished bar.
        click.echo("\x1b[F\x1b[K", nl=False, err=True)


def _figures(scores: Scores) -> str:
    figures = []
    for task, own in scores.items():
        if task != "joint":
            name = "accuracy" if "accuracy" in own else "f1"
            figures.append(f"{task} {name} {100 * own[name]:.2f}")
    if len(figures) > 1:
        figures.append(f"joint {scores['joint']:.4f}")
    return "  ".join(figures)
