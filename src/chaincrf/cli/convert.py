"""`chaincrf convert`"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from chaincrf.cli._options import with_flags
from chaincrf.options import ReadingOptions
from chaincrf.terminal import data_output


@click.command()
@click.argument("file", type=Path)
@click.argument("output", type=Path, required=False)
@click.option(
    "--to",
    help="conll, conllu, csv, tsv, jsonl, json, spans, doccano, label-studio, brat, segmented, "
    "tagged, raw, text or html. By default, what the output's suffix says, or conll.",
)
@click.option("--task", multiple=True, metavar="NAME", help="Keep only ner, cws or pos labels.")
@click.option("--characters", is_flag=True, help="A character a row, with BMES tags for the words.")
@with_flags(ReadingOptions)
def command(
    file: Path,
    output: Path | None,
    to: str | None,
    task: tuple[str, ...],
    characters: bool,
    **options: Any,
) -> None:
    """Write a corpus in another format or scheme, in UTF-8.

    Without OUTPUT, it goes to standard output. --scheme BIO, IOB1, BIOES, BILOU or BMES is the
    scheme to write, by default the file's own.
    """
    from chaincrf.corpus.read import read_with, tell_notices
    from chaincrf.corpus.spec import OTHER_SCHEMES, Spec
    from chaincrf.corpus.tasks import parse_tasks
    from chaincrf.corpus.write import convert

    reading, scheme = replace(Spec.parse(options), tasks=parse_tasks(task)), None
    if reading.scheme not in OTHER_SCHEMES:
        reading, scheme = replace(reading, scheme=None), reading.scheme
    corpus = tell_notices(read_with(str(file), reading))
    target = data_output() if output is None or output == Path("-") else output
    convert(corpus, target, to, scheme=scheme, tasks=task, by_character=characters)
