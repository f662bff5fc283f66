"""`chaincrf tag`"""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from chaincrf.cli._corpus_options import utf8_stdout


def command(
    model: Annotated[Path, typer.Argument(help="The model's folder.", metavar="DIR")],
    file: Annotated[
        Path | None,
        typer.Argument(help="Raw text, one text a line. Default: standard input.", metavar="FILE"),
    ] = None,
    format: Annotated[
        str, typer.Option(help="What to write: jsonl, conll, conllu, text or html.")
    ] = "jsonl",
    pretokenized: Annotated[
        bool, typer.Option("--pretokenized", help="White space separates the words.")
    ] = False,
    dictionary: Annotated[
        Path | None,
        typer.Option(help="Words that the segmenter keeps whole, one a line.", metavar="FILE"),
    ] = None,
    top_k: Annotated[
        int | None, typer.Option(help="Add each head's K most probable results.", metavar="K")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="The input's encoding. The output is always UTF-8.")
    ] = None,
    device: Annotated[str | None, typer.Option(help="Such as cpu. Default: a GPU, if any.")] = None,
) -> None:
    """Tag raw text: one line in, one result out."""
    from chaincrf.corpus.decoding import stream_blocks
    from chaincrf.tagger import Tagger
    from chaincrf.tagger.streaming import tag_stream

    path = None if file == Path("-") else file
    with path.open("rb") if path else nullcontext(sys.stdin.buffer) as source:
        tagger = Tagger.load(model, device=device)
        if source.isatty():
            print("Type a line to tag it; Ctrl-D ends.", file=sys.stderr)
        tag_stream(
            tagger,
            stream_blocks(source, str(path or "standard input"), encoding),
            utf8_stdout(),
            format=format,
            pretokenized=pretokenized,
            dictionary=dictionary,
            top_k=top_k,
        )
