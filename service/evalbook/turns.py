"""Makes requests wait for what they share, so that one project's waiting leaves threads for the others."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from weakref import WeakValueDictionary

from evalbook.errors import Unavailable
from evalbook.protocol import limits

_BRIEF_SECONDS = 1  # A shorter wait is not counted, so that a burst of quick requests is not refused.

_project: ContextVar[str | None] = ContextVar("project", default=None)
_waiting: Counter[str | None] = Counter()
_guard = threading.Lock()


def work_for(project: str) -> None:
    """From now on, this thread's waiting counts against the project."""
    _project.set(project)


def project() -> str | None:
    """The project that this thread works for."""
    return _project.get()


@contextmanager
def waiting() -> Iterator[None]:
    """Counts this request among those of its project that wait, or refuses it if they are too many."""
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


class Turns:
    """Lets `places` threads at once in for each key. One that waits `seconds` in vain raises `busy()`."""

    def __init__(
        self, places: int = 1, seconds: float | None = None, busy: Callable[[], Exception] = TimeoutError
    ) -> None:
        self._places, self._seconds, self._busy = places, seconds, busy
        self._free: WeakValueDictionary[Hashable, threading.Semaphore] = WeakValueDictionary()

    @contextmanager
    def taken(self, key: Hashable = None) -> Iterator[None]:
        with _guard:
            free = self._free.setdefault(key, threading.Semaphore(self._places))
        if not free.acquire(timeout=_BRIEF_SECONDS):
            with waiting():
                if not free.acquire(timeout=self._seconds):
                    raise self._busy()
        try:
            yield
        finally:
            free.release()
