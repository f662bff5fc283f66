"""CoNLL-U, as Universal Dependencies uses it."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from sys import intern

from chaincrf.corpus.notices import quote
from chaincrf.corpus.readers.cells import SPACES, TAB, split
from chaincrf.corpus.readers.columns import LAYERS, refuse_labels_as_features
from chaincrf.corpus.readers.layers import build_sentences
from chaincrf.corpus.readers.roles import find_column
from chaincrf.corpus.readers.source import Rows, Source
from chaincrf.corpus.readers.tags import (
    NEARLY_ALL,
    NO_LABEL,
    count_known,
    is_typed_or_outside,
    share,
)
from chaincrf.corpus.sentence import QUESTION_MARKS, Sentence
from chaincrf.errors import argument
from chaincrf.tags.labels import split_label
from chaincrf.text.tokens import align, join

NAMES = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")

_ID = re.compile(r"([0-9]{1,9})(?:([-.])([0-9]{1,9}))?")
_TEXT = re.compile(r"#\s*text\s*=\s?(.*)")
_NO_SPACE = re.compile(r"SpaceAfter=No(?<!CorrectSpaceAfter=No)")  # the longer key marks a typo
_ENTITY = re.compile(r"(?:^|\|)(?:ner?|name)=([^|]+)", re.IGNORECASE)


def looks_like_conllu(lines: Sequence[str]) -> bool:
    # Read as a table, a multiword token would pass for a word, whatever columns are missing.
    ids = [line.partition(TAB)[0] for line in lines]
    numbered = share(Counter(ids), _ID.fullmatch) > NEARLY_ALL
    if numbered and any(a.startswith(b + "-") for a, b in pairwise(ids)):
        return True
    rows = [cells for line in lines if len(cells := _cells(line)) == 10 and _ID.fullmatch(cells[0])]
    heads = sum(cells[6] == "_" or cells[6].isdecimal() for cells in rows)
    # Ten columns with entity tags in a column of their own are a table like any other.
    tags = (count_known(column) for column in list(zip(*rows, strict=True))[2:9])
    return 2 * heads > len(lines) and all(share(x, is_typed_or_outside) < 0.9 for x in tags)


def _cells(line: str) -> list[str]:
    return (
        line.rstrip("\t ").lstrip("\t ").split(TAB) if TAB in line.strip() else split(line, SPACES)
    )


class _Block:
    """One sentence's surface tokens, from which its text is built where none is given."""

    def __init__(self) -> None:
        self.text: str | None = None
        self.words: list[str] = []
        self.glued: set[int] = set()  # words with no space after them
        self.groups: list[tuple[int, int, str, int]] = []  # multiword tokens: words, form, line

    def final_text(self, says_spacing: bool, source: Source) -> str | None:
        if self.text is not None and align(self.text, self.words) is not None:
            return self.text
        rebuilt = False
        for start, stop, form, line in self.groups:
            if "".join(self.words[start:stop]) == form:
                self.glued.update(range(start, stop - 1))
            else:
                message = "multiword tokens that were replaced in the text by their words"
                source.log.add("multiword", message, line)
                rebuilt = True
        if self.text is not None and not rebuilt:
            return self.text
        if not says_spacing and not self.groups:
            return join(self.words)[0]
        spaced = (x if i in self.glued else x + " " for i, x in enumerate(self.words[:-1]))
        return "".join(spaced) + self.words[-1]


def read_conllu(source: Source) -> list[Sentence]:
    asked = source.options.columns
    chosen = {role: find_column(column, NAMES, 10, source) for role, column in asked.items()}
    form = chosen.get("token", 1)
    wanted = {role: chosen[role] for role in LAYERS if role in chosen}
    refuse_labels_as_features(chosen)
    features = [chosen[role] for role in source.options.features]
    usual = {"ner": 9} if 3 in features else {"pos": 3, "xpos": 4, "ner": 9}
    wanted = wanted or {role: column for role, column in usual.items() if column not in features}
    rows = Rows(layers={role: [] for role in wanted}, are_words=True)
    says_spacing = bool(_NO_SPACE.search(source.text))
    block = _Block()

    def close() -> _Block:
        if block.words:
            rows.starts.append(len(rows.tokens))
            if (text := block.final_text(says_spacing, source)) is not None:
                rows.texts[len(rows.tokens)] = text
            rows.tokens += block.words
        return _Block()

    for number, line in source.lines():
        if not line.strip():
            block = close()
        elif line[0] == "#":
            if match := _TEXT.match(line):
                block = close()
                block.text = match[1]
        elif row := _read_row(line, number, source, bool(rows.lines)):
            cells, first, mark, last = row
            if first == 1 and mark != "." and block.words:
                source.log.add("break", "sentences with no blank line before them", number)
                block = close()
            if mark != "." and first != len(block.words) + 1:
                raise source.error(
                    number,
                    f"word {first} follows word {len(block.words)}. Restore the missing lines or "
                    f"number the words again; or pass {argument('format', 'conll')} to ignore the "
                    "numbers",
                )
            if mark != "." and _NO_SPACE.search(cells[9]):
                block.glued.add(last - 1)
            if mark == "-":
                block.groups.append((first - 1, last, cells[1], number))
            elif not mark:
                block.words.append(intern(cells[form]))
                rows.lines.append(number)
                if features:
                    rows.features.append(tuple(intern(cells[column]) for column in features))
                for role, column in wanted.items():
                    tag = _entity_tag(cells[9]) if column == 9 else cells[column]
                    rows.layers[role].append(intern(tag))
    close()
    _choose_layers(rows, source)
    return build_sentences(rows, source)


def _read_row(
    line: str, number: int, source: Source, begun: bool
) -> tuple[list[str], int, str | None, int] | None:
    cells = _cells(line)
    if len(cells) == 10 and (match := _ID.fullmatch(cells[0])):
        return cells, int(match[1]), match[2], int(match[3] or match[1])
    if not begun and number <= 5 and not _ID.fullmatch(cells[0]):
        source.note_title(number, line)
        return None
    fault = f"has {len(cells)} columns" if len(cells) != 10 else "has no word number"
    raise source.error(
        number,
        f"{quote(line)} {fault}, where CoNLL-U has a number and nine more columns, set apart by "
        f"tabs. Mend the line, or pass {argument('format')}",
    )


def _entity_tag(misc: str) -> str:
    first = misc.partition("|")[0]
    if (
        misc == NO_LABEL
        or first in QUESTION_MARKS
        or ("=" not in first and is_typed_or_outside(first))
    ):
        return first
    match = _ENTITY.search(misc)
    return match[1] if match and (split_label(match[1]) or match[1] in QUESTION_MARKS) else NO_LABEL


def _choose_layers(rows: Rows, source: Source) -> None:
    xpos = rows.layers.pop("xpos", None)
    if xpos and rows.layers["pos"].count(NO_LABEL) > NEARLY_ALL * len(xpos) > xpos.count(NO_LABEL):
        source.log.add("columns", "UPOS is empty, so XPOS gives the POS tags")
        rows.layers["pos"] = xpos
