"""A file's format, and all else that its reader needs to know."""

import os
import re
from collections.abc import Callable

from chaincrf.corpus.containers.json_values import looks_like_json
from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats import standoff
from chaincrf.corpus.guess import keys, lines, markup, standards, tables
from chaincrf.corpus.guess.sample import Sample
from chaincrf.corpus.spec import Spec


def _refuse_other_files(sample: Sample) -> None:
    head = sample.lines
    if head[0].startswith("version https://git-lfs"):
        raise sample.source.error(1, "this is a Git LFS pointer. Get the file with: git lfs pull")
    if any(looks_like_json("\n".join(head[i : i + 9])) for i in range(min(4, len(head)))):
        fault = "JSON follows, but the file does not start with it. Remove what is above"
        raise sample.source.error(1, fault)


# In the order in which they are tried. Each gives a spec if it finds its evidence, or if the user
# has named one of its formats.
_GUESSES: tuple[tuple[str, Callable[[Sample], Spec | None]], ...] = (
    ("json jsonl", keys.guess_json),
    ("webanno", standards.guess_webanno),
    ("pubtator", standards.guess_pubtator),
    ("conllu", standards.guess_conllu),
    ("xml", markup.guess_xml),
    ("", _refuse_other_files),
    ("csv tsv xlsx", keys.guess_lists_in_cells),
    ("paired", lines.guess_paired),
    ("markup", markup.guess_markup),
    ("tagged", lines.guess_tagged),
    ("conll csv tsv xlsx", tables.guess_table),
    ("segmented", lines.guess_segmented),
)


def guess_layout(source: Source, spec: Spec) -> Spec:
    """The spec, with what its reader needs. No format is the fallback: each takes evidence."""
    if source.records is not None:
        return keys.guess_records(source, spec)
    if spec.format == "bars":
        return spec
    sample = Sample(source, spec)
    if not sample.lines:
        raise source.empty()
    for formats, guess in _GUESSES:
        if spec.format in (None, *formats.split()) and (found := guess(sample)):
            return found
    raise source.error(None, f"this is not the format {spec.format}. See what chaincrf check says")


def format_of_raw_text(source: Source) -> str | None:
    """brat or bars, whose offsets count characters that are cleaned from any other text."""
    head = [line for line in re.split("[\r\n]", source.text[:10_000]) if line.strip()]
    # Neither the text nor an empty .ann shows what it is: only the file beside it does.
    other = {".txt": ".ann", ".ann": ".txt"}.get(source.name.lower().removesuffix(".gz")[-4:])
    has_partner = other and standoff.partner(source.name, other)
    if (
        os.path.isdir(source.name)
        or has_partner
        or any(map(standoff.SPAN_LINE.fullmatch, head[:20]))
    ):
        return "brat"
    barred = [line.partition("|||")[2] for line in head if "|||" in line]
    is_bars = 2 * len(barred) >= len(head) and any(map(standoff.BAR_SPAN.match, barred))
    return "bars" if is_bars else None
