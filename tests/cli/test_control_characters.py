"""Control characters from files and their names never reach a terminal."""

import sys

import pytest

from chaincrf.corpus import read
from chaincrf.corpus.notices import note
from chaincrf.errors import InputError
from tests.cli.running import run

CODES = "\x1b[2J\x07\x9b\u202e"
SHOWN = r"\x1b[2J\x07\x9b\u202e"

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="no such file names there")


@pytest.fixture
def path(tmp_path):
    path = tmp_path / f"a{CODES}.conll"
    path.write_text(f"a{CODES}\tB-X{CODES}\nb\tO\nc\tI-Y\n\n" + "d\tB-Y\ne\tO\n\n" * 9, "utf-8")
    return path


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("check {0}", 0),
        ("check {0}.absent", 2),
        ("convert {0} --to text", 0),
        ("convert {0} {0}", 2),
        ("convert {0} a b {0}", 2),
        ("score {0} {0}", 0),
    ],
)
def test_notes_errors_tables_and_text_spell_them_out(capsys, path, command, status):
    shown = "".join(run(capsys, *command.format(path).split(" "), status=status))
    assert r"\x1b[2J" in shown and set(shown).isdisjoint("\x1b\x07\x9b")


def test_data_keeps_them_unless_it_goes_to_a_terminal(capsys, path, monkeypatch):
    assert f"a{CODES}\t" in run(capsys, "convert", path).out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert f"a{SHOWN}\t" in run(capsys, "convert", path).out


def test_an_exception_spells_them_out(path):
    with pytest.raises(InputError) as caught:
        read(f"{path}.absent")
    assert SHOWN in str(caught.value) and str(InputError(CODES)) == SHOWN


def test_the_log_spells_them_out(path, caplog):
    note(read(path)[0].tokens[0], "two\nlines")
    assert caplog.messages == [rf"note: two\nlines: a{SHOWN}"]
