"""Where a span keeps its start, end and type, and what its offsets count."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any
from unicodedata import combining

import regex

from chaincrf.corpus.containers.records import look_up
from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats.counting import WIDTHS, Locator
from chaincrf.corpus.formats.parsed import Annotated, GivenSpan
from chaincrf.corpus.formats.span_fields import FIELD_NAMES, whole_number
from chaincrf.corpus.spec import Spec
from chaincrf.errors import argument
from chaincrf.text.graphemes import SIMPLE
from chaincrf.text.tokens import count_unspaced

# These keys hold the start and the end, as a pair or as an object.
_PLACES = "span offset offsets pos position range index entityindex location charspan"
# The units to try on spans with no quoted text, each with the characters that it counts otherwise.
_UNQUOTED_UNITS = {
    "utf-16": "[\U00010000-\U0010ffff]",
    "crlf-as-one": "\r",
    "composed": "[\u0300-\u036f\u3099\u309a]",
    "graphemes": r"[\p{M}\u200d\p{Emoji_Modifier}\p{Regional_Indicator}]",
}
_UNUSUAL = re.compile(f"[^{SIMPLE}]")
_NO_EDGE = re.compile(r"[\s,;，。、；]")
_ENOUGH_SPANS = 20


def guess_fields(spans: Sequence[tuple[Any, str]]) -> str | None:
    """The `spans` option for these spans, each of which comes with its text."""
    if not spans:
        return "start,end,label"
    spans = [pair for pair in spans if type(pair[0]) is type(spans[0][0])][:200]
    return (_fields_of_objects if isinstance(spans[0][0], dict) else _fields_of_lists)(spans)


def _fields_of_lists(spans: Sequence[tuple[Any, str]]) -> str | None:
    first = spans[0][0]
    fields = ["_"] * len(first)
    numbers = [whole_number(value) is not None for value in first]
    start = next((i for i in range(len(first) - 1) if numbers[i] and numbers[i + 1]), None)
    if start is None:
        return None
    if numbers == [True, True, True, False]:  # doccano with relations puts an id first
        start = 1
    fields[start : start + 2] = "start", "end"
    rest = [i for i, field in enumerate(fields) if field == "_"]
    columns = {i: [(str(x[i]), text) for x, text in spans if i < len(x)] for i in rest}
    rest = [i for i in rest if isinstance(first[i], str | list)] or rest
    named = [i for i in rest if not all(re.fullmatch("T[0-9]+", x) for x, _ in columns[i])] or rest
    if len(named) > 1:
        quoting = {i: sum(x.strip() in text for x, text in columns[i]) for i in reversed(named)}
        if 2 * quoting[quoted := max(quoting, key=quoting.__getitem__)] > len(spans):
            fields[named.pop(named.index(quoted))] = "text"
    if not named:
        return None
    fields[named[0]] = "type"
    return ",".join(fields)


def _fields_of_objects(spans: Sequence[tuple[Any, str]]) -> str | None:
    values = {key: x for span, _ in spans for key, x in span.items() if x is not None}
    places = _first_key(_PLACES, (x for x in values if isinstance(values[x], list | dict)))
    inner = values.get(places or "")
    if isinstance(inner, dict):
        values = {f"{places}.{key}": value for key, value in inner.items()} | values
    found = {field: _first_key(names, values) for field, names in FIELD_NAMES.items()}
    numbers = [key for key, x in values.items() if type(x) is int and "id" not in key.lower()[-2:]]
    if isinstance(inner, list) and not found["start"]:
        if any(look_up(span, f"{places}.3") is not None for span, _ in spans):
            return None
        found |= {"start": f"{places}.1", "end": f"{places}.2"}
    elif found["length"] and not found["end"]:
        found["start"] = found["start"] or _first_key(_PLACES, values)
    elif not found["start"] and len(numbers) == 2:
        found["start"], found["end"] = sorted(numbers, key=values.__getitem__)
    # `entity` is the text only beside another key for the type.
    found["text"] = _first_key(FIELD_NAMES["text"], values.keys() - {found["type"]})
    if not found["type"]:
        strings = [x for x in values if isinstance(values[x], str) and x not in found.values()]
        others = [x for x in strings if not all(str(look_up(a, x)) in text for a, text in spans)]
        found["type"] = others[0] if len(others) == 1 else None
    if not (found["start"] and found["type"] and (found["end"] or found["length"])):
        return None
    found["length"] = None if found["end"] else found["length"]
    return ",".join(f"{field}={key}" for field, key in found.items() if key)


def _first_key(names: str, values: Iterable[str]) -> str | None:
    plain = {key.rpartition(".")[2].strip().lower().replace("_", ""): key for key in values}
    return next((plain[name] for name in names.split() if name in plain), None)


def guess_offsets(texts: list[Annotated], spec: Spec, source: Source) -> str:
    """The unit in which the spans' offsets count, and whether their ends are inclusive."""
    sample = list(islice(((text, span) for text in texts for span in text.spans or ()), 200))
    is_inclusive = spec.format == "bars"
    if sample and not is_inclusive:
        exclusive, inclusive, *by_tokens = (
            sum(_fits(*pair, unit, beyond, source) for pair in sample) / len(sample)
            for unit in ("characters", "tokens")
            for beyond in (0, 1)
        )
        text, span = sample[0]
        is_clear = span.quoted is not None or (len(sample) > 2 and not count_unspaced(text.text))
        could_count_tokens = max(by_tokens) > (0.5 if span.quoted else 0.999)
        could_count_characters = not is_clear or max(exclusive, inclusive) >= 0.5
        if could_count_tokens and not (could_count_characters and spec.named("text")):
            # Spans of one token are common, and only an inclusive end can equal its start.
            if by_tokens[0] == by_tokens[1] and len(sample) < _ENOUGH_SPANS:
                fault = "the spans count tokens, but are too few to show if ends are inclusive"
                choice = " or ".join(argument("offsets", x) for x in ("tokens", "tokens,inclusive"))
                raise source.error(None, f"{fault}. Pass {choice}")
            unit = "tokens" if by_tokens[0] >= by_tokens[1] else "tokens,inclusive"
            source.log.add("offsets", f"the spans were read as {argument('offsets', unit)}")
            return unit
        if is_inclusive := is_clear and exclusive < 0.1 and inclusive > 0.95:
            source.log.add("offsets", "spans whose end was inclusive", text.line)
    return _unit_by_vote(texts, int(is_inclusive), source) + (",inclusive" if is_inclusive else "")


def _fits(text: Annotated, span: GivenSpan, unit: str, beyond: int, source: Source) -> bool:
    """Whether a span, counted in this way, holds its quoted text, or else cuts no word."""
    locator = Locator(text.text, source, unit, text.words)
    start, stop = locator.counted(span.start, span.stop + beyond, unit)
    if span.quoted is None:
        return _likeness(text.text, start, stop, set()) == 0
    return start >= 0 and "".join(text.text[start:stop].split()) == "".join(span.quoted.split())


def _unit_by_vote(texts: list[Annotated], beyond: int, source: Source) -> str:
    """What unquoted spans count, which is code points unless another unit wins by two to one.

    Each span that two units would place differently votes for the place that looks more like an
    entity. One file comes from one tool, so the majority decides for all.
    """
    spans = [(x, span.start, span.stop, span.quoted) for x in texts for span in x.spans or ()]
    unusual = [row for row in spans if row[3] is None and _is_unusual(row[0].text)]
    leads: dict[str, int] = {}
    undecided: dict[int, str] = {}
    for unit, pattern in _UNQUOTED_UNITS.items():
        doubtful = [row for row in unusual if regex.search(pattern, row[0].text[: row[2] + beyond])]
        if not doubtful:
            continue
        ids = set(map(id, doubtful))
        sure = (row for row in spans if id(row) not in ids)
        known = {quoted or x.text[start : stop + beyond] for x, start, stop, quoted in sure}
        votes = Counter[bool]()
        for text, start, stop in ((row[0].text, row[1], row[2] + beyond) for row in doubtful):
            places = Locator(text, source).counted(start, stop, unit), (start, stop)
            other, plain = (_likeness(text, *place, known) for place in places)
            votes[other > plain] += other != plain
        if votes[True] > 2 * votes[False]:
            leads[unit] = votes[True] - votes[False]
        elif votes[False] <= 2 * votes[True]:
            undecided = {row[0].line: WIDTHS[unit][0] for row in doubtful} | undecided
    if leads:
        return max(leads, key=leads.__getitem__)
    for line, name in undecided.items():
        message = f"records read in code points, whose spans are shifted if the tool counted {name}"
        source.log.add("offsets", message, line)
    return "characters"


def _is_unusual(text: str) -> bool:
    return "\r" in text or (not text.isascii() and bool(_UNUSUAL.search(text)))


def _likeness(text: str, start: int, stop: int, known: set[str]) -> int:
    """Score a span as an entity: higher if its text is known and its edges are those of words."""
    if not 0 <= start < stop <= len(text):
        return -5
    faults = sum(bool(_NO_EDGE.match(text, at)) for at in (start, stop - 1))
    for pair in (text[at - 1 : at + 1] for at in (start, stop) if 0 < at < len(text)):
        faults += bool(combining(pair[1])) or (pair.isalnum() and not count_unspaced(pair))
    return (text[start:stop] in known) - faults
