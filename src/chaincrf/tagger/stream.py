"""Tags a stream of rows in constant memory, and writes each block's results at once."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from chaincrf.corpus.notices import NoticeLog, note
from chaincrf.corpus.output import open_text
from chaincrf.corpus.sentence import Entity, Sentence
from chaincrf.corpus.text_rows import Row, TextRows
from chaincrf.corpus.write import write
from chaincrf.corpus.writers.records import Record, json_line, merged
from chaincrf.corpus.writers.rows import write_csv, write_parquet
from chaincrf.errors import InputError, argument
from chaincrf.options import MAX_TOP_K, TaggingOptions
from chaincrf.tagger.api import Tagger
from chaincrf.tagger.predict.predictor import Prediction
from chaincrf.tagger.predict.results import as_json

if TYPE_CHECKING:
    from typing_extensions import Unpack

_OF_ROWS = ("jsonl", "csv", "tsv", "parquet")
_OF_TOOLS = ("doccano", "label-studio")
FORMATS = (*_OF_ROWS, *_OF_TOOLS, "conll", "conllu", "text", "html")

_RESULTS_AT_ONCE = 4 * MAX_TOP_K
_WORDS_AT_ONCE = 10_000
_COST_OF_A_TEXT = 10
"""Added to a text's length in ranking, since even a short one takes time to label."""

_Results = list[tuple[Row, Prediction]]


def tag_stream(
    tagger: Tagger,
    rows: TextRows,
    out: TextIO | Path,
    log: NoticeLog,
    *,
    format: str = "jsonl",
    least_sure: int | None = None,
    **options: Unpack[TaggingOptions],
) -> None:
    """Write one result for each row, in order, or only those of the `least_sure` texts.

    `out` is flushed before a block is asked for. `options` are those of `Tagger.tag`.
    """
    if format not in FORMATS:
        raise InputError(f"unknown format {format!r}: choose from {', '.join(FORMATS)}")
    for name, formats in (("top_k", _OF_ROWS), ("entropy", _OF_ROWS + _OF_TOOLS)):
        if options.get(name) and format not in formats:
            raise InputError(
                f"The {format} format has no place for {argument(name)}. "
                f"Use {argument('format', 'jsonl')}."
            )
    if least_sure:
        options["entropy"] = True
    (empty,) = tagger.tag([""], **options)  # bad options fail now, not after the first row
    results = _results(tagger, rows, options)
    if least_sure:
        results = iter([_least_sure(results, least_sure)])

    def columns(prediction: Prediction) -> Record:
        own = as_json(prediction, alternatives="alternatives" in empty)
        del own["text"]
        return own

    def record(row: Row, prediction: Prediction) -> Record:
        return merged(row.record, columns(prediction), log, row.line)

    sample = columns(_sample(tagger._predict([""], options)[0]))
    example = dict.fromkeys(rows.names or [rows.key], "") | sample
    if format == "parquet":
        if not isinstance(out, Path):
            raise InputError(f"Parquet goes to a file: name one with {argument('out')}.")
        blocks = ([record(*result) for result in block] for block in results)
        write_parquet(blocks, out, example, sample, rows.schema)
        return
    with open_text(out) if isinstance(out, Path) else nullcontext(out) as stream:
        flushed = _flushing(results, stream)
        if format == "jsonl":
            for row, found in (result for block in flushed for result in block):
                stream.writelines(_json_pieces(record(row, _some_words(found)), found))
        elif format in _OF_ROWS:
            blocks = ([record(*result) for result in block] for block in flushed)
            write_csv(blocks, stream, "," if format == "csv" else "\t", example)
        else:
            sentences = (
                _sentence(row, found, rows.key, with_entropy=format in _OF_TOOLS)
                for block in flushed
                for row, found in block
            )
            for notice in write(sentences, stream, format, layers=tagger._predictor.nesting.layers):
                note(notice)
        stream.flush()


def _results(tagger: Tagger, rows: TextRows, options: TaggingOptions) -> Iterator[_Results]:
    size = _RESULTS_AT_ONCE // (options.get("top_k") or 1)
    for block in rows.blocks:
        for start in range(0, len(block), size):
            some = block[start : start + size]
            yield list(zip(some, tagger._predict([x.text for x in some], options), strict=True))


def _flushing(results: Iterable[_Results], stream: TextIO) -> Iterator[_Results]:
    for block in results:
        yield block
        stream.flush()


def _least_sure(results: Iterable[_Results], count: int) -> _Results:
    """The distinct texts with the most entropy a character: the ner head's, or else all heads'."""

    def doubt(result: tuple[Row, Prediction]) -> float:
        entropy = result[1].entropy or {}
        return entropy.get("ner", sum(entropy.values())) / (len(result[1].text) + _COST_OF_A_TEXT)

    kept: _Results = []
    for block in results:
        distinct = {found.text: (row, found) for row, found in reversed(kept + block)}
        with_text = (result for text, result in distinct.items() if text.strip())
        kept = heapq.nlargest(count, with_text, key=doubt)
    return kept


def _sentence(row: Row, prediction: Prediction, key: str, *, with_entropy: bool) -> Sentence:
    extra = {name: value for name, value in row.record.items() if name != key}
    if with_entropy and prediction.entropy:
        extra["entropy"] = as_json(Prediction("", entropy=prediction.entropy))["entropy"]
    return replace(prediction.sentence(row.line), extra=extra)


def _sample(empty: Prediction) -> Prediction:
    """The empty prediction with an item in each of its lists, to show a table their types."""
    sample = replace(
        empty,
        words=None if empty.words is None else [(0, 0)],
        pos=None if empty.pos is None else [""],
        entities=None if empty.entities is None else [Entity(0, 0, "", 0.0)],
    )
    return replace(sample, alternatives={"": [(0.0, sample)]})


def _some_words(prediction: Prediction, start: int = 0) -> Prediction:
    """The prediction with only as many words as are encoded at once."""
    if len(prediction.words or ()) <= _WORDS_AT_ONCE:
        return prediction
    some = slice(start, start + _WORDS_AT_ONCE)
    words, pos = prediction.words, prediction.pos
    return replace(prediction, words=words and words[some], pos=pos and pos[some])


def _json_pieces(record: Record, prediction: Prediction) -> Iterator[str]:
    """Yield one line of JSON in pieces. `record` holds only the prediction's first words.

    The rest are encoded a few at a time, since as dicts they take far more memory than the text.
    """
    count = len(prediction.words or ())
    if count <= _WORDS_AT_ONCE:
        yield json_line(record)
        return
    first = record.pop("tokens")
    yield f'{json_line(record)[:-2]}, "tokens": {json_line(first)[:-2]}'
    for start in range(_WORDS_AT_ONCE, count, _WORDS_AT_ONCE):
        tokens = as_json(_some_words(replace(prediction, entities=None), start))["tokens"]
        yield f", {json_line(tokens)[1:-2]}"
    yield "]}\n"
