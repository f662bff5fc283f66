import sys
from pathlib import Path
from typing import Annotated

import typer

from chaincrf.cli import _corpus_options as options


def command(
    file: Annotated[Path, typer.Argument(help="The corpus to read.")],
    output: Annotated[
        Path | None, typer.Argument(help="The file to write; standard output by default.")
    ] = None,
    to: Annotated[
        str | None,
        typer.Option(
            help="conll, conllu, csv, tsv, jsonl, json, spans, doccano, brat, segmented, tagged, "
            "text or html. By default, what the output's suffix says, or conll."
        ),
    ] = None,
    scheme: Annotated[
        str | None,
        typer.Option(help="BIO, IOB1, BIOES, BILOU or BMES. By default, the file's own."),
    ] = None,
    task: Annotated[
        list[str] | None, typer.Option(help="Keep only the labels for ner, cws or pos; repeatable.")
    ] = None,
    characters: Annotated[
        bool,
        typer.Option("--characters", help="A character a row, with BMES tags for the words."),
    ] = False,
    format: options.Format = None,
    encoding: options.Encoding = None,
    columns: options.Columns = None,
    labels: options.Labels = None,
) -> None:
    """Write a corpus in another format or tagging scheme, in UTF-8."""
    from chaincrf.corpus.converting import convert

    corpus = options.read_corpus(file, format, encoding, columns, labels)
    target = options.utf8_stdout() if output is None or output == Path("-") else output
    for notice in convert(
        corpus, target, to, scheme=scheme, tasks=task or (), by_character=characters
    ):
        print(f"note: {notice}", file=sys.stderr)
