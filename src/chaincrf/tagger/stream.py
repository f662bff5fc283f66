"""Tags a stream of lines in constant memory, and writes each block's results at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TextIO

from chaincrf.corpus.notices import NoticeLog, note
from chaincrf.corpus.texts import text_record
from chaincrf.corpus.write import write
from chaincrf.corpus.writers.records import Record, json_line, merged
from chaincrf.errors import InputError, argument
from chaincrf.options import MAX_TOP_K, TaggingOptions
from chaincrf.tagger.api import Tagger
from chaincrf.tagger.predict.predictor import Prediction
from chaincrf.tagger.predict.results import as_json

if TYPE_CHECKING:
    from typing_extensions import Unpack

FORMATS = ("jsonl", "conll", "conllu", "doccano", "label-studio", "text", "html")

_RESULTS_AT_ONCE = 4 * MAX_TOP_K
_WORDS_AT_ONCE = 10_000


def tag_stream(
    tagger: Tagger,
    blocks: Iterable[Sequence[Any]],
    out: TextIO,
    *,
    format: str = "jsonl",
    records_of: str | None = None,
    **options: Unpack[TaggingOptions],
) -> None:
    """Write one result for each line, in order. `out` is flushed before a block is asked for.

    With `records_of`, which names the input, each line is a JSON object that has a `text`. A
    `Sentence` may stand for a line. `options` are those of `Tagger.tag`.
    """
    if format not in FORMATS:
        raise InputError(f"unknown format {format!r}: choose from {', '.join(FORMATS)}")
    for name in ("top_k", "entropy"):
        if options.get(name) and format != "jsonl":
            raise InputError(
                f"The {format} format has no place for {argument(name)}. "
                f"Use {argument('format', 'jsonl')}."
            )
    top_k = options.get("top_k")
    tagger.tag([], **options)  # bad options fail now, not after the first line

    def results() -> Iterator[tuple[int, Record, Prediction]]:
        size, done = _RESULTS_AT_ONCE // (top_k or 1), 0
        for block in blocks:
            lines, done = list(enumerate(block, done + 1)), done + len(block)
            if records_of is None:
                records = [(number, {"text": line}) for number, line in lines]
            else:
                records = [(n, text_record(x, records_of, n, log)) for n, x in lines if x.strip()]
            for start in range(0, len(records), size):
                some = records[start : start + size]
                predictions = tagger._predict([record.pop("text") for _, record in some], options)
                yield from ((*x, found) for x, found in zip(some, predictions, strict=True))
            out.flush()

    log = NoticeLog()
    if format == "jsonl":
        for line, extra, prediction in results():
            own = as_json(_some_words(prediction), alternatives=top_k is not None)
            out.writelines(_json_pieces(merged(extra, own, log, line), prediction))
    else:
        sentences = (replace(found.sentence(n), extra=extra) for n, extra, found in results())
        for notice in write(sentences, out, format):
            note(notice)
    for notice in log.notices():
        note(notice)
    out.flush()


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
