"""Downloading open corpora, each from its source at a pinned commit."""

import hashlib
import json
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from http.client import HTTPException
from importlib.resources import files
from pathlib import Path

from chaincrf.corpus.output import whole_file
from chaincrf.errors import InputError

SOURCE = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class RemoteFile:
    name: str
    role: str  # train, dev, test or other
    size: int
    sha256: str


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
    """Bring each file into `folder`, giving its path and whether it had to be downloaded.

    A file gets its name only after its SHA-256 has matched, so a broken run can simply be repeated.
    """
    if not source.startswith(("https://", "http://")):
        raise InputError(f"--mirror must start with https:// or http://, got {source!r}")
    for file in corpus.files:
        path = folder / file.name
        if path.exists():
            if hashlib.sha256(path.read_bytes()).hexdigest() != file.sha256:
                raise InputError(
                    f"{path} is there but differs from the corpus's file. Move it away, or "
                    "choose another folder with --out"
                )
            yield path, False
            continue
        data = _download(
            f"{source.rstrip('/')}/{corpus.repository}/{corpus.commit}/{file.name}", file
        )
        folder.mkdir(parents=True, exist_ok=True)
        with whole_file(path) as draft:
            draft.write_bytes(data)
        yield path, True


def _download(url: str, file: RemoteFile) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            data: bytes = response.read(file.size + 1)  # one more shows a file that is too long
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(
            f"cannot download {url}: {getattr(error, 'reason', None) or error}. Check the "
            "connection, or name a copy of the source with --mirror"
        ) from None
    if (found := hashlib.sha256(data).hexdigest()) != file.sha256:
        raise InputError(
            f"{url} has the SHA-256 {found}, not {file.sha256}, so it was not saved. It was cut "
            "short or changed on the way: try again, or try another --mirror"
        )
    return data
