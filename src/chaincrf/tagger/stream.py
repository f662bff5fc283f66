"""Tags a stream of rows in constant memory, and writes each block's results at once."""

from __future__ import annotations

import heapq
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, repeat, takewhile
from json.encoder import encode_basestring
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, cast

from chaincrf.corpus.notices import NoticeLog
from chaincrf.corpus.output import open_text
from chaincrf.corpus.sentence import Entity, Sentence
from chaincrf.corpus.text_rows import Row, TextRows
from chaincrf.corpus.write import framed, rendered
from chaincrf.corpus.writers import rows as tables
from chaincrf.corpus.writers.layout import Layout, Output
from chaincrf.corpus.writers.records import Record, json_line, merged, on_one_line
from chaincrf.engine.library import own_threads
from chaincrf.errors import InputError, argument
from chaincrf.keywords import checked
from chaincrf.options import MAX_TOP_K, TaggingOptions
from chaincrf.tagger.api import Tagger
from chaincrf.tagger.predict.native import NativePredictor
from chaincrf.tagger.predict.predictor import Prediction
from chaincrf.tagger.predict.results import as_json
from chaincrf.tagger.workers import map_in_order, one_thread

if TYPE_CHECKING:
    from typing_extensions import Unpack

_OF_TABLES = ("csv", "tsv", "parquet")
_OF_ROWS = ("jsonl", *_OF_TABLES)
_OF_TOOLS = ("doccano", "label-studio")
FORMATS = (*_OF_ROWS, *_OF_TOOLS, "conll", "conllu", "text", "html")

_RESULTS_AT_ONCE = 4 * MAX_TOP_K
_WORDS_AT_ONCE = 10_000
_COST_OF_A_TEXT = 10
"""Added to a text's length in ranking, since even a short one takes time to label."""

_Blocks = Iterable[Sequence[Row]]


def tag_stream(
    tagger: Tagger,
    rows: TextRows,
    out: TextIO | Path,
    log: NoticeLog,
    *,
    format: str = "jsonl",
    least_sure: int | None = None,
    is_ready: Callable[[], bool] = lambda: False,
    **options: Unpack[TaggingOptions],
) -> None:
    """Write one result for each row, in order, or only those of the `least_sure` texts.

    `out` is flushed before a block is asked for, unless `is_ready` says that this needs no wait.
    Only then can other processes share the work. `options` are those of `Tagger.tag`.
    """
    options = cast(TaggingOptions, checked(TaggingOptions, options))
    _check_format(format, out, options)
    if least_sure:
        options["entropy"] = True
    (empty,) = tagger._predict([""], options)  # bad options fail now, not after the first row
    work = _Work(tagger, options, format, rows.key, _sample(empty))
    run = partial(map_in_order, processes=work.processes(), is_ready=is_ready)
    blocks = work.cut(rows.blocks)
    if least_sure:
        with closing(run(work.doubts, blocks, _texts)) as doubts:
            blocks = work.cut([_least_sure(doubts, least_sure)])
    if format in _OF_TABLES:
        head, result = list(islice(blocks, 1)), work.columns(work.sample)
        blocks = chain(head, blocks)
        first = [x.record for x in chain(*head)] or [dict.fromkeys(rows.names or [rows.key], "")]
        work.names = list({name: None for record in first for name in record | result})
    with ExitStack() as stack:
        if format == "parquet":
            parts = (
                ([merged(row.record, result, log, row.line) for row in block], table)
                for block, (table,) in stack.enter_context(closing(run(work.table, blocks, _texts)))
            )
            tables.write_parquet(parts, cast(Path, out), work.names, first, result, rows.schema)
            return
        stream = stack.enter_context(open_text(out)) if isinstance(out, Path) else out
        stack.callback(stream.flush)
        if format in _OF_TABLES:
            stream.write(tables.csv_header(work.names, format))
        elif format != "jsonl":
            stack.enter_context(framed(stream, format))
        for _, pieces in stack.enter_context(closing(run(work.text, _numbered(blocks)))):
            for piece in pieces:
                if isinstance(piece, str):
                    stream.write(piece)
                else:
                    log.absorb(piece)
            stream.flush()


def _check_format(format: str, out: TextIO | Path, options: TaggingOptions) -> None:
    if format not in FORMATS:
        raise InputError(f"unknown format {format!r}: choose from {', '.join(FORMATS)}")
    for name, formats in (("top_k", _OF_ROWS), ("entropy", _OF_ROWS + _OF_TOOLS)):
        if options.get(name) and format not in formats:
            raise InputError(
                f"The {format} format has no place for {argument(name)}. "
                f"Use {argument('format', 'jsonl')}."
            )
    if format == "parquet" and not isinstance(out, Path):
        raise InputError(f"Parquet goes to a file: name one with {argument('out')}.")


@dataclass
class _Work:
    """Turns a block into output. No block depends on another, so any process can do it."""

    tagger: Tagger
    options: TaggingOptions
    format: str
    key: str
    sample: Prediction
    names: Sequence[str] = ()
    """The columns of a table."""

    def processes(self) -> int:
        """One for a large model, which is on a GPU or else keeps all cores busy itself."""
        lists: list[Any] = [self.options.get(x) for x in ("dictionary", "entities", "lexicon")]
        # A worker may have to read the term lists again, which it cannot from a pipe.
        are_files = all(os.path.isfile(x) for x in lists if isinstance(x, str | os.PathLike))
        is_built_in = isinstance(self.tagger._predictor, NativePredictor)
        return own_threads() if is_built_in and are_files else 1

    def cut(self, blocks: _Blocks) -> Iterator[Sequence[Row]]:
        """The rows in blocks whose results fit in memory."""
        size = _RESULTS_AT_ONCE // (self.options.get("top_k") or 1)
        for block in blocks:
            if self.tagger.unit == "word" and not self.options.get("pretokenized"):
                self.tagger._warn_of_unspaced(_texts(block))  # Workers give no notes.
            yield from (block[start : start + size] for start in range(0, len(block), size))

    def columns(self, prediction: Prediction) -> Record:
        own = as_json(prediction, alternatives=bool(self.options.get("top_k")))
        del own["text"]
        return own

    def doubts(self, texts: list[Any]) -> Iterator[tuple[float, str]]:
        """Each text, after its entropy a character: the ner head's, or else all heads'."""
        for found in self.tagger._predict(texts, self.options | {"top_k": None}):
            entropy = found.entropy or {}
            nats = entropy.get("ner", sum(entropy.values()))
            yield nats / (len(found.text) + _COST_OF_A_TEXT), found.text

    def table(self, texts: list[Any]) -> Iterator[Any]:
        """The results as one Arrow table."""
        results = map(self.columns, self._predict(texts))
        yield tables.arrow_table(list(results), self.columns(self.sample))

    def text(self, job: tuple[int, Sequence[Row]]) -> Iterator[str | NoticeLog]:
        """The output for a block that follows some number of rows, and then its notices."""
        (before, block), log = job, NoticeLog()
        found = self._predict(_texts(block))
        pairs = zip(block, found, strict=True)

        def record(row: Row, prediction: Prediction) -> Record:
            return merged(row.record, self.columns(prediction), log, row.line)

        if self.format == "jsonl":
            for row, prediction in pairs:
                yield from _json_pieces(partial(record, row), prediction)
        elif self.format in _OF_TABLES:
            yield from tables.csv_lines((record(*pair) for pair in pairs), self.names, self.format)
        else:
            layers = self.tagger._predictor.nesting.layers if self.sample.entities else 0
            out = Output(Layout(ner=layers, pos=bool(self.sample.pos)), "BIO", log, before)
            sentences = (self._sentence(*pair) for pair in pairs)
            yield from rendered(sentences, self.format, out)
        yield log

    def _predict(self, texts: list[Any]) -> list[Prediction]:
        # The last digit of an alternative's score depends on the number of threads.
        with one_thread() if self.options["top_k"] and self.processes() > 1 else nullcontext():
            return self.tagger._predict(texts, self.options)

    def _sentence(self, row: Row, prediction: Prediction) -> Sentence:
        extra = {name: value for name, value in row.record.items() if name != self.key}
        if self.format in _OF_TOOLS and prediction.entropy:
            extra["entropy"] = as_json(Prediction("", entropy=prediction.entropy))["entropy"]
        return replace(prediction.sentence(row.line), extra=extra)


def _texts(block: Sequence[Row]) -> list[Any]:
    return [row.text for row in block]


def _numbered(blocks: _Blocks) -> Iterator[tuple[int, Sequence[Row]]]:
    """Each block, after the number of rows before it."""
    before = 0
    for block in blocks:
        yield before, block
        before += len(block)


def _least_sure(
    doubts: Iterable[tuple[Sequence[Row], Iterable[tuple[float, str]]]], count: int
) -> list[Row]:
    """The first row of each of the texts that are most in doubt."""
    kept: dict[str, tuple[float, Row]] = {}
    for block, found in doubts:
        for row, (doubt, text) in zip(block, found, strict=True):
            if text.strip():
                kept.setdefault(text, (doubt, row))
        kept = dict(heapq.nlargest(count, kept.items(), key=lambda item: item[1][0]))
    return [row for _, row in kept.values()]


def _sample(empty: Prediction) -> Prediction:
    """The empty prediction with an item in each of its lists, to show a table their types."""
    sample = replace(
        empty,
        words=None if empty.words is None else [(0, 0)],
        pos=None if empty.pos is None else [""],
        entities=None if empty.entities is None else [Entity(0, 0, "", 0.0)],
    )
    return replace(sample, alternatives={"": [(0.0, sample)]})


def _json_pieces(record: Callable[[Prediction], Record], found: Prediction) -> Iterator[str]:
    """Yield the prediction's record as one line of JSON, in pieces.

    The tokens are written directly, since as dicts they take most of the time and the memory.
    """
    if not found.words:
        yield json_line(record(found))
        return
    items = iter(record(replace(found, words=[], pos=None)).items())
    before, after = dict(takewhile(lambda item: item[0] != "tokens", items)), dict(items)
    line = json_line(before | {"tokens": []}).removesuffix("]}\n")
    text, quoted = found.text, encode_basestring
    for start in range(0, len(found.words), _WORDS_AT_ONCE):
        some = slice(start, start + _WORDS_AT_ONCE)
        tags = [f', "pos": {quoted(x)}' for x in found.pos[some]] if found.pos else repeat("")
        tokens = [
            f'{{"start": {a}, "end": {b}, "text": {quoted(text[a:b])}{tag}}}'
            for (a, b), tag in zip(found.words[some], tags, strict=False)
        ]
        yield line + on_one_line(", ".join(tokens))
        line = ", "
    yield f"], {json_line(after)[1:]}" if after else "]}\n"
