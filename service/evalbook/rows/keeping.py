"""Keeps columns that are costly to work out again: in memory while there is room, and else on disk."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalbook.protocol.limits import MIB
from evalbook.rows.per_row import Array, Computed, Field, each, in_pieces

ROOM_BYTES = 256 * MIB  # For all the requests of one process together.

_held = 0
_lock = threading.RLock()  # The garbage collector may free a column while its thread holds the lock.


def kept(column: Array) -> Array:
    return column if isinstance(column, np.ndarray) else stored(len(column), each(np.asarray, column))


def stored(length: int, pieces: Iterable[NDArray[Any]]) -> Array:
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
    scratch = _Scratch()
    while piece is not None:
        scratch.append(np.ascontiguousarray(piece, dtype).data)
        piece = next(pieces, None)
    width = dtype.itemsize
    return Computed(
        length, lambda rows: np.frombuffer(scratch.read(rows.start * width, rows.stop * width), dtype)
    )


def stored_field(pieces: Iterable[pl.Series]) -> Field:
    """The same for values of any kind, which always go to disk, since text has no known size."""
    scratch, lengths, ends = _Scratch(), [], [0]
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


class _Scratch:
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
