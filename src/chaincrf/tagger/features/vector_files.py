"""Reading pretrained word or character vectors from word2vec, GloVe and fastText text files."""

import codecs
import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import chain, takewhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from chaincrf.corpus.notices import error_at, note
from chaincrf.errors import InputError

_MAX_LINE_BYTES = 1 << 20
_HEADER = re.compile(rb"\s*(\d{1,18})\s+(\d{1,18})")
_NUMBER = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+|nan|inf)(e[-+]?\d+)?", re.IGNORECASE)
_ONE_NUMBER_MORE = re.compile(rb"\S\s+[-+]?\d*\.\d[-+\deE]*$")  # and not a phrase like "windows 7"


def read_vectors(
    path: Path, first: int, keep: Callable[[str], bool]
) -> dict[str, NDArray[np.float32]]:
    """Read a text file with a token and its numbers on each line, gzipped or not.

    The result holds the `first` rows (such files put frequent words first) and every row whose
    token `keep` accepts. The file is streamed, and only those rows are parsed in full and held.
    """
    lines = _lines(path)
    start, head = next(lines, (1, b""))
    if header := _HEADER.fullmatch(head):
        width = int(header[2])
    else:
        width = len([*takewhile(_NUMBER.fullmatch, head.split()[:0:-1])])
        lines = chain([(start, head)], lines)
    vectors: dict[str, NDArray[np.float32]] = {}
    count = undecodable = 0
    for count, (number, line) in enumerate(lines, 1):
        try:
            raw_token, numbers = _split(line, width)
            token = raw_token.decode()
            if (count <= first or keep(token)) and token not in vectors:
                vectors[token] = _parse(numbers)
        except UnicodeDecodeError:
            undecodable += 1
        except ValueError:
            raise _refusal(
                path, number, f"not a token and {width or 'its'} finite numbers"
            ) from None
    # word2vec cuts long tokens in mid-character, so a few bad ones are usual. Many are not.
    if not count or 10 * undecodable > count:
        raise _refusal(path, None, f"only {count - undecodable} of {count} rows can be read")
    if header and int(header[1]) != count:
        note(f"the header promises {int(header[1])} vectors, but there are {count}", str(path))
    return vectors


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """The numbered lines that are not blank, as bytes, so that only ASCII white space splits."""
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), 1):
                # A tar archive's header would otherwise pass for part of the first token.
                if len(line) == _MAX_LINE_BYTES or (number == 1 and b"\0" in line):
                    raise _refusal(path, number, "not a line of text")
                if line := (line.removeprefix(codecs.BOM_UTF8) if number == 1 else line).rstrip():
                    yield number, line
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot read the vectors: {cause}") from error


def _split(line: bytes, width: int) -> tuple[bytes, list[bytes]]:
    """Split from the right, since a token may hold spaces, as GloVe's ". . ." does."""
    fields = line.rsplit(None, width)
    if len(fields) == width and line[:1].isspace():
        return line[:1], fields  # The token is itself a space.
    if not 0 < width < len(fields) or _ONE_NUMBER_MORE.search(fields[0]):
        raise ValueError
    return fields[0], fields[1:]


def _parse(fields: list[bytes]) -> NDArray[np.float32]:
    values = np.array(list(map(float, fields)))
    if not np.abs(values).max() <= np.finfo(np.float32).max:
        raise ValueError
    return values.astype(np.float32)


def _refusal(path: Path, line: int | None, fault: str) -> InputError:
    remedy = "Give vectors as UTF-8 text, plain or gzipped, with a token and its numbers a line"
    return error_at(str(path), line, f"{fault}. {remedy}")
