"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Format = Annotated[
    str | None,
    typer.Option(
        "--format",
        help="The files' format, where their content does not tell: conll, conllu, segmented, "
        "tagged (word/TAG), json, jsonl, csv, tsv, brat, webanno, pubtator, bars, markup or "
        "paired.",
    ),
]
Encoding = Annotated[
    str | None,
    typer.Option("--encoding", help="The files' encoding, such as gb18030 or big5hkscs."),
]
Columns = Annotated[
    str | None,
    typer.Option(
        "--columns",
        help="What each column holds, in order (token,pos,_,ner) or by number or name "
        "(token=2,ner=Tag). Each column with the role feature is one for the model to read.",
    ),
]
Labels = Annotated[
    str | None,
    typer.Option(
        "--labels", help="The names of integer tags: O,B-PER,I-PER or a file with one a line."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Model = Annotated[Path, typer.Argument(help="The model's folder.", metavar="DIR")]
Device = Annotated[
    str | None,
    typer.Option(
        "--device",
        help="Such as cpu or cuda:1. Default: a GPU, if any; but built-in encoders tag on the CPU.",
    ),
]
Report = Annotated[
    Path | None,
    typer.Option("--report", help="Write a page on the scores and mistakes.", metavar="FILE.html"),
]
Relaxed = Annotated[
    bool, typer.Option("--relaxed", help="Also score entities by overlap and by boundary alone.")
]
