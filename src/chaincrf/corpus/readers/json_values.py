"""The records of a JSON or JSON Lines file, each with its line."""

import json
import re
from collections.abc import Iterator
from typing import Any

from chaincrf.corpus.notices import quote
from chaincrf.corpus.readers.source import Source

MAX_DEPTH = 100

_START = re.compile(
    r"""\s*(?:\[\s*)?\{\s*(?:["'][^\n]{0,200}?["']\s*:|\})|\s*\[\s*(?:\[\s*["\[{]|\]\s*$)"""
)
_ARRAY_OF_RECORDS = re.compile(r"\[\s*[\[{\]]")
_SPACE = re.compile(r"[ \t\n]*")
_SURROGATE = re.compile("[\ud800-\udfff]")


def looks_like_json(text: str) -> bool:
    return bool(_START.match(text))


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {quote(key)} comes twice in one object")
            seen.add(key)
    return record


class _Scanner:
    def __init__(self, source: Source) -> None:
        self.source, self.text = source, source.text
        self.at, self.line = 0, 1
        self._decoder = json.JSONDecoder(object_pairs_hook=_unique_keys, strict=False)

    def move(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def peek(self) -> str:
        space = _SPACE.match(self.text, self.at)
        self.move(space.end() if space else self.at)
        return self.text[self.at : self.at + 1]

    def take(self, mark: str) -> bool:
        found = self.peek() == mark
        self.at += found
        return found

    def value(self) -> tuple[int, Any]:
        self.peek()
        line = self.line
        too_deep = f"JSON nested past the limit of {MAX_DEPTH} levels. Flatten the records"
        try:
            value, end = self._decoder.raw_decode(self.text, self.at)
        except json.JSONDecodeError as error:
            # An unfinished line of JSON Lines only shows as a fault on the next one.
            early = error.lineno > line and self.text[self.at + 1 : self.at + 2] != "\n"
            where = "in the record that starts here" if early else f"at column {error.colno}"
            raise self.source.error(
                line if early else error.lineno,
                f"not valid JSON {where}: {error.msg.removesuffix(' at')}. Mend it; JSON has "
                "double quotes, no comments and no comma before a closing bracket",
            ) from None
        except RecursionError:
            raise self.source.error(line, too_deep) from None
        except ValueError as error:
            raise self.source.error(line, f"{error}. Mend the record") from None
        raw = self.text[self.at : end]
        if raw.count("[") + raw.count("{") > MAX_DEPTH and _is_too_deep(value):
            raise self.source.error(line, too_deep)
        if re.search(r"\\u[dD]", raw) and _SURROGATE.search(json.dumps(value, ensure_ascii=False)):
            raise self.source.error(line, "a \\u escape holds half of a surrogate pair. Mend it")
        self.move(end)
        return line, value


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        children = (x.values() if isinstance(x, dict) else x for x in level)
        level = [x for group in children for x in group if isinstance(x, list | dict)]
        if not level:
            return False
    return True


def json_values(source: Source) -> Iterator[tuple[int, Any]]:
    """Every value at the top of the file; for an array of records, each record."""
    scanner = _Scanner(source)
    while scanner.peek():
        if not _ARRAY_OF_RECORDS.match(scanner.text, scanner.at):
            yield scanner.value()
            scanner.take(",")
            continue
        scanner.take("[")
        while not scanner.take("]"):
            yield scanner.value()
            if not scanner.take(",") and scanner.peek() != "]":
                raise source.error(
                    scanner.line,
                    "a comma or the closing ] is missing. Check that the file is whole",
                )
