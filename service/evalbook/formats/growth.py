"""Lets the server learn how large a file turns out to be, before the memory for it is taken."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_listener: ContextVar[Callable[[int], object] | None] = ContextVar("growth", default=None)


@contextmanager
def announced_to(listener: Callable[[int], object]) -> Iterator[None]:
    before = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(before)


def announce(size: int) -> None:
    """The file needs about this many bytes. The listener may wait for room, or refuse."""
    if listener := _listener.get():
        listener(size)
