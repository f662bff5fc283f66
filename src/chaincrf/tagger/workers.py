"""Runs a stream of jobs on several processes, in order and in constant memory."""

from __future__ import annotations

import logging
import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import ExitStack, closing, contextmanager
from typing import Any, TypeVar

Job = TypeVar("Job")
Piece = TypeVar("Piece")

_SECONDS_ALONE = 0.5
"""The CPU time that is spent in one process first, since workers may take as long to start."""
_JOBS_A_WORKER = 2
_MOST_WORKERS = 61  # the limit on Windows

_work: Callable[[Any], Iterator[Any]]
"""In a worker, the function to run. It is sent once, and not with each job."""


def map_in_order(
    work: Callable[[Any], Iterator[Piece]],
    jobs: Iterable[Job],
    sent: Callable[[Job], object] = lambda job: job,
    *,
    processes: int,
    is_ready: Callable[[], bool],
) -> Generator[tuple[Job, Iterable[Piece]], None, None]:
    """Yield each job with the pieces of `work(sent(job))`. Close the generator to end early.

    No result is held back unless `is_ready` says that the next job needs no wait. A job that fails
    on a worker runs again here, so an error and the pieces before it come as in one process.
    """
    pending: deque[tuple[Job, Future[list[Piece]] | None]] = deque()

    def oldest() -> tuple[Job, Iterable[Piece]]:
        job, future = pending.popleft()
        return job, work(sent(job)) if future is None or future.exception() else future.result()

    processes, began = min(processes, _MOST_WORKERS), time.process_time()
    with closing(_Pool(work, processes)) as pool:
        try:
            for job in jobs:
                is_long = processes > 1 and time.process_time() - began >= _SECONDS_ALONE
                future = pool.submit(sent(job)) if is_long and (pending or is_ready()) else None
                pending.append((job, future))
                most = _JOBS_A_WORKER * processes if future else 0
                while len(pending) > most or (pending and not is_ready()):
                    yield oldest()
        except Exception:  # The results before a bad line come before its error.
            yield from (oldest() for _ in range(len(pending)))
            raise
        yield from (oldest() for _ in range(len(pending)))


@contextmanager
def one_thread() -> Iterator[None]:
    """Run the native kernels as a worker does."""
    earlier = os.environ.get("OMP_NUM_THREADS")
    os.environ["OMP_NUM_THREADS"] = "1"
    try:
        yield
    finally:
        if earlier is None:
            del os.environ["OMP_NUM_THREADS"]
        else:
            os.environ["OMP_NUM_THREADS"] = earlier


class _Pool:
    """An executor that starts with its first job."""

    def __init__(self, work: Callable[[Any], Iterator[Any]], processes: int) -> None:
        self._work, self._processes, self._is_broken = work, processes, False
        self._executor: Executor | None = None
        self._others = set(multiprocessing.active_children())

    def submit(self, job: object) -> Future[list[Any]] | None:
        """The job's future, or None once the system has denied or killed a worker."""
        from concurrent.futures import ProcessPoolExecutor

        if self._is_broken:
            return None
        try:
            self._executor = self._executor or ProcessPoolExecutor(
                self._processes, initializer=_set_up, initargs=(self._work,)
            )
            with _ctrl_c_deferred():
                return self._executor.submit(_run, job)
        except (OSError, RuntimeError):
            self._is_broken = True
            return None

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)
            # The executor forgets its first workers if it could not start them all.
            for worker in set(multiprocessing.active_children()) - self._others:
                worker.kill()


@contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """Keep Ctrl-C from cutting short a worker's start, which would print a traceback."""

    def defer(number: int, _: object) -> None:
        at_end.callback(signal.raise_signal, number)

    with ExitStack() as at_end, ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, defer))
        if hasattr(signal, "pthread_sigmask"):  # The worker inherits the mask.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield


def _set_up(work: Callable[[Any], Iterator[Any]]) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.disable(logging.WARNING)  # The parent gives each note once.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """An executor's worker would wait for ever for a parent that was killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(job: object) -> list[Any]:
    with one_thread():
        return list(_work(job))
