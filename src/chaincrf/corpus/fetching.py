"""Downloading open corpora, each from its source at a pinned commit."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from http.client import HTTPException
from importlib.resources import files
from pathlib import Path, PurePosixPath
from urllib.request import urlopen

from chaincrf import atomic
from chaincrf.errors import InputError, argument

SOURCE = "https://raw.githubusercontent.com"
_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class RemoteFile:
    path: str  # in the repository
    role: str  # train, dev, test or other
    sha256: str

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name


@dataclass(frozen=True)
class OpenCorpus:
    job: str
    credit: str
    licence: str
    repository: str
    commit: str
    tasks: list[str]
    files: list[RemoteFile]


def catalogue() -> dict[str, OpenCorpus]:
    entries = json.loads(files(__package__).joinpath("open_corpora.json").read_text("utf-8"))
    return {
        name: OpenCorpus(**entry | {"files": [RemoteFile(**file) for file in entry["files"]]})
        for name, entry in entries.items()
    }


def fetch(corpus: OpenCorpus, folder: Path, source: str = SOURCE) -> Iterator[tuple[Path, bool]]:
    """Download each missing file into `folder`. Yield every path, and whether it is new.

    A file gets its name only after its SHA-256 has matched, so a broken run can simply be repeated.
    """
    if not source.startswith(("https://", "http://")):
        raise InputError(
            f"{argument('mirror')} must start with https:// or http://, got {source!r}"
        )
    folder.mkdir(parents=True, exist_ok=True)
    for file in corpus.files:
        path = folder / file.name
        is_new = not path.exists()
        if is_new:
            url = f"{source.rstrip('/')}/{corpus.repository}/{corpus.commit}/{file.path}"
            data = _download(url, file.sha256)
            with atomic.replacing(path) as draft:
                draft.write_bytes(data)
        elif sha256(path.read_bytes()).hexdigest() != file.sha256:
            raise InputError(
                f"{path} is there but differs from the corpus's file. Move it away, or choose "
                f"another folder with {argument('out')}"
            )
        yield path, is_new


def _download(url: str, digest: str) -> bytes:
    try:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            data: bytes = response.read()
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(
            f"cannot download {url}: {error}. Check the connection, or name a copy of the source "
            f"with {argument('mirror')}"
        ) from None
    if sha256(data).hexdigest() != digest:
        raise InputError(
            f"{url} does not have the SHA-256 {digest}, so it was not saved. It was cut short or "
            f"changed on the way: try again, or try another {argument('mirror')}"
        )
    return data
