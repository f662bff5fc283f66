"""Lets Ctrl-C stop training in the middle of a long native call."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import Any, TypeVar

from chaincrf.crfsuite.dataset import Sequences

T = TypeVar("T")

# In multiply-adds. A pass that costs less ends in a fraction of a second, and needs no thread.
_LONG_PASS = 2e8
_TOKENS_PER_SETUP = 10  # preparing the transitions for a sequence costs about as much as this many
# A wait with no timeout does not see Ctrl-C on Windows.
_POLL_SECONDS = 0.05


def interruptibly(data: Sequences, step: Callable[..., T], *arguments: Any) -> T:
    """Return `step(*arguments)`, which makes a few passes over `data`.

    Python handles signals only between native calls, so a long step runs on another thread while
    this one waits. An interrupt cancels `data`, and that thread stops at its next sequence.
    """
    labels, tokens = len(data.label_names), len(data.labels) + _TOKENS_PER_SETUP * len(data.groups)
    if (tokens * labels + data.max_occurrences) * labels < _LONG_PASS:
        return step(*arguments)
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(step(*arguments))
        except BaseException as error:
            future.set_exception(error)

    try:
        # A daemon, so that an interrupted program exits at once.
        Thread(target=run, name="chaincrf.crfsuite", daemon=True).start()
        while not future.done():
            wait([future], _POLL_SECONDS)
    except BaseException:
        data.cancel()
        raise
    return future.result()
