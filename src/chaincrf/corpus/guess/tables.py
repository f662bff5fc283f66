"""The spec of a table of short cells: its heading, its columns, and what ends its sentences."""

import re
from collections import Counter
from dataclasses import replace
from itertools import islice

from chaincrf.corpus.containers.cells import CSV_DELIMITERS, SPACES, TAB, WIDE_SPACE, filled, split
from chaincrf.corpus.containers.records import table
from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats.tags import NEARLY_ALL, PLACEHOLDERS, is_typed_or_outside, share
from chaincrf.corpus.formats.token_rows import is_break
from chaincrf.corpus.guess.columns import Table, assign_roles
from chaincrf.corpus.guess.delimiters import is_quoted_tsv, lines_holding
from chaincrf.corpus.guess.heading import lines_to_skip
from chaincrf.corpus.guess.kinds import TAG_KINDS, kind_of, kind_of_lists
from chaincrf.corpus.guess.sample import Sample, later_lines
from chaincrf.corpus.spec import BLANK, ROW, Spec
from chaincrf.errors import argument
from chaincrf.text.tokens import is_unspaced

RAGGED_SHARE = 0.1
"""With fewer rows of another width than this, they are faults and not the file's habit."""

_HEAD = 1000
_MAX_COLUMNS = 1000
_END_MARKS = ("EndOfSentence", "PySBDSegment")
_MARKER = re.compile(r"[\W_]*[A-Za-z]{3,}[\W_]*|</?s>|\W{3,}")


def guess_table(sample: Sample) -> Spec | None:
    source, spec, text = sample.source, sample.spec, sample.source.text
    if not spec.format and (sample.holds_only_tags or not _is_table(sample)):
        return None
    delimiter, width, asked = sample.shape.delimiter, sample.shape.width, spec.format
    if width > _MAX_COLUMNS:
        fault = f"more than the limit of {_MAX_COLUMNS} columns. Check {argument('format')}"
        raise source.error(None, fault)
    quoted = asked != "conll" and (delimiter in CSV_DELIMITERS or asked == "xlsx")
    if not quoted and asked != "conll" and delimiter == TAB:
        # Where there is no quote, the formats read the same, and the user's choice can stay.
        quoted = is_quoted_tsv(text, sample.lines) or bool(asked and '"' not in text)
        if quoted and not asked:
            keep = argument("format", "conll")
            source.log.add("format", f"quotes were read as a spreadsheet's; {keep} keeps them")
    head = [(n, x, split(x, delimiter, quoted=quoted)) for n, x in islice(source.lines(), _HEAD)]
    if spec.skip_lines is None:
        spec = replace(spec, skip_lines=lines_to_skip(head, width, spec, source))
    format = (asked or ("tsv" if delimiter == TAB else "csv")) if quoted else "conll"
    spec = replace(spec, format=format, delimiter=delimiter, sentence_end=sample.sentence_end())
    later = list(later_lines(text, sum(len(row[1]) + 1 for row in head) - 1, 300))
    later += lines_holding(text, "SpaceAfter", 1) + lines_holding(text, "\tSpaces", 1)
    rows = [row[1:] for row in head[spec.skip_lines :]]
    rows += ((line, split(line, delimiter, quoted=quoted)) for line in later)
    return _with_columns(source, spec, table(source, spec)[0], rows, width)


def _is_table(sample: Sample) -> bool:
    """Whether the file shows tags, or else is too regular to be running text."""
    spec, shape, lines = sample.spec, sample.shape, sample.unnumbered
    if shape.labelled or spec.columns or spec.labels or spec.delimiter or spec.sentence_end:
        return True
    if lines is not sample.lines and all(" " in line for line in lines[:3]):
        return False
    rows = [split(line, shape.delimiter) for line in lines]
    has_marker = shape.delimiter == TAB and _ending_word(rows, 0)
    if shape.width > 1 and (shape.regularity >= 0.9 or has_marker):
        numbered = share(Counter(lines), re.compile(r"[ \t,][0-9]{1,3}$").search) > NEARLY_ALL
        by_spaces = shape.delimiter in (SPACES, WIDE_SPACE) or any(" " in line for line in lines)
        # A few lines of segmented Chinese may have the same number of words by chance.
        enough = 2 if numbered else 8 if is_unspaced(" ".join(lines[:9])) else 3
        return len(lines) >= enough or shape.delimiter == TAB or not by_spaces
    # One token a line, with blank lines between the sentences and no labels.
    single = share(Counter(lines), lambda line: len(line.split()) == 1) > NEARLY_ALL
    short = sum(map(len, lines)) < 8 * len(lines)
    return single and short and bool(re.search(r"\S\n\S[^\n]{0,99}\n[ \t]*\n", sample.source.text))


def guess_token_records(source: Source, spec: Spec) -> Spec:
    """The spec of JSON or Arrow that has a record for each token."""
    names, rows = table(source, replace(spec, sentence_end=BLANK))
    found = _with_columns(source, spec, names, [x[1:] for x in islice(rows, _HEAD)], len(names))
    named = ((x, names[int(y) - 1] if y.isdecimal() else y) for x, y in found.columns)
    return replace(found, columns=tuple(named))


def _with_columns(
    source: Source, spec: Spec, names: list[str], lines: list[tuple[str, list[str]]], width: int
) -> Spec:
    breaks = [is_break(*row) for row in lines]
    data = [cells for (_, cells), empty in zip(lines, breaks, strict=True) if not empty]
    rows = [cells for cells in data if cells[0][:1] != "#" and cells != names] or data
    if not rows:
        raise source.empty()
    gaps = len("".join(" " if empty else "x" for empty in breaks).split()) - 1
    word = spec.sentence_end or _ending_word(rows, gaps)
    rows = [cells for cells in rows if cells[0] != word or filled(cells) > 1] or rows
    if word != spec.sentence_end:
        source.log.add("break", f"the word {word!r} was taken to end a sentence")
    columns, labels = _columns(rows, width, spec.delimiter)
    if spec.sentence_end == ROW and spec.named("token", "text") and spec.label_columns:
        return spec
    if spec.sentence_end in (None, ROW) and (found := _sentence_rows(columns, spec)):
        return found
    # One empty row in a spreadsheet may be a slip, so sentence ids are still looked for.
    sample = Table(columns, labels, names, has_breaks=bool(word) or gaps > (spec.format == "csv"))
    spec = replace(assign_roles(sample, spec, source), sentence_end=word or BLANK)
    for column in spec.named("position"):
        source.log.add("break", f"a sentence starts wherever column {column} starts again")
    marks = "|".join(x for x in _END_MARKS if x in source.text)
    if marks and not word and spec.named("space"):
        source.log.add("break", f"sentences end where column {spec.named('space')[0]} says so")
        return replace(spec, sentence_end=marks)
    return spec


def _ending_word(rows: list[list[str]], gaps: int) -> str | None:
    """A word such as `EOS`, which stands alone more often than there are `gaps` of blank lines."""
    alone = Counter(cells[0] for cells in rows if len(cells) == 1)
    is_common = len(alone) == 1 and max(1, gaps) < alone.total() <= len(rows) // 2
    return next((word for word in alone if is_common and _MARKER.fullmatch(word)), None)


def _columns(
    rows: list[list[str]], width: int, delimiter: str | None
) -> tuple[list[list[str]], list[str]]:
    """The cells of each column, and how `columns` would name it."""
    usual = [cells for cells in rows if len(cells) == width] or rows
    wide = [cells for cells in rows if filled(cells) > 1]
    odd = len(wide) - sum(len(cells) == width for cells in wide)
    # Between spaces, a wider row may have a token with a space in it. Between tabs it cannot.
    is_habit = odd >= max(2, RAGGED_SHARE * len(rows)) and (delimiter == TAB or width > 3)
    if delimiter not in CSV_DELIMITERS and (is_habit or (odd and delimiter == TAB and width > 3)):
        usual = wide
    least = min(map(len, usual))
    columns = [[cells[index] for cells in usual] for index in range(least)]
    labels = [str(index + 1) for index in range(least)]
    rest = Counter(x for cells in wide for x in cells[least - 1 :] if x not in PLACEHOLDERS)
    opens_inner = any(x[:2] in ("B-", "S-", "U-") for cells in wide for x in cells[least:])
    last = [cells[-1] for cells in usual]
    if opens_inner and share(rest, is_typed_or_outside) == 1:
        labels[-1] += "-"
    elif last != columns[-1] and kind_of(Counter(last)) in TAG_KINDS:
        columns[-1], labels[-1] = last, "-1"
    return columns, labels


def _sentence_rows(columns: list[list[str]], spec: Spec) -> Spec | None:
    """The spec of a table that has a sentence and its tags in each row, as PaddleNLP's have."""
    kinds = [kind_of_lists(column) for column in columns]
    tagged = [i for i, kind in enumerate(kinds) if kind == "span"]
    tagged = tagged or [i for i, kind in enumerate(kinds) if kind]
    # Other tags can be told only by their separator, U+0002. Their column follows the tokens'.
    tagged = tagged or [i for i, x in enumerate(columns) if "\x02" in "".join(x[:200])][1:]
    if len(tagged) != 1 or len(columns) < 2 or not spec.delimiter:
        return None
    others = (index for index in range(len(columns)) if index != tagged[0])
    text = max(others, key=lambda index: len("".join(columns[index][:200])))
    found = ("token", str(text + 1)), (spec.label_role, str(tagged[0] + 1))
    return replace(spec, columns=found, sentence_end=ROW)
