"""The records of a JSON or JSON Lines file, each with its line."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from chaincrf.corpus.notices import quote
from chaincrf.corpus.readers.source import Source

_START = re.compile(
    r"""\s*(?:\[\s*)?\{\s*(?:["'][^\n]{0,200}?["']\s*:|\})|\s*\[\s*(?:\[\s*["\[{]|\]\s*$)"""
)
# The brackets around an array of records are passed over, so that each record has its own line.
_BETWEEN = re.compile(r"(?:[\s,\]]|\[(?=\s*[\[{\]]))*")
_SURROGATE = re.compile("[\ud800-\udfff]")


def looks_like_json(text: str) -> bool:
    return bool(_START.match(text))


def looks_like_strings(text: str) -> bool:
    """Whether the text starts as a JSON list of strings does."""
    return bool(re.match(r'\s*\[\s*"', text))


def json_values(source: Source) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder(object_pairs_hook=unique_keys, strict=False)
    text, start, end, line, unclosed = source.text, 0, 0, 1, 0
    while between := _BETWEEN.match(text, end):
        unclosed += between[0].count("[") - between[0].count("]")
        line += text.count("\n", start, between.end())
        if (start := between.end()) == len(text):
            break
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # An unfinished line of JSON Lines only shows as a fault on the next one.
            early = error.lineno > line and text[start + 1 : start + 2] != "\n"
            where = "in the record that starts here" if early else f"at column {error.colno}"
            raise source.error(
                line if early else error.lineno,
                f"not valid JSON {where}: {error.msg.removesuffix(' at')}. Mend it; JSON has "
                "double quotes, no comments and no comma before a closing bracket",
            ) from None
        except (ValueError, RecursionError) as error:
            raise source.error(line, f"{error}. Mend the record") from None
        if "\\ud" in text[start:end].lower():
            refuse_surrogates(value, source, line)
        yield line, value
    if unclosed:
        raise source.error(line, "a [ or the closing ] is missing. Check that the file is whole")


def refuse_surrogates(value: Any, source: Source, line: int) -> None:
    if _SURROGATE.search(json.dumps(value, ensure_ascii=False, default=str)):
        raise source.error(line, "a \\u escape holds half of a surrogate pair. Mend it")


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {quote(key)} comes twice in one object")
    return record
