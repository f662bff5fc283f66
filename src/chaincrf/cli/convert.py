"""`chaincrf convert`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from chaincrf.options import ReadingOptions
from chaincrf.text.terminal import data_output

OPTIONS = [ReadingOptions]


def command(
    file: Annotated[Path, typer.Argument(help="The corpus to read.")],
    output: Annotated[
        Path | None, typer.Argument(help="The file to write; standard output by default.")
    ] = None,
    to: Annotated[
        str | None,
        typer.Option(
            help="conll, conllu, csv, tsv, jsonl, json, spans, doccano, label-studio, brat, "
            "segmented, tagged, raw, text or html. By default, what the output's suffix "
            "says, or conll."
        ),
    ] = None,
    scheme: Annotated[
        str | None,
        typer.Option(help="BIO, IOB1, BIOES, BILOU or BMES. By default, the file's own."),
    ] = None,
    task: Annotated[
        list[str] | None,
        typer.Option(help="Keep only the labels for ner, cws or pos; repeatable.", metavar="NAME"),
    ] = None,
    characters: Annotated[
        bool,
        typer.Option("--characters", help="A character a row, with BMES tags for the words."),
    ] = False,
    **options: Any,
) -> None:
    """Write a corpus in another format or scheme, in UTF-8."""
    from chaincrf.corpus.readers.options import Options
    from chaincrf.corpus.reading import read_with, tell_notices
    from chaincrf.corpus.tasks import parse_tasks
    from chaincrf.corpus.write import convert

    reading = replace(Options.parse(options), tasks=parse_tasks(task or ()))
    corpus = tell_notices(read_with(str(file), reading))
    target = data_output() if output is None or output == Path("-") else output
    convert(corpus, target, to, scheme=scheme, tasks=task or (), by_character=characters)
