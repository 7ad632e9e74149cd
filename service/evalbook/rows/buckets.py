"""Sorts and joins of more rows than fit in memory, done a bucket at a time.

Polars' streaming engine deals the rows into files. Its own sort and join do not keep within a bound.
"""

from collections.abc import Iterable, Iterator
from contextvars import copy_context
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars.io.plugins import register_io_source

from evalbook import scratch
from evalbook.rows import keeping, per_row
from evalbook.rows.per_row import Array, Field, PerRow

ROWS_IN_MEMORY = 80 * per_row.STRETCH_ROWS
BUCKET_ROWS = 16 * per_row.STRETCH_ROWS


def count_for(rows: int) -> int:
    return 1 if rows <= ROWS_IN_MEMORY else -(-rows // BUCKET_ROWS)


def dealt(frames: Iterable[pl.DataFrame], count: int) -> Iterator[pl.LazyFrame]:
    """The rows of each `bucket` from 0 to count - 1, without that column. There is at least one frame."""
    frames = iter(frames)
    first, context, failures = next(frames), copy_context(), []

    def source(*_: Any) -> Iterator[pl.DataFrame]:
        frame: pl.DataFrame | None = first
        try:
            while frame is not None:
                yield frame
                frame = context.run(next, frames, None)
        except Exception as failure:  # Polars would turn it into an error of its own.
            failures.append(failure)

    with scratch.folder() as folder:
        register_io_source(source, schema=first.schema).sink_ipc(
            pl.PartitionBy(folder, key="bucket", include_key=False), mkdir=True, record_batch_size=1 << 14
        )
        if failures:
            raise failures[0]
        for bucket in range(count):
            files = sorted(Path(folder, f"bucket={bucket}").glob("*"))
            yield pl.scan_ipc(files, glob=False) if files else first.drop("bucket").clear().lazy()
            for file in files:
                file.unlink()


def placed(length: int, found: Iterable[tuple[NDArray[Any], NDArray[Any]]], otherwise: Any) -> Array:
    """A column that has the given values in the given rows. There is at least one such pair."""

    def filled(size: int, pieces: Iterable[tuple[NDArray[Any], NDArray[Any]]]) -> NDArray[Any]:
        column = np.full(size, otherwise)
        for rows, values in pieces:
            column[rows] = values
        return column

    if length <= ROWS_IN_MEMORY:
        return keeping.stored(length, [filled(length, found)])
    frames = (_addressed(rows, pl.Series(values)) for rows, values in found)
    return keeping.stored(
        length, (filled(size, [(rows, values.to_numpy())]) for size, rows, values in _by_row(length, frames))
    )


def moved(column: Array, places: Array, length: int, otherwise: Any) -> Array:
    """Each value in the row that `places` has for it. -1 leaves it out."""
    return placed(
        length, per_row.each(lambda at, values: (at[at >= 0], values[at >= 0]), places, column), otherwise
    )


def moved_field(column: Field, places: Array, length: int) -> Field:
    """The same for values of any kind. A row that gets none is missing."""

    def pieces() -> Iterator[pl.Series]:
        frames = per_row.each(
            lambda at, values: _addressed(at[at >= 0], values.filter(at >= 0)), places, column
        )
        for size, rows, values in _by_row(length, frames):
            source = pl.Series(np.full(size, -1)).scatter(rows, np.arange(len(rows))).replace(-1, None)
            whole: PerRow[pl.Series] = values.gather(source).alias(column[:0].name)
            yield from (whole[stretch] for stretch in per_row.stretches(size))

    return keeping.stored_field(pieces())


def _addressed(rows: NDArray[Any], values: pl.Series) -> pl.DataFrame:
    bucket, row = np.divmod(rows, BUCKET_ROWS)
    return pl.DataFrame({"bucket": bucket.astype(np.int32), "row": row.astype(np.int32), "value": values})


def _by_row(length: int, frames: Iterable[pl.DataFrame]) -> Iterator[tuple[int, NDArray[Any], pl.Series]]:
    """For each bucket of rows in turn: how many it spans, and the rows that have values, with those."""
    for index, bucket in enumerate(dealt(frames, -(-length // BUCKET_ROWS))):
        frame = bucket.collect()
        yield min(BUCKET_ROWS, length - index * BUCKET_ROWS), frame["row"].to_numpy(), frame["value"]
