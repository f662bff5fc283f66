import pytest

from chaincrf.cli import main


def run(capsys, *arguments, status=0):
    """Run one command in this process, check its exit status, and give what it printed."""
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    captured = capsys.readouterr()
    assert (stop.value.code or 0) == status, captured.err
    return captured
