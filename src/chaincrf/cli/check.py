"""`chaincrf check`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from chaincrf.cli._options import Json
from chaincrf.options import ReadingOptions

OPTIONS = [ReadingOptions]


def command(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE", help="Corpora. Each is compared with those before it."),
    ],
    as_json: Json = False,
    **options: Any,
) -> None:
    """Show how files are read, and what may be wrong with them."""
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
