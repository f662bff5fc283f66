"""`chaincrf tag`"""

import sys
from collections.abc import Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from chaincrf.cli._options import Device, Model
from chaincrf.errors import InputError


def command(
    model: Model,
    file: Annotated[
        Path | None,
        typer.Argument(help="Raw text, one text a line. Default: standard input.", metavar="FILE"),
    ] = None,
    format: Annotated[
        str, typer.Option(help="What to write: jsonl, conll, conllu, doccano, text or html.")
    ] = "jsonl",
    jsonl: Annotated[
        bool,
        typer.Option(
            "--jsonl", help='Each line is a JSON record with a "text". Its keys are kept.'
        ),
    ] = False,
    task: Annotated[
        list[str] | None,
        typer.Option(help="Run only this head: ner, cws or pos. May be repeated.", metavar="NAME"),
    ] = None,
    pretokenized: Annotated[
        bool, typer.Option("--pretokenized", help="White space separates the words.")
    ] = False,
    dictionary: Annotated[
        Path | None,
        typer.Option(
            help="Words that the segmenter keeps whole, as for jieba or HanLP.", metavar="FILE"
        ),
    ] = None,
    lexicon: Annotated[
        Path | None,
        typer.Option(
            help="Terms in place of those that the model was trained with.", metavar="FILE"
        ),
    ] = None,
    entities: Annotated[
        Path | None,
        typer.Option(help="Terms and their types. Each is always an entity.", metavar="FILE"),
    ] = None,
    min_score: Annotated[
        float | None, typer.Option(help="Leave out entities that score less than this.")
    ] = None,
    entropy: Annotated[
        bool, typer.Option("--entropy", help="Add how unsure each head is of the text.")
    ] = False,
    columns: Annotated[
        str | None,
        typer.Option(help="Read FILE as a table, for a model with features: token=1,feature=2."),
    ] = None,
    top_k: Annotated[
        int | None, typer.Option(help="Add each head's K most probable results.", metavar="K")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="The input's encoding. The output is always UTF-8.")
    ] = None,
    device: Device = None,
) -> None:
    """Tag raw text: one line in, one result out."""
    from chaincrf.corpus.text_files import stream_blocks
    from chaincrf.tagger import Tagger
    from chaincrf.tagger.stream import tag_stream

    path = None if file == Path("-") else file
    name = str(path or "standard input")
    with _open(path) if path else nullcontext(sys.stdin.buffer) as source:
        tagger = Tagger.load(model, device=device)
        if source.isatty():
            keys = "Ctrl-Z and Enter" if sys.platform == "win32" else "Ctrl-D"
            print(f"Type a line to tag it; {keys} ends.", file=sys.stderr)
        with closing(stream_blocks(source, name, encoding)) as lines:
            tag_stream(
                tagger,
                lines if columns is None else [_table(path, columns, encoding, jsonl)],
                sys.stdout,
                format=format,
                records_of=name if jsonl else None,
                pretokenized=pretokenized,
                dictionary=dictionary,
                top_k=top_k,
                tasks=task or None,
                lexicon=lexicon,
                entities=entities,
                min_score=min_score,
                entropy=entropy,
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
    from chaincrf.corpus.reading import read, tell_notices

    if path is None or jsonl:
        raise InputError(
            "--columns reads a whole FILE as a corpus: name one, and leave out --jsonl."
        )
    return tell_notices(read(path, columns=columns, encoding=encoding))
