"""Lazy columns that are read a chunk at a time, so that none need fit in memory.

One that is costly to compute can be materialised: in memory while there is room, and else on disk.
"""

import os
import tempfile
import threading
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, Generic, Protocol, TypeVar, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalbook.protocol.limits import MIB
from evalbook.protocol.values import CHUNK_ROWS
from evalbook.threads import Answer, on_all_cores

Values = TypeVar("Values", NDArray[Any], pl.Series)
Read = TypeVar("Read", covariant=True)

CHUNK_LENGTH = CHUNK_ROWS
FEW_ROWS = 1 << 14  # A column of no more rows is simply held.
ROOM_BYTES = 256 * MIB  # For all the requests of one process together.

_held = 0
_lock = threading.RLock()  # The garbage collector may free a column while its thread holds the lock.


class PerRow(Protocol[Read]):
    """A value for each row. A NumPy array is one, and so is a Polars series. `[:]` reads all of it."""

    def __len__(self) -> int: ...
    def __getitem__(self, rows: slice, /) -> Read: ...


Array = PerRow[NDArray[Any]]
Floats = NDArray[np.float64]
Keys = NDArray[np.uint64]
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


class Remembering(Computed[pl.Series]):
    """A column that keeps for a while what is worked out from it, for every run that has the same one.

    `content` is equal only for equal columns. `remembered` takes a name that stands for the result, how to
    work it out, and how to measure it in bytes.
    """

    def __init__(
        self,
        column: Field,
        content: str,
        remembered: Callable[[str, Callable[[], Any], Callable[[Any], int]], Any],
    ) -> None:
        super().__init__(len(column), column.__getitem__)
        self.content, self.remembered = content, remembered


def computed(length: int, read: Callable[[slice], Read]) -> PerRow[Read]:
    """A lazy column that `read` gives the rows of. A short one is computed at once."""
    if length > FEW_ROWS:
        return Computed(length, read)
    return cast(PerRow[Read], read(slice(0, length)))


def mapped(function: Callable[..., Read], *columns: PerRow[Any]) -> PerRow[Read]:
    """A lazy column of what the function gives for the same rows of these columns."""
    return computed(len(columns[0]), lambda rows: function(*(column[rows] for column in columns)))


def constant(length: int, value: Any) -> Array:
    return computed(length, lambda rows: np.full(rows.stop - rows.start, value))


def numbered(length: int, start: int = 0) -> Array:
    """The row numbers."""
    return computed(length, lambda rows: np.arange(start + rows.start, start + rows.stop))


def chunk_slices(length: int) -> list[slice]:
    """The rows of each chunk. With no rows there is one empty chunk, which has the columns' types."""
    return [slice(low, min(low + CHUNK_LENGTH, length)) for low in range(0, length or 1, CHUNK_LENGTH)]


def each(function: Callable[..., Answer], *columns: PerRow[Any]) -> Iterator[Answer]:
    """What the function gives for each chunk of the columns."""
    return on_all_cores(
        lambda rows: function(*(column[rows] for column in columns)), chunk_slices(len(columns[0]))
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
    """A lazy column made of pieces of these lengths. `read` gives some rows of one piece."""
    ends = list(accumulate(lengths))
    return computed(ends[-1], lambda rows: across(ends, rows, read))


def joined(columns: Sequence[PerRow[Values]]) -> PerRow[Values]:
    """The columns one after another."""
    return in_pieces([len(column) for column in columns], lambda index, rows: columns[index][rows])


def detached(few: Values) -> Values:
    """A copy of text that was picked from a column, which would otherwise hold all that column's bytes."""
    if isinstance(few, pl.Series) and few.dtype == pl.String:
        return few + ""
    return few


def take(column: PerRow[Read], rows: NDArray[Any]) -> Read:
    """Some rows, in any order. Only the chunks that hold them are read."""
    source: Any = column
    if isinstance(column, np.ndarray | pl.Series) or len(column) <= CHUNK_LENGTH:
        return cast(Read, source[:][rows])
    if not len(rows):
        return column[:0]
    order = np.argsort(rows)
    rising = rows[order]
    groups = np.split(rising, np.flatnonzero(np.diff(rising // CHUNK_LENGTH)) + 1)

    def read(own: NDArray[Any]) -> Any:
        between = source[int(own[0]) : int(own[-1]) + 1]
        return detached(between if len(own) == 1 else between[own - own[0]])

    pieces = on_all_cores(read, groups)
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    return cast(Read, concatenated(list(pieces))[back])


def evenly_spread(length: int, count: int) -> NDArray[np.intp]:
    """Rows from all over a column, in steps of the golden ratio, which cannot keep step with a season."""
    return (np.arange(count) * 0.6180339887 % 1 * length).astype(np.intp)


def first_true(flags: Array) -> int | None:
    for rows in chunk_slices(len(flags)):
        if (own := flags[rows]).any():
            return int(rows.start + own.argmax())
    return None


def are_equal(first: Array, second: Array) -> bool:
    return len(first) == len(second) and all(each(np.array_equal, first, second))


def materialised(column: Array) -> Array:
    """The same column, computed once and then held in memory or on disk."""
    return (
        column if isinstance(column, np.ndarray) else materialised_from(len(column), each(np.asarray, column))
    )


def materialised_from(length: int, pieces: Iterable[NDArray[Any]]) -> Array:
    """The column that these pieces make, one after another. There is at least one."""
    pieces = iter(pieces)
    piece: NDArray[Any] | None = next(pieces)
    assert piece is not None
    dtype, size = piece.dtype, length * piece.itemsize
    if _reserve(size):
        whole, start = np.empty(length, dtype), 0
        weakref.finalize(whole, _reserve, -size)
        while piece is not None:
            whole[start : start + len(piece)] = piece
            start, piece = start + len(piece), next(pieces, None)
        return whole
    scratch = _SpillFile()
    while piece is not None:
        scratch.append(np.ascontiguousarray(piece, dtype).data)
        piece = next(pieces, None)
    width = dtype.itemsize
    return Computed(
        length, lambda rows: np.frombuffer(scratch.read(rows.start * width, rows.stop * width), dtype)
    )


def materialised_field(pieces: Iterable[pl.Series]) -> Field:
    """The same for values of any kind, which always go to disk, since text has no known size."""
    scratch, lengths, ends = _SpillFile(), [], [0]
    for piece in pieces:
        lengths.append(len(piece))
        ends.append(ends[-1] + scratch.append(piece.to_frame().write_ipc(None).getbuffer()))
    return in_pieces(
        lengths, lambda at, rows: pl.read_ipc(scratch.read(ends[at], ends[at + 1])).to_series()[rows]
    )


def _reserve(size: int) -> bool:
    global _held
    with _lock:
        if size > 0 and _held + size > ROOM_BYTES:
            return False
        _held += size
        return True


class _SpillFile:
    """A file without a name, so that it is gone even if the process is killed."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, data: memoryview) -> int:
        written = self._file.write(data)
        self._file.flush()
        return written

    def read(self, start: int, end: int) -> bytes:
        return os.pread(self._file.fileno(), end - start, start)


class Subset:
    """The rows where `mask` is true. Its length is their number. Where it is optional, None means all."""

    def __init__(self, mask: Array) -> None:
        self.mask = materialised(mask)
        self.counts = [int(count) for count in each(np.count_nonzero, self.mask)]  # By chunk.
        self._length = sum(self.counts)

    def __len__(self) -> int:
        return self._length

    @property
    def rows(self) -> Array:
        return picked(numbered(len(self.mask)), self)


def narrowed(subset: Subset | None, mask: Array) -> Subset:
    """The subset's rows where the mask is true as well."""
    return Subset(mask if subset is None else mapped(np.logical_and, subset.mask, mask))


def sampled(subset: Subset | None, length: int, most: int) -> Subset | None:
    """About `most` of the rows, taken at random but always the same ones."""
    count = length if subset is None else len(subset)
    if count <= most:
        return subset

    def is_drawn(rows: slice) -> NDArray[Any]:
        return np.asarray(np.random.default_rng(rows.start).random(rows.stop - rows.start) < most / count)

    return narrowed(subset, computed(length, is_drawn))


def picked(column: PerRow[Values], subset: Subset | None) -> PerRow[Values]:
    """The column without the other rows."""
    if subset is None:
        return column
    chunks = chunk_slices(len(column))

    def read(index: int, rows: slice) -> Values:
        return filtered(column[chunks[index]], subset.mask[chunks[index]])[rows]

    return in_pieces(subset.counts, read)


def filtered(values: Values, mask: NDArray[np.bool_]) -> Values:
    chosen: Values = values.filter(mask) if isinstance(values, pl.Series) else values[mask]
    return detached(chosen) if 4 * len(chosen) < len(values) else chosen
