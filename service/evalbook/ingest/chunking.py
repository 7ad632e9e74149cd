"""Cuts a table into the chunks that it is stored as."""

from collections.abc import Sequence

import polars as pl

from evalbook.domain.layout import Chunk, Layout, StoredColumn
from evalbook.formats import kinds, packing
from evalbook.protocol.values import CHUNK_ROWS
from evalbook.threads import on_all_cores

# With shorter or fewer pieces, threads cost more than they save.
_LARGE_ROWS = 100_000
_MANY_PIECES = 12


def cut(frame: pl.DataFrame, float32: Sequence[str] = ()) -> tuple[Layout, dict[str, Chunk]]:
    """The layout, and the chunks by their hashes."""
    columns: dict[str, StoredColumn] = {}
    chunks: dict[str, Chunk] = {}
    pieces = []
    for column in frame.get_columns():
        columns[column.name] = StoredColumn(kinds.kind_of(column), [])
        pieces += [part_of(column, part) for part in range(count_parts(len(frame)))]
    is_large = len(frame) >= _LARGE_ROWS and len(pieces) >= _MANY_PIECES
    packed = on_all_cores(_packed, pieces) if is_large else map(_packed, pieces)
    for piece, (hash, chunk) in zip(pieces, packed, strict=True):
        columns[piece.name].chunks.append(hash)
        chunks[hash] = chunk
    return Layout(len(frame), columns, list(float32)), chunks


def _packed(piece: pl.Series) -> tuple[str, Chunk]:
    chunk = Chunk(*packing.encode(piece))
    return chunk.hash(), chunk


def count_parts(rows: int) -> int:
    return (rows + CHUNK_ROWS - 1) // CHUNK_ROWS


def part_of(column: pl.Series, part: int | None) -> pl.Series:
    """The rows of one chunk, or with None all of them."""
    if part is None or len(column) <= CHUNK_ROWS:
        return column
    return column.slice(part * CHUNK_ROWS, CHUNK_ROWS)
