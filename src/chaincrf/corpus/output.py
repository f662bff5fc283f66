"""Writing a file that the user named, so that a failure leaves the old file as it was."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TextIO

from chaincrf.atomic import replacing
from chaincrf.corpus.containers.records import partners
from chaincrf.corpus.sentence import Corpus
from chaincrf.errors import InputError


@contextmanager
def text_output(path: Path, inputs: Iterable[Corpus]) -> Iterator[TextIO]:
    """A UTF-8 stream to `path`, which must not be a file that `inputs` came from."""
    with output_path(path, _files_of(inputs)) as draft, open_text(draft) as stream:
        yield stream


def output_path(path: Path, inputs: Iterable[Path]) -> AbstractContextManager[Path]:
    """A path to write to, which becomes `path` in one step. That must not be one of `inputs`."""
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot write {path}: name a file in a folder that exists")
    if path.exists() and any(x.exists() and path.samefile(x) for x in inputs):
        raise InputError(f"{path} is the input, and would be overwritten. Choose another name")
    # A device or a pipe must be written to and not replaced, and so must /dev/stdout, a link.
    is_stream = path.is_symlink() and path.parts[1:2] in (("dev",), ("proc",))
    if is_stream or (path.exists() and not path.is_file()):
        return nullcontext(path)
    return replacing(path.resolve())


def open_text(path: Path) -> TextIO:
    # JSON may hold half of a surrogate pair, which UTF-8 cannot.
    return open(path, "w", encoding="utf-8", errors="backslashreplace", newline="\n")


def _files_of(corpora: Iterable[Corpus]) -> Iterator[Path]:
    for corpus in corpora:
        path = Path(corpus.path)
        if corpus.format != "brat":
            yield path
            if corpus.format == "paired":
                yield from partners(corpus.path)
            continue
        for document in path.rglob("*.ann") if path.is_dir() else [path]:
            yield from (document.with_suffix(suffix) for suffix in (".txt", ".ann"))
