"""`chaincrf check`"""

from pathlib import Path
from typing import Any

import click

from chaincrf.cli._options import json_flag, with_flags
from chaincrf.options import ReadingOptions


@click.command()
@click.argument("files", metavar="FILE...", type=Path, nargs=-1, required=True)
@json_flag
@with_flags(ReadingOptions)
def command(files: tuple[Path, ...], as_json: bool, **options: Any) -> None:
    """Show how files are read, and what may be wrong with them.

    Each FILE is a corpus, and is compared with those before it.
    """
    from chaincrf.cli._printing import print_comparison, print_description, print_json
    from chaincrf.corpus import read
    from chaincrf.corpus.check import compare, describe, remarks

    corpora = [read(path, **options) for path in files]
    descriptions = [describe(corpus) for corpus in corpora]
    comparisons = compare(corpora) if len(corpora) > 1 else []
    if as_json:
        several = {"files": descriptions, "comparisons": comparisons}
        print_json(several if comparisons else descriptions[0])
        return
    for description in descriptions:
        notes = [{"kind": "content", "message": remark} for remark in remarks(description)]
        print_description(description | {"notices": notes + description["notices"]})
    for comparison in comparisons:
        print_comparison(comparison)
