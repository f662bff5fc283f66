"""Two processes under DistributedDataParallel take the steps of one with the whole batch."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from tests.torch.export.models import LOSSES, Model, batch


def train(wrap, rows):
    model = Model(LOSSES["loss"])
    wrapped, optimiser = wrap(model), torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        optimiser.zero_grad()
        wrapped(*(part[rows] for part in batch(4, 6))).backward()
        optimiser.step()
    return model.state_dict()


def test_two_processes_train_as_one(tmp_path):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.torch.export.test_distributed", str(rank), tmp_path],
            cwd=Path(__file__).parents[3],
            env={**os.environ, "GLOO_SOCKET_IFNAME": loopback},
        )
        for rank in range(2)
    ]
    assert [worker.wait() for worker in workers] == [0, 0]
    expected = train(lambda model: model, slice(None))
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected)


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    store = distributed.FileStore(str(folder / "store"), 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    state = train(DistributedDataParallel, slice(2 * rank, 2 * rank + 2))
    torch.save(state, folder / f"{rank}.pt")
    distributed.destroy_process_group()
