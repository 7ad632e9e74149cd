"""Turns a table that is stored by columns into parts of few rows, however wide it is."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from evalbook import scratch
from evalbook.errors import Unavailable
from evalbook.protocol import limits

_PART_BYTES = 16 * limits.MIB
_BATCH_ROWS = 512  # The fewest that can be read back at once.


def check_disk(needed: int = 0) -> None:
    """Temporary files may share their disk with the database, which must not be left without room."""
    if shutil.disk_usage(tempfile.gettempdir()).free < needed + limits.SPARE_DISK_BYTES.most:
        raise Unavailable(
            "storage_full",
            "The server's temporary folder has no room for this reply (SPARE_DISK_BYTES). Ask for fewer rows"
            " with `where`, or set TMPDIR on the server to a larger disk.",
        )


def by_rows(columns: Iterable[pl.Series]) -> Iterator[pl.DataFrame]:
    """At least one part. Columns that do not fit in memory together wait on disk."""
    with ExitStack() as stack:
        folder: str | None = None
        on_disk: list[pl.LazyFrame] = []
        held: list[pl.Series] = []
        row_bytes, held_bytes = np.zeros(1, np.int64), 0
        for column in columns:
            sizes = _cell_bytes(column)
            if held and held_bytes + sizes.sum() > 2 * _PART_BYTES:
                folder = folder or stack.enter_context(scratch.folder())
                on_disk.append(_set_aside(held, Path(folder, str(len(on_disk)))))
                held, held_bytes = [], 0
            held.append(column)
            row_bytes, held_bytes = row_bytes + sizes, held_bytes + sizes.sum()
        starts = np.flatnonzero(np.diff(row_bytes.cumsum() // _PART_BYTES)) + 1
        for start, end in pairwise([0, *starts.tolist(), len(row_bytes)]):
            groups = [*(group[start:end].collect() for group in on_disk), pl.DataFrame(held)[start:end]]
            yield pl.DataFrame([column for group in groups for column in group])


def _cell_bytes(column: pl.Series) -> np.ndarray:
    if column.dtype == pl.String:
        return (column.str.len_bytes().fill_null(0).cast(pl.Int64) + 16).to_numpy()
    return np.full(len(column), 8)


def _set_aside(columns: list[pl.Series], path: Path) -> pl.LazyFrame:
    check_disk()
    pl.DataFrame(columns).write_ipc(path, record_batch_size=_BATCH_ROWS)
    return pl.scan_ipc(path, glob=False)
