"""A token a row: CoNLL columns, CSV, a spreadsheet, or a JSON object for each token."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress, count, islice
from operator import eq, itemgetter, ne
from sys import intern
from unicodedata import normalize

from chaincrf.corpus.containers.cells import SPACES, TAB, Row, filled
from chaincrf.corpus.containers.records import table
from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats.parsed import Rows
from chaincrf.corpus.formats.tags import PLACEHOLDERS, may_be_pos, span_parts
from chaincrf.corpus.notices import quote, quote_first
from chaincrf.corpus.roles import find_column, role_of_name
from chaincrf.corpus.sentence import QUESTION_MARKS
from chaincrf.corpus.spec import BLANK, TWO_BLANKS, Spec
from chaincrf.errors import argument

DOCUMENT_MARK = "-DOCSTART-"
NEW_DOCUMENT = re.compile(r"#\s{0,9}newdoc\b")
METADATA = re.compile(r"#\s{0,9}(?:newdoc|newpar|([\w.: -]{1,40}?)\s{0,9}=\s?(.*))")
# A spreadsheet would run such a cell as a formula, so writers put an apostrophe in front of it.
FORMULA = re.compile(r"'*[=+\-@\t\r]")
NO_SPACE = re.compile(r"(?i:-|0|no?|false)$|(?:.*\|)?NoSpaceAfter")

_BATCH = 4096


def is_break(line: str, cells: list[str]) -> bool:
    return (
        not "".join(cells).strip() or line.startswith(DOCUMENT_MARK) or DOCUMENT_MARK in cells[:2]
    )


def column_index(column: str, names: Sequence[str], width: int, source: Source) -> int:
    index = find_column(column, names)
    if index is None or not -width <= index < width:
        known = f" ({quote_first(list(names), 12)})" if names else ""
        fault = f"asks for column {column!r}, but the columns are 1 to {width}{known}"
        raise source.error(None, f"{argument('columns')} {fault}")
    return index


def read_token_rows(source: Source, spec: Spec) -> Rows:
    names, lines = table(source, spec)
    head = list(islice(lines, 2000))
    data = [cells for _, line, cells in head if not is_break(line, cells)]
    if not data:
        return Rows()
    reader = _Reader(source, spec, names, [x for x in data if x[0][:1] != "#"] or data)
    reader.read(chain(head, lines))
    return reader.finish()


class _Reader:
    def __init__(self, source: Source, spec: Spec, names: list[str], head: list[list[str]]) -> None:
        self.source, self.spec, self.names, self.rows = source, spec, names, Rows()
        self.word = None if spec.sentence_end in (BLANK, TWO_BLANKS) else spec.sentence_end
        head = [cells for cells in head if cells != [self.word]] or head
        self.width = Counter(map(len, head)).most_common(1)[0][0]
        self.filled = max(filled(cells) for cells in head if len(cells) == self.width)
        self.rows.width, widest = self.filled, max(map(len, head))
        used = [column for role, column in spec.columns if role != "_"]
        self.places = {x: column_index(x, names, widest, source) for x in used}
        indices = set(self.places.values())
        self.least = max(len(indices), *(-i if i < 0 else i + 1 for i in indices))
        by_index = ((x, str(self.places[y] % self.width)) for x, y in spec.columns if x != "_")
        replace(spec, columns=tuple(by_index)).refuse_labels_as_features()
        self.columns: dict[str, list[str]] = {column: [] for column in self.places}
        # `chaincrf convert` writes a record's other keys in such columns, on its first row.
        self.others = {x[5:]: i for i, x in enumerate(names) if x.startswith("meta.")}
        self.seen = {
            index: {cells[index] for cells in head if len(cells) >= self.least}
            for index in map(self.places.__getitem__, spec.label_columns)
        }
        ranges = [self.places[column] for column in spec.named("ner") if column.endswith("-")]
        self.inner_from = ranges[0] + 1 if ranges else None
        self.inside = False  # of a sentence

    def read(self, lines: Iterator[Row]) -> None:
        """Collect the named cells. Only a row that may be more than a token leaves this loop."""
        rows, width = self.rows, self.width if self.width >= self.least else -1
        token = self.places[self.spec.named("token")[0]]
        special = {"", DOCUMENT_MARK, self.word, *self.names[token:][:1]}
        shared: dict[tuple[str, ...], tuple[str, ...]] = {}
        while batch := list(islice(lines, _BATCH)):
            kept = []
            for number, line, cells in batch:
                if len(cells) != width or line[:1] in "# \u3000\xa0" or cells[token] in special:
                    if not (cells := self._token_cells(number, line, cells)):
                        continue
                elif not self.inside:
                    self._open_sentence()
                rows.lines.append(number)
                kept.append(cells)
            for column, index in self.places.items():
                self.columns[column] += map(intern, map(itemgetter(index), kept))
            if self.others:
                self._add_other_keys(kept)
            if self.inner_from is not None:
                inner = (tuple(cells[self.inner_from :]) for cells in kept)
                rows.inner_tags += (shared.setdefault(tags, tags) for tags in inner)

    def finish(self) -> Rows:
        rows, spec, columns = self.rows, self.spec, self.columns
        if any(role_of_name(name) == "sentence" for name in self.names):
            self._remove_formula_guards()
        rows.tokens = columns[spec.named("token")[0]]
        rows.tags = {column: columns[column] for column in spec.label_columns}
        features = (map(str.strip, columns[column]) for column in spec.named("feature"))
        rows.features = list(zip(*features, strict=True))
        for line, values in zip(rows.lines, rows.features, strict=False):
            if not any(values):
                self.source.log.add("features", "tokens whose features are all empty", line)
        for column in spec.named("sentence"):
            documents = [columns[x] for x in spec.named("document")]
            rows.documents += (n for x in documents for n in _changes(x) if x[n])
            rows.starts = self._starts_by_id(columns[column], *documents) or rows.starts
        for numbers in (columns[x] for x in spec.named("position")):
            rows.starts = list(compress(count(), map(numbers[0].__eq__, numbers)))
        if self.word in rows.tokens:
            self._end_sentences_after({self.word}, rows.tokens)
        for column in spec.named("space"):
            cells = set(columns[column])
            words = set((self.word or "").split("|")) - {""}
            ends = {cell for cell in cells if not words.isdisjoint(cell.split("|"))}
            self._end_sentences_after(ends, columns[column])
            usual = {cell: "SpaceAfter=No" for cell in cells if NO_SPACE.match(cell)}
            rows.spacing = list(map(usual.get, columns[column], columns[column]))
        if len(rows.starts) == 1 and (self.names or len(rows.tokens) > 100):
            message = "nothing sets sentences apart, so the whole file is one sentence"
            self.source.log.add("break", message)
        return rows

    def _open_sentence(self) -> None:
        self.rows.starts.append(len(self.rows.lines))
        self.inside = True

    def _token_cells(self, number: int, line: str, cells: list[str]) -> list[str]:
        """The cells of an unusual row, or none if it is no token."""
        if DOCUMENT_MARK in line or NEW_DOCUMENT.match(line):
            self.rows.documents.append(len(self.rows.lines))
        if not line or is_break(line, cells) or (cells[0] == self.word and filled(cells) == 1):
            follows_row = self.rows.lines and self.rows.lines[-1] == number - 1
            if line.strip() or not follows_row or self.spec.sentence_end != TWO_BLANKS:
                self.inside = False
            return []
        if line[0] == "#" and self._is_comment(line, cells):
            if not (match := METADATA.match(line)):
                self.source.log.add("comment", "comment lines, which were skipped", number)
            elif match[1] == "text":
                self.rows.texts[len(self.rows.lines)] = match[2]
            return []
        if len(self.names) > 1 and cells[: len(self.names)] == self.names:
            self.source.log.add("title", "repeated headers, which were skipped", number)
            self.inside = False
            return []
        if len(cells) != self.width or len(cells) < self.least:
            cells = self._fitted(number, line, cells)
        if not self.inside:
            self._open_sentence()
        return cells

    def _is_comment(self, line: str, cells: list[str]) -> bool:
        """Whether a line that starts with `#` lacks the columns and the tags of a token."""
        has_width = len(cells) >= self.filled and filled(cells) <= self.width
        is_metadata, is_bare = METADATA.match(line), cells[0] == "#" or " " in cells[0]
        if len(cells) >= self.least and all(self._may_be_tag(cells[i], i) for i in self.seen):
            is_setting = is_metadata and self.spec.delimiter == SPACES and cells[2:3] == ["="]
            if has_width and not is_setting:
                return False
            if self.seen and not is_metadata and (self.inside or not is_bare):
                return False
        if is_metadata or not has_width:
            return not self.inside or " " in line.strip()
        return not self.inside and is_bare

    def _may_be_tag(self, cell: str, index: int) -> bool:
        known = cell in self.seen[index] or cell in PLACEHOLDERS or cell in QUESTION_MARKS
        return known or bool(span_parts(cell)) or may_be_pos(cell)

    def _fitted(self, number: int, line: str, cells: list[str]) -> list[str]:
        """A row of an unusual width, once it is known to have the named columns."""
        if self.spec.delimiter == SPACES:
            # Files with one character a line give a space in the text a line of its own.
            shifted = [" ", *cells]
            is_space = line[0] == " " and len(shifted) == self.width >= self.least
            if is_space and all(self._may_be_tag(shifted[index], index) for index in self.seen):
                return shifted
            if len(cells) == self.width + 1 and re.fullmatch("[BIMELSU]-", cells[-2]):
                return [*cells[:-2], " ".join(cells[-2:])]
        is_short = len(cells) < self.least
        if is_short or (self.inner_from is None and not filled(cells) <= self.filled <= len(cells)):
            size = f"{len(cells)} column" if len(cells) == 1 else f"{len(cells)} columns"
            fault = f"{quote(line.lstrip(TAB))} has {size} where the other rows have {self.filled}"
            if is_short:
                raise self.source.error(number, f"{fault}. Add what is missing, or remove the line")
            self.rows.first_uneven = self.rows.first_uneven or fault
            self.rows.uneven.append(number)
        return cells

    def _add_other_keys(self, batch: list[list[str]]) -> None:
        for row, cells in enumerate(batch, len(self.rows.lines) - len(batch)):
            given = {key: "".join(cells[index : index + 1]) for key, index in self.others.items()}
            if extra := {key: _unguarded(cell) for key, cell in given.items() if cell}:
                self.rows.extras[row] = extra

    def _starts_by_id(self, ids: list[str], documents: Sequence[str] = ()) -> list[int]:
        """The rows where the sentence's id changes. An empty cell continues the id above it."""
        if not any(ids):
            return []
        if "" in ids and not any(compress(ids, map(eq, ids, ids[1:]))):
            return sorted({0, *compress(count(), map(str.strip, ids))})
        changes = {x for cells in (ids, documents) for x in _changes(cells)}
        starts: list[int] = []
        seen: set[tuple[str, str]] = set()
        current = ("", "")
        for row in sorted(changes):
            document = documents[row] if documents else ""
            name = "".join(normalize("NFKC", ids[row]).split())
            key = document or current[0], name or current[1]
            if key != current or not row:
                if key in seen:
                    message = "sentence ids that come again later, each time read as a new sentence"
                    self.source.log.add("sentence-id", message, self.rows.lines[row])
                starts.append(row)
                seen.add(current := key)
        return starts

    def _end_sentences_after(self, marks: set[str], cells: list[str]) -> None:
        ends = compress(count(1), map(marks.__contains__, cells[:-1]))
        self.rows.starts = sorted({*self.rows.starts, *ends})

    def _remove_formula_guards(self) -> None:
        risky = {x for column in self.columns.values() for x in set(column) if FORMULA.match(x)}
        plain = {cell: cell[1:] for cell in risky if cell[0] == "'"}
        if 2 * len(plain) > len(risky):
            self.source.log.add("formula", "the apostrophe that guards a cell such as '=1 was cut")
            for column in self.columns.values():
                column[:] = map(plain.get, column, column)


def _unguarded(cell: str) -> str:
    return cell.removeprefix("'") if FORMULA.match(cell) else cell


def _changes(cells: Sequence[str]) -> Iterator[int]:
    return compress(count(), map(ne, cells, chain([None], cells)))
