"""The group of processes that train one model: one, or those that `torchrun` started."""

import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, distributed, nn

from chaincrf.corpus.notices import LOGGER
from chaincrf.errors import InputError, argument
from chaincrf.keywords import Function
from chaincrf.tagger.network.devices import choose_device

T = TypeVar("T")

# NCCL ends a process that has waited ten minutes, and gloo thirty. That suits a training step, but
# not a wait for the leader to score or to make vectors, or for the last teacher to finish reading.
_LONG_WAIT = timedelta(days=1)


@dataclass(frozen=True)
class Group:
    """The processes that train one model. Only the leader scores, prints and touches the folder."""

    device: torch.device
    rank: int = 0
    size: int = 1
    long_waiting: Any = None
    """The same processes, as a process group that allows a long wait."""

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def wrap(self, model: nn.Module) -> nn.Module:
        """The model, wrapped so that its gradients are averaged over the group."""
        if self.size == 1:
            return model
        devices = [self.device] if self.device.type == "cuda" else None
        return nn.parallel.DistributedDataParallel(model, devices)

    def sum(self, values: Tensor) -> Tensor:
        if self.size > 1:
            values = values.clone()
            distributed.all_reduce(values)
        return values

    def map(self, work: Callable[[Sequence[Any]], list[T]], items: Sequence[Any]) -> list[T]:
        """The results of `work` for all the items. Each process computes a share of them."""
        if self.size == 1:
            return work(items)
        outcomes: list[Any] = [None] * self.size
        own = _attempt(lambda: work(items[self.rank :: self.size]))
        distributed.all_gather_object(outcomes, own, self.long_waiting)
        shares = [_result(outcome) for outcome in outcomes]
        return [shares[n % self.size][n // self.size] for n in range(len(items))]

    def on_leader(self, work: Callable[[], T]) -> T:
        """Run `work` in the leader alone. Every process gets its result, or its error."""
        if self.size == 1:
            return work()
        outcome = [_attempt(work) if self.leads else None]
        distributed.broadcast_object_list(outcome, 0, self.long_waiting)
        return cast(T, _result(outcome[0]))


def leader_only(method: Function) -> Function:
    """Run a method through `self.group.on_leader`. It must not call another such method."""

    @wraps(method)
    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        return self.group.on_leader(lambda: method(self, *arguments, **keywords))

    return cast(Function, call)


def _attempt(work: Callable[[], object]) -> object:
    """The result of `work`, or its error in a form that can be sent to the other processes."""
    try:
        return work()
    except (InputError, OSError) as error:
        return error
    except Exception:
        return RuntimeError(f"rank {distributed.get_rank()} failed:\n{traceback.format_exc()}")


def _result(outcome: Any) -> Any:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


@contextmanager
def join_group(device: torch.device) -> Iterator[Group]:
    """Join the other processes that `torchrun` started, if any. Only the leader gives notes."""
    ours = int(os.environ.get("WORLD_SIZE", "1")) > 1 and not _joined()
    if ours and device.type == "mps":
        raise InputError(
            f"Several processes cannot train on MPS. Start one, or use {argument('device', 'cpu')}."
        )
    with ExitStack() as stack:
        if device.type == "cuda":
            if device.index is None:
                card = os.environ.get("LOCAL_RANK", "0") if ours else torch.cuda.current_device()
                device = choose_device(f"cuda:{card}")
            stack.enter_context(torch.cuda.device(device))
        if ours:
            has_nccl = device.type == "cuda" and distributed.is_nccl_available()  # not on Windows
            distributed.init_process_group("nccl" if has_nccl else "gloo")
            stack.callback(distributed.destroy_process_group)
        if _joined():
            long_waiting = distributed.new_group(timeout=_LONG_WAIT)
            stack.callback(distributed.destroy_process_group, long_waiting)
            stack.callback(setattr, LOGGER, "disabled", LOGGER.disabled)
            LOGGER.disabled |= distributed.get_rank() > 0
            yield Group(device, distributed.get_rank(), distributed.get_world_size(), long_waiting)
        else:
            yield Group(device)


def _joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()
