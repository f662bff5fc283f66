"""The group of processes that train one model: one, or those that `torchrun` started."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, distributed, nn

from chaincrf.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True)
class Group:
    """The processes that train one model. Only the leader scores, prints and touches the folder."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def wrap(self, model: nn.Module) -> nn.Module:
        """The model, made to average its gradients over the group."""
        if self.size == 1:
            return model
        devices = [self.device] if self.device.type == "cuda" else None
        return nn.parallel.DistributedDataParallel(model, devices)

    def sum(self, values: Tensor) -> Tensor:
        if self.size > 1:
            values = values.clone()
            distributed.all_reduce(values)
        return values

    def shared(self, work: Callable[[Sequence[Any]], list[T]], items: Sequence[Any]) -> list[T]:
        """What `work` makes of each item, with each process taking its share of them."""
        shares: list[Any] = [work(items[self.rank :: self.size])] * self.size
        if self.size > 1:
            distributed.all_gather_object(shares, shares[0])
        return [shares[n % self.size][n // self.size] for n in range(len(items))]

    def on_leader(self, work: Callable[[], T]) -> T:
        """Run `work` in the leader alone. Every process gets its result, or its error."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.leads:
            try:
                outcome[0] = work()
            except (InputError, OSError) as error:
                outcome[1] = error
        distributed.broadcast_object_list(outcome, src=0)
        if outcome[1] is not None:
            raise outcome[1]
        return cast(T, outcome[0])


@contextmanager
def join_group(device: torch.device) -> Iterator[Group]:
    """Join the other processes that `torchrun` started, if any."""
    ours = int(os.environ.get("WORLD_SIZE", "1")) > 1 and not _joined()
    if device.type == "cuda":
        if device.index is None:
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    if ours:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        if _joined():
            yield Group(device, distributed.get_rank(), distributed.get_world_size())
        else:
            yield Group(device)
    finally:
        if ours:
            distributed.destroy_process_group()


def _joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()
