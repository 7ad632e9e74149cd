"""Bounds the heavy work of one process, so that memory stays bounded and reads stay quick."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from evalbook import turns
from evalbook.errors import Unavailable
from evalbook.protocol import limits

_HEAVY_ROWS = 100_000
_HEAVY_BYTES = 8 * limits.MIB
_WAIT_SECONDS = 20
_IDLE_SECONDS = 1.0


def _busy() -> Unavailable:
    return Unavailable(
        "busy",
        f"This worker runs {limits.HEAVY_RUNNING.most} large requests of a project at once (HEAVY_RUNNING),"
        f" and {limits.HEAVY_IN_ALL.most} in all. Try again shortly.",
    )


_of_project = turns.Turns(limits.HEAVY_RUNNING.most, _WAIT_SECONDS, _busy)
_in_all = turns.Turns(limits.HEAVY_IN_ALL.most, _WAIT_SECONDS, _busy)
_thread = threading.local()
_trim: threading.Timer | None = None


@contextmanager
def admitted(rows: int, row_bytes: int = 0) -> Iterator[None]:
    """With `row_bytes`, few rows are heavy too if they are wide."""
    is_light = rows < _HEAVY_ROWS and rows * row_bytes < _HEAVY_BYTES
    if is_light or getattr(_thread, "admitted", False):
        yield
        return
    with _of_project.taken(turns.project()), _in_all.taken():
        _thread.admitted = True
        try:
            yield
        finally:
            _thread.admitted = False
            _trim_when_idle()


def admitted_as_heavy() -> AbstractContextManager[None]:
    """For work that may be large, and whose size is not known until it is done."""
    return admitted(_HEAVY_ROWS)


def _trim_when_idle() -> None:
    """Freed memory is kept while large requests follow each other, since fresh pages are slow."""
    global _trim
    if _trim:
        _trim.cancel()
    timer = threading.Timer(_IDLE_SECONDS, return_memory)
    timer.daemon = True
    timer.start()
    _trim = timer


def return_memory() -> None:
    with suppress(AttributeError, OSError, TypeError):  # Only glibc has it, or needs it.
        ctypes.CDLL(None).malloc_trim(0)
