"""Tagging a stream of lines in constant memory, answering as soon as each block is done."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from chaincrf.corpus import Sentence
from chaincrf.corpus.writing import write
from chaincrf.errors import InputError
from chaincrf.tagger.api import Tagger
from chaincrf.tagger.dictionary import Dictionary
from chaincrf.tagger.options import MAX_TOP_K
from chaincrf.tagger.sources import note

FORMATS = ("jsonl", "conll", "conllu", "text", "html")

_RESULTS_AT_ONCE = 4 * MAX_TOP_K

_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


def tag_stream(
    tagger: Tagger,
    blocks: Iterable[Sequence[str]],
    out: TextIO,
    *,
    format: str = "jsonl",
    pretokenized: bool = False,
    dictionary: Path | None = None,
    top_k: int | None = None,
) -> None:
    """Write one result for each line, in order. `out` is flushed before a block is asked for."""
    if format not in FORMATS:
        raise InputError(f"--format must be one of {', '.join(FORMATS)}, not {format!r}.")
    if top_k is not None and format != "jsonl":
        raise InputError(f"The {format} format has no place for --top-k. Use --format jsonl.")
    options: dict[str, Any] = {"pretokenized": pretokenized}
    if dictionary is not None:
        options["dictionary"] = Dictionary.of(dictionary)
    tagger.tag([], top_k=top_k, **options)  # bad options fail now, not after the first line

    def sentences() -> Iterator[Sentence]:
        numbers = count(1)
        for block in blocks:
            yield from (replace(s, line=next(numbers)) for s in tagger.annotate(block, **options))
            out.flush()

    if format == "jsonl":
        for block in blocks:
            size = _RESULTS_AT_ONCE // (top_k or 1)
            for start in range(0, len(block), size):
                results = tagger.tag(block[start : start + size], top_k=top_k, **options)
                out.writelines(map(_json_line, results))
            out.flush()
    else:
        for notice in write(sentences(), out, format):
            note(str(notice))
        out.flush()


def _json_line(result: dict[str, Any]) -> str:
    line = _encode(result)
    # JSON allows these raw, but many readers of JSON Lines break a line at them.
    for character in "\x85\u2028\u2029":
        line = line.replace(character, f"\\u{ord(character):04x}")
    return line + "\n"
