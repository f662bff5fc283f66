"""What only real processes can show: signals, torchrun and a terminal."""

import json
import os
import select
import signal
import socket
import subprocess
import sys

import pytest
import torch

from chaincrf.tagger import Tagger
from chaincrf.tagger.network.storage import load_model
from tests.tagger import toy

pytestmark = pytest.mark.skipif(os.name == "nt", reason="uses POSIX signals and terminals")

CHAINCRF = [sys.executable, "-m", "chaincrf"]
PATIENCE = 300  # seconds; only a hang waits this long


def flags(options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def log(folder):
    path = folder / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def test_ctrl_c_and_then_kill_9_resume_to_the_unbroken_result(tmp_path):
    data, out = toy.write_pos(tmp_path / "data", toy.sentences("zh", 40)), tmp_path / "broken"
    options = {**toy.QUICK, "epochs": 8, "patience": 0}
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    for number, more, status in ((signal.SIGINT, [], 130), (signal.SIGKILL, ["--resume"], -9)):
        with subprocess.Popen(
            [*CHAINCRF, "train", data, f"--out={out}", *flags(options), *more],
            stderr=subprocess.PIPE,
            text=True,
            env=environment,
            # A shell's background job ignores Ctrl-C, and its children would inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            assert any(line.startswith("epoch") for line in process.stderr)
            process.send_signal(number)
            rest = process.stderr.read()
        assert process.returncode == status
        assert "Traceback" not in rest
        assert ("--resume" in rest) == (number == signal.SIGINT)
        assert Tagger.load(out).tag(["北京"])[0]["tokens"]
    assert 2 <= len(log(out)) < 8

    Tagger.train(data, out, resume=True, **options)
    Tagger.train(data, tmp_path / "unbroken", **options)
    assert (out / "model.json").read_bytes() == (tmp_path / "unbroken/model.json").read_bytes()
    assert [r["loss"] for r in log(out)] == [r["loss"] for r in log(tmp_path / "unbroken")]


def test_two_processes_train_as_one_does_on_the_same_global_batch(tmp_path):
    # 25 sentences in batches of 3: uneven shares, a last batch that leaves one process idle, and
    # shares with no labels for some head.
    made = toy.sentences("zh", 25)
    ner = toy.write_entities(tmp_path / "ner", made[:12], by_character=True)
    pos = toy.write_pos(tmp_path / "pos", made[12:])
    options = {"epochs": 1, "batch_size": 3, "dropout": 0, "adversarial": 0.5, "device": "cpu"}
    Tagger.train([ner, pos], tmp_path / "one", dev=[ner, pos], **options)

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}", "-m", "chaincrf"]
    files = [ner, pos, f"--dev={ner}", f"--dev={pos}", f"--out={tmp_path / 'two'}"]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    done = subprocess.run(
        [*torchrun, "train", *files, *flags(options)],
        env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("in 2 processes") == done.stderr.count("epoch 1/1") == 1

    assert log(tmp_path / "two")[0]["losses"] == pytest.approx(
        log(tmp_path / "one")[0]["losses"], 1e-4
    )
    one, two = (load_model(tmp_path / name).state_dict() for name in ("one", "two"))
    for name in one:
        # Adam blows up the rounding error of a gradient near zero, so compare in the mean.
        assert (one[name] - two[name]).abs().mean() < 2e-5, name


def test_tag_answers_line_by_line_at_a_terminal(tmp_path_factory):
    keyboard, terminal = os.openpty()
    command = [*CHAINCRF, "tag", toy.model_folder(tmp_path_factory, "zh")]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE, env=environment) as tag:
        try:
            for text in ("李华去上海。", "", "书"):
                os.write(keyboard, f"{text}\n".encode())
                assert select.select([tag.stdout], [], [], PATIENCE)[0]
                assert json.loads(tag.stdout.readline())["text"] == text
            os.write(keyboard, b"\x04")
            assert tag.wait(PATIENCE) == 0
        finally:
            tag.kill()
            os.close(keyboard)
            os.close(terminal)
