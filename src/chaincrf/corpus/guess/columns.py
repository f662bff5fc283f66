"""Which column of a table holds what: from the `columns` option, a header, or the values."""

import re
import unicodedata
from collections import Counter
from dataclasses import replace
from itertools import combinations, groupby, pairwise
from typing import NamedTuple

from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats import tags
from chaincrf.corpus.formats.tags import NEARLY_ALL, count_known, is_known_pos, share
from chaincrf.corpus.formats.token_rows import column_index
from chaincrf.corpus.guess.kinds import is_mostly_marks, is_plainly_tags, kind_of
from chaincrf.corpus.notices import quote
from chaincrf.corpus.roles import LABEL_ROLES, find_column, is_header, plain_name, role_of_name
from chaincrf.corpus.spec import TWO_BLANKS, Spec
from chaincrf.errors import argument
from chaincrf.text.tokens import count_unspaced

_CHUNK_TYPES = re.compile("NP|VP|PP|ADJP|ADVP|SBAR|PRT|CONJP|INTJ|LST|UCP|[NVP]C")
_SYNTAX = re.compile(r"\((?:TOP|ROOT|[NV]P|S|V|[CR]?-?A(?:RG)?[0-9M][\w-]*)[(*]")
_WORD_SHAPE = re.compile(r"CAP|DIGIT|PUNCT|UPPER|LOWER|TITLE|ALPHA|LINE|[0-9]")
_SPACING = re.compile(r"\b(?:Spaces?(?:After|Before)=|NoSpaceAfter|EndOfSentence|PySBDSegment)")


class Table(NamedTuple):
    """A sample of a table. `labels` are the columns' numbers, as the `columns` option has them."""

    columns: list[list[str]]
    labels: list[str]
    names: list[str]
    has_breaks: bool


def assign_roles(table: Table, spec: Spec, source: Source) -> Spec:
    """The spec with the columns that it lacks. If it names labels, none is guessed."""
    roles = _Roles(table, spec, source)
    if is_header(table.names) or spec.named("feature"):
        roles.follow_header()
    if spec.sentence_end is None:
        roles.find_breaks()
    if not roles.has("token"):
        roles.find_tokens()
    if not roles.has("space") and spec.sentence_end in (None, TWO_BLANKS):
        roles.find_spacing()
    if not spec.label_columns:
        roles.find_labels()
    if not spec.named("token"):
        roles.refuse_whole_sentences()
    found = sorted(roles.found, key=lambda pair: pair[0] != "token")
    columns = tuple(pair for pair in found if pair[0] not in ("_", "text"))
    if not spec.columns and len(table.columns) > 2 and (roles.free or not table.names):
        unused = ", ".join(str(index + 1) for index in roles.free)
        used = Spec(columns=columns).shown()
        source.log.add("columns", f"read as {used}" + (unused and f"; not used: {unused}"))
    return replace(spec, columns=columns)


class _Roles:
    def __init__(self, table: Table, spec: Spec, source: Source) -> None:
        self.table, self.given, self.source = table, spec, source
        width = len(table.columns)
        self.found: list[tuple[str, str]] = []
        self.places: dict[str, int] = {}
        self.counts = [Counter(column) for column in table.columns]
        taken = {index for index, name in enumerate(table.names) if name.startswith("meta.")}
        for role, column in spec.columns:
            index = find_column(column, table.names)
            if index is None or not column.lstrip("-")[:1].isdecimal():
                column = str((index := column_index(column, table.names, width, source)) + 1)
            taken.add(index + width if index < 0 else index)
            taken.update(range(index, width) if column.endswith("-") else ())
            role = "token" if role == "text" and not spec.named("token") else role
            self.places[role] = index % width
            self.found.append((role, column))
        self.free = {i: kind_of(self.counts[i]) for i in range(width) if i not in taken}

    def has(self, *roles: str) -> bool:
        return not self.places.keys().isdisjoint(roles)

    def take(self, role: str, index: int) -> None:
        self.found.append((role, self.table.labels[index]))
        self.places.setdefault(role, index)
        del self.free[index]

    def of_kind(self, *kinds: str) -> list[int]:
        return [index for index, kind in self.free.items() if kind in kinds]

    def follow_header(self) -> None:
        names, named = self.table.names, dict[str | None, list[int]]()
        for index in (index for index in self.free if index < len(names)):
            named.setdefault(role_of_name(names[index]), []).append(index)
        named.setdefault("token", named.pop("text", []))
        for role, indices in named.items():
            if role in (None, "tag") or not indices or self.has(str(role)):
                continue
            # The header cannot choose between two entity columns: their values or the user must.
            is_open = not self.given.label_columns and (role != "ner" or len(indices) == 1)
            if role not in LABEL_ROLES or is_open:
                self.take(str(role), min(indices, key=lambda i: plain_name(names[i]) != "upos"))

    def find_breaks(self) -> None:
        has_spare = len(self.free) > (0 if self.has("token") else 1)
        if self.table.has_breaks or self.has("sentence") or not has_spare:
            return
        for role, test in (("sentence", _names_sentences), ("position", _counts_tokens)):
            for index in self.free:
                if self.free[index] != "span" and test(self.table.columns[index]):
                    self.take(role, index)
                    return

    def find_spacing(self) -> None:
        tokens = self.table.columns[self.places["token"]]
        for index in self.free:
            # `+` and `-` may be a feature, but no feature is `-` mostly beside punctuation.
            cells = zip(self.table.columns[index], pairwise(tokens), strict=False)
            glued = Counter(a[-1:] + b[:1] for cell, (a, b) in cells if cell == "-")
            is_signs = self.counts[index].keys() == {"+", "-"} and share(glued, _is_joint) > 0.8
            if is_signs or any(map(_SPACING.search, self.counts[index])):
                self.take("space", index)
                return

    def find_tokens(self) -> None:
        if not self.free:
            raise self.source.refusal(
                "no column is left for tokens. Name them", columns="token=1,ner=3"
            )
        counts, free = self.counts, self.free
        words = [i for i in self.of_kind("text") if not any(map(_SPACING.search, counts[i]))]
        # Ids of sentences and documents stay the same from row to row, or share a stem.
        words = [i for i in words if not _names_sentences(self.table.columns[i])] or words
        first = next((i for i in free if free[i] != "number" or is_mostly_marks(counts[i])), -1)
        if words:
            most = max(len(counts[i]) for i in words)
            self.take("token", next(i for i in words if 2 * len(counts[i]) > most))
        elif 0 <= first < max(free) and is_mostly_marks(counts[first]):
            self.take("token", first)  # of two columns of question marks, the first is the tokens
        else:
            # Single letters, or words such as `NA`, can look like tags. Take the least tag-like.
            rank = {"span": 1, "number": 1, "blank": 3, "unknown": 4}
            likeness = {i: rank.get(free[i], 0) + 2 * is_plainly_tags(counts[i]) for i in free}
            self.take("token", min(likeness, key=likeness.__getitem__))

    def find_labels(self) -> None:
        known = {index: count_known(self.counts[index]) for index in self.free}
        bare = [i for i in self.of_kind("span") if _cut_words(known[i])]
        spans = [i for i in self.of_kind("span", "io") if i not in bare]
        spans += [i for i in self.of_kind("brackets") if not any(map(_SYNTAX.search, known[i]))][:1]
        if bare and not self.has("seg"):
            self.refuse_rivals(bare, "seg", always=True)
            self.take("seg" if spans or self.has("ner") else "tag", bare[0])
        if self.has("ner"):
            # A header such as `ner, ner2` names layers.
            spans = [i for i, x in enumerate(self.table.names) if i in spans and x[3:].isdecimal()]
        spans = [i for i in spans if not _are_chunks(known[i])] or spans
        joint = [i for i in spans if _are_cut_pos(known[i])]
        if len(joint) == 1 < len(spans) and not self.has("pos"):
            self.take("pos", spans.pop(spans.index(joint[0])))
        self.take_layers(spans)
        pos = self.of_kind("pos")
        if self.has(*LABEL_ROLES) or len(pos) > 2:
            pos = [index for index in pos if not self.is_feature(index)]
        if pos and not self.has("pos"):
            self.take("pos", max(pos, key=lambda i: share(known[i], tags.UPOS.__contains__) > 0.9))
        if not self.has(*LABEL_ROLES):
            self.take_the_only_column_left()

    def take_layers(self, spans: list[int]) -> None:
        """Take columns of entity tags. Several are layers, of which later rows may have more."""
        used = [index for index in spans if set(count_known(self.counts[index])) != {"O"}]
        # Beside span tags, a column of plain labels is a feature.
        spans = [i for i in spans if self.free[i] != "io"] or (used or spans)[-1:]
        self.refuse_rivals(spans, "ner", always=False)
        is_one = len(spans) == 1 and not self.table.labels[spans[0]].endswith("-")
        role = "tag" if is_one and not self.has("ner", "tag") else "ner"
        last = len(self.table.columns) - 1
        while self.free.get(last) == "blank":
            last -= 1
        for index in spans:
            self.take(role, index)
        if spans[1:] and spans == list(range(spans[0], last + 1)) and not self.table.names:
            self.found[-len(spans) :] = [("ner", f"{spans[0] + 1}-")]

    def is_feature(self, index: int) -> bool:
        """Whether a column that could be POS tags is a class of characters or a word's shape."""
        values, tokens = self.table.columns[index], self.table.columns[self.places["token"]]
        counts = count_known(self.counts[index])
        is_known = tags.are_pos(counts)
        is_few = len(counts) < 8 and counts.total() > 200
        if not is_known and (is_few or share(counts, _WORD_SHAPE.search) > 0.5):
            return True
        seg = self.places.get("seg", self.places.get("tag"))
        if seg is not None and _cut_words(self.counts[seg]):
            inside = (cut[:1] in "IMEime" for cut in self.table.columns[seg][1:])
            changes = [a != b for (a, b), x in zip(pairwise(values), inside, strict=True) if x]
            if sum(changes) > (1 - NEARLY_ALL) * len(changes):
                return True
        # A class of characters follows from the token's script and case, and a POS tag does not.
        pairs = Counter(zip(map(_class_of, tokens), values, strict=True))
        likeliest = {kind: count for (kind, _), count in reversed(pairs.most_common())}
        is_enough = len(set(tokens)) > (30 if is_known else len(likeliest))
        return is_enough and sum(likeliest.values()) > NEARLY_ALL * len(tokens)

    def take_the_only_column_left(self) -> None:
        names, spec = self.table.names, self.given
        rest = [index for index, kind in self.free.items() if kind != "blank"]
        headed = [i for i in rest if i < len(names) and role_of_name(names[i]) == "tag"]
        # Text that is still to be tagged has features, often more than were named, and no labels.
        rest = headed or ([] if spec.named("feature") and not spec.labels else rest)
        if len(rest) == 1 and _has_few_values(self.counts[rest[0]], self.free[rest[0]]):
            if self.free[rest[0]] not in ("number", "unknown") and not names:
                self.source.log.add("columns", f"column {rest[0] + 1} was taken for the tags")
            self.take("tag", rest[0])
        elif rest and spec.labels and self.free[rest[-1]] == "number":
            self.take("tag", rest[-1])
        elif rest:
            likeliest = f"token={self.places['token'] + 1},tag={self.table.labels[rest[-1]]}"
            raise self.source.refusal(
                "no column holds tags that can be told by their look. If this is running text, "
                f"pass {argument('format', 'segmented')}; or else name the columns",
                columns=likeliest,
            )
        elif len(self.table.columns) == 2 and self.free and not spec.named("feature"):
            self.take("tag", next(iter(self.free)))  # its labels may start below the sample

    def refuse_rivals(self, indices: list[int], role: str, *, always: bool) -> None:
        """Refuse two columns that mostly agree, as gold and predicted tags do and layers do not."""
        for first, second in combinations(indices, 2):
            pairs = zip(self.table.columns[first], self.table.columns[second], strict=True)
            both = [a == b for a, b in pairs if len(a) > 2 and len(b) > 2]
            outer = sum(len(tag) > 2 for tag in self.table.columns[first])
            if always or (2 * sum(both) > len(both) and 2 * len(both) > outer):
                raise self.source.refusal(
                    f"columns {first + 1} and {second + 1} hold much the same tags. If they are "
                    "gold and predicted, run chaincrf score; or else choose",
                    columns=f"{role}={first + 1}",
                )

    def refuse_whole_sentences(self) -> None:
        tokens = self.table.columns[self.places["token"]]
        # Words too may hold a space, but then something sets their sentences apart.
        spaces = 3 if self.table.has_breaks or self.has("sentence", "position") else 2
        long = [
            x for x in tokens if len(x) > 6 and (x.count(" ") >= spaces or count_unspaced(x) > 10)
        ]
        if 2 * len(long) > len(tokens):
            raise self.source.refusal(
                f"the rows hold whole sentences, such as {quote(long[0])}, but not a tag for each "
                "token. Give one token a row, or JSON with spans; or if these are tokens, say so",
                columns=f"token={self.places['token'] + 1}",
            )


def _names_sentences(column: list[str]) -> bool:
    """Whether a column holds sentence ids such as `Sentence: 7`, on all rows or the first."""
    runs = [value for value, _ in groupby(unicodedata.normalize("NFKC", x) for x in column if x)]
    if not column[0] or len(runs) > 0.75 * len(column) or len(set(runs)) < NEARLY_ALL * len(runs):
        return False
    return share(Counter(runs), lambda value: re.search(r"\d", value)) >= NEARLY_ALL


def _counts_tokens(column: list[str]) -> bool:
    """Whether a column's numbers go up by one, and start again with each sentence."""
    if column[0] not in ("0", "1") or len(set(column)) < 2:
        return False
    pairs = pairwise(column)
    steps = (b == column[0] or (a.isdecimal() and b == str(int(a[:9]) + 1)) for a, b in pairs)
    return sum(steps) >= NEARLY_ALL * (len(column) - 1)


def _is_joint(pair: str) -> bool:
    """Whether two characters could meet with no space, though they are in different tokens."""
    return not pair.isalnum() or count_unspaced(pair) > 0


def _cut_words(counts: Counter[str]) -> bool:
    """Whether the tags are such as B, M, E and S, which join characters into words."""
    return share(count_known(counts), lambda x: tags.is_bare(x) and x not in "Oo") > NEARLY_ALL


def _are_chunks(counts: Counter[str]) -> bool:
    chunks = share(counts, lambda tag: tags.is_typed(tag) and _CHUNK_TYPES.fullmatch(tag[2:]))
    return 2 * chunks > share(counts, tags.is_typed)


def _are_cut_pos(counts: Counter[str]) -> bool:
    return share(counts, lambda tag: (part := tags.span_parts(tag)) and is_known_pos(part[1])) > 0.7


def _class_of(token: str) -> tuple[str, str]:
    first = token[:1] or " "
    return unicodedata.category(first), unicodedata.name(first, "").partition(" ")[0]


def _has_few_values(counts: Counter[str], kind: str) -> bool:
    are_plain = all(x.isascii() and not re.search(r"\s|[/\\].*\.", x) for x in count_known(counts))
    few_rows = counts.total() < 50 and are_plain
    return kind == "number" or few_rows or 3 * len(counts) <= min(counts.total(), 3000)
