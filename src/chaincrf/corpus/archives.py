"""The one file in a zip archive, which is how doccano hands out an export."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from chaincrf.corpus.notices import error_at, quote_first
from chaincrf.errors import InputError

ZIP_MARKS = (b"PK\x03\x04", b"PK\x05\x06")  # the second starts an empty archive

_OFFICE = {"[Content_Types].xml", "mimetype"}


@contextmanager
def only_file(data: bytes, name: str) -> Iterator[IO[bytes]]:
    """Several files are not joined: they may be a training set and its test set."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        with archive, archive.open(_only_name(archive.namelist(), name)) as stream:
            yield stream
    except InputError:
        raise
    except Exception as error:  # Each compression method has errors of its own.
        raise error_at(
            name, None, f"the zip archive cannot be read ({error}). Unpack it, or get it again"
        ) from None


def _only_name(members: list[str], name: str) -> str:
    if _OFFICE.intersection(members):
        raise error_at(name, None, "this is an Office file. Save it as text or CSV")
    # Folders end in a slash, and macOS adds hidden files of its own.
    files = [x for x in members if x.rpartition("/")[2][:1] not in ("", ".")]
    if not files:
        raise error_at(name, None, "the zip archive is empty. Export it again")
    if len(files) > 1:
        listed = quote_first(files, 5)
        raise error_at(
            name,
            None,
            f"the zip archive holds {len(files)} files ({listed}). Unpack it, and give those "
            "that you want",
        )
    return files[0]
