"""The values of a JSON or JSON Lines file, each with its line, and the lists in CSV cells."""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.notices import quote

LIST = re.compile(r"""\s*(?:\[\s*(?:[-\d'"([{].*)?\]|\{\s*['"].*\})\s*""", re.DOTALL)
"""A cell that holds a list or an object, as JSON or Python writes it."""

_START = re.compile(
    r"""\s*(?:\[\s*)?\{\s*(?:["'][^\n]{0,200}?["']\s*:|\})|\s*\[\s*(?:\[\s*["\[{]|\]\s*$)"""
)
# The brackets around an array of records are passed over, so that each record has its own line.
_BETWEEN = re.compile(r"(?:[\s,\]]|\[(?=\s*[\[{\]]))*")
_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?[0-9]+"""
# NumPy prints no commas, and Python would join the strings into one.
_ARRAY = re.compile(rf"\[\s*(?:{_ITEM})(?:\s+(?:{_ITEM}|\.\.\.))+\s*\]")


def looks_like_json(text: str) -> bool:
    return bool(_START.match(text))


def json_values(source: Source, *, breaks: bool = False) -> Iterator[tuple[int, Any]]:
    """The records. With `breaks`, an empty one comes wherever an array of records opens."""
    decoder = json.JSONDecoder(object_pairs_hook=unique_keys, strict=False)
    text, start, end, line, unclosed = source.text, 0, 0, 1, 0
    may_be_halved = "\\u" in text
    while between := _BETWEEN.match(text, end):
        line += text.count("\n", start, between.end())
        if between[0] != "\n":
            unclosed += between[0].count("[") - between[0].count("]")
            if breaks and "[" in between[0]:
                yield line, {}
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
        if may_be_halved and _ESCAPED_SURROGATE.search(text, start, end):
            _refuse_surrogates(value, source, line)
        yield line, value
    if unclosed:
        raise source.error(line, "a [ or the closing ] is missing. Check that the file is whole")


def list_in_cell(cell: str, source: Source, line: int) -> Any:
    cell = cell.strip() or "[]"
    try:
        if _ARRAY.fullmatch(cell):
            cell = f"[{', '.join(re.findall(rf'{_ITEM}|[.]{{3}}', cell))}]"
        try:
            value = json.loads(cell)
        except ValueError:
            value = json.loads(json.dumps(ast.literal_eval(cell)))
    except (ValueError, SyntaxError, TypeError, MemoryError):
        fault = f"the cell {quote(cell)} is not a whole list in JSON or Python"
        raise source.error(line, f"{fault}. Save the table as JSON Lines") from None
    if _ESCAPED_SURROGATE.search(cell):
        _refuse_surrogates(value, source, line)
    return value


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {quote(key)} comes twice in one object")
    return record


def _refuse_surrogates(value: Any, source: Source, line: int) -> None:
    if _SURROGATE.search(json.dumps(value, ensure_ascii=False)):
        raise source.error(line, "a \\u escape holds half of a surrogate pair. Mend it")
