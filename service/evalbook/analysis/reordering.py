"""Puts the columns of run b into the row order of run a."""

import numpy as np
import polars as pl

from evalbook.lazy import lazy
from evalbook.rows import buckets, per_row
from evalbook.rows.keeping import kept
from evalbook.rows.per_row import Array, Field


class Reordering:
    """`in_b` has each of a's rows' place in b, or -1. A row with -1 is never scored."""

    def __init__(self, in_b: Array, rows_of_b: int) -> None:
        self.in_b, self._rows_of_b = in_b, rows_of_b
        self._fits = max(len(in_b), rows_of_b) <= buckets.ROWS_IN_MEMORY

    @lazy
    def in_a(self) -> Array:
        rows = per_row.mapped(lambda own: own.astype(np.int32), per_row.numbered(len(self.in_b)))
        return buckets.moved(rows, self.in_b, self._rows_of_b, np.int32(-1))

    def numbers(self, column: Array) -> Array:
        if not self._fits:
            return buckets.moved(column, self.in_a, len(self.in_b), 0.0)
        whole = column[:]
        return kept(per_row.mapped(lambda places: whole.take(places, mode="clip"), self.in_b))

    def field(self, column: Field) -> Field:
        """A row that b lacks is missing here, since a stand-in would move the edges of bins."""
        if len(column) > per_row.STRETCH_ROWS:  # Text can be of any size, so few rows are enough not to fit.
            return buckets.moved_field(column, self.in_a, len(self.in_b))
        whole = column[:]
        return per_row.mapped(lambda places: whole.gather(pl.Series(places).replace(-1, None)), self.in_b)
