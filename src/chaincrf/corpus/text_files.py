"""From bytes to text: gzip, zip, byte-order marks and encodings."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import IO, NamedTuple

from chaincrf.corpus.archives import ZIP_MARKS, only_file
from chaincrf.corpus.legacy_encodings import guess_legacy_encoding
from chaincrf.corpus.notices import error_at, note
from chaincrf.errors import InputError

MAX_LINE = 1_000_000  # characters in a line, or in a JSON record's text
TOO_LONG = f"the line is longer than the limit of {MAX_LINE:,} characters. Break it into sentences"
MAX_BYTES = 2**30  # a corpus is held in memory; this also stops a zip or gzip bomb

_BLOCK = 2**18
# UTF-32 comes first: its little-endian mark starts with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
    (b"\x84\x31\x95\x33", "gb18030"),
)
_NOT_TEXT = {
    rb"PK\x03\x04": "a zip archive or an Office file. Unpack it, or save it as text or CSV",
    rb"\xd0\xcf\x11\xe0": "an Office file. Save it as text or CSV",
    rb"BZh\d1AY&SY|\xfd7zXZ\x00|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": "compressed. Unpack it",
    rb"PAR1\x15|ARROW1\x00": "a Parquet or Arrow table. Export it as JSON Lines",
    rb"%PDF-": "a PDF file. Give plain text",
    rb"(?s:.{257})ustar[\x00 ]": "a tar archive. Unpack it",
    rb"version https://git-lfs": "a Git LFS pointer. Get the real file with: git lfs pull",
}


class Decoded(NamedTuple):
    text: str
    encoding: str
    guess: str | None = None  # what to tell the user, if the encoding was guessed


def load(path: str, encoding: str | None = None) -> Decoded:
    """The text of a file, with its line ends as they are and no byte-order mark."""
    try:
        with open(path, "rb") as stream:
            data = _read_within_limits(stream, path)
    except OSError as error:
        raise error_at(path, None, f"{error.strerror or error}. Check the path") from None
    if data.startswith(ZIP_MARKS):
        with only_file(data, path) as packed:
            data = _read_within_limits(packed, path)
    guess = None
    encoding = _choose(data, encoding, path)
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        line = _line_of(data[: error.start].decode(encoding or "utf-8", "replace"))
        if encoding:
            raise error_at(path, line, _bad_bytes(error, encoding)) from None
        encoding, guess = guess_legacy_encoding(data, path, line)
        text = data.decode(encoding)
    if "\0" in text:
        raise error_at(
            path,
            _line_of(text[: text.index("\0")]),
            "a NUL character, so this is not text or is damaged. Remove it, or name the "
            "encoding with --encoding",
        )
    return Decoded(text.removeprefix("\ufeff"), encoding or "utf-8", guess)


def stream_blocks(stream: IO[bytes], name: str, encoding: str | None = None) -> Iterator[list[str]]:
    """Lines without their ends, in constant memory: each list holds those that one read brought.

    So a file comes in large batches, and a terminal line by line. The encoding is settled by the
    first read, and a guess gives a note.
    """
    blocks = _blocks(stream, name)
    head = next(blocks, b"")
    encoding = _choose(head, encoding, name) or _guess_from_head(head, name)
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), True)
    number, rest, fresh = 0, "", True
    for block in chain([head], blocks, [b""]):
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(encoding, "replace")
            raise error_at(name, number + _line_of(before), _bad_bytes(error, encoding)) from None
        except UnicodeError as error:
            raise error_at(name, 1, f"{error}. Name the byte order, as in utf-16-le") from None
        if fresh and text:
            text, fresh = text.removeprefix("\ufeff"), False
        *lines, rest = (rest + text).split("\n")
        for offset, line in enumerate([*lines, rest], 1):
            if len(line) > MAX_LINE:
                raise error_at(name, number + offset, TOO_LONG)
        number += len(lines)
        if lines:
            yield lines
    if rest:
        yield [rest]


def unify_line_ends(text: str) -> str:
    # CR CR LF is what a second conversion to Windows line ends leaves: one line end, not two.
    if "\r" not in text:
        return text
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _guess_from_head(head: bytes, name: str) -> str:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError as error:
        # The read may have stopped inside a character, but not after a line end.
        whole = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
        line = 1 + head.count(b"\n", 0, error.start)
        encoding, notice = guess_legacy_encoding(
            whole if len(whole) > error.start else head, name, line
        )
        note(notice, name)
        return encoding
    return "utf-8"


class _Rejoined(io.RawIOBase):
    """A stream with the bytes that were already taken from it put back in front."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def read(self, size: int = -1) -> bytes:
        return self._head.read(size) or self._rest.read(size)


def _blocks(stream: IO[bytes], name: str) -> Iterator[bytes]:
    # read1 gives what has arrived, where read would wait for a whole block.
    read = getattr(stream, "read1", stream.read)
    block = read(_BLOCK)
    if block.startswith(b"\x1f\x8b"):
        read = gzip.GzipFile(fileobj=_Rejoined(block, stream), mode="rb").read1
        block = b""
    try:
        while block := block or read(_BLOCK):
            yield block
            block = b""
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise error_at(
            name, None, f"the gzip data is damaged or cut short ({error}). Get the file again"
        ) from None


def _read_within_limits(stream: IO[bytes], name: str) -> bytes:
    blocks: list[bytes] = []
    size = unbroken = 0
    for block in _blocks(stream, name):
        blocks.append(block)
        size += len(block)
        unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
        # A JSON document is often a single line, of any length.
        if unbroken > 4 * MAX_LINE and not re.match(rb"[^!-~]{0,64}[\[{]", blocks[0]):
            raise error_at(name, 1 + sum(seen.count(b"\n") for seen in blocks), TOO_LONG)
        if size > MAX_BYTES:
            raise error_at(name, None, f"more than the limit of {MAX_BYTES:,} bytes. Split it")
    return b"".join(blocks)


def _choose(head: bytes, named: str | None, name: str) -> str | None:
    """The encoding that the user or the first bytes settle, if any."""
    for magic, what in _NOT_TEXT.items():
        if re.match(magic, head):
            raise error_at(name, None, f"this is {what}")
    marked = next((encoding for mark, encoding in _MARKS if head.startswith(mark)), None)
    if named is None:
        return marked or _unmarked_utf16(head[:_BLOCK])
    try:
        "a".encode(named)
        named = codecs.lookup(named).name.removesuffix("-sig")
    except (LookupError, ValueError):
        raise InputError(
            f"unknown encoding {named!r}. Try utf-8, utf-16, gb18030, big5hkscs or cp1252"
        ) from None
    if marked and marked.startswith("utf") and not named.startswith(marked):
        raise error_at(
            name, 1, f"the file is marked as {marked}, not {named}. Leave out --encoding"
        )
    return (_unmarked_utf16(head[:_BLOCK]) if named == "utf-16" and not marked else None) or named


def _unmarked_utf16(head: bytes) -> str | None:
    """Spaces and line ends, which all labelled text has, show the byte order by their zeros."""
    if b"\0" not in head:
        return None
    blanks = {
        order: len(re.findall("[ \t\r\n,]", head.decode(order, "replace")))
        for order in ("utf-16-le", "utf-16-be")
    }
    best = max(blanks, key=blanks.__getitem__)
    # A stray NUL beside a line end in 8-bit text must not pass for UTF-16.
    return best if 2 * blanks[best] > head.count(b"\n") and 50 * head.count(0) > len(head) else None


def _line_of(before: str) -> int:
    return 1 + unify_line_ends(before).count("\n")


def _bad_bytes(error: UnicodeDecodeError, encoding: str) -> str:
    bad = error.object[error.start : error.end].hex(" ")
    return (
        f"the bytes {bad} are not {encoding}. Mend them, or name the file's encoding with "
        "--encoding, such as gb18030, big5hkscs or cp1252"
    )
