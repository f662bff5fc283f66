"""`chaincrf score`"""

from pathlib import Path
from typing import Any

import click

from chaincrf.cli._options import json_flag, with_flags
from chaincrf.options import ReadingOptions, ScoringOptions


@click.command()
@click.argument("gold", type=Path)
@click.argument("predicted", type=Path, required=False)
@click.option(
    "--task", multiple=True, metavar="NAME", help="ner, cws or pos. Default: all that both hold."
)
@click.option(
    "--train",
    type=Path,
    multiple=True,
    metavar="FILE",
    help="Training text or a word list, for out-of-vocabulary recall. May be repeated.",
)
@click.option("--against", metavar="FILE", help="Other predictions to compare with, in like form.")
@json_flag
@click.option("--predicted-columns", help="--columns for the predicted file, where it differs.")
@with_flags(ScoringOptions, ReadingOptions)
def command(
    gold: Path,
    predicted: Path | None,
    task: tuple[str, ...],
    train: tuple[Path, ...],
    against: str | None,
    as_json: bool,
    predicted_columns: str | None,
    **options: Any,
) -> None:
    """Score any system's predictions against gold labels.

    Without PREDICTED, the last two columns of GOLD are the gold and the predicted tags.
    """
    from chaincrf.cli._printing import print_json, print_scores
    from chaincrf.corpus.scoring.files import score_files
    from chaincrf.corpus.spec import Spec

    scores = score_files(
        str(gold),
        None if predicted is None else str(predicted),
        Spec.parse(options, strict=options["strict"]),
        tasks=task,
        predicted_columns=predicted_columns,
        against=against,
        training=[str(path) for path in train],
        relaxed=options["relaxed"],
        report=options["report"],
    )
    (print_json if as_json else print_scores)(scores)
