"""Lets one large request use every core. Hashing, SQLite, NumPy and Polars release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_WORTH_A_THREAD = 100_000
_ROOM_FOR_TWO = 8_000_000
_MANY_ITEMS = 24
_MOST_THREADS = 8  # More would only wait for the GIL.

_on_a_pool = ContextVar("on_a_pool", default=False)


def alongside(rows: int, job: Callable[[], Answer]) -> Callable[[], Answer]:
    """Starts the job now if that pays and memory allows. Calling the result gives the job's answer."""
    if not _WORTH_A_THREAD <= rows <= _ROOM_FOR_TWO:
        return job
    pool = ThreadPoolExecutor(1)
    future = pool.submit(copy_context().run, job)
    pool.shutdown(wait=False)
    return future.result


def on_all_cores(
    job: Callable[[Item], Answer], items: Sequence[Item], *, is_light: bool = False
) -> Iterator[Answer]:
    """The answer for each item, in order, and never more than a few ahead of the reader.

    The first item is done alone, so that whatever the job computes on first use is computed once. A light
    job is many short NumPy calls. Threads then lose time passing the GIL, and pay only over many items.
    """
    threads = min(CORES, _MOST_THREADS)
    if len(items) < (_MANY_ITEMS if is_light else 3) or threads == 1 or _on_a_pool.get():
        yield from map(job, items)
        return
    _keep_blas_to_one_thread()
    yield job(items[0])
    context = copy_context()
    context.run(_on_a_pool.set, True)
    ahead: dict[int, Future[Answer]] = {}
    # This thread does its share too. If it only waited, each answer would cost it a wake-up.
    theirs = deque(index for index in range(1, len(items)) if index % threads)
    pool = ThreadPoolExecutor(threads - 1)
    try:
        for index in range(1, len(items)):
            while theirs and theirs[0] < index + 3 * threads:
                other = theirs.popleft()
                ahead[other] = pool.submit(context.copy().run, job, items[other])
            yield ahead.pop(index).result() if index in ahead else context.copy().run(job, items[index])
    finally:
        pool.shutdown(cancel_futures=True)


@cache
def _keep_blas_to_one_thread() -> None:
    """Its own threads spin while they wait, which makes a dot product beside ours a hundred times as slow."""
    from threadpoolctl import threadpool_limits

    threadpool_limits(1, "blas")
