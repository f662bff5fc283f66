"""`chaincrf export`"""

from pathlib import Path
from typing import Any

import click

from chaincrf.cli._options import json_flag, with_flags
from chaincrf.options import ExportOptions


@click.command()
@click.argument("model", type=Path)
@click.option("--out", type=Path, required=True, metavar="DIR", help="A new or empty folder.")
@json_flag
@with_flags(ExportOptions)
def command(model: Path, out: Path, as_json: bool, **options: Any) -> None:
    """Write a model that tags without torch.

    MODEL is the folder of a tagger, or of a model from chaincrf.hf. Its encoder then runs in ONNX
    Runtime, and needs only the serve extra.
    """
    from chaincrf.cli._printing import print_export, print_json
    from chaincrf.tagger import Tagger

    result = Tagger.load(model, device="cpu").export(out, **options)
    (print_json if as_json else print_export)(result)
