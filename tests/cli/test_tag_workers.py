"""`chaincrf tag` on several processes gives what it gives on one, and leaves none behind."""

import csv
import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest

from tests.tagger import toy

pytestmark = pytest.mark.skipif(os.name == "nt", reason="uses POSIX signals and process groups")

PATIENCE = 300  # seconds; only a hang waits this long
# The command with small blocks and no delay. It writes down each process that tags.
PROGRAM = """
import multiprocessing, os, sys
from pathlib import Path
from chaincrf import Tagger, cli
from chaincrf.corpus import text_files
from chaincrf.tagger import stream, workers

def noting(self, *arguments, predict=Tagger._predict):
    Path("pids", str(os.getpid())).touch()
    return predict(self, *arguments)

Tagger._predict, text_files._BLOCK, stream._RESULTS_AT_ONCE = noting, 4096, 10
workers._SECONDS_ALONE = float(os.environ.get("ALONE", 0))
if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv.pop(1))
    cli.main()
"""
TEXTS = [sentence.text for sentence in toy.sentences("zh", 200)] + ["", '=1 "好"\u2028书']
LINES = "".join(
    json.dumps({"id": n, "tokens": 0, "text": x}) + "\n" for n, x in enumerate(TEXTS)
).encode()


@pytest.fixture
def start(tmp_path, tmp_path_factory):
    model = toy.model_folder(tmp_path_factory, "zh")
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "in.jsonl").write_bytes(LINES)
    (tmp_path / "words.txt").write_text("去北京\n", "utf-8")
    (tmp_path / "pids").mkdir()

    @contextmanager
    def start(*arguments, method="fork", threads=2, alone=0, stdin=subprocess.PIPE):
        for path in (tmp_path / "pids").iterdir():
            path.unlink()
        with subprocess.Popen(
            [sys.executable, "program.py", method, "tag", model, *arguments],
            cwd=tmp_path,
            env=os.environ | {"OMP_NUM_THREADS": str(threads), "ALONE": str(alone)},
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
            # A shell's background job ignores Ctrl-C, and its children would inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            process.workers = lambda: (
                {int(x) for x in os.listdir(tmp_path / "pids")} - {process.pid}
            )
            try:
                yield process
            finally:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)

    return start


@pytest.fixture
def tag(start, tmp_path):
    def tag(*arguments, **settings):
        """The status, output and messages of a run, and its number of workers."""
        with start(*arguments, **settings) as process:
            out, err = process.communicate(timeout=PATIENCE)
        if "--out" in arguments:
            out = (tmp_path / arguments[-1]).read_bytes()
        return (process.returncode, out, err), len(process.workers())

    return tag


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("fork", "in.jsonl"),
        ("fork", "in.jsonl --jsonl --top-k 2 --entropy"),
        ("fork", "in.jsonl --jsonl --format conllu"),
        ("fork", "in.jsonl --jsonl --format label-studio"),
        ("fork", "in.jsonl --jsonl --least-sure 30 --format doccano"),
        ("fork", "in.csv --text-key text --format tsv"),
        ("fork", "in.csv --text-key text --out out.parquet"),
        ("spawn", "in.jsonl --jsonl --format csv --dictionary words.txt"),
        ("forkserver", "in.jsonl --jsonl --format html"),
    ],
)
def test_workers_give_the_same_bytes_and_notes(tag, tmp_path, method, options):
    with (tmp_path / "in.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(TEXTS)])
    alone, count = tag(*options.split(), alone=PATIENCE)
    assert alone[0] == 0 and alone[1] and count == 0
    shared, count = tag(*options.split(), method=method)
    assert shared == alone and count


def test_no_worker_starts_for_one_thread_or_for_a_model_on_torch(tag, monkeypatch):
    assert tag("in.jsonl", threads=1)[1] == 0
    monkeypatch.setenv("CHAINCRF_BACKEND", "portable")
    (status, _, _), count = tag("in.jsonl", "--task=ner")
    assert (status, count) == (0, 0)


@pytest.mark.parametrize("bad", [b"{\n", b'{"text": "a", "new": 1}\n'])
def test_all_lines_before_a_bad_one_are_written(tag, tmp_path, bad):
    (tmp_path / "bad.jsonl").write_bytes(LINES + bad + LINES)
    (status, out, err), count = tag("bad.jsonl", "--jsonl", "--format=csv")
    assert status == 2 and count and err.startswith(b"error: ") and b"Traceback" not in err
    assert out == tag("in.jsonl", "--jsonl", "--format=csv")[0][1]


def test_a_pipe_gets_every_answer_while_it_stays_open(start):
    with start("--jsonl") as process:
        for data in (LINES * 2, b'{"text": "a"}\n'):
            process.stdin.write(data)
            missing = data.count(b"\n")
            while missing:
                assert select.select([process.stdout], [], [], PATIENCE)[0]
                answer = process.stdout.read(2**16)
                assert answer
                missing -= answer.count(b"\n")
        assert process.workers()


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("status", [130, 1, -signal.SIGKILL], ids=["ctrl-c", "head", "kill"])
def test_no_worker_outlives_the_command(start, tmp_path, method, status):
    (tmp_path / "in.jsonl").write_bytes(LINES * 100)
    with start("in.jsonl", method=method) as process:
        process.stdout.readline()
        assert process.workers()
        if status == 130:
            os.killpg(process.pid, signal.SIGINT)
        elif status == 1:
            process.stdout.close()
        else:
            process.kill()
        # Each worker holds standard error open, so this ends only when they all have.
        _, err = process.communicate(timeout=PATIENCE)
    assert process.returncode == status and (status < 0 or not err.strip())


def test_the_work_of_a_killed_worker_is_done_again(start, tag, tmp_path):
    (tmp_path / "in.jsonl").write_bytes(LINES * 5)
    with start("in.jsonl") as process:
        first = process.stdout.readline()
        time.sleep(1)  # The output pipe fills, and the workers fall idle.
        os.kill(min(process.workers()), signal.SIGKILL)
        rest, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode, first + rest, err) == tag("in.jsonl", alone=PATIENCE)[0]


def test_only_a_few_blocks_are_read_ahead(start, tmp_path):
    with (tmp_path / "in.jsonl").open("w+b", buffering=0) as file:
        file.write(LINES * 100)
        file.seek(0)
        with start(stdin=file) as process:
            process.stdout.readline()
            time.sleep(1)
            assert process.workers() and file.tell() < 2 * len(LINES)


@pytest.mark.parametrize("allowed", [0, 1])
def test_one_process_does_all_if_the_system_denies_a_worker(tag, tmp_path, allowed):
    expected = tag("in.jsonl", alone=PATIENCE)
    limit = f"""
import os
forks = [os.fork] * {allowed}
def fork():
    if not forks:
        raise BlockingIOError
    return forks.pop()()
os.fork = fork
"""
    (tmp_path / "program.py").write_text(limit + PROGRAM)
    assert tag("in.jsonl") == expected
