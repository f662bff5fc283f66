import json
from pathlib import Path
from typing import Annotated

import typer

from chaincrf.cli import _corpus_options as options


def command(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Corpora. Each is compared with those before it."),
    ],
    as_json: options.Json = False,
    format: options.Format = None,
    encoding: options.Encoding = None,
    columns: options.Columns = None,
    labels: options.Labels = None,
) -> None:
    """Show how files are read, what they hold, and what may be wrong with them."""
    from chaincrf.corpus import checking, read, tables

    corpora = [
        read(path, format=format, encoding=encoding, columns=columns, labels=labels)
        for path in files
    ]
    descriptions = [checking.describe(corpus) for corpus in corpora]
    comparisons = checking.compare(corpora) if len(corpora) > 1 else []
    stdout = options.utf8_stdout()
    if as_json:
        result = (
            {"files": descriptions, "comparisons": comparisons} if comparisons else descriptions[0]
        )
        print(json.dumps(result, ensure_ascii=False, indent=2), file=stdout)
        return
    for description in descriptions:
        tables.print_description(description)
    for comparison in comparisons:
        tables.print_comparison(comparison)
