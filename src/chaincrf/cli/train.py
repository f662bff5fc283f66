"""`chaincrf train`"""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from chaincrf.errors import InputError
from chaincrf.options import TrainingOptions

OPTIONS = [TrainingOptions]


def _task_and_weight(item: str) -> tuple[str, float]:
    task, _, weight = item.partition("=")
    try:
        return task, float(weight)
    except ValueError:
        raise InputError(f"--loss-weight takes TASK=WEIGHT, such as ner=2, not {item!r}.") from None


def command(
    out: Annotated[Path, typer.Option(help="The model's folder.", metavar="DIR")],
    files: Annotated[
        list[str] | None,
        typer.Argument(
            help="Labelled files. Each trains the heads that it has labels for, or those named "
            "after it, as in news.conllu:cws,pos. Write news.bio:ner=PER+LOC if only those types "
            "were labelled.",
            metavar="FILE",
        ),
    ] = None,
    **options: Any,
) -> None:
    """Train a tagger for NER, word segmentation or POS.

    Where an option shows no default, the encoder has its own.
    """
    from chaincrf.tagger import Tagger

    options["loss_weights"] = dict(map(_task_and_weight, options["loss_weights"] or ()))
    try:
        Tagger.train(files or (), out, progress=True, **options)
    except KeyboardInterrupt:
        print("\ninterrupted: the same command with --resume goes on from here", file=sys.stderr)
        raise typer.Exit(130) from None
