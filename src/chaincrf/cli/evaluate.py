"""`chaincrf evaluate`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from chaincrf.cli._corpus_options import Columns, Encoding, Format, Json, Labels, utf8_stdout


def command(
    model: Annotated[Path, typer.Argument(help="The model's folder.", metavar="DIR")],
    files: Annotated[
        list[str],
        typer.Argument(
            help="Labelled files. Each scores the heads that it has labels for, or those named "
            "after it, as in test.conllu:pos.",
            metavar="FILE",
        ),
    ],
    as_json: Json = False,
    report: Annotated[
        Path | None,
        typer.Option(help="Write a page on the scores and mistakes.", metavar="FILE.html"),
    ] = None,
    pretokenized: Annotated[
        bool, typer.Option("--pretokenized", help="Give a character model the files' words.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Leave out gold spans that hold an illegal move.")
    ] = False,
    device: Annotated[str | None, typer.Option(help="Such as cpu. Default: a GPU, if any.")] = None,
    format: Format = None,
    encoding: Encoding = None,
    columns: Columns = None,
    labels: Labels = None,
) -> None:
    """Score a model on labelled files."""
    from chaincrf.corpus.tables import print_scores
    from chaincrf.tagger import Tagger

    scores = Tagger.load(model, device=device).evaluate(
        files,
        pretokenized=pretokenized,
        strict=strict,
        report=report,
        format=format,
        encoding=encoding,
        columns=columns,
        labels=labels,
    )
    if as_json:
        print(json.dumps(scores, ensure_ascii=False, indent=2), file=utf8_stdout())
    else:
        print_scores(scores)
