"""Errors that a user can mend. The command line prints them without a traceback."""

__all__ = ["BackendError", "InputError", "MissingExtraError"]


class InputError(ValueError):
    """A file, model folder or option is at fault. The message gives the cause and the remedy."""


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""

    def __init__(self, purpose: str, extra: str) -> None:
        super().__init__(
            f"{purpose} needs the '{extra}' extra. "
            f'Install it from the chaincrf folder with: pip install ".[{extra}]"'
        )


class BackendError(RuntimeError):
    """The back end or instruction set that was asked for cannot run here."""
