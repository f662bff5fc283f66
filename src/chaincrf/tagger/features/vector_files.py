"""Reads pretrained word or character vectors from word2vec, GloVe and fastText text files."""

import codecs
import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from chaincrf.corpus.notices import Notice, note
from chaincrf.errors import InputError

_MAX_LINE_BYTES = 1 << 20
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive. Unpack it and give the text file inside",
    b"BZh9": "compressed with bzip2. Unpack it first; gzip is read as it is",
    b"\xfd7zXZ": "compressed with xz. Unpack it first; gzip is read as it is",
    b"\xba\x16\x4f\x2f": "a binary fastText model. Give the .vec file that goes with it",
    b"\x93NUMPY": "a binary NumPy array. Give a text file with a token and its numbers a line",
    b"\x80": "a binary pickle, which is never loaded. Save the vectors as word2vec text",
    codecs.BOM_UTF16_LE: "in UTF-16. Save it as UTF-8",
    codecs.BOM_UTF16_BE: "in UTF-16. Save it as UTF-8",
}


@dataclass(frozen=True, eq=False)
class Vectors:
    """`values[i]` is the vector of `tokens[i]`."""

    tokens: list[str]
    values: NDArray[np.float32]

    @property
    def width(self) -> int:
        return int(self.values.shape[1])


def read_vectors(path: Path, first: int, keep: Callable[[str], bool]) -> Vectors:
    """Read a text file with a token and its numbers on each line, gzipped or not.

    The result holds the `first` rows (such files put frequent words first) and every row whose
    token `keep` accepts. The file is streamed, and only those are parsed in full and held.
    """
    promised, width, lines = _layout(path, _lines(path))
    rows: dict[str, NDArray[np.float32]] = {}
    repeated: list[int] = []
    undecodable: list[int] = []
    count = 0
    for count, (number, line) in enumerate(lines, 1):
        raw_token, numbers = _split(path, number, line, width)
        try:
            token = raw_token.decode()
        except UnicodeDecodeError:
            undecodable.append(number)
            continue
        if count > first and not keep(token):
            continue
        if token in rows:
            repeated.append(number)
        else:
            rows[token] = _parse(path, number, numbers)
    # word2vec cuts long tokens in mid-character, so a few bad ones are usual; many are not.
    if len(undecodable) > count / 10:
        raise InputError(
            f"{path}, line {undecodable[0]}: this token and {len(undecodable) - 1} more are not "
            "UTF-8. Convert the file, for example with: iconv -f GB18030 -t UTF-8"
        )
    for places, fault in ((repeated, "came before"), (undecodable, "is not UTF-8")):
        if places:
            message = f"rows that were passed over, as their token {fault}"
            note(Notice("vectors", message, len(places), tuple(places[:5])), str(path))
    if promised is not None and promised != count:
        note(f"the header promises {promised} vectors, but there are {count}", str(path))
    values = np.stack(list(rows.values())) if rows else np.zeros((0, width), np.float32)
    return Vectors(list(rows), values)


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """The numbered lines that are not blank, as bytes, so that only ASCII white space splits."""
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), 1):
                if number == 1:
                    _refuse_other_formats(path, line)
                    line = line.removeprefix(codecs.BOM_UTF8)
                if len(line) >= _MAX_LINE_BYTES - len(codecs.BOM_UTF8):
                    _refuse_binary(path, line)
                    raise InputError(f"{path}, line {number}: a line of over 1 MB is not a vector")
                if line := line.rstrip():
                    yield number, line
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the gzip data is damaged or cut short ({error})") from error
    except OSError as error:
        raise InputError(f"{path}: cannot read the vectors: {error.strerror}") from error


def _refuse_other_formats(path: Path, start: bytes) -> None:
    for magic, description in _NOT_TEXT.items():
        if start.startswith(magic):
            raise InputError(f"{path} is {description}.")
    if start[257:262] == b"ustar" and b"\0" in start:
        raise InputError(f"{path} is a tar archive. Unpack it and give the text file inside.")


def _refuse_binary(path: Path, line: bytes) -> None:
    """Name the true cause where a line that cannot be parsed is not text at all."""
    after_token = line.partition(b" ")[2] or line
    if _CONTROL_BYTES.search(after_token) or "\ufffd" in after_token.decode(errors="replace"):
        raise InputError(
            f"{path} is a binary file, and vectors are read from text. Convert word2vec's binary "
            "format with gensim: KeyedVectors.load_word2vec_format(IN, binary=True)"
            ".save_word2vec_format(OUT)"
        )


def _layout(
    path: Path, lines: Iterator[tuple[int, bytes]]
) -> tuple[int | None, int, Iterator[tuple[int, bytes]]]:
    """The count that a header gives, if there is one, the vectors' width, and their lines."""
    head = list(islice(lines, 2))
    if not head:
        raise InputError(f"{path} holds no vectors: it is empty")
    number, line = head[0]
    fields = line.split()
    if len(fields) == 2 and all(field.isdigit() and len(field) < 19 for field in fields):
        promised, width = map(int, fields)
        if len(head) == 1 or width == 0:
            raise InputError(f"{path} holds no vectors: its header is '{promised} {width}'")
        return promised, width, chain(head[1:], lines)
    width = 0
    while width < len(fields) - 1 and _is_number(fields[-1 - width]):
        width += 1
    if width == 0:
        _refuse_binary(path, line)
        raise InputError(
            f"{path}, line {number}: expected a token and its numbers, apart by spaces, as "
            f"word2vec and GloVe write them; got {line[:60].decode(errors='replace')!r}"
        )
    return None, width, chain(head, lines)


def _split(path: Path, number: int, line: bytes, width: int) -> tuple[bytes, list[bytes]]:
    """Split from the right, since a token may hold spaces, as GloVe's ". . ." does."""
    fields = line.rsplit(None, width)
    if len(fields) == width and line[:1].isspace():
        return line[:1], fields  # The token is itself a space.
    token_parts = fields[0].split()
    if len(fields) > width and not (len(token_parts) > 1 and _is_decimal(token_parts[-1])):
        return fields[0], fields[1:]
    _refuse_binary(path, line)
    raise InputError(
        f"{path}, line {number}: expected a token and {width} numbers, as the first line says, but "
        f"found {len(line.split()) - 1} after the token. Is the file cut short?"
    )


def _parse(path: Path, number: int, fields: list[bytes]) -> NDArray[np.float32]:
    try:
        values = np.array(list(map(float, fields)))
    except ValueError:
        _refuse_binary(path, b" " + b" ".join(fields))
        bad = next(field for field in fields if not _is_number(field))
        raise InputError(
            f"{path}, line {number}: {bad[:30].decode(errors='replace')!r} is not a number"
        ) from None
    if not np.abs(values).max() <= np.finfo(np.float32).max:
        raise InputError(f"{path}, line {number}: the vector holds NaN or an infinite value")
    return values.astype(np.float32)


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _is_decimal(field: bytes) -> bool:
    """Tell one number too many from a phrase such as "windows 7"."""
    return b"." in field and _is_number(field)
