"""Reading a corpus: open the container, guess what the spec leaves open, and follow the spec."""

import gc
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from chaincrf.corpus.notices import note
from chaincrf.corpus.sentence import Corpus
from chaincrf.errors import InputError, argument
from chaincrf.keywords import with_keywords
from chaincrf.options import ReadingOptions

# The readers are imported on first use: a tagger should not wait for them.
if TYPE_CHECKING:
    from typing_extensions import Unpack

    from chaincrf.corpus.containers.source import Source
    from chaincrf.corpus.spec import Spec

Data = str | os.PathLike[str] | Iterable[Any]


@with_keywords(ReadingOptions)
def read(path: Data, *, strict: bool = False, **options: "Unpack[ReadingOptions]") -> Corpus:
    """Read labelled text into a `Corpus`.

    What the options leave open is guessed: see docs/corpora.md. `labels` may be a list. An
    ambiguous or damaged file raises `InputError`.

    Args:
        path: a file, a folder of brat files, a DataFrame, a Hugging Face `Dataset`, or any
            iterable of records.
        strict: leaves out a span that holds an illegal move, and does not repair it.
    """
    from chaincrf.corpus.spec import Spec

    return read_with(path, Spec.parse(options, strict=strict))


def tell_notices(corpus: Corpus) -> Corpus:
    """Give a note for each of the corpus's notices."""
    for notice in corpus.notices:
        note(notice, corpus.path)
    return corpus


def read_with(data: Data, spec: "Spec") -> Corpus:
    from chaincrf.corpus.containers.source import open_source

    if isinstance(data, str | os.PathLike) and os.path.isfile(os.path.join(data, "seq.in")):
        data = os.path.join(data, "seq.in")
    return read_source(open_source(data, spec.encoding), spec)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Reading makes many small tuples and no cycles. Searching them would take a third longer."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()  # around the call, so that its locals are gone before the next search
def read_source(source: "Source", given: "Spec") -> Corpus:
    """The corpus in a source that is already open. This uses the source up."""
    from chaincrf.corpus.builders.corpus import build, name_tags
    from chaincrf.corpus.formats.table import FORMATS, is_full
    from chaincrf.corpus.guess.labels import guess_labels, refuse_unread_labels
    from chaincrf.corpus.guess.layout import format_of_raw_text, guess_layout

    if given.format not in (None, *FORMATS):
        raise InputError(
            f"unknown format {given.format!r}: choose from {', '.join(FORMATS)}. The exports of "
            f"doccano and Label Studio are json or jsonl, and need no {argument('format')}"
        )
    if not source.format and given.format in ("parquet", "arrow", "xlsx", "records"):
        raise source.error(None, f"this is not {given.format}. Leave out {argument('format')}")
    spec = replace(given, format=source.format or given.format or format_of_raw_text(source))
    if spec.format != "brat":
        # The offsets of the format bars count a byte-order mark.
        source.clean_text(keep_marks=spec.format == "bars")
    log = deepcopy(source.log)
    if guessing := not is_full(spec):
        spec = guess_layout(source, spec)
    try:
        rows = FORMATS[str(spec.format)].read(source, spec)
        if spec.label_columns and not given.label_columns:
            refuse_unread_labels(rows, spec, source)
        source.text = ""
        name_tags(rows, spec, source)
        if guessing:
            spec = guess_labels(rows, spec, given, source)
        return build(rows, spec, source)
    except InputError as error:
        if not guessing or spec.format in ("brat", "pubtator"):
            raise
        if spec.may_hide_keys and (source.text or source.records):
            with suppress(InputError):
                return read_source(replace(source, log=log), replace(given, all_keys=True))
        raise InputError(f"{error}. The likeliest options were: {spec.shown()}") from None
