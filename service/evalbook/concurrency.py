"""Admission control: bounds the requests that wait, and the heavy ones that run, for each project."""

import ctypes
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from weakref import WeakValueDictionary

from evalbook.errors import Unavailable
from evalbook.protocol import limits

_BRIEF_SECONDS = 1  # A shorter wait is not counted, so that a burst of quick requests is not refused.

_project: ContextVar[str | None] = ContextVar("project", default=None)
# Gives back what a request must not hold during a wait or heavy work, such as a connection.
before_waiting: ContextVar[Callable[[], None]] = ContextVar("before_waiting", default=lambda: None)
_waiting: Counter[str | None] = Counter()
_guard = threading.Lock()
_HEAVY_ROWS = 100_000
_HEAVY_BYTES = 8 * limits.MIB
_WAIT_SECONDS = 20
_IDLE_SECONDS = 1.0


def work_for(project: str) -> None:
    """From now on, this thread's waiting counts against the project."""
    _project.set(project)


def project() -> str | None:
    """The project that this thread works for."""
    return _project.get()


@contextmanager
def waiting() -> Iterator[None]:
    """Counts this request among those of its project that wait, or refuses it if they are too many."""
    before_waiting.get()()
    name, most = project(), limits.PROJECT_WAITING.most
    with _guard:
        if _waiting[name] >= most:
            raise Unavailable(
                "busy", f"{most} requests of this project are waiting (PROJECT_WAITING). Try again shortly."
            )
        _waiting[name] += 1
    try:
        yield
    finally:
        with _guard:
            _waiting[name] -= 1
            if not _waiting[name]:
                del _waiting[name]


class KeyedSemaphore:
    """A semaphore of `places` for each key. A thread that waits `seconds` in vain raises `busy()`."""

    def __init__(
        self, places: int = 1, seconds: float | None = None, busy: Callable[[], Exception] = TimeoutError
    ) -> None:
        self._places, self._seconds, self._busy = places, seconds, busy
        self._free: WeakValueDictionary[Hashable, threading.Semaphore] = WeakValueDictionary()

    @contextmanager
    def acquired(self, key: Hashable = None) -> Iterator[None]:
        before_waiting.get()()
        with _guard:
            free = self._free.get(key) or self._free.setdefault(key, threading.Semaphore(self._places))
        if not free.acquire(timeout=_BRIEF_SECONDS):
            with waiting():
                if not free.acquire(timeout=self._seconds):
                    raise self._busy()
        try:
            yield
        finally:
            free.release()


def _busy() -> Unavailable:
    return Unavailable(
        "busy",
        f"This worker runs {limits.HEAVY_RUNNING.most} large requests of a project at once (HEAVY_RUNNING),"
        f" and {limits.HEAVY_IN_ALL.most} in all. Try again shortly.",
    )


_of_project = KeyedSemaphore(limits.HEAVY_RUNNING.most, _WAIT_SECONDS, _busy)
_in_all = KeyedSemaphore(limits.HEAVY_IN_ALL.most, _WAIT_SECONDS, _busy)
_thread = threading.local()
_trim: threading.Timer | None = None


@contextmanager
def admitted(rows: int, row_bytes: int = 0) -> Iterator[None]:
    """Waits for a place if the work is heavy. With `row_bytes`, few rows are heavy too if they are wide."""
    is_light = rows < _HEAVY_ROWS and rows * row_bytes < _HEAVY_BYTES
    if is_light or getattr(_thread, "admitted", False):
        yield
        return
    with _of_project.acquired(project()), _in_all.acquired():
        _thread.admitted = True
        try:
            yield
        finally:
            _thread.admitted = False
            _trim_when_idle()


def admitted_as_heavy() -> AbstractContextManager[None]:
    """Waits for a place, for work that may be large and whose size is not known until it is done."""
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
