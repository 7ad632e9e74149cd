"""One line on the terminal that says how far long work has come, and is wiped when the work ends.

click's bar is not used: it cannot wait before it shows, move while a request blocks, or hold inner work.
"""

import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")

_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.2
_USUAL_WIDTH = 80


@dataclass
class Work:
    label: str
    total: int | None = None
    unit: str = ""
    done: float = 0

    def advance(self, amount: float = 1) -> None:
        self.done += amount

    def each(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            yield item
            self.advance()

    def __str__(self) -> str:
        if not self.unit:
            return self.label
        of_total = "" if self.total is None else f" of {self.total:,}"
        return f"{self.label}: {self.done:,.0f}{of_total} {self.unit}"


class _Line:
    """Writes to the descriptor itself, so that a wrapper which copies sys.stderr to a log gets nothing."""

    def __init__(self, terminal: int) -> None:
        self.works: list[Work] = []
        self.ended = threading.Event()
        self._terminal = terminal
        self._length = 0

    def keep_drawn(self) -> None:
        started, pause = time.monotonic(), _QUIET_SECONDS
        while not self.ended.wait(pause):
            self.draw(f"[{time.monotonic() - started:.0f} s] " + "; ".join(map(str, self.works)))
            pause = _REDRAW_SECONDS
        self.draw("")

    def draw(self, text: str) -> None:
        if not (text or self._length):
            return
        with suppress(OSError):
            width = os.get_terminal_size(self._terminal).columns or _USUAL_WIDTH
            text = "".join(filter(str.isprintable, text))[: width - 1]
            # The cursor goes back to the start, so that other output takes the line's place.
            os.write(self._terminal, f"{text.ljust(self._length)}\r".encode())
            self._length = len(text)


_line: ContextVar[_Line | None] = ContextVar("progress_line", default=None)


@contextmanager
def shown(label: str, total: int | None = None, unit: str = "") -> Iterator[Work]:
    """Work within other work joins its line. Without a `unit`, only the time moves."""
    work = Work(label, total, unit)
    with _on_a_line() as works:
        works.append(work)
        try:
            yield work
        finally:
            works.pop()


def wipe() -> None:
    """Makes room for a message. The line comes back below it."""
    if line := _line.get():
        line.draw("")


@contextmanager
def _on_a_line() -> Iterator[list[Work]]:
    if line := _line.get():
        yield line.works
        return
    terminal = _terminal()
    if terminal is None:
        yield []
        return
    line = _Line(terminal)
    drawing = threading.Thread(target=line.keep_drawn, daemon=True)
    with suppress(RuntimeError):  # Python starts no threads in an exit hook.
        drawing.start()
    token = _line.set(line)
    try:
        yield line.works
    finally:
        _line.reset(token)
        line.ended.set()
        if drawing.is_alive():
            drawing.join(_REDRAW_SECONDS)  # A terminal that has been paused must not hold up a job.


def _terminal() -> int | None:
    try:
        descriptor = sys.stderr.fileno()
        return descriptor if sys.stderr.isatty() and os.isatty(descriptor) else None
    except (AttributeError, OSError, ValueError):  # It may be None, closed, or no file at all.
        return None
