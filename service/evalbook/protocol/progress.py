"""tqdm's progress bars for long work, shown only on a terminal and erased when the work ends."""

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from evalbook.wording import printable

Item = TypeVar("Item")

_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.2

# Work within other work is drawn on the line below it.
_depth = ContextVar("progress_depth", default=0)


class Work:
    """Counts what is done. Another thread draws it, so the clock moves while a request blocks."""

    done: float = 0

    def advance(self, amount: float = 1) -> None:
        self.done += amount

    def each(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            yield item
            self.advance()


@contextmanager
def shown(label: str, total: int | None = None, unit: str = "") -> Iterator[Work]:
    """Shows a bar if the work takes more than a second. Without a `unit`, it shows only the time."""
    work, ended = Work(), threading.Event()
    if not _on_a_terminal():
        yield work
        return
    from tqdm import tqdm  # Late, so that a job without a terminal never loads it.

    depth = _depth.get()

    def draw() -> None:
        if ended.wait(_QUIET_SECONDS):
            return
        layout: dict[str, Any] = {"unit": f" {unit}"} if unit else {"bar_format": "{desc} [{elapsed}]"}
        size = os.get_terminal_size(2)  # A container's terminal may say 0, and tqdm would draw nothing.
        layout |= {"ncols": (size.columns or 80) - 1, "nrows": size.lines or 24}
        # The original stream, so that a wrapper which copies sys.stderr to a log gets nothing.
        layout |= {"file": sys.__stderr__, "leave": False, "position": depth}
        with tqdm(desc=printable(label), total=total, initial=round(work.done), **layout) as bar:
            while not ended.wait(_REDRAW_SECONDS):
                bar.n = round(work.done)
                bar.refresh()

    drawing = threading.Thread(target=draw, daemon=True)
    with suppress(RuntimeError):  # Python starts no threads in an exit hook.
        drawing.start()
    _depth.set(depth + 1)
    try:
        yield work
    finally:
        _depth.set(depth)
        ended.set()
        if drawing.is_alive():
            drawing.join(_REDRAW_SECONDS)  # A terminal that has been paused must not hold up a job.


def hidden() -> AbstractContextManager[Any]:
    """Takes the bars away while a message is printed. They come back below it."""
    if not _on_a_terminal():
        return nullcontext()
    from tqdm import tqdm

    without_bars: AbstractContextManager[Any] = tqdm.external_write_mode(sys.__stderr__)
    return without_bars


def _on_a_terminal() -> bool:
    try:
        return sys.stderr.isatty() and os.isatty(2)
    except (AttributeError, ValueError):  # It may be None, or closed.
        return False
