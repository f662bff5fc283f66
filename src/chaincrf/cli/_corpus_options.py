"""The options of every command that reads a corpus."""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

if TYPE_CHECKING:
    from chaincrf.corpus import Corpus

_PANEL = "Reading (needed only where the file does not tell)"

Format = Annotated[
    str | None,
    typer.Option(
        "--format",
        help="conll, conllu, segmented, tagged (word/TAG), json, jsonl, csv, tsv or brat.",
        rich_help_panel=_PANEL,
    ),
]
Encoding = Annotated[
    str | None,
    typer.Option("--encoding", help="Such as utf-8, gb18030 or big5hkscs.", rich_help_panel=_PANEL),
]
Columns = Annotated[
    str | None,
    typer.Option(
        "--columns",
        help="What each column holds, in order (token,pos,_,ner) or by number or name "
        "(token=2,ner=Tag).",
        rich_help_panel=_PANEL,
    ),
]
Labels = Annotated[
    str | None,
    typer.Option(
        "--labels",
        help="The names of integer tags: O,B-PER,I-PER or a file with one a line.",
        rich_help_panel=_PANEL,
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def print_notices(corpus: "Corpus") -> None:
    """Tell the user, on standard error, what was guessed or repaired in reading."""
    for notice in corpus.notices:
        print(f"note: {corpus.path}: {notice}", file=sys.stderr)


def read_corpus(
    path: Path,
    format: str | None = None,
    encoding: str | None = None,
    columns: str | None = None,
    labels: str | None = None,
) -> "Corpus":
    """Read a corpus and print its notices."""
    from chaincrf.corpus import read

    corpus = read(path, format=format, encoding=encoding, columns=columns, labels=labels)
    print_notices(corpus)
    return corpus


def utf8_stdout() -> TextIO:
    """Standard output in UTF-8 with bare line feeds, whatever the locale: it is data."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    return sys.stdout
