"""CoNLL-U, as Universal Dependencies uses it."""

import re
from functools import cache
from operator import itemgetter
from sys import intern

from chaincrf.corpus.containers.cells import SPACES, TAB, split
from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats.parsed import Rows
from chaincrf.corpus.formats.tags import NO_LABEL, is_typed_or_outside
from chaincrf.corpus.formats.token_rows import NEW_DOCUMENT, column_index
from chaincrf.corpus.notices import quote
from chaincrf.corpus.sentence import QUESTION_MARKS
from chaincrf.corpus.spacing import spaced_text
from chaincrf.corpus.spec import TWO_BLANKS, Spec
from chaincrf.errors import argument
from chaincrf.tags.labels import split_label
from chaincrf.text.tokens import align

NAMES = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
MISC = 9
ID = re.compile(r"([0-9]{1,9})(?:([-.])([0-9]{1,9}))?")

_COMMENT = re.compile(r"#\s*([^=]*?)\s*=\s?(.*)")
_NO_SPACE = re.compile(r"SpaceAfter=No(?<!CorrectSpaceAfter=No)")  # the longer key marks a typo
_ENTITY = re.compile(r"(?:^|\|)(?:ner?|name)=([^|]+)", re.IGNORECASE)
_INNER = re.compile(r"(?:^|\|)NE([0-9]{1,2})=([^|]+)")
_KEYS = {"sent_id": "id"}
_WORD_NUMBERS = {str(number): number for number in range(1, 1000)}


def cells_of(line: str) -> list[str]:
    return line.strip("\t ").split(TAB) if TAB in line.strip() else split(line, SPACES)


def read_conllu(source: Source, spec: Spec) -> Rows:
    reader = _Reader(source, spec)
    words, lines = reader.words, reader.rows.lines
    for number, line in source.lines():
        cells = line.split(TAB)
        is_next_word = len(cells) == len(NAMES) and _WORD_NUMBERS.get(cells[0]) == len(words) + 1
        if is_next_word or (cells := reader.other_line(number, line)):
            words.append(cells)
            lines.append(number)
    reader.close()
    return reader.rows


class _Reader:
    """Holds the rows of one sentence, and adds them to `rows` when it closes."""

    def __init__(self, source: Source, spec: Spec) -> None:
        self.source, self.spec = source, spec
        self.rows = Rows(tags={column: [] for column in spec.label_columns}, are_words=True)
        self.places = {x: column_index(x, NAMES, 10, source) % 10 for _, x in spec.columns}
        self.form, self.features = self.places[spec.named("token")[0]], spec.named("feature")
        self.says_spacing = bool(_NO_SPACE.search(source.text))
        self.has_layers = "NE2=" in source.text and MISC in map(self.places.get, spec.named("ner"))
        self.has_line_ends = bool(re.search(r"Spaces[AB][a-z]+=[^|\n]*\\[trn]", source.text))
        self.entity_tag, self.inner_tags = cache(_entity_tag), cache(_inner_tags)
        self.words: list[list[str]] = []
        self.groups: list[tuple[int, int, list[str], int]] = []  # multiword tokens and their lines
        self.comments: dict[str, str] = {}

    def other_line(self, number: int, line: str) -> list[str]:
        """Handle a line that is not plainly the next word. Give its cells if it is a word."""
        if line[:1] == "#":
            if NEW_DOCUMENT.match(line):
                self.rows.documents.append(len(self.rows.lines))
            if match := _COMMENT.match(line):
                if self.words and match[1] == "text":
                    self.close()
                self.comments[intern(_KEYS.get(match[1], match[1]))] = match[2]
            return []
        if not line.strip():
            # With an empty line after each line, the words' numbers tell where sentences end.
            if self.spec.sentence_end != TWO_BLANKS:
                self.close()
            return []
        cells = cells_of(line)
        if not (match := ID.fullmatch(cells[0])) and not self.rows.lines and number <= 5:
            self.source.note_title(number, line)
            return []
        if not match or len(cells) != len(NAMES):
            fault = "has no word number" if len(cells) == 10 else f"has {len(cells)} columns"
            raise self.source.error(
                number,
                f"{quote(line)} {fault}, where CoNLL-U has a number and nine more columns, set "
                f"apart by tabs. Mend the line, or pass {argument('format', 'conll')}",
            )
        first, mark = int(match[1]), match[2]
        if mark == ".":
            return []
        if first == 1 and self.words:
            if self.spec.sentence_end != TWO_BLANKS:
                self.source.log.add("break", "sentences with no blank line before them", number)
            self.close()
        if first != len(self.words) + 1:
            raise self.source.error(
                number,
                f"word {first} follows word {len(self.words)}. Restore the missing lines or number "
                f"the words again; or pass {argument('format', 'conll')} to ignore the numbers",
            )
        if mark:
            self.groups.append((first - 1, int(match[3]), cells, number))
        return [] if mark else cells

    def close(self) -> None:
        rows, words = self.rows, self.words
        if words:
            forms = list(map(intern, map(itemgetter(self.form), words)))
            rows.starts.append(len(rows.tokens))
            if (text := self._text(forms, self.comments.pop("text", None))) is not None:
                rows.texts[len(rows.tokens)] = text
            if self.comments:
                rows.extras[len(rows.tokens)] = self.comments
            if self.has_layers:
                rows.inner_tags += map(self.inner_tags, map(itemgetter(MISC), words))
            rows.tokens += forms
            for column, tags in rows.tags.items():
                index = self.places[column]
                tag_in = self.entity_tag if index == MISC else intern
                tags += map(tag_in, map(itemgetter(index), words))
            if self.features:
                places = [self.places[column] for column in self.features]
                rows.features += (tuple(intern(word[i]) for i in places) for word in words)
        words.clear()
        self.groups, self.comments = [], {}

    def _text(self, forms: list[str], given: str | None) -> str | None:
        """The given text, unless a multiword token in it does not spell its words."""
        if given and self.has_line_ends:
            exact = spaced_text(forms, [word[MISC] for word in self.words])[0]
            given = exact if re.sub("[\t\r\n]", " ", exact) == given else given
        odd = [line for a, b, cells, line in self.groups if "".join(forms[a:b]) != cells[1]]
        if given is not None and (not odd or align(given, forms) is not None):
            return given
        if not self.says_spacing and not self.groups:
            return None
        glued = {index for index, word in enumerate(self.words) if _NO_SPACE.search(word[MISC])}
        for start, stop, cells, line in self.groups:
            if _NO_SPACE.search(cells[MISC]):
                glued.add(stop - 1)
            if line in odd:
                message = "multiword tokens that were replaced in the text by their words"
                self.source.log.add("multiword", message, line)
            else:
                glued.update(range(start, stop - 1))
        return "".join(x if i in glued else x + " " for i, x in enumerate(forms[:-1])) + forms[-1]


def _inner_tags(misc: str) -> tuple[str, ...]:
    """The tags of the further layers of entities, which are under the keys NE2, NE3 and so on."""
    tags = {int(number): tag for number, tag in _INNER.findall(misc)}
    return tuple(tags.get(number, "") for number in range(2, max(tags, default=0) + 1))


def _entity_tag(misc: str) -> str:
    misc = misc.rstrip(" ")
    first = misc.partition("|")[0]
    if first in QUESTION_MARKS or ("=" not in first and is_typed_or_outside(first)):
        return first
    match = _ENTITY.search(misc)
    return match[1] if match and (split_label(match[1]) or match[1] in QUESTION_MARKS) else NO_LABEL
