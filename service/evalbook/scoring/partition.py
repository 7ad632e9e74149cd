"""How rows fall into slices, and the walk over them in cache-sized spans."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from evalbook.scoring.pairs import Codes, Floats, Grouping, code_type

SPAN_ROWS = 1 << 14


@dataclass(frozen=True)
class Span:
    """Consecutive positions of a partition, and the cells that they overlap."""

    positions: slice | Codes
    rows: slice | Codes
    cells: slice
    starts: Codes
    lengths: Codes

    def spread(self, per_cell: Floats) -> Any:
        """Each row's value of something known per cell; a scalar if there is one cell."""
        if len(self.starts) == 1:
            return per_cell[self.cells.start]
        return np.repeat(per_cell[self.cells], self.lengths)

    def add_sums(self, totals: Floats, values: Floats, factor: Floats | None = None) -> None:
        """Add the sum of values, times a factor per row, to the total of each cell."""
        if len(self.starts) == 1:
            totals[self.cells.start] += np.add.reduce(values) if factor is None else values @ factor
        else:
            weighted = values if factor is None else values * factor
            totals[self.cells] += np.add.reduceat(weighted, self.starts)


class Partition:
    """Rows ordered by cell. A metric is computed on each cell; a slice is the mean of its cells.

    A slice has one cell, unless it is averaged over outputs or series. Rows of zero weight are in no
    cell, so they cannot make a metric undefined.
    """

    def __init__(
        self,
        size: int,
        weight: Floats | None = None,
        *,
        rows: Codes | None = None,
        slices: Grouping | None = None,
        averaged: Grouping | None = None,
    ) -> None:
        if weight is not None and not weight.all():
            rows = np.flatnonzero(weight) if rows is None else rows[weight[rows] > 0]
        self.weight = weight
        self.count = slices.count if slices else 1
        self.size = size if rows is None else len(rows)
        self.rows = rows
        self.owner: Codes = np.zeros(min(1, self.size), dtype=np.intp)
        self.bounds: Codes = np.array([0, self.size][: len(self.owner) + 1])
        if self.size and (slices or averaged):
            self._order_by_cell(slices, averaged)

    def _order_by_cell(self, slices: Grouping | None, averaged: Grouping | None) -> None:
        outer = (slices or self._one_slice()).take(self.rows if slices else None)
        if averaged:
            cells, self.owner, _ = outer.cross(averaged.take(self.rows))
        else:
            cells, self.owner = outer.compact()
        codes = cells.codes.astype(code_type(cells.count), copy=False)
        if (codes[1:] < codes[:-1]).any():
            order = np.argsort(codes, kind="stable")
            codes = codes[order]
            self.rows = order if self.rows is None else self.rows[order]
        self.bounds = np.searchsorted(codes, np.arange(cells.count + 1, dtype=codes.dtype))

    def _one_slice(self) -> Grouping:
        return Grouping(np.zeros(self.size, dtype=np.uint8), 1)

    @property
    def cells(self) -> int:
        return len(self.owner)

    @cached_property
    def lengths(self) -> Codes:
        return self.bounds[1:] - self.bounds[:-1]

    @cached_property
    def cells_per_slice(self) -> Codes:
        return np.bincount(self.owner, minlength=self.count)

    @cached_property
    def _weight_unit(self) -> float:
        # A power of two, so that scaling is exact and sums of weights cannot overflow.
        return 1.0 if self.weight is None else float(2.0 ** (np.frexp(self.weight.max())[1] - 1))

    @cached_property
    def cell_weights(self) -> Floats:
        if self.weight is None:
            return self.lengths.astype(np.float64)
        totals = np.zeros(self.cells)
        for span in self.spans():
            span.add_sums(totals, self.weight[span.rows] / self._weight_unit)
        return totals

    @cached_property
    def unit_shares(self) -> Floats:
        """Per cell, the share of its slice that a row of weight 1 carries."""
        return 1 / (self.cell_weights * self.cells_per_slice[self.owner])

    def weights(self, span: Span) -> Floats | None:
        return None if self.weight is None else self.weight[span.rows] / self._weight_unit

    def shares(self, span: Span) -> Floats:
        """Each row's share of its slice."""
        weights = self.weights(span)
        shares = np.repeat(self.unit_shares[span.cells], span.lengths)
        return shares if weights is None else shares * weights

    def arrange(self, values: Floats) -> Floats:
        """The values of the rows in use, cell by cell."""
        return values if self.rows is None else values[self.rows]

    def slice_codes(self) -> Grouping:
        """The slice at each position."""
        owner = self.owner.astype(code_type(self.count))
        return Grouping(np.repeat(owner, self.lengths), self.count)

    def slice_sums(self, per_cell: Floats) -> Floats:
        return np.bincount(self.owner, per_cell, self.count).astype(np.float64, copy=False)

    def slice_means(self, per_cell: Floats) -> Floats:
        if self.cells == self.count == 1:
            return per_cell
        means = self.slice_sums(per_cell / self.cells_per_slice[self.owner])
        means[self.cells_per_slice == 0] = np.nan
        return means

    def spans(self) -> Iterator[Span]:
        for low in range(0, self.size, SPAN_ROWS):
            high = min(low + SPAN_ROWS, self.size)
            first, end = 0, 1
            if self.cells > 1:
                first = int(self.bounds.searchsorted(low, "right")) - 1
                end = int(self.bounds.searchsorted(high))
            edges = self.bounds[first : end + 1] - low
            edges[0], edges[-1] = 0, high - low
            positions = slice(low, high)
            rows = positions if self.rows is None else self.rows[positions]
            yield Span(positions, rows, slice(first, end), edges[:-1], edges[1:] - edges[:-1])
