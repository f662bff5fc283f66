"""`chaincrf train`"""

import sys
from pathlib import Path
from typing import Any

import click

from chaincrf.cli._options import with_flags
from chaincrf.errors import InputError
from chaincrf.options import TrainingOptions


def _task_and_weight(item: str) -> tuple[str, float]:
    task, _, weight = item.partition("=")
    try:
        return task, float(weight)
    except ValueError:
        raise InputError(f"--loss-weight takes TASK=WEIGHT, such as ner=2, not {item!r}.") from None


@click.command()
@click.option("--out", type=Path, required=True, metavar="DIR", help="The model's folder.")
@click.argument("files", metavar="[FILE]...", nargs=-1)
@with_flags(TrainingOptions)
def command(out: Path, files: tuple[str, ...], **options: Any) -> None:
    """Train a tagger for NER, word segmentation or POS.

    Each FILE trains the heads that it has labels for, or those named after it, as in
    news.conllu:cws,pos. Write news.bio:ner=PER+LOC if only those types were labelled.

    Where an option shows no default, the encoder has its own.
    """
    from chaincrf.tagger import Tagger

    options["loss_weights"] = dict(map(_task_and_weight, options["loss_weights"] or ()))
    try:
        Tagger.train(files, out, progress=True, **options)
    except KeyboardInterrupt:
        print("\ninterrupted: the same command with --resume goes on from here", file=sys.stderr)
        sys.exit(130)
