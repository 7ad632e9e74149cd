"""A table as it was read, before its columns have roles."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

import polars as pl

from evalbook.domain.run import FileOrigin
from evalbook.errors import Invalid, quoted
from evalbook.protocol import limits

_listener: ContextVar[Callable[[int], object] | None] = ContextVar("size_listener", default=None)


@dataclass(frozen=True)
class ReadOptions:
    """What the sender said about a table. An empty value in `columns` switches a role off."""

    columns: Mapping[str, Any] = field(default_factory=dict)
    line: Mapping[str, Any] | None = None
    missing: Literal["refuse", "drop"] = "refuse"
    ignore: Sequence[str] = ()
    separator: str | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None
    dates: Literal["dmy", "mdy"] | None = None
    sheet: str | None = None
    quoting: Literal["on", "off"] | None = None
    totals: Literal["keep", "drop"] | None = None
    header: int | Literal["none"] | None = None  # The line that it is on.
    repeats: Literal["refuse", "drop"] | None = None
    actuals: Literal["dataset"] | None = None  # Rows may come without an actual, and wait for it.


@dataclass
class Sheet:
    """The cells of a file or request as they were read, before any column has a role.

    It remembers where each row came from, so that an error can point to the line that the sender sees.
    """

    frame: pl.DataFrame
    # What a text cell may be: anything (CSV), a date as well (JSON), or only text (Parquet, Arrow).
    text_holds: Literal["anything", "dates", "text"] = "text"
    separator: str | None = None
    place_name: str = "row"  # What the source calls a row's place, such as "line".
    first_place: int = 1
    places: pl.Series | None = None  # Each row's place, if they do not simply count up from the first.
    text: pl.DataFrame | None = None  # The cells of a text file, once those of `frame` have been typed.
    origin: FileOrigin | None = None
    notes: list[str] = field(default_factory=list)
    # Choices made in reading it, which must be the same for all batches of a run.
    readings: dict[str, str] = field(default_factory=dict)

    def place(self, row: int) -> str:
        """Where a row is, as the sender would look for it."""
        if self.places is not None:
            return f"{self.place_name} {self.places[row]}"
        index = f" (index {row})" if self.place_name == "row" and self.first_place == 1 else ""
        return f"{self.place_name} {row + self.first_place}{index}"

    def cell(self, column: str, row: int) -> str:
        return f"{self.place(row)}, column {quoted(column)}"

    def replace_columns(self, old: list[pl.Series], new: list[pl.Series]) -> None:
        """`old` are the frame's own. Mostly none has changed, and making a frame is slow."""
        if list(map(id, old)) != list(map(id, new)):
            self.frame = pl.DataFrame(new)

    def keep(self, rows: pl.Series) -> None:
        """Drop all other rows. Those that stay keep their places."""
        if self.places is None:
            self.places = pl.int_range(self.first_place, self.first_place + len(rows), eager=True)
        self.frame, self.places = self.frame.filter(rows), self.places.filter(rows)
        if self.text is not None:
            self.text = self.text.filter(rows)


def check_size(rows: int, columns: int) -> None:
    limits.COLUMNS.enforce(columns, "columns", "Leave out the ones you will not slice by.")
    limits.RUN_ROWS.enforce(rows, "rows", "Log a sample, or several runs.")
    check_cells(rows * columns)


def check_cells(cells: int) -> None:
    limits.REQUEST_CELLS.enforce(cells, "cells in one request", "Send the run in batches.")
    announce_size(4 * cells)


def header_line(text: str) -> int | Literal["none"]:
    """Reads the option `header`."""
    if text.lower() == "none":
        return "none"
    if not (
        text.isascii() and text.isdigit() and len(text) < 6 and 1 <= int(text) <= limits.HEADER_LINE.most
    ):
        raise ValueError(f"Must be `none`, or the number of a line from 1 to {limits.HEADER_LINE.most:,}.")
    return int(text)


def numbered_names(count: int) -> list[str]:
    """Names for the columns of a file that has no header."""
    return [f"column_{number}" for number in range(1, count + 1)]


def check_names(names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        limits.NAME_CHARS.enforce(len(name), "characters in a column name", "Shorten it.")
        if count > 1:
            raise Invalid("duplicate_column", f"{count} columns are called {quoted(name)}. Rename one.")
        if not name or "\0" in name:
            raise Invalid("invalid_column", "A column's name is empty or holds a NUL. Rename it.")


def first_true(flags: pl.Series) -> int | None:
    return int(flags.arg_true()[0]) if flags.any() else None


@contextmanager
def sizes_announced_to(listener: Callable[[int], object]) -> Iterator[None]:
    """Tells the listener how large a file turns out to be, before the memory for it is taken."""
    before = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(before)


def announce_size(size: int) -> None:
    """The file needs about this many bytes. The listener may wait for room, or refuse."""
    if listener := _listener.get():
        listener(size)
