"""The specs of files with a sentence a line: tagged, paired with its tags, or segmented."""

import re
from collections import Counter
from dataclasses import replace
from functools import partial

from chaincrf.corpus.containers.records import partners
from chaincrf.corpus.containers.source import open_source
from chaincrf.corpus.formats import tags
from chaincrf.corpus.formats.inline import items_of, split_item
from chaincrf.corpus.formats.markup import LEFT_OVER
from chaincrf.corpus.formats.tags import share
from chaincrf.corpus.formats.words import is_too_long
from chaincrf.corpus.guess.kinds import PATH, kind_of_lines
from chaincrf.corpus.guess.sample import Sample
from chaincrf.corpus.notices import quote
from chaincrf.corpus.sentence import QUESTION_MARKS
from chaincrf.corpus.spec import BLANK, ROW, Spec
from chaincrf.errors import argument
from chaincrf.text.tokens import count_unspaced, is_unspaced

_TAG_EVIDENCE = (None, "unknown", "span")  # the weakest first
_RARE_MARKS = ":~^-@=\\／"  # Only a known tag after one of these makes it a mark.
_MARKS = "/|_#(" + _RARE_MARKS  # The Stanford and CKIP taggers write Chinese with # and (.
_TAG = re.compile(r"[^\s<>{}[\]()]{1,40}(?:\]/?\w+)*|[][(){}<>]")
_DATA = re.compile(r"""[\[{(]["'][^"']*["'][,:]|\[[0-9]+, ?[0-9]+[],]|^```""")
# Letters that touch a bracket or another sign of markup, as no word's do.
_SIGN = r"[][{}<>|=\\【】\u27e6-\u27ef]"
_QUOTE = r"[«»\u3008-\u301b]"  # These may touch a Chinese word, as in a title.
_MARKED = re.compile(
    rf"[^\W\d]{_SIGN}|{_SIGN}[^\W\d]|[A-Za-z]{_QUOTE}|{_QUOTE}[A-Za-z]"
    r"|__|[A-Za-z]/\S*/[A-Za-z]|([*@#])\1\w|[(（][A-Z]{2,} \w"
)
# Addresses, and Weibo's emoticons, such as `[哈哈]`.
_NO_MARKUP = re.compile(r"https?://\S+|(?<!\S)(?:[\[【][^\0-\x7f]+[]】])+(?!\S)")


def guess_paired(sample: Sample) -> Spec | None:
    """The spec of a file of sentences or of their tags, if the other lies beside it."""
    spec, paths = sample.spec, partners(sample.source.name)
    if not paths or (not spec.format and sample.shape.labelled and not sample.holds_only_tags):
        return None
    other = open_source(paths[0], spec.encoding).clean_text()[:20_000].split("\n")
    ours, theirs = (_TAG_EVIDENCE.index(kind_of_lines(x)) for x in (sample.lines, other))
    tokens, labels = "21" if ours > theirs else "12"
    columns = ("token", tokens), (spec.label_role, labels)
    return None if ours == theirs else replace(spec, format="paired", columns=columns)


def guess_tagged(sample: Sample) -> Spec | None:
    spec, lines = sample.spec, sample.lines
    mark = (spec.delimiter or _mark(lines) or "/") if spec.format else _evident_mark(sample)
    if not mark:
        return None
    columns = [("token", "1"), (spec.label_role, "2")]
    # spaCy's converter takes items such as `word|POS|tag`.
    pairs = [pair for line in lines for item in items_of(line) if (pair := split_item(item, mark))]
    words, last = Counter(word for word, _ in pairs), tags.count_known(tag for _, tag in pairs)
    are_spans = share(last, tags.is_typed_or_outside) > tags.NEARLY_ALL
    with_pos = share(words, lambda x: mark in x[1:] and tags.may_be_pos(x.split(mark)[-1]))
    if are_spans and with_pos > 0.8:
        columns[1:] = ("pos", "2"), ("ner", "3")
    if spec.named("token") and spec.label_columns:
        columns = list(spec.columns)
    crowded = sum(len(items_of(line)) > 1 for line in lines)
    is_vertical = 20 * crowded < len(lines) and re.search(r"\n[ \t]*\n\S", sample.source.text)
    end = spec.sentence_end or (BLANK if is_vertical else ROW)
    spec = _with_columns(sample, columns)
    return replace(spec, format="tagged", delimiter=mark, sentence_end=end)


def _evident_mark(sample: Sample) -> str | None:
    """The mark in items such as `word/TAG`, unless those are the cells of a table."""
    lines, shape = sample.lines, sample.shape
    if sample.spec.named("feature") and shape.labelled:
        # Values such as `case_upper` look like word_TAG, but the tokens beside them do not.
        lines = [line.split(shape.delimiter)[0] for line in lines]
    mark = _mark(lines)
    if mark == "|" and 2 * sum(bool(re.search(r"\|\S+ \S+\|", x)) for x in lines) <= len(lines):
        return None
    is_table = shape.labelled and shape.delimiter not in (" ", mark)
    return None if is_table or sample.spec.delimiter not in (None, mark) else mark


def _mark(lines: list[str]) -> str | None:
    """The mark, such as `/`, if most items are a word, that mark and a tag."""
    items = Counter(item for line in lines for item in items_of(line))
    marks = [mark for mark in _MARKS if 2 * "".join(lines).count(mark) > items.total()]
    shares = {mark: share(items, partial(_is_tagged, mark=mark)) for mark in marks}
    return next((mark for mark in marks if shares[mark] == max(shares.values()) > 0.5), None)


def _is_tagged(item: str, mark: str) -> bool:
    word, _, tag = item.rpartition(mark)
    if mark in "_-" and (word in list("BIMELSU") or word.startswith("__")):  # B_PER, or __label__a
        return False
    if "{" in word or (mark == "(" and not tag.endswith(")")) or PATH.fullmatch(item):
        return False
    if mark in _RARE_MARKS:
        return bool(word and (tags.is_known_pos(tag) or tags.is_typed_or_outside(tag)))
    is_plain = tag.isascii() or tag in QUESTION_MARKS or mark not in word
    is_tag = _TAG.fullmatch(tag.removesuffix(")") if mark == "(" else tag) and not tag.isdecimal()
    return bool(word and is_tag and is_plain)


def guess_segmented(sample: Sample) -> Spec:
    """The spec of segmented text. Any text splits at its spaces, so this takes evidence too."""
    if not sample.spec.format:
        if problem := _why_not_segmented(sample.unnumbered):
            message = f"{problem}. If spaces do part its words, say so"
            raise sample.source.refusal(message, format="segmented")
        message = "no tags were found, so the file was read as segmented text"
        sample.source.log.add("format", message)
    return replace(_with_columns(sample, [("token", "1")]), format="segmented")


def _why_not_segmented(lines: list[str]) -> str | None:
    items = Counter(item for line in lines for item in line.split())
    bare = Counter({item: n for item, n in items.items() if tags.is_bare(item) and item.isupper()})
    is_bare = len(bare) > 1 and 3 * bare.total() > items.total()
    pos = share(items, lambda item: item.isalpha() and tags.is_known_pos(item))
    has_pos = pos > 0.45 and items.total() > 9 and any(map(count_unspaced, items))
    if is_bare or has_pos or share(items, tags.is_typed_or_outside) > 0.15:
        return "the file holds tags, but not in regular columns. Give a token and its tag a line"
    plain = (_NO_MARKUP.sub("", line) for line in lines)
    marked = [x for x in plain if LEFT_OVER.search(x) or _DATA.search(x) or _MARKED.search(x)]
    if 10 * len(marked) > len(lines):
        return (
            f"the file holds markup or data of an unknown kind, as in {quote(marked[0])}. Show how "
            f"a span is marked, as in {argument('spans', '[TYPE]TEXT[/TYPE]')}"
        )
    alone = Counter(line.strip() for line in lines if re.fullmatch(r"\s*[!-~]{3,}\s*", line))
    for word, times in alone.most_common(1):
        if times > max(1, len(lines) / 10):
            remedy = f"To skip it, add {argument('sentence_end', word)}"
            return f"the word {quote(word)} fills {times} lines, as a marker would. {remedy}"
    if all(line.strip().count("\t") == 1 and " " in line for line in lines):
        return "each line has a text and one other column, such as a class"
    if share(items, lambda item: item[-1] in "/|") > 0.3:
        return "the words seem to be set apart by / or |. Put spaces in their place"
    # In a spaced script, only punctuation that stands alone shows that a text was tokenised.
    attached, apart = (share(items, re.compile(x).fullmatch) for x in (r"\w{3,}[,.!?]", "[,.!?]"))
    is_raw = attached > apart and not is_unspaced(" ".join(lines[:50]))
    is_uncut = share(items, lambda item: is_too_long(item, 5) or item[200:]) > 0.25
    if is_raw or is_uncut or items.total() == len(lines) > 1:
        return "this is raw text or a word list, with no labels and no marked words"
    return None


def _with_columns(sample: Sample, columns: list[tuple[str, str]]) -> Spec:
    """The spec with these columns, a line's number if it has one, and any named feature."""
    if sample.unnumbered is not sample.lines:
        columns.append(("sentence", "1"))
    columns += [pair for pair in sample.spec.columns if pair[0] == "feature"]
    return replace(sample.spec, columns=tuple(dict.fromkeys(columns)))
