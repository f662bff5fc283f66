"""Saving a corpus in another format: the work behind `chaincrf convert`."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from chaincrf.corpus import writing
from chaincrf.corpus.notices import note
from chaincrf.corpus.output import text_output
from chaincrf.corpus.sentence import Corpus, keeping
from chaincrf.corpus.tasks import parse_tasks
from chaincrf.errors import InputError, argument
from chaincrf.tags.labels import SCHEMES, scheme_name

FORMATS = (*writing.FORMATS, "brat")

_SUFFIXES = {
    f".{name}": name for name in ("conll", "conllu", "csv", "tsv", "json", "jsonl", "html")
}
_SUFFIXES |= {".ann": "brat", ".bio": "conll", ".iob": "conll", ".iob2": "conll", ".bmes": "conll"}


def convert(
    corpus: Corpus,
    output: Path | TextIO,
    format: str | None = None,
    *,
    scheme: str | None = None,
    tasks: Sequence[str] = (),
    by_character: bool = False,
) -> None:
    """Write `corpus`, with only the layers of `tasks` if any are given.

    The format defaults to what the suffix of `output` says, and the scheme to the corpus's own.
    """
    format = (format or _format_of(output)).lower()
    if format not in FORMATS:
        raise InputError(
            f"unknown format {format!r} for {argument('to')}: choose from {', '.join(FORMATS)}"
        )
    tasks = parse_tasks(tasks)
    if missing := [task for task in tasks if task not in corpus.tasks]:
        has = ", ".join(corpus.tasks) or "none"
        raise InputError(f"{corpus.path} has no labels for {missing[0]!r}. Its tasks: {has}")
    sentences = [keeping(tasks, sentence) for sentence in corpus] if tasks else corpus.sentences
    layout = writing.Layout.of(sentences)
    # With nothing else to tag, BMES can only be meant for the words.
    words_only = scheme is not None and scheme_name(scheme) == "BMES" and not layout.ner
    if by_character and format not in writing.TABLES:
        raise InputError(f"a character a row is for the formats {', '.join(writing.TABLES)}")
    if (by_character or words_only) and any(sentence.has_words for sentence in sentences):
        layout = replace(layout, seg=True)
    scheme = scheme or (corpus.scheme if corpus.scheme in SCHEMES else None) or "BIO"
    with ExitStack() as stack:

        def opened(path: Path) -> TextIO:
            return stack.enter_context(text_output(path, [corpus]))

        if format != "brat":
            stream = opened(output) if isinstance(output, Path) else output
            notices = writing.write(sentences, stream, format, scheme=scheme, layout=layout)
        elif isinstance(output, Path):
            text, annotations = (opened(output.with_suffix(x)) for x in (".txt", ".ann"))
            notices = writing.write_brat(sentences, text, annotations)
        else:
            raise InputError("brat is two files: name the output, as in corpus.ann")
    for notice in notices:
        note(notice)
    if layout.features and format in (*writing.TABLES, "spans"):
        note(f"to read the features again, pass {argument('columns', _roles(format, layout))}")


def _roles(format: str, layout: writing.Layout) -> str:
    if format in ("json", "jsonl", "spans"):
        return "feature=features"
    labels = [role for role in ("seg", "pos", "ner") if getattr(layout, role)]
    lead = ["token"] if format == "conll" else ["sentence", "token"]
    return ",".join([*lead, *["feature"] * layout.features, *labels])


def _format_of(output: Path | TextIO) -> str:
    if not isinstance(output, Path):
        return "conll"
    if output.suffix.lower() not in _SUFFIXES:
        raise InputError(
            f"the name {output.name!r} gives no format. Pass {argument('to')}, one of "
            f"{', '.join(FORMATS)}"
        )
    return _SUFFIXES[output.suffix.lower()]
