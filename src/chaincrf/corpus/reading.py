"""Reading a file into a corpus: detect its format from the content, and call that reader."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from chaincrf.corpus.notices import note, quote
from chaincrf.corpus.readers import (
    brat,
    cells,
    frames,
    inline,
    markup,
    offset_lines,
    paired,
    webanno,
)
from chaincrf.corpus.readers.conllu import looks_like_conllu, read_conllu
from chaincrf.corpus.readers.json_values import json_values, looks_like_json
from chaincrf.corpus.readers.options import Options
from chaincrf.corpus.readers.records import read_records
from chaincrf.corpus.readers.source import Source
from chaincrf.corpus.readers.table import read_table
from chaincrf.corpus.readers.tags import NEARLY_ALL, share
from chaincrf.corpus.sentence import QUESTION_MARKS, Corpus, Sentence, stretches, unknown_pos
from chaincrf.corpus.text_files import Decoded, load, unify_line_ends
from chaincrf.errors import argument
from chaincrf.keywords import with_keywords
from chaincrf.options import ReadingOptions
from chaincrf.text.tokens import is_unspaced

if TYPE_CHECKING:
    from typing_extensions import Unpack

_DELIMITERS = {
    "conll": cells.PLAIN_DELIMITERS,
    "tsv": (cells.TAB,),
    "csv": (*cells.CSV_DELIMITERS, cells.TAB),
    None: (*cells.PLAIN_DELIMITERS[:1], *cells.CSV_DELIMITERS, *cells.PLAIN_DELIMITERS[1:]),
}


@with_keywords(ReadingOptions)
def read(
    path: str | os.PathLike[str],
    *,
    scheme: str | None = None,
    strict: bool = False,
    **options: "Unpack[ReadingOptions]",
) -> Corpus:
    """Read a labelled file, or a folder of brat files, into a `Corpus`.

    The options are needed only where detection fails: see docs/corpora.md. `labels` may be a list.
    An ambiguous or damaged file raises `InputError`.

    Args:
        scheme: the scheme of the entity tags.
        strict: leaves out a span that holds an illegal move, and does not repair it.
    """
    return read_with(os.fspath(path), Options.parse(options, scheme=scheme, strict=strict))


def tell_notices(corpus: Corpus) -> Corpus:
    """Give a note for each of the corpus's notices."""
    for notice in corpus.notices:
        note(notice, corpus.path)
    return corpus


def read_with(path: str, options: Options) -> Corpus:
    if os.path.isfile(sentences_file := os.path.join(path, "seq.in")):
        path = sentences_file
    if os.path.isdir(path):
        source = Source(path, "", options)
        sentences, encoding = brat.read_folder(source)
        return _finish(sentences, source, "brat", encoding)
    return parse(path, load(path, options.encoding), options)


def parse(path: str, decoded: Decoded, options: Options) -> Corpus:
    """The corpus in text that is already loaded."""
    format, source = options.format, Source(path, decoded.text, options)
    if decoded.guess:
        source.log.add("encoding", decoded.guess)
    if format == "brat" or (format is None and brat.looks_like_brat(source)):
        format, sentences = "brat", brat.read_pair(source)
    else:
        source.text = unify_line_ends(source.text)
        if "\0" in source.text:
            line = 1 + source.text.count("\n", 0, source.text.index("\0"))
            source.log.add("mark", f"NUL characters, the first in line {line}, were kept as text")
        if source.text.endswith("\x1a"):
            source.text = source.text[:-1]
            source.log.add("mark", "the Ctrl-Z that Windows' copy puts at the end was dropped")
        format, sentences = _read_text(source, format)
    return _finish(sentences, source, format, decoded.encoding)


def _finish(sentences: list[Sentence], source: Source, format: str, encoding: str) -> Corpus:
    if not sentences:
        raise source.error(None, "there are no sentences in it. Give a file of labelled text")
    if source.options.features and all(x.features is None for x in sentences):
        raise source.error(
            None,
            f"{argument('columns')} names a feature, but this is {format} with no column for one. "
            "Give a token a row, or JSON with a list for each feature",
        )
    tags = {tag for sentence in sentences for tag in sentence.pos or ()}
    if not tags.isdisjoint(QUESTION_MARKS):
        sentences = list(_with_unknown_pos(sentences))
    _note_look_alikes({x.type for s in sentences for x in s.entities or ()}, source)
    _note_look_alikes(tags.difference(QUESTION_MARKS), source)
    return Corpus(
        tuple(sentences),
        source.name,
        format,
        encoding,
        source.found_scheme,
        source.log.notices(),
        source.token_count,
    )


def _with_unknown_pos(sentences: list[Sentence]) -> Iterator[Sentence]:
    cases = {
        (token in QUESTION_MARKS, tag in QUESTION_MARKS)
        for sentence in sentences
        for token, tag in zip(sentence.tokens, sentence.pos or (), strict=False)
    }
    # `?` is the tag of question marks, unless words have it too and a question mark has another.
    self_tagged = not cases >= {(False, True), (True, False)}
    for sentence in sentences:
        uncut = any(task == "cws" for task, _, _ in sentence.unknown)
        ordinary = self_tagged and not uncut
        pos, places = unknown_pos(sentence.tokens, sentence.pos or (), self_tagged=ordinary)
        unknown = sentence.unknown + stretches("pos", places, sentence.offsets)
        yield replace(sentence, pos=pos, unknown=unknown) if places else sentence


def _note_look_alikes(labels: set[str], source: Source) -> None:
    groups: dict[str, list[str]] = {}
    for label in sorted(labels):
        plain = unicodedata.normalize("NFKC", label).lower().rstrip(".")
        groups.setdefault(plain or label, []).append(label)
    for group in groups.values():
        if len(group) > 1:
            source.log.add("look-alike", f"labels that look alike were kept apart: {quote(group)}")


def _read_text(source: Source, format: str | None) -> tuple[str, list[Sentence]]:
    def is_(name: str, looks_so: Callable[[], object]) -> bool:
        return format == name or (format is None and bool(looks_so()))

    # In this format the offsets count a byte-order mark.
    if is_("bars", lambda: offset_lines.looks_like_bars(source.text[:100_000])):
        return "bars", offset_lines.read_bars(source)
    # A byte-order mark with a tag beside it is a token, as in files with a character a line.
    source.text, marks = re.subn("\n\ufeff(?![\t ])", "\n", source.text)
    if marks:
        source.log.add("mark", "byte-order marks left by joining files were dropped")
    if format == "jsonl" or is_("json", lambda: looks_like_json(source.text)):
        one_a_line = re.match(r"\s*\{[^\n]*\}[ \t]*(?:\n|$)", source.text)
        return "jsonl" if one_a_line else "json", read_records(source, json_values(source))
    lines = cells.sample_lines(source)
    if not lines:
        return "", []
    if is_("webanno", lambda: webanno.looks_like_webanno(source.text)):
        return "webanno", webanno.read_webanno(source)
    if is_("pubtator", lambda: offset_lines.looks_like_pubtator(lines)):
        return "pubtator", offset_lines.read_pubtator(source)
    if is_("conllu", lambda: looks_like_conllu(lines)):
        _allow_for_double_spacing(source)
        return "conllu", read_conllu(source)
    if format == "segmented":
        return format, inline.read_segmented(source)
    mark = inline.tag_separator(lines)
    if format == "tagged":
        return format, inline.read_tagged(source, mark or "/")
    if format is None:
        _refuse_other_formats(lines, source)
    delimiters = _DELIMITERS.get(format, _DELIMITERS[None])
    by_csv = [x for x in delimiters if x not in cells.PLAIN_DELIMITERS[1:] and format != "conll"]
    if header := frames.find_header(source, by_csv):
        sentences = read_records(source, frames.csv_records(source, *header))
        return "tsv" if header[0] == cells.TAB else "csv", sentences
    shape = cells.best_shape(lines, delimiters)
    if source.options.features and shape.width > 1 and shape.regularity >= 0.9:
        # Values such as `case_upper` look like word_TAG, but the tokens beside them do not.
        shape = shape._replace(labelled=True)
        mark = inline.tag_separator([cells.split(x, shape.delimiter)[0] for x in lines])
    holds_tags = cells.holds_only_tags(lines, shape)
    if is_("paired", lambda: holds_tags or not shape.labelled) and (
        pair := paired.read_paired(source, lines)
    ):
        return "paired", pair
    if is_("markup", lambda: not shape.labelled) and (style := markup.style_of(lines)):
        return "markup", markup.read_markup(source, style)
    if format in ("paired", "markup"):
        raise source.error(None, f"this is not the format {format}. See what chaincrf check says")
    if format is None and mark and _is_tagged(mark, shape, lines):
        return "tagged", inline.read_tagged(source, mark)
    if format is None and not shape.labelled and inline.are_numbered(lines):
        lines = [inline.LINE_NUMBER.sub("", line, 1) for line in lines]
        shape = shape._replace(width=1) if all(" " in line for line in lines[:3]) else shape
    if shape.labelled and any(x in QUESTION_MARKS for line in lines for x in line.split()):
        holds_tags = False  # rows such as `? O` are tokens with their tags
    if format is None and (holds_tags or not _is_table(shape, lines, source)):
        inline.refuse_unsegmented(lines, source)
        source.log.add("format", "no tags were found, so the file was read as segmented text")
        return "segmented", inline.read_segmented(source)
    return _read_table(source, shape, format)


def _read_table(
    source: Source, shape: cells.Shape, format: str | None
) -> tuple[str, list[Sentence]]:
    _allow_for_double_spacing(source)
    if shape.delimiter in cells.CSV_DELIMITERS:
        return "csv", read_table(source, shape, quoted=True)[0]
    quoted = format != "conll" and shape.delimiter == cells.TAB and cells.is_quoted_tsv(source)
    if quoted and format is None:
        keep = argument("format", "conll")
        source.log.add("format", f"quotes were read as a spreadsheet's; {keep} keeps them")
    sentences, by_column = read_table(source, shape, quoted)
    tsv = shape.delimiter == cells.TAB and (quoted or by_column)
    return format or ("tsv" if tsv else "conll"), sentences


def _allow_for_double_spacing(source: Source) -> None:
    if cells.is_double_spaced(source.text):
        source.double_spaced = True
        source.log.add("break", "an empty line follows each line, so two or more end a sentence")


def _is_tagged(mark: str, shape: cells.Shape, lines: Sequence[str]) -> bool:
    """Whether items such as `word/TAG` are that, and not the cells of a table."""
    if mark == "|" and 2 * sum(bool(re.search(r"\|\S+ \S+\|", x)) for x in lines) <= len(lines):
        return False
    return not shape.labelled or shape.delimiter in (cells.SPACES, mark)


def _is_table(shape: cells.Shape, lines: Sequence[str], source: Source) -> bool:
    """Whether the file shows tags, or else is too regular to be running text."""
    if shape.labelled or source.options.columns or source.options.labels:
        return True
    if shape.width > 1 and shape.regularity >= 0.9:
        numbered = shape.rows > 1 and _nearly_all(r"[ \t,][0-9]{1,3}$", lines)
        by_spaces = shape.delimiter == cells.WIDE_SPACE or any(" " in line for line in lines)
        # A few lines of segmented Chinese may have the same number of words by chance.
        enough = 8 if is_unspaced(" ".join(lines[:9])) else 3
        return numbered or shape.rows >= enough or shape.delimiter == cells.TAB or not by_spaces
    # One token a line, with blank lines between the sentences and no labels.
    single = _nearly_all(r"^\s*[^ \t\u3000]+\s*$", lines)
    short = sum(map(len, lines)) < 8 * len(lines)
    return single and short and bool(re.search(r"\S\n\S[^\n]{0,99}\n[ \t]*\n", source.text))


def _nearly_all(pattern: str, lines: Sequence[str]) -> bool:
    return share(Counter(lines), re.compile(pattern).search) > NEARLY_ALL


def _refuse_other_formats(lines: Sequence[str], source: Source) -> None:
    if re.match(r"\s*<(?:\?xml|!doctype|html)", lines[0], re.IGNORECASE):
        raise source.error(1, "this is XML or HTML, which is not read. Export CoNLL or JSON")
    if lines[0].startswith("version https://git-lfs"):
        raise source.error(1, "this is a Git LFS pointer. Get the real file with: git lfs pull")
    below = ("\n".join(lines[skipped : skipped + 9]) for skipped in range(min(4, len(lines))))
    if any(map(looks_like_json, below)):
        raise source.error(
            1, "JSON follows, but the file does not start with it. Remove what is above"
        )
