"""What a CPU can show of training on a GPU, and in several processes."""

import os
import socket
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

from chaincrf import Tagger
from chaincrf.corpus import Sentence
from chaincrf.errors import InputError
from chaincrf.tagger.network.devices import choose_device, without_tf32
from chaincrf.tagger.network.encoders.bilstm_cnn import BiLstm
from chaincrf.tagger.train import parallel
from chaincrf.tagger.train.parallel import join_group

HERE = Path(__file__).parent
CUDA = torch.device("cuda")


@pytest.mark.skipif(torch.__version__ < "2.13", reason="needs devices that are written in Python")
def test_a_device_like_mps_trains_and_tags():
    command = [sys.executable, "-m", "pytest", "--noconftest", HERE / "on_stand_in.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_lstm_of_a_gpu_runs_in_float32_outside_autocast():
    lstm, seen = BiLstm(3, 8), []
    lstm.lstm.register_forward_pre_hook(
        lambda _, inputs: seen.append((inputs[0].data.dtype, torch.is_autocast_enabled()))
    )
    torch.set_autocast_enabled(True)  # CUDA's, which `torch.autocast` leaves off with no GPU
    try:
        lstm.packed(torch.ones(2, 4, 3).bfloat16(), torch.ones(2, 4, dtype=torch.bool))
        assert torch.is_autocast_enabled()
    finally:
        torch.set_autocast_enabled(False)
    assert seen == [(torch.float32, False)]


@pytest.mark.parametrize("before", [True, False])
def test_tf32_is_off_and_then_as_it_was(before, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", before)
    with without_tf32(CUDA):
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32 == before


@pytest.mark.skipif(torch.__version__ < "2.9", reason="has one setting for all operators")
def test_a_choice_of_tf32_for_one_operator_is_kept():
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    try:
        with without_tf32(CUDA):
            assert torch.backends.cudnn.rnn.fp32_precision == "tf32"
    finally:
        torch.backends.cudnn.allow_tf32 = True


def test_a_process_with_no_device_of_its_own_is_told_so(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "100")
    monkeypatch.setenv("LOCAL_RANK", "99")
    for device, message in ((CUDA, "cuda:99"), (torch.device("mps"), "cannot train on MPS")):
        with pytest.raises(InputError, match=message), join_group(device):
            pass


def test_cuda_is_the_current_card_unless_torchrun_gives_one(monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(parallel, "choose_device", torch.device)
    monkeypatch.setenv("LOCAL_RANK", "1")
    with join_group(CUDA) as group:
        assert group.device == torch.device("cuda:3")
    monkeypatch.setenv("WORLD_SIZE", "2")
    for name in ("init_process_group", "destroy_process_group"):
        monkeypatch.setattr(torch.distributed, name, lambda *_: None)
    with join_group(CUDA) as group:
        assert group.device == torch.device("cuda:1")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a GPU that does not work")
def test_the_default_device_is_the_cpu_if_torch_cannot_run_on_the_gpu(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert choose_device(None) == torch.device("cpu")
    assert "using the CPU, since torch cannot run on the GPU" in caplog.text


def test_training_leaves_the_callers_random_generators_alone(monkeypatch, tmp_path):
    seeds, state = [], torch.get_rng_state()
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    made = [Sentence.from_tokens(["去", "上海"], [(1, 2, "LOC")])]
    Tagger.train(made, tmp_path, dev=made, encoder="linear", epochs=1, device="cpu")
    assert seeds == [] and torch.equal(torch.get_rng_state(), state)


WAITING = """
import datetime, sys, time
import pytest, torch
from torch import distributed
from chaincrf.errors import InputError
from chaincrf.tagger.train import parallel
from chaincrf.tagger.train.parallel import join_group

rank = int(sys.argv[1])
distributed.init_process_group("gloo", sys.argv[2], rank=rank, world_size=2)

def slow(result):
    time.sleep(0.5 * (rank == 0))
    return result

def fail(error):
    raise error

with join_group(torch.device("cpu")) as group:
    distributed.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=0.1))
    assert group.on_leader(lambda: slow("scores")) == "scores"
    assert group.map(slow, [1, 2, 3]) == [1, 2, 3]
    with pytest.raises(RuntimeError, match="(?s)rank 0 failed.*KeyError"):
        group.on_leader(lambda: fail(KeyError()))
    with pytest.raises(InputError, match="too long"):
        group.map(lambda some: fail(InputError("too long")) if rank else some, [1, 2])
assert distributed.is_initialized()
distributed.destroy_process_group()
"""


@pytest.mark.skipif(os.name == "nt", reason="names the loopback interface")
def test_processes_wait_past_the_timeout_of_a_step_and_hear_of_errors(tmp_path):
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", WAITING, rank, (tmp_path / "store").as_uri()],
            env=os.environ | {"GLOO_SOCKET_IFNAME": loopback},
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
