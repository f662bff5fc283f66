"""`chaincrf score`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from chaincrf.cli._options import Json
from chaincrf.options import ReadingOptions, ScoringOptions

OPTIONS = [ScoringOptions, ReadingOptions]


def command(
    gold: Annotated[
        Path,
        typer.Argument(help="The gold file; alone, its last two columns are gold and predicted."),
    ],
    predicted: Annotated[Path | None, typer.Argument(help="A system's output.")] = None,
    task: Annotated[
        list[str] | None,
        typer.Option(
            help="ner, cws or pos; repeatable. By default, all that both files hold.",
            metavar="NAME",
        ),
    ] = None,
    scheme: Annotated[
        str | None,
        typer.Option(help="The scheme that says what is illegal; by default, the files' own."),
    ] = None,
    train: Annotated[
        list[Path] | None,
        typer.Option(
            help="Training text or a word list, for out-of-vocabulary recall; repeatable.",
            metavar="FILE",
        ),
    ] = None,
    as_json: Json = False,
    predicted_columns: Annotated[
        str | None, typer.Option(help="--columns for the predicted file, where it differs.")
    ] = None,
    **options: Any,
) -> None:
    """Score any system's predictions against gold labels."""
    from chaincrf.cli._printing import print_json, print_scores
    from chaincrf.corpus.readers.options import Options
    from chaincrf.corpus.scoring.files import score_files

    scores = score_files(
        str(gold),
        None if predicted is None else str(predicted),
        Options.parse(options, scheme=scheme, strict=options["strict"]),
        tasks=task or (),
        predicted_columns=predicted_columns,
        training=[str(path) for path in train or ()],
        relaxed=options["relaxed"],
        report=options["report"],
    )
    (print_json if as_json else print_scores)(scores)
