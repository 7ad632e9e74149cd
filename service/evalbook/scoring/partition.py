"""How rows fall into slices, and the walk over them in cache-sized spans."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evalbook.lazy import lazy
from evalbook.scoring.pairs import Codes, Floats, Grouping, code_type

SPAN_ROWS = 1 << 14

_ONES = np.ones(SPAN_ROWS)
_STEPS = np.arange(SPAN_ROWS)


@dataclass(frozen=True)
class Span:
    """A run of neighbouring rows, small enough for the CPU's cache, put in order of cell.

    Rows are sorted only within a span, so that no read jumps across the whole column.
    """

    rows: slice | Codes
    cells: Codes  # The cells that have rows in this span.
    starts: Codes  # Where each cell's rows begin in the span.
    lengths: Codes  # How many rows each cell has in the span.
    places: Codes  # The position of each cell's first row here, among all rows of the partition.
    order: Codes | None = None  # What sorts `rows` by cell, or None if they are sorted already.

    def positions(self) -> slice | Codes:
        """Where the span's rows stand when all rows of the partition are in order of cell."""
        if len(self.cells) == 1:
            return slice(self.places[0], self.places[0] + self.lengths[0])
        shifts = np.repeat(self.places - self.starts, self.lengths)
        return shifts + (_STEPS[: len(shifts)] if len(shifts) <= SPAN_ROWS else np.arange(len(shifts)))

    def take(self, column: NDArray[Any]) -> NDArray[Any]:
        values = column[self.rows]
        # Copying first reads memory in sequence, which is three times as fast as picking from it.
        return values if self.order is None else values.copy().take(self.order, mode="clip")

    def spread(self, per_cell: Floats) -> Any:
        """Each row's value of something known per cell; a scalar if there is one cell."""
        if len(self.cells) == 1:
            return per_cell[self.cells[0]]
        return per_cell[self.cells].repeat(self.lengths)

    def total(self, values: Floats) -> Any:
        return values @ _ONES[: len(values)]  # Three times as fast as values.sum().

    def add_sums(self, totals: Floats, values: Floats, factor: Floats | None = None) -> None:
        """Add the sum of values, times a factor per row, to the total of each cell."""
        if len(self.cells) == 1:
            totals[self.cells[0]] += self.total(values) if factor is None else values @ factor
        else:
            weighted = values if factor is None else values * factor
            totals[self.cells] += np.add.reduceat(weighted, self.starts)


class Partition:
    """Says which rows each metric is computed on.

    A slice is a set of rows that gets one number, such as a region. A cell is a set of rows that a
    formula is applied to. Usually a slice is one cell. If it is averaged over outputs or series, it has a
    cell for each, and its number is their mean.

    Rows of zero weight are in no cell, so they cannot make a metric undefined. A row's position is its
    place when all rows are sorted by cell.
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
        self.owner: Codes = np.zeros(min(1, self.size), dtype=np.intp)  # The slice of each cell.
        self.lengths: Codes = np.full(len(self.owner), self.size)
        cells = None
        if self.size and (slices or averaged):
            outer = slices.take(rows) if slices else Grouping(np.zeros(self.size, dtype=np.uint8), 1)
            if averaged:
                cells, self.owner, _ = outer.cross(averaged.take(rows))
            else:
                cells, self.owner = outer.compact()
            self.lengths = cells.counts()
        self.cells = len(self.owner)
        self.bounds: Codes = np.concatenate(([0], self.lengths.cumsum()))
        self.spans = list(self._cut(rows, cells if self.cells > 1 else None))
        self._is_in_order = rows is None and self.cells <= 1

    def _cut(self, chosen: Codes | None, cells: Grouping | None) -> Iterator[Span]:
        next_place = self.bounds[:-1].copy()
        for low in range(0, self.size, SPAN_ROWS):
            high = min(low + SPAN_ROWS, self.size)
            rows = slice(low, high) if chosen is None else chosen[low:high]
            if cells is None:
                yield Span(rows, _STEPS[:1], _STEPS[:1], np.array([high - low]), np.array([low]))
                continue
            codes = cells.codes[low:high].astype(code_type(cells.count), copy=False)
            order = None
            if (codes[1:] < codes[:-1]).any():
                order = np.argsort(codes, kind="stable").astype(np.uint16)
                codes = codes.take(order)
            edges = np.flatnonzero(np.concatenate(([True], codes[1:] != codes[:-1], [True]))).astype(np.int32)
            present, lengths = codes[edges[:-1]].astype(np.int32), np.diff(edges)
            yield Span(rows, present, edges[:-1], lengths, next_place[present].astype(np.int32), order)
            next_place[present] += lengths

    @lazy
    def first_rows(self) -> Span:
        """The first row of each cell."""
        rows = np.zeros(self.cells, dtype=np.intp)
        # Going backwards lets a cell's earliest span write last.
        spans = self.spans[::-1] if self.cells > 1 else self.spans[:1]
        for span in spans:
            within = span.starts if span.order is None else span.order[span.starts].astype(np.intp)
            if isinstance(span.rows, slice):
                rows[span.cells] = span.rows.start + within
            else:
                rows[span.cells] = span.rows[within]
        each = np.arange(self.cells)
        return Span(rows, each, each, np.ones_like(each), self.bounds[:-1])

    @lazy
    def cells_per_slice(self) -> Codes:
        return np.bincount(self.owner, minlength=self.count)

    @lazy
    def _weight_unit(self) -> float:
        """A power of two near the largest weight. Dividing by it is exact and keeps sums finite."""
        if self.weight is None:
            return 1.0
        _, exponent = np.frexp(self.weight.max())
        return float(2.0 ** (exponent - 1))

    @lazy
    def cell_weights(self) -> Floats:
        if self.weight is None:
            return self.lengths.astype(np.float64)
        totals = np.zeros(self.cells)
        for span in self.spans:
            span.add_sums(totals, span.take(self.weight) / self._weight_unit)
        return totals

    @lazy
    def unit_shares(self) -> Floats:
        """Per cell, the share of its slice that a row of weight 1 carries."""
        return 1 / (self.cell_weights * self.cells_per_slice[self.owner])

    def weights(self, span: Span) -> Floats | None:
        return None if self.weight is None else span.take(self.weight) / self._weight_unit

    def shares(self, span: Span) -> Floats:
        """Each row's share of its slice."""
        weights = self.weights(span)
        shares = self.unit_shares[span.cells].repeat(span.lengths)
        return shares if weights is None else shares * weights

    def arrange(self, column: NDArray[Any]) -> NDArray[Any]:
        """A column's value at each position."""
        if self._is_in_order:
            return column
        arranged = np.empty(self.size, dtype=column.dtype)
        for span in self.spans:
            arranged[span.positions()] = span.take(column)
        return arranged

    def arrange_codes(self, grouping: Grouping) -> Grouping:
        return Grouping(self.arrange(grouping.codes), grouping.count)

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
