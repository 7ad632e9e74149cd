"""Columns that are read a stretch at a time, so that none need fit in memory."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, Generic, Protocol, TypeVar, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalbook.protocol.values import CHUNK_ROWS
from evalbook.threads import Answer, on_all_cores

Values = TypeVar("Values", NDArray[Any], pl.Series)
Read = TypeVar("Read", covariant=True)

STRETCH_ROWS = CHUNK_ROWS
FEW_ROWS = 1 << 14  # A column of no more rows is simply held.


class PerRow(Protocol[Read]):
    """A value for each row. A NumPy array is one, and so is a Polars series. `[:]` reads all of it."""

    def __len__(self) -> int: ...
    def __getitem__(self, rows: slice, /) -> Read: ...


Array = PerRow[NDArray[Any]]
Field = PerRow[pl.Series]


class Computed(Generic[Read]):
    """A column whose values are worked out whenever they are read."""

    def __init__(self, length: int, read: Callable[[slice], Read]) -> None:
        self._length, self._read = length, read

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, rows: slice, /) -> Read:
        start, stop, _ = rows.indices(self._length)
        return self._read(slice(start, stop))


def computed(length: int, read: Callable[[slice], Read]) -> PerRow[Read]:
    if length > FEW_ROWS:
        return Computed(length, read)
    return cast(PerRow[Read], read(slice(0, length)))


def mapped(function: Callable[..., Read], *columns: PerRow[Any]) -> PerRow[Read]:
    return computed(len(columns[0]), lambda rows: function(*(column[rows] for column in columns)))


def constant(length: int, value: Any) -> Array:
    return computed(length, lambda rows: np.full(rows.stop - rows.start, value))


def numbered(length: int, start: int = 0) -> Array:
    return computed(length, lambda rows: np.arange(start + rows.start, start + rows.stop))


def stretches(length: int) -> list[slice]:
    """With no rows there is one empty stretch, which still has the columns' types."""
    return [slice(low, min(low + STRETCH_ROWS, length)) for low in range(0, length or 1, STRETCH_ROWS)]


def each(function: Callable[..., Answer], *columns: PerRow[Any]) -> Iterator[Answer]:
    """What the function gives for each stretch of the columns."""
    return on_all_cores(
        lambda rows: function(*(column[rows] for column in columns)), stretches(len(columns[0]))
    )


def concatenated(pieces: Sequence[Values]) -> Values:
    if len(pieces) == 1:
        return pieces[0]
    if isinstance(pieces[0], pl.Series):
        return pl.concat(pieces)
    return np.concatenate(pieces)


def across(ends: Sequence[int], rows: slice, read: Callable[[int, slice], Values]) -> Values:
    """Rows of a column that is in pieces with these ends. `read` gives some rows of one piece."""
    index, pieces = min(bisect_right(ends, rows.start), len(ends) - 1), []
    while True:
        start, end = ends[index - 1] if index else 0, ends[index]
        if end > start or rows.start == rows.stop:
            pieces.append(read(index, slice(max(rows.start - start, 0), min(rows.stop, end) - start)))
        if end >= rows.stop:
            return concatenated(pieces)
        index += 1


def in_pieces(lengths: Sequence[int], read: Callable[[int, slice], Values]) -> PerRow[Values]:
    ends = list(accumulate(lengths))
    return computed(ends[-1], lambda rows: across(ends, rows, read))


def joined(columns: Sequence[PerRow[Values]]) -> PerRow[Values]:
    return in_pieces([len(column) for column in columns], lambda index, rows: columns[index][rows])


def detached(few: Values) -> Values:
    """Text that was picked from a column holds on to all of that column's bytes, until it is copied."""
    if isinstance(few, pl.Series) and few.dtype == pl.String:
        return few + ""
    return few


def take(column: PerRow[Read], rows: NDArray[Any]) -> Read:
    """Some rows, in any order. Only the stretches that hold them are read."""
    source: Any = column
    if isinstance(column, np.ndarray | pl.Series) or len(column) <= STRETCH_ROWS:
        return cast(Read, source[:][rows])
    if not len(rows):
        return column[:0]
    order = np.argsort(rows)
    rising = rows[order]
    groups = np.split(rising, np.flatnonzero(np.diff(rising // STRETCH_ROWS)) + 1)

    def read(own: NDArray[Any]) -> Any:
        between = source[int(own[0]) : int(own[-1]) + 1]
        return detached(between if len(own) == 1 else between[own - own[0]])

    pieces = on_all_cores(read, groups)
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    return cast(Read, concatenated(list(pieces))[back])


def spread_out(length: int, count: int) -> NDArray[np.intp]:
    """Rows from all over a column. Even steps could keep in step with a season; golden ones cannot."""
    return (np.arange(count) * 0.6180339887 % 1 * length).astype(np.intp)


def first_true(flags: Array) -> int | None:
    for rows in stretches(len(flags)):
        if (own := flags[rows]).any():
            return int(rows.start + own.argmax())
    return None


def are_equal(first: Array, second: Array) -> bool:
    return len(first) == len(second) and all(each(np.array_equal, first, second))
