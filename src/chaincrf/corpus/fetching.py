"""Downloading open corpora, each from its source at a pinned commit."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path, PurePosixPath

import pooch

from chaincrf.errors import InputError, argument

SOURCE = "https://raw.githubusercontent.com"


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
    mirror = argument("mirror")
    if not source.startswith(("https://", "http://")):
        raise InputError(f"{mirror} must start with https:// or http://, got {source!r}")
    pooch.get_logger().setLevel("WARNING")
    for file in corpus.files:
        path = folder / file.name
        if (is_there := path.exists()) and pooch.file_hash(str(path)) != file.sha256:
            raise InputError(
                f"{path} is there but differs from the corpus's file. Move it away, or choose "
                f"another folder with {argument('out')}"
            )
        url = f"{source.rstrip('/')}/{corpus.repository}/{corpus.commit}/{file.path}"
        try:
            pooch.retrieve(url, f"sha256:{file.sha256}", file.name, folder)
        except OSError as error:
            raise InputError(
                f"cannot download {url}: {error}. Check the connection, or name a copy of the "
                f"source with {mirror}"
            ) from None
        except ValueError:
            raise InputError(
                f"{url} does not have the SHA-256 {file.sha256}, so it was not saved. It was cut "
                f"short or changed on the way: try again, or try another {mirror}"
            ) from None
        yield path, not is_there
