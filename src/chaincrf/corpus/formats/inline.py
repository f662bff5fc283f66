"""One sentence a line: segmented text, and `word/TAG` with the People's Daily forms."""

import re
from collections.abc import Iterator
from functools import cache, partial
from operator import itemgetter
from sys import intern

from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats.parsed import Rows
from chaincrf.corpus.notices import quote
from chaincrf.corpus.spec import BLANK, ROW, Spec
from chaincrf.errors import argument
from chaincrf.tags.schemes import Span
from chaincrf.text.tokens import count_unspaced

LINE_ID = re.compile(r"[0-9]{8}-[0-9]{2}-[0-9]{3}-[0-9]{3}(?:/m)?")
LINE_NUMBER = re.compile(r"\s*([0-9]{1,9})[.:、)]?[ \t\u3000]+(?=\S)")

_PINYIN = re.compile(r"(?<=[^\0-\x7f])\{(?:[a-zü]+[1-5])+\}")
_TAG = r"(?:[A-Za-z]\w{0,9}|[?？])"
_CLOSERS = re.compile(rf"(.+/{_TAG})((?:\]/?{_TAG}){{1,9}})")
_SPAN_TAG_LAST = re.compile(r"(.+)_([BIMELSU]_[^_]+)")


def items_of(line: str) -> list[str]:
    """The runs of a line between spaces, tabs and ideographic spaces."""
    if line.isprintable():  # so it has no white space but spaces
        return line.split()
    return list(filter(None, line.replace("\t", " ").replace("\u3000", " ").split(" ")))


def _items_by_line(source: Source, spec: Spec) -> Iterator[tuple[int, list[str]]]:
    is_numbered, skipped = bool(spec.named("sentence")), spec.skip_lines or 0
    marker = None if spec.sentence_end in (ROW, BLANK) else spec.sentence_end
    for number, line in source.lines():
        if is_numbered and (match := LINE_NUMBER.match(line)):
            source.log.add("line-id", "line numbers, which were dropped", number)
            line = line[match.end() :]
        is_blank = (stripped := line.strip()) in ("", marker) or number <= skipped
        items = [] if is_blank else items_of(line)
        if len(items) == 1 and "\xa0" in stripped and count_unspaced(line) > 1:
            source.log.add("space", "lines whose words are set apart by no-break spaces", number)
            items = list(filter(None, items[0].split("\xa0")))
        if "-" in line and items and LINE_ID.fullmatch(items[0]):
            source.log.add("line-id", "People's Daily line ids, which were dropped", number)
            items = items[1:]
            if "{" in line and _PINYIN.search(line):
                message = "lines whose readings, as in 的{de5}, were dropped"
                source.log.add("pinyin", message, number)
                items = [_PINYIN.sub("", item) for item in items]
        yield number, items


def read_segmented(source: Source, spec: Spec) -> Rows:
    rows = Rows(are_words=True)
    for number, items in _items_by_line(source, spec):
        if items:
            rows.starts.append(len(rows.tokens))
            rows.add(map(intern, items), number)
    return rows


def read_tagged(source: Source, spec: Spec) -> Rows:
    """Read items such as `word/TAG`. Their parts are the columns, cut from the right."""
    mark, columns = spec.delimiter or "/", spec.label_columns
    if not all(column.isdecimal() and int(column) > 1 for column in columns):
        fault = f"{argument('columns')} numbers the parts of word{mark}TAG, as in token=1,pos=2"
        raise source.error(None, fault)
    rows = Rows(tags={column: [] for column in columns}, are_words=True)
    parts = cache(partial(_parts, mark, max(map(int, columns), default=2)))
    inside = False
    for number, items in _items_by_line(source, spec):
        if items and items[0] == "#":
            source.log.add("comment", "comment lines, which were skipped", number)
            continue
        line = " " + " ".join(items)
        # jieba writes a space in the text as ` /x`, which leaves a tag with no word.
        if " " + mark in line:
            kept = [x for x in items if x[0] != mark or mark in x[1:] or x == mark]
            if len(kept) < len(items):
                source.log.add("space", "lines with a tagged space, which was dropped", number)
                items = kept
        if items and (spec.sentence_end == ROW or not inside):
            rows.starts.append(len(rows.tokens))
        inside = bool(items)
        has_brackets = mark == "/" and spec.sentence_end == ROW and ("[" in line or "]" in line)
        if has_brackets and (spans := _open_compounds(items, number, source)):
            rows.compounds[len(rows.tokens)] = spans
        if not all(found := list(map(parts, items))):
            raise source.error(
                number,
                f"{quote(items[found.index(())])} has no tag, where the others are word{mark}TAG. "
                f"Add one, or pass {argument('format', 'segmented')} if the file has no tags",
            )
        rows.add(map(itemgetter(0), found), number)
        for column, tags in rows.tags.items():
            tags += map(itemgetter(int(column) - 1), found)
    if rows.compounds and not spec.named("ner"):
        message = "the entities are the words and bracketed compounds tagged nr, ns, nt or nz"
        source.log.add("compounds", message)
    return rows


def _parts(mark: str, size: int, item: str) -> tuple[str, ...]:
    """The word and the tags of an item, or nothing if it has fewer than `size` parts."""
    parts = [item]
    while len(parts) < size:
        if not (pair := split_item(parts[0], mark)):
            return ()
        parts[:1] = pair
    return tuple(map(intern, parts))


def split_item(item: str, mark: str) -> tuple[str, str] | None:
    """The last tag of an item, with what comes before it, or None if it has no tag."""
    if mark == "_" and len(item) < 1000 and (match := _SPAN_TAG_LAST.fullmatch(item)):
        return match[1], match[2]
    if (cut := item.rfind(mark, 1, -1)) < 0:
        return None
    word, tag = item[:cut], item[cut + 1 :]
    return word, tag.removesuffix(")") if mark == "(" else tag


def _open_compounds(items: list[str], number: int, source: Source) -> list[Span]:
    """Take the brackets of `[中央/n 电台/n]nt` off the items, and give the spans they marked."""
    spans = []
    opened: list[int] = []
    for index, item in enumerate(items):
        if item[0] == "[":
            # `[/w` is the bracket itself, and `[1]/m` a word that holds its own pair.
            word = item.lstrip("[")
            count = len(item) - len(word) - (word[:1] == "/" and word[1:2] != "/")
            opened += [index] * (0 if "]" in word.partition("/")[0] else count)
        if "]" in item and len(item) < 1000 and (match := _CLOSERS.fullmatch(item)):
            items[index] = match[1]
            for type_ in match[2].replace("/", "").split("]")[1:]:
                if not opened:
                    fault = f"{quote(item)} closes a compound that no [ opened"
                    raise source.error(number, f"{fault}. Add the [ or remove the ]")
                start = opened.pop()
                items[start] = items[start][1:]
                spans.append(Span(start, index + 1, type_))
    if opened:
        source.log.add("bracket", "lines with a [ that never closes, kept in its word", number)
    return spans
