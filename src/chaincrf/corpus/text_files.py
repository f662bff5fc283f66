"""Decoding a file into text, within size limits. chardet detects encodings and archives."""

import codecs
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO, Any

import chardet

from chaincrf.corpus.notices import error_at, note, quote, quote_first
from chaincrf.errors import InputError, argument

MAX_LINE = 1_000_000  # characters in a line, or in a JSON record's text
TOO_LONG = f"the line is longer than the limit of {MAX_LINE:,} characters. Break it into sentences"
MAX_BYTES = 2**30  # a corpus is held in memory; this also stops a zip or gzip bomb

_BLOCK = 2**18
# JSON and XML are often a single line of any length, and Parquet and Arrow have no lines.
_HAS_NO_LINES = re.compile(rb"[^!-~]{0,64}[\[{<]|PAR1|ARROW1|\xff{4}")
# Binary files that people take for corpora, by their first bytes.
_BINARY = {
    rb"x[\x01\x9c\xda](?=[^\n]{0,99}[\0-\x08\x0e-\x1f])": (
        "zlib data, such as a .spacy file. Export its documents as JSON, with Doc.to_json"
    ),
    rb"\x80[\x02-\x05]": "a Python pickle. Load it, and pass its records to chaincrf.corpus.read",
    rb"PAR1\x15|ARROW1\0": "a Parquet or Arrow table. To tag it, give its path and --text-key",
    rb"\xd0\xcf\x11\xe0": "an old Office file, such as .xls. Save it as .xlsx or CSV",
}
_WESTERN = ("cp1252", "latin-1")
_USUAL_NAMES = {None: "utf-8", "ascii": "utf-8", "utf-8-sig": "utf-8", "iso8859-1": "latin-1"}
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("gb18030", "big5hkscs", "cp932", "euc_jp", "cp949", *_WESTERN),
)


def load_bytes(path: str) -> bytes:
    """The bytes of a file, unpacked if it is gzipped or alone in a zip archive."""
    try:
        with open(path, "rb") as file, _unpacked(file, path) as stream:
            return _read_within_limits(stream, path)
    except OSError as error:
        raise error_at(path, None, f"{error.strerror or error}. Check the path") from None


def is_workbook(data: bytes) -> bool:
    return data.startswith(b"PK\x03\x04") and b"xl/workbook.xml" in data


def decode(data: bytes, path: str, encoding: str | None = None) -> tuple[str, str, str | None]:
    """The text with no byte-order mark, its encoding, and a note if that was guessed."""
    encoding, guess = _encoding_of(data, encoding, path)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise _undecodable(error, encoding, path, 0) from None
    if 4 * text.count("\0") > len(text):
        raise error_at(path, None, f"much of this is NUL bytes, not text. {_name_the_encoding()}")
    return text.removeprefix("\ufeff"), encoding, guess


def stream_blocks(
    source: IO[bytes], name: str, encoding: str | None = None
) -> Generator[list[str], None, None]:
    """Yield lines without their ends, in constant memory, as one list for each read.

    So a file comes in large batches, and a terminal line by line. The encoding is settled by the
    first read, and a guess gives a note. The lines before a bad one come before its error.
    """
    with _unpacked(source, name) as stream:
        blocks = iter(lambda: stream.read1(_BLOCK), b"")
        head = next(blocks, b"")
        # The read may have stopped inside a character.
        encoding, guess = _encoding_of(head.rpartition(b"\n")[0] or head, encoding, name)
        if guess:
            note(guess, name)
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), True)
        number, rest = 0, ""
        for block in chain([head], blocks, [b""]):
            text, fault = _decoded(decoder, block, encoding, name, number)
            text = rest + text
            *lines, rest = (text if number else text.removeprefix("\ufeff")).split("\n")
            for index, line in enumerate([*lines, rest]):
                if len(line) > MAX_LINE:
                    lines, fault = lines[:index], error_at(name, number + index + 1, TOO_LONG)
                    break
            number += len(lines)
            if lines:
                yield lines
            if fault:
                raise fault
    if rest:
        yield [rest]


def _decoded(
    decoder: io.IncrementalNewlineDecoder, block: bytes, encoding: str, name: str, lines: int
) -> tuple[str, InputError | None]:
    """The block's text up to any bad byte, and that byte's error. An empty block is the last."""
    state = decoder.getstate()
    try:
        return decoder.decode(block, final=not block), None
    except UnicodeDecodeError as error:
        decoder.setstate(state)
        good = len(block) - len(error.object[error.start :])
        text = decoder.decode(block[:good], final=True) if good >= 0 else ""
        return text, _undecodable(error, encoding, name, lines)
    except UnicodeError as error:
        return "", error_at(name, 1, f"{error}. Name the byte order, as in utf-16-le")


def unify_line_ends(text: str) -> str:
    # CR CR LF is what a second conversion to Windows line ends leaves: one line end, not two.
    if "\r" not in text:
        return text
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def _unpacked(source: IO[bytes], name: str) -> Iterator[io.BufferedIOBase]:
    raw: Any = getattr(source, "raw", source)
    stream = io.BufferedReader(raw, _BLOCK)
    kind = chardet.detect(stream.peek()[:4096], include_encodings=["utf-8", "cp1252"])["mime_type"]
    try:
        if kind == "application/gzip":
            yield io.BufferedReader(gzip.GzipFile(fileobj=stream), _BLOCK)
        elif kind == "application/zip":
            data = _read_within_limits(stream, name)
            packed = io.BytesIO(data)
            yield packed if is_workbook(data) else _only_file(zipfile.ZipFile(packed), name)
        else:
            yield stream
    except (EOFError, RuntimeError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise error_at(
            name, None, f"the {kind} data is damaged or cut short ({error}). Get it again"
        ) from None
    finally:
        stream.detach()  # the caller's stream stays open


def _only_file(archive: zipfile.ZipFile, name: str) -> Any:
    """Open the archive's one file. Several are refused: they may be training and test sets."""
    # Folders end in a slash, and macOS adds hidden files of its own.
    files = [x for x in archive.namelist() if x.rpartition("/")[2][:1] not in ("", ".")]
    if len(files) != 1:
        held = f"holds {len(files)} files ({quote_first(files, 5)})" if files else "is empty"
        raise error_at(name, None, f"the zip archive {held}. Give the one file that you want")
    try:
        return archive.open(files[0])
    except ValueError as error:
        raise zipfile.BadZipFile(error) from None


def _read_within_limits(stream: io.BufferedIOBase, name: str) -> bytes:
    blocks: list[bytes] = []
    size = unbroken = 0
    while block := stream.read(_BLOCK):
        blocks.append(block)
        size += len(block)
        unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
        if unbroken > 4 * MAX_LINE and not _HAS_NO_LINES.match(blocks[0]):
            raise error_at(name, 1 + sum(seen.count(b"\n") for seen in blocks), TOO_LONG)
        if size > MAX_BYTES:
            raise error_at(name, None, f"more than the limit of {MAX_BYTES:,} bytes. Split it")
    return b"".join(blocks)


def _encoding_of(data: bytes, named: str | None, name: str) -> tuple[str, str | None]:
    """The encoding and, if it is a guess, what to tell the user."""
    for signature, what in _BINARY.items():
        if re.match(signature, data):
            raise error_at(name, None, f"this binary file is {what}")
    # PaddleNLP's corpora set tokens apart with U+0002, which chardet takes for binary data.
    sample, size = data.replace(b"\x02", b" "), max(1, len(data))
    result = chardet.detect(
        sample, max_bytes=size, include_encodings=_ENCODINGS, compat_names=False
    )
    found, kind = result["encoding"], result["mime_type"]
    # No text has so many different control characters.
    is_odd = named is None and len(set(re.findall(rb"[\0-\x08\x0e-\x1f]", data[:4096]))) > 4
    if found is None and (is_odd or (b"\0" in data and kind != "application/octet-stream")):
        remedy = "Unpack it, or save it as text, JSON, Parquet or xlsx"
        raise error_at(name, None, f"this is a binary file, of the type {kind}. {remedy}")
    encoding = _USUAL_NAMES.get(found) or str(found)
    if named is not None:
        try:
            "a".encode(named)
        except (LookupError, ValueError):
            raise InputError(f"unknown encoding {named!r}. Try utf-8 or gb18030") from None
        named = codecs.lookup(named).name.removesuffix("-sig")
        if found in ("utf-8-sig", "utf-16", "utf-32") and not named.startswith(encoding):
            fault = f"the file is marked as {encoding}, not {named}"
            raise error_at(name, 1, f"{fault}. Leave out {argument('encoding')}")
        return encoding if encoding.startswith(f"{named}-") else named, None
    if encoding.startswith("utf"):
        return encoding, None
    # Any bytes are valid Latin-1, but its accents mostly come singly. Runs mean damaged UTF-8.
    runs = re.findall(rb"[\x80-\xff]+", data)
    if encoding in _WESTERN and 2 * sum(len(run) > 1 for run in runs) > len(runs):
        return "utf-8", None
    first = data.index(runs[0]) if runs else 0
    start = max(first - 4, data.rfind(b"\n", 0, first) + 1)
    shown = quote(" ".join(data[start : start + 40].decode(encoding, "ignore").split()))
    guess = f"the encoding was guessed to be {encoding}, which gives {shown}"
    return encoding, f"{guess}; if that is wrong, pass {argument('encoding')}"


def _undecodable(error: UnicodeDecodeError, encoding: str, name: str, lines: int) -> InputError:
    lines += unify_line_ends(error.object[: error.start].decode(encoding, "replace")).count("\n")
    bad = error.object[error.start : error.end].hex(" ")
    return error_at(name, lines + 1, f"the bytes {bad} are not {encoding}. {_name_the_encoding()}")


def _name_the_encoding() -> str:
    return f"Mend the file, or name its encoding, as in {argument('encoding', 'gb18030')}"
