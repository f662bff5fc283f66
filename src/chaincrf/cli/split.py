"""`chaincrf split`"""

from pathlib import Path
from typing import Any

import click

from chaincrf.cli._options import with_flags
from chaincrf.options import ReadingOptions
from chaincrf.terminal import printable

_SHARE: dict[str, Any] = {"type": click.FloatRange(0, 1), "default": 0.1, "show_default": True}


@click.command()
@click.argument("file", type=Path)
@click.option("--out", type=Path, required=True, metavar="DIR", help="The folder to write to.")
@click.option("--dev-share", help="The dev file's share of the sentences.", **_SHARE)
@click.option("--test-share", help="The test file's share.", **_SHARE)
@click.option("--folds", type=click.IntRange(2), metavar="K", help="Make K folds instead.")
@click.option("--seed", default=0, show_default=True, help="The same seed gives the same split.")
@with_flags(ReadingOptions)
def command(
    file: Path,
    out: Path,
    dev_share: float,
    test_share: float,
    folds: int | None,
    seed: int,
    **options: Any,
) -> None:
    """Split a corpus into train, dev and test files.

    A document stays in one file, and so do all copies of a text. Rare labels are spread evenly.
    """
    from chaincrf.corpus import split
    from chaincrf.corpus.read import read_with, tell_notices
    from chaincrf.corpus.spec import Spec

    corpus = tell_notices(read_with(str(file), Spec.parse(options)))
    if folds:
        parts = split.folds(corpus, folds, seed)
    else:
        parts = split.train_dev_test(corpus, dev_share, test_share, seed)
    for path, count in split.write_parts(corpus, parts, out):
        print(printable(f"{path}: {count:,} sentences"))
