"""Cuts a table into the chunks that it is stored as."""

from collections.abc import Sequence

import polars as pl

from evalbook.domain.layout import Chunk, Layout, StoredColumn
from evalbook.formats import kinds, packing
from evalbook.protocol.values import CHUNK_ROWS


def cut(frame: pl.DataFrame, float32: Sequence[str] = ()) -> tuple[Layout, dict[str, Chunk]]:
    """The layout, and the chunks by their hashes."""
    columns: dict[str, StoredColumn] = {}
    chunks: dict[str, Chunk] = {}
    for column in frame.get_columns():
        pieces = [Chunk(*packing.encode(part_of(column, part))) for part in range(count_parts(len(frame)))]
        hashes = [piece.hash() for piece in pieces]
        chunks.update(zip(hashes, pieces, strict=True))
        columns[column.name] = StoredColumn(kinds.kind_of(column), hashes)
    return Layout(len(frame), columns, list(float32)), chunks


def count_parts(rows: int) -> int:
    return (rows + CHUNK_ROWS - 1) // CHUNK_ROWS


def part_of(column: pl.Series, part: int | None) -> pl.Series:
    """The rows of one chunk, or with None all of them."""
    if part is None or len(column) <= CHUNK_ROWS:
        return column
    return column.slice(part * CHUNK_ROWS, CHUNK_ROWS)
