"""`chaincrf evaluate`"""

from typing import Annotated, Any

import typer

from chaincrf.cli._options import Json, Model
from chaincrf.options import DeviceOptions, EvaluationOptions

OPTIONS = [EvaluationOptions, DeviceOptions]


def command(
    model: Model,
    files: Annotated[
        list[str],
        typer.Argument(
            help="Labelled files. Each scores the heads that it has labels for, or those named "
            "after it, as in test.conllu:pos.",
            metavar="FILE",
        ),
    ],
    as_json: Json = False,
    **options: Any,
) -> None:
    """Score a model on labelled files."""
    from chaincrf.cli._printing import print_json, print_scores
    from chaincrf.tagger import Tagger

    scores = Tagger.load(model, device=options.pop("device")).evaluate(files, **options)
    (print_json if as_json else print_scores)(scores)
