import pytest

from chaincrf.cli import main
from chaincrf.torch import report
from chaincrf.torch.triton import Triton


def info(capsys):
    with pytest.raises(SystemExit) as stop:
        main(["info"])
    return stop.value.code, capsys.readouterr()


def test_it_names_what_runs(backend, capsys, threads):
    threads(3)
    status, output = info(capsys)
    facts = dict(map(str.strip, line.split(":", 1)) for line in output.out.splitlines())
    assert (status, facts["threads"]) == (0, "3")
    assert facts["on the CPU"].startswith(
        backend if backend in ("portable", "triton") else "native"
    )
    assert backend in facts.get("instruction set", "none").split()[0] + facts["on the CPU"]


def test_it_says_why_a_gpu_runs_the_portable_path(monkeypatch, capsys):
    def fail(*_):
        raise OSError("no C compiler")

    monkeypatch.setattr(Triton, "_run_here", fail)
    monkeypatch.setattr(report, "backend_for", lambda _: Triton(forced=False))
    assert "on the CPU: portable (OSError: no C compiler)" in " ".join(info(capsys)[1].out.split())


def test_an_unknown_back_end_is_an_error_with_no_traceback(monkeypatch, capsys):
    monkeypatch.setenv("CHAINCRF_BACKEND", "fast")
    status, output = info(capsys)
    assert status == 2 and "CHAINCRF_BACKEND must be" in output.err
