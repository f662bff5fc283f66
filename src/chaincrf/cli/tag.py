"""`chaincrf tag`"""

import sys
from collections.abc import Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import click

from chaincrf.cli._options import with_flags
from chaincrf.errors import InputError
from chaincrf.options import DeviceOptions, TaggingOptions
from chaincrf.terminal import data_output


@click.command()
@click.argument("model")
@click.argument("file", type=Path, required=False)
@click.option(
    "--format",
    default="jsonl",
    help="jsonl (the default), conll, conllu, doccano, label-studio, text or html.",
)
@click.option(
    "--jsonl", is_flag=True, help='Each line is a JSON record with a "text". Its keys are kept.'
)
@click.option("--columns", help="Read FILE as a table with features: token=1,feature=2.")
@click.option("--encoding", help="The input's encoding. The output is always UTF-8.")
@with_flags(TaggingOptions, DeviceOptions)
def command(
    model: str,
    file: Path | None,
    format: str,
    jsonl: bool,
    columns: str | None,
    encoding: str | None,
    **options: Any,
) -> None:
    """Tag raw text: one line in, one result out.

    MODEL is a model's folder or name. Without FILE, the text comes from standard input.
    """
    from chaincrf.corpus.text_files import stream_blocks
    from chaincrf.tagger import Tagger
    from chaincrf.tagger.stream import tag_stream

    path = None if file == Path("-") else file
    name = str(path or "standard input")
    with _open(path) if path else nullcontext(sys.stdin.buffer) as source:
        tagger = Tagger.load(model, device=options.pop("device"))
        if source.isatty():
            keys = "Ctrl-Z and Enter" if sys.platform == "win32" else "Ctrl-D"
            print(f"Type a line to tag it; {keys} ends.", file=sys.stderr)
        with closing(stream_blocks(source, name, encoding)) as lines:
            tag_stream(
                tagger,
                lines if columns is None else [_table(path, columns, encoding, jsonl)],
                data_output(),
                format=format,
                records_of=name if jsonl else None,
                **options,
            )


def _open(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. Give the model's folder and then a file of texts, "
            "or send a text to standard input"
        ) from None


def _table(path: Path | None, columns: str, encoding: str | None, jsonl: bool) -> Sequence[object]:
    from chaincrf.corpus.read import read, tell_notices

    if path is None or jsonl:
        raise InputError(
            "--columns reads a whole FILE as a corpus: name one, and leave out --jsonl."
        )
    return tell_notices(read(path, columns=columns, encoding=encoding))
