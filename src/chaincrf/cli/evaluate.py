"""`chaincrf evaluate`"""

from typing import Any

import click

from chaincrf.cli._options import json_flag, with_flags
from chaincrf.options import DeviceOptions, EvaluationOptions


@click.command()
@click.argument("model")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@json_flag
@with_flags(EvaluationOptions, DeviceOptions)
def command(model: str, files: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Score a model on labelled files.

    MODEL is a model's folder or name. Each FILE scores the heads that it has labels for, or those
    named after it, as in test.conllu:pos.
    """
    from chaincrf.cli._printing import print_json, print_scores
    from chaincrf.tagger import Tagger

    device, other = options.pop("device"), options.pop("against")
    tagger = Tagger.load(model, device=device)
    against = None if other is None else Tagger.load(other, device=device)
    scores = tagger.evaluate(files, against=against, **options)
    (print_json if as_json else print_scores)(scores)
