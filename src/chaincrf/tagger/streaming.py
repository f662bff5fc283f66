"""Tagging a stream of lines in constant memory, answering as soon as each block is done."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from chaincrf.corpus.notices import note
from chaincrf.corpus.readers.json_values import looks_like_json
from chaincrf.corpus.readers.tags import is_typed_or_outside
from chaincrf.corpus.writing import write
from chaincrf.errors import InputError, argument
from chaincrf.tagger.api import Tagger
from chaincrf.tagger.decoding import MAX_TOP_K
from chaincrf.tagger.dictionary import Dictionary
from chaincrf.tagger.results import as_sentence

FORMATS = ("jsonl", "conll", "conllu", "doccano", "text", "html")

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
        raise InputError(
            f"{argument('format')} must be one of {', '.join(FORMATS)}, not {format!r}."
        )
    if top_k is not None and format != "jsonl":
        raise InputError(
            f"The {format} format has no place for {argument('top_k')}. "
            f"Use {argument('format', 'jsonl')}."
        )
    words = None if dictionary is None else Dictionary.of(dictionary)
    tag = partial(tagger.tag, pretokenized=pretokenized, dictionary=words, top_k=top_k)
    tag([])  # bad options fail now, not after the first line

    def results() -> Iterator[dict[str, Any]]:
        size = _RESULTS_AT_ONCE // (top_k or 1)
        for number, block in enumerate(blocks):
            if number == 0:
                _note_if_not_raw(block)
            for start in range(0, len(block), size):
                yield from tag(block[start : start + size])
            out.flush()

    if format == "jsonl":
        out.writelines(map(_json_line, results()))
    else:
        for notice in write(map(as_sentence, results(), count(1)), out, format):
            note(notice)
    out.flush()


def _note_if_not_raw(lines: Sequence[str]) -> None:
    """`train` reads a corpus in any format, so people expect the same here."""
    sample = [line for line in lines[:100] if line.strip()]
    if looks_like_json("\n".join(sample)) or 2 * sum(map(_is_labelled, sample)) > len(sample):
        note(
            "the input looks like a corpus, but each line is tagged as raw text. "
            f"`chaincrf convert` with {argument('to', 'raw')} gives a corpus's text, and "
            "`chaincrf evaluate` scores its labels"
        )


def _is_labelled(line: str) -> bool:
    return line.count("\t") == 9 or any(map(is_typed_or_outside, line.split()[1:][-1:]))


def _json_line(result: dict[str, Any]) -> str:
    line = _encode(result)
    # JSON allows these raw, but many readers of JSON Lines break a line at them.
    for character in "\x85\u2028\u2029":
        line = line.replace(character, f"\\u{ord(character):04x}")
    return line + "\n"
