"""Writing sentences to a stream or a file, in any format of `writers.FORMATS`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from chaincrf.corpus.notices import Notice, NoticeLog, note
from chaincrf.corpus.output import text_output
from chaincrf.corpus.sentence import UNKNOWN, Corpus, Entity, Sentence, in_order, keeping
from chaincrf.corpus.tasks import parse_tasks
from chaincrf.corpus.writers import FORMATS, PARTS
from chaincrf.corpus.writers.layout import Layout, Output, needs_spacing
from chaincrf.corpus.writers.lines import brat_annotations
from chaincrf.errors import InputError, argument
from chaincrf.tags.labels import SCHEMES, scheme_name


def write(
    sentences: Sequence[Sentence],
    stream: TextIO,
    format: str,
    *,
    scheme: str = "BIO",
    layout: Layout | None = None,
) -> list[Notice]:
    """Write the sentences, and return notices of what the format could not hold."""
    if scheme_name(scheme) == "none":
        raise InputError("entities need a scheme: choose BIO, IOB1, BIOES, BILOU or BMES")
    out = Output(layout or Layout.of(sentences), scheme_name(scheme))
    with framed(stream, format):
        stream.writelines(rendered(sentences, format, out))
    return list(out.log.notices())


@contextmanager
def framed(stream: TextIO, format: str) -> Iterator[None]:
    """Write what the format has before and after its sentences."""
    opening, closing = FORMATS[format].frame()
    stream.write(opening)
    try:
        yield
    except InputError:
        stream.write(closing)  # so that the sentences before a bad one can be read
        raise
    stream.write(closing)


def rendered(sentences: Iterable[Sentence], format: str, out: Output) -> Iterator[str]:
    """The text of each sentence. They follow the `out.number` sentences that are written."""
    chosen = FORMATS[format]
    unmet = list(chosen.lacks)
    for sentence in sentences:
        for part in unmet:
            if PARTS[part](sentence):
                unmet = [other for other in unmet if other != part]
                out.log.add("lost", f"the format has no place for the {part}, which were left out")
        separator = chosen.separator if out.number else ""
        out.number += 1
        yield separator + chosen.render(_with_unknown_spans(sentence), out)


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
    format, tasks = _choose_format(format, output), parse_tasks(tasks)
    if missing := [task for task in tasks if task not in corpus.tasks]:
        has = ", ".join(corpus.tasks) or "none"
        raise InputError(f"{corpus.path} has no labels for {missing[0]!r}. Its tasks: {has}")
    sentences = [keeping(tasks, sentence) for sentence in corpus] if tasks else corpus.sentences
    layout = Layout.of(sentences)
    if format in ("conll", "csv", "tsv"):
        layout = replace(layout, space=any(needs_spacing(x) for x in sentences if x.tokens))
    # With nothing else to tag, BMES can only be meant for the words.
    words_only = scheme is not None and scheme_name(scheme) == "BMES" and not layout.ner
    if by_character and not FORMATS[format].has_columns:
        tables = ", ".join(name for name, x in FORMATS.items() if x.has_columns)
        raise InputError(f"a character a row is for the formats {tables}")
    if (by_character or words_only) and any(sentence.has_words for sentence in sentences):
        layout = replace(layout, seg=True)
    scheme = scheme or (corpus.scheme if corpus.scheme in SCHEMES else None) or "BIO"
    log = NoticeLog()
    with ExitStack() as stack:
        if format == "brat":
            if not isinstance(output, Path):
                raise InputError("brat is two files: name the output, as in corpus.ann")
            annotations = stack.enter_context(text_output(output.with_suffix(".ann"), [corpus]))
            annotations.writelines(brat_annotations(map(_with_unknown_spans, sentences), log))
            output = output.with_suffix(".txt")
        if isinstance(output, Path):
            output = stack.enter_context(text_output(output, [corpus]))
        notices = write(sentences, output, format, scheme=scheme, layout=layout)
    for notice in (*notices, *log.notices()):
        note(notice)
    _note_columns(format, layout)


def _choose_format(name: str | None, output: Path | TextIO) -> str:
    choices = f"{argument('to')}, one of {', '.join(FORMATS)}"
    if name is not None:
        if name.lower() not in FORMATS:
            raise InputError(f"unknown format {name!r}. Pass {choices}")
        return name.lower()
    if not isinstance(output, Path):
        return "conll"
    for name, format in FORMATS.items():
        if output.suffix.lower() in format.suffixes:
            return name
    raise InputError(f"the name {output.name!r} gives no format. Pass {choices}")


def _note_columns(format: str, layout: Layout) -> None:
    """Name the columns, where a reader could not tell them."""
    roles = ",".join(role.rstrip("0123456789") for role in layout.roles)
    if format in ("csv", "tsv"):
        roles = f"sentence,{roles}"
    elif format != "conll":
        roles = "feature=features"
    if layout.features and (FORMATS[format].has_columns or format == "spans"):
        note(f"to read the features again, pass {argument('columns', roles)}")
    elif format == "conll" and (layout.space or layout.ner > 1):
        note(f"the columns are {roles}")


def _with_unknown_spans(sentence: Sentence) -> Sentence:
    """The sentence with an entity of the type `?` wherever its entity tags are unknown."""
    if not sentence.unknown:
        return sentence
    blanks = [Entity(a, b, UNKNOWN) for task, a, b in sentence.unknown if task == "ner"]
    entities = in_order([*(sentence.entities or ()), *blanks]) if blanks else sentence.entities
    return replace(sentence, entities=entities)
