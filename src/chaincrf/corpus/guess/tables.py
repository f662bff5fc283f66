"""The spec of a table of short cells: its heading, its columns, and what ends its sentences."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from chaincrf.corpus.containers.cells import CSV_DELIMITERS, SPACES, TAB, filled, split
from chaincrf.corpus.containers.records import table
from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats.tags import PLACEHOLDERS, is_typed_or_outside, share
from chaincrf.corpus.formats.token_rows import is_break
from chaincrf.corpus.guess.columns import Table, assign_roles
from chaincrf.corpus.guess.delimiters import Shape, is_double_spaced, is_quoted_tsv
from chaincrf.corpus.guess.heading import lines_to_skip
from chaincrf.corpus.guess.kinds import TAG_KINDS, kind_of, kind_of_lists
from chaincrf.corpus.guess.sample import later_lines, lines_holding
from chaincrf.corpus.spec import BLANK, ROW, TWO_BLANKS, Spec
from chaincrf.errors import argument

RAGGED_SHARE = 0.1
"""With fewer rows of another width than this, they are faults and not the file's habit."""

_HEAD = 1000
_MAX_COLUMNS = 1000
_END_MARKS = ("EndOfSentence", "PySBDSegment")


def guess_delimited(source: Source, spec: Spec, shape: Shape, lines: Sequence[str]) -> Spec:
    if shape.width > _MAX_COLUMNS:
        fault = f"more than the limit of {_MAX_COLUMNS} columns. Check {argument('format')}"
        raise source.error(None, fault)
    delimiter, asked = shape.delimiter, spec.format
    quoted = asked != "conll" and (delimiter in CSV_DELIMITERS or asked == "xlsx")
    if not quoted and asked != "conll" and delimiter == TAB and is_quoted_tsv(source.text, lines):
        quoted, keep = True, argument("format", "conll")
        if asked is None:
            source.log.add("format", f"quotes were read as a spreadsheet's; {keep} keeps them")
    head = [(n, x, split(x, delimiter, quoted=quoted)) for n, x in islice(source.lines(), _HEAD)]
    if spec.skip_lines is None:
        spec = replace(spec, skip_lines=lines_to_skip(head, shape.width, spec, source))
    format = "conll" if not quoted else asked or ("tsv" if delimiter == TAB else "csv")
    spec = replace(spec, format=format, delimiter=delimiter)
    later = list(later_lines(source.text, sum(len(row[1]) + 1 for row in head) - 1, 300))
    later += lines_holding(source.text, "SpaceAfter", 1) + lines_holding(source.text, "\tSpaces", 1)
    rows = [row[1:] for row in head[spec.skip_lines :]]
    rows += ((line, split(line, delimiter, quoted=quoted)) for line in later)
    if spec.sentence_end is None and is_double_spaced(source.text):
        source.log.add("break", "an empty line follows each line, so two or more end a sentence")
        spec = replace(spec, sentence_end=TWO_BLANKS)
    names = table(source, spec)[0] if spec.skip_lines else []
    spec = _with_columns(source, spec, names, rows, shape.width)
    # Where there is no quote, the two formats read the same.
    if delimiter == TAB and not quoted and asked != "conll" and '"' not in source.text:
        return replace(spec, format=asked or ("tsv" if spec.named("sentence") else "conll"))
    return spec


def guess_token_records(source: Source, spec: Spec) -> Spec:
    """The spec of JSON or Arrow that has a record for each token."""
    names, rows = table(source, replace(spec, sentence_end=BLANK))
    found = _with_columns(source, spec, names, [x[1:] for x in islice(rows, _HEAD)], len(names))
    named = [(x, names[int(y.rstrip("-")) - 1] if y[0] != "-" else y) for x, y in found.columns]
    pairs = zip(found.columns, named, strict=True)
    return replace(found, columns=tuple(old if old[1][-1] == "-" else new for old, new in pairs))


def _with_columns(
    source: Source, spec: Spec, names: list[str], lines: list[tuple[str, list[str]]], width: int
) -> Spec:
    breaks = [is_break(*row) for row in lines]
    data = [cells for (_, cells), empty in zip(lines, breaks, strict=True) if not empty]
    rows = [cells for cells in data if cells[0][:1] != "#" and cells != names] or data
    if not rows:
        raise source.error(None, "there are no sentences in it. Give a file of labelled text")
    word = spec.sentence_end or _ending_word(rows, has_breaks=any(breaks[1:-1]))
    rows = [cells for cells in rows if cells[0] != word or filled(cells) > 1] or rows
    if word != spec.sentence_end:
        source.log.add("break", f"the word {word!r} was taken to end a sentence")
    columns, labels = _columns(rows, width, spec.delimiter)
    if spec.sentence_end in (None, ROW) and (found := _sentence_rows(columns, spec)):
        return found
    pattern = "".join(".x"[not empty] for empty in breaks).strip(".")
    sample = Table(columns, labels, names, has_breaks=bool(word) or "." in pattern)
    spec = replace(spec, columns=assign_roles(sample, spec, source), sentence_end=word or BLANK)
    marks = "|".join(x for x in _END_MARKS if x in source.text)
    if marks and not word and spec.named("space"):
        source.log.add("break", f"sentences end where column {spec.named('space')[0]} says so")
        return replace(spec, sentence_end=marks)
    return spec


def _ending_word(rows: list[list[str]], *, has_breaks: bool) -> str | None:
    """A word such as `EOS`, which again and again stands alone among rows of several cells."""
    alone = Counter(cells[0] for cells in rows if len(cells) == 1)
    for word, count in alone.most_common(1):
        is_marker = re.fullmatch(r"[\W_]*[A-Za-z]{3,}[\W_]*|</?s>|\W{3,}", word) and not has_breaks
        if is_marker and count == alone.total() and 2 <= count <= len(rows) // 2:
            return word
    return None


def _columns(
    rows: list[list[str]], width: int, delimiter: str | None
) -> tuple[list[list[str]], list[str]]:
    """The cells of each column, and how `columns` would name it."""
    usual = [cells for cells in rows if len(cells) == width] or rows
    odd = [cells for cells in rows if len(cells) != width and filled(cells) > 1]
    width = least = min(map(len, usual))
    if (
        len(odd) >= max(2, RAGGED_SHARE * len(rows))
        and delimiter not in CSV_DELIMITERS
        and (delimiter != SPACES or width > 2)
    ):
        usual = [cells for cells in rows if len(cells) > 1]
        least = min(map(len, usual))
    columns = [[cells[index] for cells in usual] for index in range(least)]
    labels = [str(index + 1) for index in range(least)]
    rest = Counter(
        x for cells in (*usual, *odd) for x in cells[least - 1 :] if x not in PLACEHOLDERS
    )
    opens_inner = any(x[:2] in ("B-", "S-", "U-") for cells in odd + usual for x in cells[least:])
    if opens_inner and share(rest, is_typed_or_outside) == 1:
        labels[-1] += "-"
    elif any(len(cells) > least for cells in usual):
        last = [cells[-1] for cells in usual]
        if (
            kind_of(Counter(last)) in TAG_KINDS
            and share(Counter(columns[-1]), is_typed_or_outside) < 0.9
        ):
            columns[-1], labels[-1] = last, "-1"
    return columns, labels


def _sentence_rows(columns: list[list[str]], spec: Spec) -> Spec | None:
    """The spec of a table that has a sentence and its tags in each row, as PaddleNLP's have."""
    kinds = [kind_of_lists(column) for column in columns]
    tagged = [i for i, kind in enumerate(kinds) if kind == "span"]
    tagged = tagged or [i for i, kind in enumerate(kinds) if kind]
    # Other tags can be told only by their separator, U+0002. Their column follows the tokens'.
    tagged = tagged or [i for i, x in enumerate(columns) if "\x02" in "".join(x[:200])][1:]
    if spec.sentence_end == ROW and spec.named("token", "text") and spec.label_columns:
        return spec
    if len(tagged) != 1 or len(columns) < 2 or not spec.delimiter:
        return None
    others = (index for index in range(len(columns)) if index != tagged[0])
    text = max(others, key=lambda index: len("".join(columns[index][:200])))
    role = next((x for x in ("ner", "pos", "seg") if spec.named(x)), "tag")
    found = ("token", str(text + 1)), (role, str(tagged[0] + 1))
    return replace(spec, columns=found, sentence_end=ROW)
