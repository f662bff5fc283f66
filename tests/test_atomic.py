import errno
import os
import stat
from pathlib import Path

import pytest

from chaincrf import atomic


def refuse(monkeypatch, method, times):
    """As Windows does while another program has the file open."""
    real, left = getattr(Path, method), iter(range(times))

    def refusing(path, *arguments, **keywords):
        if next(left, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied", str(path))
        return real(path, *arguments, **keywords)

    monkeypatch.setattr(Path, method, refusing)
    monkeypatch.setattr(atomic, "_PAUSES", (0, 0, 0))


def test_a_file_that_is_open_for_a_moment_is_replaced_and_removed(tmp_path, monkeypatch):
    refuse(monkeypatch, "replace", 3)
    refuse(monkeypatch, "unlink", 3)
    atomic.write_text(tmp_path / "file", "北京\n")
    assert (tmp_path / "file").read_bytes() == "北京\n".encode()
    atomic.remove(tmp_path / "file")
    assert not any(tmp_path.iterdir())


def test_a_file_that_stays_open_is_named_and_kept(tmp_path, monkeypatch):
    atomic.write_text(tmp_path / "file", "old")
    refuse(monkeypatch, "replace", 4)
    with pytest.raises(PermissionError, match="has it open") as refusal:
        atomic.write_text(tmp_path / "file", "new")
    assert refusal.value.filename == str(tmp_path / "file")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_drafts_are_in_a_folder_of_ordinary_permissions(tmp_path):
    (tmp_path / "plain").mkdir()
    with atomic.draft_in(tmp_path) as draft:
        assert draft.parent.stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_folder_that_cannot_be_synced_is_written_to_but_a_failing_disk_is_not(
    tmp_path, monkeypatch
):
    def fsync(descriptor):
        if code == errno.EIO or stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fsync)
    code = errno.EINVAL
    atomic.write_text(tmp_path / "file", "first")
    code = errno.EIO
    with pytest.raises(OSError, match=os.strerror(code)):
        atomic.write_text(tmp_path / "file", "second")
    assert (tmp_path / "file").read_text() == "first"


def test_an_interrupt_in_the_middle_of_overwriting_restores_the_file(tmp_path, monkeypatch):
    def interrupted(path, data):
        monkeypatch.undo()
        path.write_bytes(data[:2])
        raise KeyboardInterrupt

    (path := tmp_path / "file").write_bytes(b"earlier")
    monkeypatch.setattr(atomic, "_write_in_place", interrupted)
    with pytest.raises(KeyboardInterrupt):
        atomic.overwrite(path, b"new")
    assert path.read_bytes() == b"earlier"
