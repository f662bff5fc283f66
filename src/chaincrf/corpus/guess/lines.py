"""The specs of files with a text a line: segmented, tagged or marked up. And that of XML."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.containers.xml_tree import parse_xml
from chaincrf.corpus.formats.inline import LINE_NUMBER, items_of, split_item
from chaincrf.corpus.formats.markup import HTML_TAGS, LEFT_OVER, TYPE_ATTRIBUTES, unmarked
from chaincrf.corpus.formats.tags import (
    NEARLY_ALL,
    count_known,
    is_bare,
    is_typed_or_outside,
    may_be_pos,
    share,
)
from chaincrf.corpus.formats.words import is_too_long
from chaincrf.corpus.notices import quote
from chaincrf.corpus.roles import LABEL_ROLES, Columns
from chaincrf.corpus.sentence import QUESTION_MARKS
from chaincrf.corpus.spec import BLANK, ROW, Spec
from chaincrf.errors import InputError, argument
from chaincrf.text.tokens import is_unspaced

_BRACKETS = (
    ("<", ">"),
    ("[", "]"),
    ("{", "}"),
    ("(", ")"),
    ("【", "】"),
    ("[[", "]]"),
    ("{{", "}}"),
)
TEMPLATES = (
    *(f"{left}TYPE{right}TEXT{left}/TYPE{right}" for left, right in reversed(_BRACKETS)),
    "{{TYPE:TEXT}}",  # BosonNLP
    '<... TYPE="TYPE"...>TEXT</...>',  # MUC
    '<... type="TYPE"...>TEXT</...>',
    '<... label="TYPE"...>TEXT</...>',
    '<category="TYPE">TEXT</category>',  # NCBI
    "<START:TYPE> TEXT <END>",  # OpenNLP
    "[@TEXT#TYPE*]",  # YEDDA
    "[$TEXT#TYPE*]",
    "[TEXT](TYPE)",  # Rasa
    "[TYPE : TEXT]",  # MASSIVE
    "[TEXT]TYPE",  # what `text` is written as
    "[TYPE TEXT]",
)

_MARKS = "/|_#("  # the last two are how the Stanford and CKIP taggers write Chinese
_TAG = re.compile(r"[^\s<>{}[\]()]{1,40}(?:\]/?\w+)*|[][(){}<>]")
_DATA = re.compile(r"""[\[{(]["'][^"']*["'][,:]|\[[0-9]+, ?[0-9]+[],]""")
# Letters that touch a bracket or another sign of markup, as no word's do.
_MARKED = re.compile(r"[A-Za-z][][{}<>|=\\⟦⟧]|[][{}<>|=\\⟦⟧][A-Za-z]|__|[A-Za-z]/\S*/[A-Za-z]")
_NOT_FIELDS = re.compile("(?i)text|id|offset|start|end|tokens?|w|annotations?|infon|head|body|p")


def tag_separator(lines: Sequence[str]) -> str | None:
    """The mark, such as `/`, if most items are a word, that mark and a tag."""
    items = Counter(item for line in lines for item in items_of(line))
    marks = [mark for mark in _MARKS if 2 * "".join(lines).count(mark) > items.total()]
    shares = {mark: share(items, partial(_is_tagged, mark=mark)) for mark in marks}
    return next((mark for mark in marks if shares[mark] == max(shares.values()) > 0.5), None)


def _is_tagged(item: str, mark: str) -> bool:
    word, _, tag = item.rpartition(mark)
    if mark == "_" and (word in list("BIMELSU") or word.startswith("__")):  # B_PER, or __label__a
        return False
    if "{" in word or (mark == "(" and not tag.endswith(")")) or re.search(r"/.*/\w+\.\w", item):
        return False
    is_plain = tag.isascii() or tag in QUESTION_MARKS or mark not in word
    is_tag = _TAG.fullmatch(tag.removesuffix(")") if mark == "(" else tag) and not tag.isdecimal()
    return bool(word and is_tag and is_plain)


def guess_tagged(source: Source, spec: Spec, lines: Sequence[str], mark: str) -> Spec:
    pairs = [pair for line in lines for item in items_of(line) if (pair := split_item(item, mark))]
    role = next((role for role in LABEL_ROLES if spec.named(role)), "tag")
    columns: Columns = ("token", "1"), (role, "2")
    # spaCy's converter takes items such as `word|POS|tag`.
    if share(count_known(tag for _, tag in pairs), is_typed_or_outside) > NEARLY_ALL:
        words = Counter(word for word, _ in pairs)
        if share(words, lambda x: mark in x[1:] and may_be_pos(x.rpartition(mark)[2])) > 0.8:
            columns = ("token", "1"), ("pos", "2"), ("ner" if role == "ner" else "tag", "3")
    if spec.named("token") and spec.label_columns:
        columns = spec.columns
    crowded = sum(len(items_of(line)) > 1 for line in lines)
    is_vertical = 20 * crowded < len(lines) and re.search(r"\n[ \t]*\n\S", source.text)
    return replace(
        spec,
        format="tagged",
        delimiter=mark,
        columns=columns
        + _line_numbers(lines)
        + tuple(("feature", x) for x in spec.named("feature")),
        sentence_end=spec.sentence_end or (BLANK if is_vertical else ROW),
    )


def guess_segmented(source: Source, spec: Spec, lines: Sequence[str]) -> Spec:
    """The spec of segmented text. Any text splits at its spaces, so this takes evidence too."""
    if spec.format is None:
        if problem := _why_not_segmented(without_numbers(lines)):
            remedy = f"If spaces do part its words, pass {argument('format', 'segmented')}"
            raise source.error(None, f"{problem}. {remedy}")
        source.log.add("format", "no tags were found, so the file was read as segmented text")
    features = tuple(("feature", column) for column in spec.named("feature"))
    return replace(
        spec, format="segmented", columns=(("token", "1"), *_line_numbers(lines), *features)
    )


def _why_not_segmented(lines: Sequence[str]) -> str | None:
    items = Counter(item for line in lines for item in line.split())
    bare = Counter({item: n for item, n in items.items() if is_bare(item) and item.isupper()})
    plain = [re.sub(r"https?://\S+", "", line) for line in lines]
    marked = [x for x in plain if LEFT_OVER.search(x) or _DATA.search(x) or _MARKED.search(x)]
    alone = Counter(line.strip() for line in lines if re.fullmatch(r"\s*[!-~]{3,}\s*", line))
    if share(items, is_typed_or_outside) > 0.15 or (
        len(bare) > 1 and 3 * bare.total() > items.total()
    ):
        return "the file holds tags, but not in regular columns. Give a token and its tag a line"
    if 10 * len(marked) > len(lines):
        return (
            f"the file holds markup or data of an unknown kind, as in {quote(marked[0])}. Show how "
            f"a span is marked, as in {argument('spans', '[TYPE]TEXT[/TYPE]')}"
        )
    for word, times in alone.most_common(1):
        if times > 1 and 10 * times > len(lines):
            return f"the word {quote(word)} fills {times} lines, so it seems to be a marker"
    if all(line.strip().count("\t") == 1 and " " in line for line in lines):
        return "each line has a text and one other column, such as a class"
    if share(items, lambda item: item[-1] in "/|") > 0.3:
        return "the words seem to be set apart by / or |. Put spaces in their place"
    # In a spaced script, only punctuation that stands alone shows that a text was tokenised.
    attached = share(items, re.compile(r"\w{3,}[,.!?]").fullmatch)
    is_raw = not is_unspaced(" ".join(lines[:50])) and attached > share(
        items, set(",.!?").__contains__
    )
    if (
        is_raw
        or share(items, lambda x: is_too_long(x, 5) or x[200:]) > 0.25
        or items.total() == len(lines) > 1
    ):
        return "this is raw text or a word list, with no labels and no marked words"
    return None


def without_numbers(lines: Sequence[str]) -> Sequence[str]:
    """The lines, less the number that starts each of them, if those count up."""
    numbers = [int(match[1]) if (match := LINE_NUMBER.match(line)) else -9 for line in lines]
    if len(lines) > 2 and sum(a + 1 == b for a, b in pairwise(numbers)) >= 0.9 * (len(lines) - 1):
        return [LINE_NUMBER.sub("", line, 1) for line in lines]
    return lines


def _line_numbers(lines: Sequence[str]) -> Columns:
    return () if without_numbers(lines) is lines else (("sentence", "1"),)


def markup_template(lines: Sequence[str]) -> str | None:
    """The template that marks the most lines, if they are too many to be chance."""
    counts = Counter[str]()
    for template in TEMPLATES:
        for text, spans in (unmarked(line, template) for line in lines if template[0] in line):
            # In `[中央/n 电台/n]NT` the brackets join tagged words.
            counts[template] += any(
                template[1:5] != "TEXT" or "/" not in text[x.start : x.stop] for x in spans
            )
    return next((x for x, times in counts.most_common(1) if 20 * times > len(lines)), None)


def looks_like_xml(lines: Sequence[str]) -> bool:
    """Whether the file is declared as XML, or one element wraps the file or each marked line."""
    if re.match(
        r"\s*<(?:\?xml|!doctype|html)|\s*<[\w.:-]+(?: [^<>]*)?>\s*$", lines[0], re.IGNORECASE
    ):
        return "</" in "".join(lines) or lines[0].lstrip()[1] in "?!"
    wrapped = [re.fullmatch(r"\s*<([\w.:-]+)(?: [^<>]*)?>(.*)</\1>\s*", line) for line in lines]
    names = {match and match[1] for match in wrapped}
    whole = [x for x in wrapped if x and (f"<{x[1]}>" not in x[2] and "</" in x[2])]
    is_record = len(lines) > 1 or any(re.match(r"\s*<[\w.:-]+>\s*<", x[2]) for x in whole)
    return is_record and bool(whole) and len(names) == 1 and None not in names


def guess_xml(source: Source, spec: Spec) -> Spec:
    """The spec of XML whose records are texts, with an element around each entity or field."""
    if spec.named("text"):
        return spec
    root = parse_xml(source)[0]
    holders = [x for x in root.iter() if any(len(child) == 0 and child.text for child in x)]
    name = next((name for name, _ in Counter(x.tag for x in holders).most_common(1)), "_")
    records = list(root.iter(name))
    fields = [child for record in records for child in record]
    odd = [x for x in fields if _NOT_FIELDS.fullmatch(x.tag) or not "".join(x.itertext()).strip()]
    size = sum(len("".join("".join(x.itertext()).split())) for x in records)
    is_whole = size >= 0.8 * len("".join("".join(root.itertext()).split()))
    odd += [x for x in fields if x.attrib and x.attrib.keys().isdisjoint(TYPE_ATTRIBUTES)]
    odd += [x for x in fields if HTML_TAGS.fullmatch(x.tag) and x.tag != "title"]
    if name == "_" or not is_whole or 20 * len(odd) > len(fields) or root[0].tag.lower() == "html":
        raise unknown_xml(source, "sentence" if name == "_" else name)
    return replace(spec, format="xml", columns=(("text", name),))


def unknown_xml(source: Source, likeliest: str) -> InputError:
    return source.error(
        None,
        "this XML or HTML does not plainly hold texts with an element around each entity. If it "
        f"does, name the element of a text, as in {argument('format', 'xml')} "
        f"{argument('columns', f'text={likeliest}')}; or else export CoNLL or JSON",
    )
