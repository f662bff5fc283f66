import pytest

from chaincrf.cli import main


def info(capsys):
    with pytest.raises(SystemExit) as stop:
        main(["info"])
    return stop.value.code, capsys.readouterr()


def test_it_names_what_runs(backend, capsys, threads):
    threads(3)
    status, output = info(capsys)
    facts = dict(map(str.strip, line.split(":", 1)) for line in output.out.splitlines())
    assert (status, facts["threads"]) == (0, "3")
    assert facts["on the CPU"].startswith("portable" if backend == "portable" else "native")
    assert backend in facts["instruction set"].split()[0] + facts["on the CPU"]


def test_an_unknown_back_end_is_an_error_with_no_traceback(monkeypatch, capsys):
    monkeypatch.setenv("CHAINCRF_BACKEND", "fast")
    status, output = info(capsys)
    assert status == 2 and "CHAINCRF_BACKEND must be" in output.err
