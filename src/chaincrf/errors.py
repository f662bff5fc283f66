"""Errors that a user can mend. The command line prints them without a traceback."""

import inspect
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from chaincrf.terminal import printable

__all__ = ["BackendError", "InputError", "MissingExtraError"]


class InputError(ValueError):
    """A `ValueError` for a bad file, model folder or option. It gives the cause and the remedy."""

    def __str__(self) -> str:
        # It may quote a file or its name, and a traceback goes to a terminal.
        return printable(super().__str__(), keep="\n")


class MissingExtraError(ImportError):
    """An `ImportError` for an optional dependency. It gives the install command."""

    def __init__(self, purpose: str, extra: str) -> None:
        super().__init__(
            f"{purpose} needs the '{extra}' extra. "
            f'Install it from the chaincrf folder with: pip install ".[{extra}]"'
        )


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raise `MissingExtraError` unless each of the extra's `modules` is installed."""
    if not all(map(find_spec, modules)):
        raise MissingExtraError(purpose, extra)


class BackendError(RuntimeError):
    """A `RuntimeError` for a back end or instruction set that was forced, but cannot run here."""


def warn(message: str) -> None:
    """A warning that points at the user's own line, however deep in the package it arises."""
    frames = traceback.walk_stack(inspect.currentframe())
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames)
    outside = (n for n, name in enumerate(packages, 1) if name not in ("chaincrf", "torch"))
    warnings.warn(message, stacklevel=next(outside, 1))


Spelling = Callable[[str, object], str]


def _as_keyword(name: str, value: object) -> str:
    return f"`{name}`" if value is None else f"{name}={value!r}"


_spellings: list[Spelling] = [_as_keyword]


def argument(name: str, value: object = None) -> str:
    """An argument for a message, as its reader would type it: `seed=1`, or a flag in a command."""
    return _spellings[-1](name, value)


@contextmanager
def arguments_spelled(spelling: Spelling) -> Iterator[None]:
    _spellings.append(spelling)
    try:
        yield
    finally:
        _spellings.pop()
