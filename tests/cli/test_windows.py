"""Windows' paths, streams and refusals, as far as any system can show them."""

import errno
import io
import sys
from pathlib import Path

import pytest

from chaincrf.cli import main
from chaincrf.tagger import Tagger
from chaincrf.tagger.datasets import _split_tasks
from tests.cli.running import run
from tests.tagger import toy


@pytest.mark.parametrize(
    "path", [r"C:\data\train", "d:/a=b,c/训练.txt", "C:train.txt", r"\\?\C:\x", r"\\host\share\x"]
)
def test_a_drive_letter_is_no_list_of_tasks(path):
    assert _split_tasks(path) == (path, (), None)
    assert _split_tasks(f"{path}:ner=PER+LOC") == (path, ("ner",), ("PER", "LOC"))


def test_a_log_is_utf_8_whatever_the_code_page(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.TextIOWrapper(io.BytesIO(), "cp1252", "backslashreplace"))
    with pytest.raises(SystemExit):
        main(["check", str(tmp_path / "训练.txt")])
    sys.stderr.flush()
    assert "训练.txt".encode() in sys.stderr.buffer.getvalue()


@pytest.mark.parametrize(("platform", "status"), [("win32", 1), ("linux", 2)])
def test_a_closed_pipe_ends_the_command_quietly(platform, status, tmp_path, monkeypatch, capsys):
    def write(*_, **__):
        monkeypatch.setattr(sys, "platform", platform)
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr("chaincrf.cli.app", write)
    with (tmp_path / "out").open("w") as out, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", out)
        assert bool(run(capsys, "info", status=status).err) == (status == 2)


def test_training_goes_on_while_its_log_and_an_old_model_are_open(tmp_path, monkeypatch, capsys):
    data, out = toy.write_pos(tmp_path / "data", toy.sentences("zh", 8)), tmp_path / "model"
    command = "train", data, f"--dev={data}", f"--out={out}", "--encoder=linear", "--epochs=1"
    run(capsys, *command)
    (old,) = out.glob("weights-*")

    def guard(method, is_open):
        real = getattr(Path, method)

        def guarded(*arguments, **options):
            if is_open in arguments:
                raise PermissionError(errno.EACCES, "Access is denied")
            return real(*arguments, **options)

        monkeypatch.setattr(Path, method, guarded)

    guard("replace", out / "metrics.jsonl")
    guard("unlink", old)
    monkeypatch.setattr("chaincrf.atomic._PAUSES", (0,))
    said = run(capsys, *command, "--overwrite", "--head-lr=0.5").err
    assert "metrics.jsonl: not brought up to date" in said
    assert len(list(out.glob("weights-*"))) == 2
    assert old.name not in (out / "model.json").read_text(encoding="utf-8")
    assert Tagger.load(out).segment("北京")
