"""The table of the formats that are written, and what each of them can hold."""

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from chaincrf.corpus.sentence import Sentence
from chaincrf.corpus.writers import lines, page, records, tables
from chaincrf.corpus.writers.layout import Output, has_unknown_words
from chaincrf.text.tokens import is_unspaced

# The parts of a sentence that a format may have no place for, each with a test for it.
PARTS: dict[str, Callable[[Sentence], object]] = {
    "entities": lambda x: x.entities,
    "inner entities": lambda x: x.flat() is not x,
    "words": lambda x: x.has_words and not x.text.isascii() and is_unspaced(x.text),
    "unknown word boundaries": has_unknown_words,
    "POS tags": lambda x: x.pos,
    "features": lambda x: x.features,
    "records' other keys": lambda x: x.extra,
}
_ENTITIES, _INNER, _WORDS, _UNKNOWN_WORDS, _POS, _FEATURES, _KEYS = PARTS
_ONLY_ENTITIES = (_WORDS, _POS, _FEATURES)
_ONLY_LABELS = (_UNKNOWN_WORDS, _FEATURES, _KEYS)


class Format(NamedTuple):
    render: Callable[[Sentence, Output], str]
    lacks: Collection[str] = ()
    suffixes: Collection[str] = ()
    has_columns: bool = False  # those of a `Layout`
    frame: Callable[[], tuple[str, str]] = lambda: ("", "")
    separator: str = ""


def _array() -> tuple[str, str]:
    return "[", "]\n"


FORMATS = {
    "conll": Format(tables.conll, [_KEYS], [".conll", ".bio", ".iob", ".iob2", ".bmes"], True),
    "conllu": Format(tables.conllu, [_UNKNOWN_WORDS, _FEATURES], [".conllu"]),
    # Without a byte-order mark, Excel decodes a file in the system's code page.
    "csv": Format(partial(tables.spreadsheet, ","), (), [".csv"], True, lambda: ("\ufeff", "")),
    "tsv": Format(partial(tables.spreadsheet, "\t"), (), [".tsv"], True),
    "jsonl": Format(records.tags, (), [".jsonl"], True),
    "json": Format(records.tags, (), [".json"], True, _array, ","),
    "spans": Format(records.spans, [_UNKNOWN_WORDS]),
    "doccano": Format(records.doccano, _ONLY_ENTITIES),
    "label-studio": Format(records.label_studio, _ONLY_ENTITIES, frame=_array, separator=","),
    "brat": Format(lines.raw, [*_ONLY_ENTITIES, _KEYS], [".ann"]),
    "segmented": Format(lines.segmented, [_ENTITIES, _POS, *_ONLY_LABELS]),
    "tagged": Format(lines.tagged, [_INNER, *_ONLY_LABELS]),
    "raw": Format(lines.raw),  # it is asked for in order to leave the labels out
    "text": Format(lines.text, _ONLY_LABELS),
    "html": Format(page.html, _ONLY_LABELS, [".html"], frame=page.frame),
}
