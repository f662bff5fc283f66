"""Where a span keeps its start, end and type, and what its offsets count."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any
from unicodedata import combining

import regex

from chaincrf.corpus.containers.records import look_up
from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats.content import Annotated, GivenSpan
from chaincrf.corpus.formats.counting import WIDTHS, Locator
from chaincrf.corpus.formats.span_fields import FIELD_NAMES, whole_number
from chaincrf.corpus.notices import quote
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
_UNUSUAL = re.compile(f"[^{SIMPLE}]|\r")
_NO_EDGE = re.compile(r"[\s,;，。、；]")
_ENOUGH_SPANS = 20


def guess_fields(spans: Sequence[tuple[Any, str]], spec: Spec, source: Source) -> str:
    """The `spans` option for these spans, each of which comes with its text."""
    if not spans:
        return "start,end,label"
    kind = type(spans[0][0])
    spans = [pair for pair in spans if type(pair[0]) is kind][:200]
    found = _fields_of_lists(spans) if kind is list else _fields_of_objects(spans)
    if found is None:
        example = "_,type,start,end" if kind is list else "start=KEY,end=KEY,type=KEY"
        raise source.error(
            None,
            f"{quote(spans[0][0])} is no span with a start, an end and a type that can be told. "
            f"Name them, as in {argument('spans', example)}; or name another key with "
            f"{argument('columns')}",
        )
    return found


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
    values = {
        k: x
        for span, _ in spans
        if isinstance(span, dict)
        for k, x in span.items()
        if x is not None
    }
    places = _first_key(_PLACES, {k: x for k, x in values.items() if isinstance(x, list | dict)})
    inner = values.get(places or "")
    if isinstance(inner, dict):
        values = {f"{places}.{key}": value for key, value in inner.items()} | values
    found = {field: _first_key(names, values) for field, names in FIELD_NAMES.items()}
    numbers = [key for key, x in values.items() if type(x) is int and "id" not in key.lower()[-2:]]
    if isinstance(inner, list) and not found["start"]:
        found |= {"start": f"{places}.1", "end": f"{places}.2"}
    elif found["length"] and not found["end"]:
        found["start"] = found["start"] or _first_key(_PLACES, values)
    elif not found["start"] and len(numbers) == 2:
        found["start"], found["end"] = sorted(numbers, key=values.__getitem__)
    if found["text"] == found["type"]:  # `entity` is the text only beside another key for the type
        found["text"] = _first_key(
            FIELD_NAMES["text"], {x: 0 for x in values if x != found["type"]}
        )
    if not found["type"]:
        strings = [
            key for key, x in values.items() if isinstance(x, str) and key not in found.values()
        ]
        others = [x for x in strings if not all(str(look_up(a, x)) in text for a, text in spans)]
        found["type"] = others[0] if len(others) == 1 else None
    if not (found["start"] and found["type"] and (found["end"] or found["length"])):
        return None
    found["length"] = None if found["end"] else found["length"]
    return ",".join(f"{field}={key}" for field, key in found.items() if key)


def _first_key(names: str, values: dict[str, Any]) -> str | None:
    plain = {key.rpartition(".")[2].strip().lower().replace("_", ""): key for key in values}
    return next((plain[name] for name in names.split() if name in plain), None)


def guess_offsets(texts: list[Annotated], spec: Spec, source: Source) -> str:
    """The unit in which the spans' offsets count, and whether their ends are inclusive."""
    pairs = ((text, span) for text in texts for span in text.spans or ())
    sample = list(islice(pairs, 200))
    has_text = bool(spec.named("text"))
    end = ",inclusive" if spec.format == "bars" else ""
    if sample and not end:
        fits = {
            x: _share_that_fits(sample, x, source) for x in ("characters", "characters,inclusive")
        }
        is_unlikely = not has_text or max(fits.values()) < 0.5
        if is_unlikely and (unit := _token_unit(sample, texts, source, is_sure=not has_text)):
            source.log.add("offsets", f"the spans were read as {argument('offsets', unit)}")
            return unit
        is_clear = fits["characters"] < 0.1 and fits["characters,inclusive"] > 0.95
        if is_clear and (sample[0][1].quoted or len(sample) > 2):
            source.log.add("offsets", "spans whose end was inclusive", sample[0][0].line)
            end = ",inclusive"
    return _unit_by_vote(texts, int(bool(end)), source) + end


def _share_that_fits(
    sample: list[tuple[Annotated, GivenSpan]], offsets: str, source: Source
) -> float:
    """The share of spans that hold their quoted text, or else cut no word."""
    unit, _, inclusive = offsets.partition(",")
    count = 0
    for text, span in sample:
        locator = Locator(text.text, source, unit, text.words)
        start, stop = locator.counted(span.start, span.stop + bool(inclusive), unit)
        if span.quoted is not None:
            count += start >= 0 and "".join(text.text[start:stop].split()) == "".join(
                span.quoted.split()
            )
        else:
            count += _likeness(text.text, start, stop, set()) == 0
    return count / len(sample)


def _token_unit(
    sample: list[tuple[Annotated, GivenSpan]],
    texts: list[Annotated],
    source: Source,
    *,
    is_sure: bool,
) -> str | None:
    """tokens or tokens,inclusive, if the spans can count tokens."""
    is_quoted = sample[0][1].quoted is not None
    if not (is_sure or is_quoted or (len(sample) > 2 and not count_unspaced(sample[0][0].text))):
        return None
    least = 0.9 if is_quoted else 1
    units = [
        x for x in ("tokens", "tokens,inclusive") if _share_that_fits(sample, x, source) >= least
    ]
    # Spans of one token are common, and their ends would equal their starts if they were inclusive.
    if len(units) == 2 and sum(len(text.spans or ()) for text in texts) < _ENOUGH_SPANS:
        raise source.error(
            None,
            "the spans count tokens, but are too few to show if their ends are inclusive. Pass "
            f"{argument('offsets', 'tokens')} or {argument('offsets', 'tokens,inclusive')}",
        )
    return units[0] if units else None


def _unit_by_vote(texts: list[Annotated], beyond: int, source: Source) -> str:
    """What unquoted spans count, which is code points unless another unit wins by two to one.

    Each span that two units would place differently votes for the place that looks more like an
    entity. One file comes from one tool, so the majority decides for all.
    """
    unusual = [x for x in texts if x.spans and _UNUSUAL.search(x.text)]
    leads: dict[str, int] = {}
    undecided: dict[int, str] = {}
    for unit, characters in _UNQUOTED_UNITS.items() if unusual else ():
        doubtful, pattern = {}, regex.compile(characters)
        for text in unusual:
            if odd := pattern.search(text.text):
                for x in (
                    x
                    for x in text.spans or ()
                    if x.quoted is None and odd.start() < x.stop + beyond
                ):
                    doubtful[id(x)] = text, x.start, x.stop + beyond
        if not doubtful:
            continue
        spans = (
            (text.text, x) for text in texts for x in text.spans or () if id(x) not in doubtful
        )
        known = {x.quoted or text[x.start : x.stop + beyond] for text, x in spans}
        votes = Counter[bool]()
        for text, start, stop in doubtful.values():
            other = Locator(text.text, source).counted(start, stop, unit)
            if lead := _likeness(text.text, *other, known) - _likeness(
                text.text, start, stop, known
            ):
                votes[lead > 0] += 1
        if votes[True] > 2 * votes[False]:
            leads[unit] = votes[True] - votes[False]
        elif votes[False] <= 2 * votes[True]:
            undecided = {text.line: WIDTHS[unit][0] for text, *_ in doubtful.values()} | undecided
    for line, name in () if leads else undecided.items():
        message = f"records read in code points, whose spans are shifted if the tool counted {name}"
        source.log.add("offsets", message, line)
    return max(leads, key=leads.__getitem__, default="characters")


def _likeness(text: str, start: int, stop: int, known: set[str]) -> int:
    """Score a span as an entity: higher if its text is known and its edges are those of words."""
    if not 0 <= start < stop <= len(text):
        return -5
    faults = sum(bool(_NO_EDGE.match(text, at)) for at in (start, stop - 1))
    for pair in (text[at - 1 : at + 1] for at in (start, stop) if 0 < at < len(text)):
        faults += bool(combining(pair[1])) or (pair.isalnum() and not count_unspaced(pair))
    return (text[start:stop] in known) - faults
