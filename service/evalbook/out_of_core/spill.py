"""Sorts and joins of more rows than fit in memory, done a bucket at a time.

Polars' streaming engine spills the rows to files. Its own sort and join do not keep within a bound.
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
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Array, Field, PerRow

ROWS_IN_MEMORY = 80 * chunked.CHUNK_LENGTH
BUCKET_ROWS = 16 * chunked.CHUNK_LENGTH


def count_for(rows: int) -> int:
    """How many buckets so many rows need. One means that they fit in memory."""
    return 1 if rows <= ROWS_IN_MEMORY else -(-rows // BUCKET_ROWS)


def spilled(frames: Iterable[pl.DataFrame], count: int) -> Iterator[pl.LazyFrame]:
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


def scattered(length: int, found: Iterable[tuple[NDArray[Any], NDArray[Any]]], otherwise: Any) -> Array:
    """A column that has the given values in the given rows. There is at least one such pair."""

    def filled(size: int, pieces: Iterable[tuple[NDArray[Any], NDArray[Any]]]) -> NDArray[Any]:
        column = np.full(size, otherwise)
        for rows, values in pieces:
            column[rows] = values
        return column

    if length <= ROWS_IN_MEMORY:
        return chunked.materialised_from(length, [filled(length, found)])
    frames = (_with_bucket(rows, pl.Series(values)) for rows, values in found)
    return chunked.materialised_from(
        length, (filled(size, [(rows, values.to_numpy())]) for size, rows, values in _by_row(length, frames))
    )


def permuted(column: Array, places: Array, length: int, otherwise: Any) -> Array:
    """Each value in the row that `places` has for it. -1 leaves it out."""
    return scattered(
        length, chunked.each(lambda at, values: (at[at >= 0], values[at >= 0]), places, column), otherwise
    )


def permuted_field(column: Field, places: Array, length: int) -> Field:
    """The same for values of any kind. A row that gets none is missing."""

    def pieces() -> Iterator[pl.Series]:
        frames = chunked.each(
            lambda at, values: _with_bucket(at[at >= 0], values.filter(at >= 0)), places, column
        )
        for size, rows, values in _by_row(length, frames):
            source = pl.Series(np.full(size, -1)).scatter(rows, np.arange(len(rows))).replace(-1, None)
            whole: PerRow[pl.Series] = values.gather(source).alias(column[:0].name)
            yield from (whole[chunk] for chunk in chunked.chunk_slices(size))

    return chunked.materialised_field(pieces())


def _with_bucket(rows: NDArray[Any], values: pl.Series) -> pl.DataFrame:
    bucket, row = np.divmod(rows, BUCKET_ROWS)
    return pl.DataFrame({"bucket": bucket.astype(np.int32), "row": row.astype(np.int32), "value": values})


def _by_row(length: int, frames: Iterable[pl.DataFrame]) -> Iterator[tuple[int, NDArray[Any], pl.Series]]:
    """For each bucket of rows in turn: how many it spans, and the rows that have values, with those."""
    for index, bucket in enumerate(spilled(frames, -(-length // BUCKET_ROWS))):
        frame = bucket.collect()
        yield min(BUCKET_ROWS, length - index * BUCKET_ROWS), frame["row"].to_numpy(), frame["value"]
