"""`chaincrf evaluate`"""

from typing import Annotated

import typer

from chaincrf.cli._options import (
    Columns,
    Device,
    Encoding,
    Format,
    Json,
    Labels,
    Model,
    Relaxed,
    Report,
)


def command(
    model: Model,
    files: Annotated[
        list[str],
        typer.Argument(
            help="Labelled files. Each scores the heads that it has labels for, or those named "
            "after it, as in test.conllu:pos.",
            metavar="FILE",
        ),
    ],
    as_json: Json = False,
    report: Report = None,
    relaxed: Relaxed = False,
    pretokenized: Annotated[
        bool, typer.Option("--pretokenized", help="Give a character model the files' words.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Leave out gold spans that hold an illegal move.")
    ] = False,
    device: Device = None,
    format: Format = None,
    encoding: Encoding = None,
    columns: Columns = None,
    labels: Labels = None,
) -> None:
    """Score a model on labelled files."""
    from chaincrf.cli._printing import print_json, print_scores
    from chaincrf.tagger import Tagger

    scores = Tagger.load(model, device=device).evaluate(
        files,
        pretokenized=pretokenized,
        strict=strict,
        report=report,
        relaxed=relaxed,
        format=format,
        encoding=encoding,
        columns=columns,
        labels=labels,
    )
    (print_json if as_json else print_scores)(scores)
