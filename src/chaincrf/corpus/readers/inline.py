"""One sentence a line: segmented text, and `word/TAG` with the People's Daily forms."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from sys import intern

from chaincrf.corpus.notices import quote
from chaincrf.corpus.readers.cells import sample_lines
from chaincrf.corpus.readers.columns import LAYERS
from chaincrf.corpus.readers.layers import build_sentences
from chaincrf.corpus.readers.markup import LEFT_OVER
from chaincrf.corpus.readers.source import Rows, Source
from chaincrf.corpus.readers.standoff import settle_spans
from chaincrf.corpus.readers.tags import (
    NEARLY_ALL,
    count_known,
    is_bare,
    is_typed_or_outside,
    may_be_pos,
    share,
)
from chaincrf.corpus.readers.words import is_too_long
from chaincrf.corpus.sentence import QUESTION_MARKS, UNKNOWN, Sentence, entities_at, unknown_pos
from chaincrf.errors import argument
from chaincrf.tags.schemes import Span
from chaincrf.text.tokens import count_unspaced

LINE_ID = re.compile(r"[0-9]{8}-[0-9]{2}-[0-9]{3}-[0-9]{3}(?:/m)?")
LINE_NUMBER = re.compile(r"\s*([0-9]{1,9})[.:、)]?[ \t\u3000]+(?=\S)")

_DATA = re.compile(r"""[\[{(]["'][^"']*["'][,:]|\[[0-9]+, ?[0-9]+[],]""")
_MARKS = "/|_#("  # the last two are how the Stanford and CKIP taggers write Chinese
_ITEM = re.compile("[^ \t\u3000]+")
_PINYIN = re.compile(r"(?<=[^\0-\x7f])\{(?:[a-zü]+[1-5])+\}")
_TAG = r"(?:[A-Za-z]\w{0,9}|[?？])"
_CLOSERS = re.compile(rf"(.+/{_TAG})((?:\]/?{_TAG}){{1,9}})")
_SPAN_TAG_LAST = re.compile(r"(.+)_([BIMELSU]_[^_]+)")
_NAME_TAG = re.compile("(nr)[fgj12]?|(ns)f?|(nt)[a-z]{0,2}|(nz)")  # later editions have finer tags
_LOWER_POS = re.compile("[a-z]{1,2}")


def tag_separator(lines: Sequence[str]) -> str | None:
    """The mark, such as `/`, if most items are a word, that mark and a tag."""
    items = Counter(item for line in lines for item in _ITEM.findall(line))
    shares = {mark: share(items, partial(_is_tagged, mark=mark)) for mark in _MARKS}
    return next((mark for mark in _MARKS if shares[mark] == max(shares.values()) > 0.5), None)


def _is_tagged(item: str, mark: str) -> bool:
    word, _, tag = item.rpartition(mark)
    if mark == "_" and word in list("BIMELSU"):  # the tag B_PER, in a column of its own
        return False
    if len(tag) > 40 or "{" in word or (mark == "(" and not tag.endswith(")")):
        return False
    is_plain = tag.isascii() or tag in QUESTION_MARKS
    return bool(word and tag) and (is_plain or mark not in word) and not tag.isdecimal()


def refuse_unsegmented(lines: Sequence[str], source: Source) -> None:
    """Raise if the file is plainly not segmented text, though any text splits at its spaces."""
    items = Counter(item for line in lines for item in line.split())
    bare = Counter({item: n for item, n in items.items() if is_bare(item) and item.isupper()})
    if share(items, is_typed_or_outside) > 0.15 or (
        len(bare) > 1 and 3 * bare.total() > items.total()
    ):
        problem = "the file holds tags, but not in regular columns. Give a token and its tag a line"
    elif 10 * sum(bool(LEFT_OVER.search(x) or _DATA.search(x)) for x in lines) > len(lines):
        problem = "the file holds markup or data of an unknown kind. Export it as CoNLL or JSON"
    elif share(items, lambda item: item[-1] in "/|") > 0.3:
        problem = "the words seem to be set apart by / or |. Put spaces in their place"
    elif (
        share(items, lambda x: is_too_long(x, 5) or x[200:]) > 0.25
        or items.total() == len(lines) > 1
    ):
        problem = "this is raw text or a word list, with no labels and no spaces between words"
    else:
        return
    raise source.error(
        None,
        f"{problem}. If its words really are set apart by spaces, pass "
        f"{argument('format', 'segmented')}",
    )


def are_numbered(lines: Sequence[str]) -> bool:
    """Whether the lines start with numbers that count up."""
    numbers = [int(match[1]) if (match := LINE_NUMBER.match(line)) else -9 for line in lines]
    return len(lines) > 2 and sum(a + 1 == b for a, b in pairwise(numbers)) >= 0.9 * (
        len(lines) - 1
    )


def _items_by_line(source: Source) -> Iterator[tuple[int, list[str]]]:
    numbered = are_numbered(sample_lines(source))
    for number, line in source.lines():
        if numbered and (match := LINE_NUMBER.match(line)):
            source.log.add("line-id", "line numbers, which were dropped", number)
            line = line[match.end() :]
        items = _ITEM.findall(line) if line.strip() else []
        if len(items) == 1 and "\xa0" in line.strip() and count_unspaced(line) > 1:
            source.log.add("space", "lines whose words are set apart by no-break spaces", number)
            items = list(filter(None, items[0].split("\xa0")))
        if items and LINE_ID.fullmatch(items[0]):
            source.log.add("line-id", "People's Daily line ids, which were dropped", number)
            items = items[1:]
            if "{" in line and _PINYIN.search(line):
                source.log.add(
                    "pinyin", "lines whose readings, as in 的{de5}, were dropped", number
                )
                items = [_PINYIN.sub("", item) for item in items]
        yield number, items


def read_segmented(source: Source) -> list[Sentence]:
    rows = Rows(are_words=True)
    for number, items in _items_by_line(source):
        if items:
            rows.starts.append(len(rows.tokens))
            rows.tokens += map(intern, items)
            rows.lines.extend([number] * len(items))
    return build_sentences(rows, source)


def read_tagged(source: Source, mark: str) -> list[Sentence]:
    asked = source.options.columns
    tags: list[str] = []
    rows = Rows(layers={next((x for x in LAYERS if x in asked), "tag"): tags}, are_words=True)
    compounds: dict[int, list[Span]] = {}
    vertical = _has_a_word_a_line(source.text)
    inside = False
    for number, items in _items_by_line(source):
        if items and items[0] == "#":
            source.log.add("comment", "comment lines, which were skipped", number)
            continue
        # jieba writes a space in the text as ` /x`, which leaves a tag with no word.
        kept = [x for x in items if not x.startswith(mark) or mark in x[1:] or x == mark]
        if len(kept) < len(items):
            source.log.add("space", "lines with a tagged space, which was dropped", number)
            items = kept
        if items and not (vertical and inside):
            rows.starts.append(len(rows.tokens))
        inside = bool(items)
        if mark == "/" and (spans := _open_compounds(items, number, source)):
            compounds[len(rows.starts) - 1] = spans
        for item in items:
            word, tag = _split_item(item, mark, number, source)
            rows.tokens.append(intern(word))
            tags.append(intern(tag))
            rows.lines.append(number)
    if share(count_known(tags), is_typed_or_outside) > NEARLY_ALL:
        _split_off_pos(rows, mark, source)
    sentences = build_sentences(rows, source)
    if not compounds or source.found_scheme or vertical:
        return sentences
    source.log.add(
        "compounds",
        "the entities are the words and bracketed compounds tagged nr, ns, nt or nz",
    )
    return [_with_names(x, compounds.get(i, []), source) for i, x in enumerate(sentences)]


def _split_off_pos(rows: Rows, mark: str, source: Source) -> None:
    """Move POS tags from the tokens to a layer, if items are `word|POS|tag` as spaCy writes."""
    words = Counter(rows.tokens)
    if share(words, lambda x: mark in x[1:] and may_be_pos(x.rpartition(mark)[2])) > 0.8:
        pairs = zip(rows.tokens, rows.lines, strict=True)
        parts = [_split_item(token, mark, line, source) for token, line in pairs]
        rows.tokens, rows.layers["pos"] = [x for x, _ in parts], [x for _, x in parts]


def _has_a_word_a_line(text: str) -> bool:
    """Whether nearly every line has one item, and blank lines end the sentences."""
    crowded = len(re.findall(r"\S[ \t\u3000]+\S.*", text))
    return 20 * crowded < text.count("\n") and bool(re.search(r"\n[ \t]*\n\S", text))


def _split_item(item: str, mark: str, number: int, source: Source) -> tuple[str, str]:
    if mark == "_" and len(item) < 1000 and (match := _SPAN_TAG_LAST.fullmatch(item)):
        return match[1], match[2]
    cut = item.rfind(mark, 1, -1)
    if cut < 0:
        raise source.error(
            number,
            f"{quote(item)} has no tag, where the others are word{mark}TAG. Add one, or pass "
            f"{argument('format', 'segmented')} if the file has no tags",
        )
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


def _with_names(sentence: Sentence, compounds: list[Span], source: Source) -> Sentence:
    spans = []
    for start, stop, tag in compounds:
        # Idioms and numbers are bracketed too. A tag of another tag set is the user's own type.
        if _name_type(tag) or not _LOWER_POS.fullmatch(tag):
            spans.append(Span(start, stop, _name_type(tag) or tag))
        else:
            source.log.add(
                "compounds", "compounds that are no names, such as idioms", sentence.line
            )
    covered = {index for span in spans for index in range(span.start, span.stop)}
    blanks = unknown_pos(sentence.tokens, sentence.pos or ())[1]
    spans += [Span(index, index + 1, UNKNOWN) for index in blanks]
    surname = None
    for index, tag in enumerate(sentence.pos or ()):
        type_ = None if index in covered else _name_type(tag)
        # 江/nr 泽民/nr is one person, and so is 欧阳/nrf 修/nrg.
        if surname and type_ == "nr" and (len(surname) == 1 or tag == "nrg"):
            spans[-1], surname = Span(index - 1, index + 1, "nr"), None
            continue
        if type_:
            spans.append(Span(index, index + 1, type_))
        surname = sentence.tokens[index] if type_ == "nr" else None
    places = entities_at(spans, sentence.offsets)
    entities, unknown = settle_spans(places, sentence.text, source, sentence.line)
    return replace(sentence, entities=entities, unknown=unknown)


def _name_type(tag: str) -> str | None:
    match = _NAME_TAG.fullmatch(tag)
    return match and "".join(filter(None, match.groups()))
