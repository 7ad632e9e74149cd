"""Some of a table's rows, such as those that pass a filter."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalbook.rows import per_row
from evalbook.rows.keeping import kept
from evalbook.rows.per_row import Array, PerRow, Values


class Subset:
    """The rows where `mask` is true. Its length is their number. Where it is optional, None means all."""

    def __init__(self, mask: Array) -> None:
        self.mask = kept(mask)
        self.counts = [int(count) for count in per_row.each(np.count_nonzero, self.mask)]  # By stretch.
        self._length = sum(self.counts)

    def __len__(self) -> int:
        return self._length

    @property
    def rows(self) -> Array:
        return picked(per_row.numbered(len(self.mask)), self)


def narrowed(subset: Subset | None, mask: Array) -> Subset:
    return Subset(mask if subset is None else per_row.mapped(np.logical_and, subset.mask, mask))


def thinned(subset: Subset | None, length: int, most: int) -> Subset | None:
    """About `most` of the rows, taken at random but always the same ones."""
    count = length if subset is None else len(subset)
    if count <= most:
        return subset

    def is_drawn(rows: slice) -> NDArray[Any]:
        return np.asarray(np.random.default_rng(rows.start).random(rows.stop - rows.start) < most / count)

    return narrowed(subset, per_row.computed(length, is_drawn))


def picked(column: PerRow[Values], subset: Subset | None) -> PerRow[Values]:
    """The column without the other rows."""
    if subset is None:
        return column
    stretches = per_row.stretches(len(column))

    def read(index: int, rows: slice) -> Values:
        return filtered(column[stretches[index]], subset.mask[stretches[index]])[rows]

    return per_row.in_pieces(subset.counts, read)


def filtered(values: Values, mask: NDArray[np.bool_]) -> Values:
    chosen: Values = values.filter(mask) if isinstance(values, pl.Series) else values[mask]
    return per_row.detached(chosen) if 4 * len(chosen) < len(values) else chosen
