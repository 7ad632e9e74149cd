"""Holds a column's longest cells to LONG_TEXT_BYTES, so that a chunk fits whichever rows end up in it."""

from collections.abc import Sequence

import polars as pl

from evalbook.errors import quoted
from evalbook.protocol import limits
from evalbook.protocol.values import CHUNK_ROWS

# Any n cells hold at most n times a length, plus what all cells have beyond that length. The second part
# adds up over batches in any order. The first length also covers numbers and dates that become text.
_LENGTHS = (*range(64, 1024, 64), *range(1024, 7168 + 1, 512))


def excess_bytes(column: pl.Series) -> list[int]:
    """For each of the lengths, the bytes that the cells have beyond it."""
    sizes = column.str.len_bytes()
    is_long = sizes > _LENGTHS[0]
    if not is_long.any():
        return [0] * len(_LENGTHS)
    long = sizes.filter(is_long).cast(pl.Int64).to_numpy()
    return [int((long - length).clip(0).sum()) for length in _LENGTHS]


def check(name: str, beyond: Sequence[int], rows: int) -> None:
    cells = min(rows, CHUNK_ROWS)
    most = min(cells * length + more for length, more in zip(_LENGTHS, beyond, strict=True))
    limits.LONG_TEXT_BYTES.enforce(
        most,
        f"bytes in the {cells:,} longest cells of column {quoted(name)}",
        "Shorten its texts, or leave it out with the option `ignore`.",
    )
