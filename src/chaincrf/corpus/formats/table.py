"""The formats: how each is read, and what a spec must say about it."""

from collections.abc import Callable
from typing import NamedTuple

from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats.conllu import read_conllu
from chaincrf.corpus.formats.inline import read_segmented, read_tagged
from chaincrf.corpus.formats.markup import read_markup, read_xml
from chaincrf.corpus.formats.parsed import Rows
from chaincrf.corpus.formats.standoff import read_bars, read_brat, read_pubtator
from chaincrf.corpus.formats.text_records import read_text_records
from chaincrf.corpus.formats.token_rows import read_token_rows
from chaincrf.corpus.formats.webanno import read_webanno
from chaincrf.corpus.spec import ROW, Spec


class Format(NamedTuple):
    read: Callable[[Source, Spec], Rows]
    needs: tuple[str, ...] = ()  # the fields of a spec that its reader needs


def _read_table(source: Source, spec: Spec) -> Rows:
    return (read_text_records if spec.sentence_end == ROW else read_token_rows)(source, spec)


_DELIMITED = Format(_read_table, ("delimiter", "skip_lines", "columns", "sentence_end"))
_KEYED = Format(_read_table, ("columns", "sentence_end"))

FORMATS = {
    "conll": _DELIMITED,
    "conllu": Format(read_conllu, ("columns",)),
    "csv": _DELIMITED,
    "tsv": _DELIMITED,
    "xlsx": _DELIMITED,
    "json": _KEYED,
    "jsonl": _KEYED,
    "parquet": _KEYED,
    "arrow": _KEYED,
    "records": _KEYED,
    "paired": Format(read_text_records, ("columns",)),
    "segmented": Format(read_segmented, ("columns",)),
    "tagged": Format(read_tagged, ("delimiter", "columns", "sentence_end")),
    "markup": Format(read_markup, ("spans",)),
    "xml": Format(read_xml, ("columns",)),
    "brat": Format(read_brat),
    "webanno": Format(read_webanno, ("columns",)),
    "pubtator": Format(read_pubtator),
    "bars": Format(read_bars, ("offsets",)),
}


def is_full(spec: Spec) -> bool:
    """Whether the spec leaves nothing to guess."""
    needs = FORMATS[spec.format].needs if spec.format else ("format",)
    if any(getattr(spec, field) in (None, ()) for field in needs):
        return False
    if spec.format in ("markup", "xml", "brat", "webanno", "pubtator", "bars"):
        return True
    has_labels = bool(spec.label_columns) or spec.format == "segmented"
    if not has_labels or not spec.named("token", "text") or spec.named("tag"):
        return False
    return bool(spec.offsets if spec.spans else spec.scheme or not spec.named("ner"))
