"""Lets one large request use a second core. Hashing, SQLite, NumPy and Polars release the GIL."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

Answer = TypeVar("Answer")

_WORTH_A_THREAD = 100_000
_ROOM_FOR_TWO = 8_000_000


def alongside(rows: int, job: Callable[[], Answer], *, takes_memory: bool = True) -> Callable[[], Answer]:
    """Starts the job now if that pays and memory allows. Calling the result gives the job's answer."""
    if rows < _WORTH_A_THREAD or (takes_memory and rows > _ROOM_FOR_TWO):
        return job
    pool = ThreadPoolExecutor(1)
    future = pool.submit(copy_context().run, job)
    pool.shutdown(wait=False)
    return future.result
