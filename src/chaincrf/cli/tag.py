"""`chaincrf tag`"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from select import select
from stat import S_ISREG
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from chaincrf.cli._options import with_flags
from chaincrf.errors import InputError
from chaincrf.options import DeviceOptions, TaggingOptions
from chaincrf.terminal import data_output

if TYPE_CHECKING:
    from chaincrf.corpus.text_rows import Row, TextRows

_SECONDS_TO_PROGRESS = 1.0


@click.command()
@click.argument("model")
@click.argument("file", type=Path, required=False)
@click.option(
    "--text-key",
    metavar="KEY",
    help="FILE is Parquet, CSV or JSON Lines, with the texts in this column. The others are kept.",
)
@click.option("--jsonl", is_flag=True, help="Short for --text-key text.")
@click.option("--out", type=Path, help="Write to this file, which appears once it is whole.")
@click.option(
    "--format",
    help="jsonl, csv, tsv, parquet, doccano, label-studio, conll, conllu, text or html. "
    "By default, what the suffix of --out says, or jsonl.",
)
@click.option(
    "--least-sure",
    type=click.IntRange(min=1),
    metavar="N",
    help="Write only the N texts that are most worth labelling.",
)
@click.option("--columns", help="Read FILE as a table with features: token=1,feature=2.")
@click.option("--encoding", help="The input's encoding. The output is always UTF-8.")
@with_flags(TaggingOptions, DeviceOptions)
def command(
    model: str,
    file: Path | None,
    text_key: str | None,
    jsonl: bool,
    out: Path | None,
    format: str | None,
    columns: str | None,
    encoding: str | None,
    **options: Any,
) -> None:
    """Tag raw text: one line or row in, one result out.

    MODEL is a model's folder or name. Without FILE, the text comes from standard input.
    """
    from chaincrf.corpus.notices import NoticeLog, note
    from chaincrf.corpus.output import output_path
    from chaincrf.corpus.text_rows import open_rows
    from chaincrf.tagger import Tagger
    from chaincrf.tagger.stream import tag_stream

    path, out = (None if x == Path("-") else x for x in (file, out))
    name, log = str(path or "standard input"), NoticeLog()
    key, format = "text" if jsonl and text_key is None else text_key, format or _format_of(out)
    if path is None and sys.stdin is None:
        raise InputError("standard input is closed. Give a file of texts after the model's folder")
    with ExitStack() as stack:
        source = stack.enter_context(_open(path)) if path else sys.stdin.buffer
        target = stack.enter_context(output_path(out, filter(None, [path]))) if out else None
        tagger = Tagger.load(model, device=options.pop("device"))
        if source.isatty():
            keys = "Ctrl-Z and Enter" if sys.platform == "win32" else "Ctrl-D"
            print(f"Type a line to tag it; {keys} ends.", file=sys.stderr)
        if columns is None:
            as_arrow = format == "parquet"
            opened = open_rows(source, name, log, key=key, encoding=encoding, as_arrow=as_arrow)
            rows = stack.enter_context(opened)
        else:
            rows = _corpus(path, columns, encoding, key)
        fills_terminal = not (out or options["least_sure"]) and os.isatty(1)
        if sys.stderr and sys.stderr.isatty() and not (fills_terminal or source.isatty()):
            rows = replace(rows, blocks=_with_progress(rows.blocks, rows.size, source))
        output, is_ready = target or data_output(), partial(_is_ready, source)
        tag_stream(tagger, rows, output, log, format=format, is_ready=is_ready, **options)
    for notice in log.notices():
        note(notice)


def _format_of(out: Path | None) -> str:
    from chaincrf.tagger.stream import FORMATS

    suffix = out.suffix.lower()[1:] if out else ""
    if suffix in ("xlsx", "xls", "arrow", "feather", "gz", "zip"):
        raise InputError(f"cannot write a .{suffix} file. Write .parquet, .csv or .jsonl")
    return suffix if suffix in FORMATS else "jsonl"


def _is_ready(source: BinaryIO) -> bool:
    """Whether the source can be read with no wait."""
    try:
        return S_ISREG(os.fstat(source.fileno()).st_mode) or any(select([source], [], [], 0))
    except OSError:  # Windows cannot tell for a pipe.
        return False


def _with_progress(
    blocks: Iterable[Sequence[Row]], size: int | None, source: BinaryIO
) -> Iterator[Sequence[Row]]:
    """Show how many texts are done, and what share if the rows or the file have a known size."""
    began, done, line = time.monotonic(), 0, ""
    length = os.fstat(source.fileno()).st_size if source.seekable() else 0
    try:
        for block in blocks:
            yield block
            done += len(block)
            if time.monotonic() - began >= _SECONDS_TO_PROGRESS:
                line = f"tagged {done:,} texts"
                if size or length:
                    line += f" ({done / size if size else source.tell() / length:.0%})"
                print(line, end="\r", file=sys.stderr, flush=True)
    finally:
        print(" " * len(line), end="\r", file=sys.stderr)


def _open(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. Give the model's folder and then a file of texts, "
            "or send a text to standard input"
        ) from None


def _corpus(path: Path | None, columns: str, encoding: str | None, key: str | None) -> TextRows:
    from chaincrf.corpus.read import read, tell_notices
    from chaincrf.corpus.text_rows import Row, TextRows

    if path is None or key is not None:
        raise InputError(
            "--columns reads a whole FILE as a corpus: name one, and leave out --jsonl and "
            "--text-key."
        )
    corpus = tell_notices(read(path, columns=columns, encoding=encoding))
    return TextRows([[Row(n, x, {"text": x.text}) for n, x in enumerate(corpus, 1)]])
