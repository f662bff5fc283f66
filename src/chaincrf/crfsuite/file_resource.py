"""`CRF.modelfile`: an estimator's model, and the file that holds it."""

import os
import tempfile
from pathlib import Path

StrPath = str | os.PathLike[str]


class FileResource:
    """A model and its file, with the interface of sklearn-crfsuite's class of this name.

    The model itself is kept in memory, as `data`. Without a `filename` that holds it, it is written
    to a temporary file, but only once `name` is read.
    """

    is_unsaved = False
    """Whether `data` could not be written to `filename`, which may hold an earlier model."""

    def __init__(self, filename: StrPath | None = None, keep_tempfiles: bool = False) -> None:
        self.filename, self.keep_tempfiles = filename, keep_tempfiles
        self.auto = True  # False keeps the temporary file, as `keep_tempfiles` does
        self.data: bytes | None = None
        self._temporary: str | None = None
        self.is_assigned = False  # whether `name` was assigned after `data` was loaded
        self._is_cleaned = False  # whether reading `name` must not make a temporary file

    @property
    def name(self) -> str | None:
        """The model's path. Assign another model's path to make the estimator use that one."""
        if self.data is not None and not self._is_cleaned:
            self.ensure_name()
        return (
            os.fspath(self.filename) if self.filename and not self.is_unsaved else self._temporary
        )

    @name.setter
    def name(self, name: StrPath | None) -> None:
        self.filename, self.is_assigned, self._is_cleaned = name, True, True
        self.is_unsaved = False
        if not name:
            self.drop_temporary()

    def ensure_name(self) -> None:
        """Make a temporary file, with the model if there is one, unless there is a file already."""
        if self._temporary or (self.filename and not self.is_unsaved):
            return
        descriptor, name = tempfile.mkstemp(".crfsuite", "model")
        try:
            with open(descriptor, "wb") as file:
                file.write(self.data or b"")
        except BaseException:
            os.remove(name)
            raise
        self._temporary = name

    def cleanup(self) -> None:
        """Delete the temporary file, unless `keep_tempfiles`. The model stays in memory."""
        if self.auto and not self.keep_tempfiles:
            self.drop_temporary()
            self._is_cleaned = True

    def refresh(self) -> None:
        """Replace the temporary file with a new one."""
        self.cleanup()
        self.ensure_name()

    def __del__(self) -> None:
        self.drop_temporary()

    def __getstate__(self) -> dict[str, object]:
        """A copy gets a temporary file of its own, so that neither deletes the other's."""
        return {**vars(self), "_temporary": None}

    def unread_path(self) -> StrPath | None:
        """The path of a model that should replace `data`, if there is one."""
        if self.data is not None and not self.is_assigned:
            return None
        # An empty file, such as `tempfile` makes, holds no model yet.
        path = self.filename or self._temporary
        return path if path and os.path.isfile(path) and os.path.getsize(path) else None

    def keep(self, data: bytes) -> None:
        """Make these bytes the model, in place of any file that was assigned."""
        self.data, self.is_assigned, self._is_cleaned = data, False, False

    def drop_temporary(self) -> None:
        """Stop using the temporary file, and delete it unless it is to be kept."""
        name, self._temporary = self._temporary, None
        if name and self.auto and not self.keep_tempfiles:
            Path(name).unlink(missing_ok=True)
