"""How rows fall into slices, and the walk over them in cache-sized spans."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evalbook.lazy import lazy
from evalbook.out_of_core import chunked, groupings, spill
from evalbook.out_of_core.chunked import Array, Floats, Subset, narrowed
from evalbook.out_of_core.groupings import NARROW, Codes, Grouping, code_type
from evalbook.threads import Answer, on_all_cores

SPAN_ROWS = 1 << 16

_ONES = np.ones(SPAN_ROWS)
_ZERO: Codes = np.zeros(1, dtype=np.intp)


@dataclass(frozen=True)
class Span:
    """Some neighbouring rows, few enough for the CPU's cache, put in order of cell.

    Rows are sorted only within a span, so that no read jumps across the whole column.
    """

    rows: slice | Codes
    cells: Codes  # The cells that have rows in this span.
    starts: Codes  # Where each cell's rows begin in the span.
    lengths: Codes  # How many rows each cell has in the span.
    picks: Codes | None = None  # Which of `rows` it has, and in what order. None is all as they stand.
    positions: slice = field(default_factory=lambda: slice(None))  # Its place in the whole walk.

    @classmethod
    def of(cls, rows: slice | Codes, count: int) -> "Span":
        """Rows that are all in the first cell."""
        return cls(rows, _ZERO, _ZERO, np.array([count]))

    def take(self, column: Array) -> NDArray[Any]:
        values = column[self.rows] if isinstance(self.rows, slice) else chunked.take(column, self.rows)
        if self.picks is None:
            return values
        # Copying a stored column reads memory in sequence, which is three times as fast as picking from it.
        if len(values) <= SPAN_ROWS and not values.flags.owndata:
            values = values.copy()
        return values.take(self.picks)

    def row_numbers(self) -> Codes:
        if not isinstance(self.rows, slice):
            return self.rows
        if self.picks is None:
            return np.arange(self.rows.start, self.rows.stop)
        return np.asarray(self.picks.astype(np.intp) + self.rows.start)

    def broadcast(self, per_cell: Floats) -> Any:
        """Each row's value of something known per cell; a scalar if there is one cell."""
        if len(self.cells) == 1:
            return per_cell[self.cells[0]]
        return per_cell[self.cells].repeat(self.lengths)

    def sums(self, values: Floats, factor: Floats | None = None) -> Any:
        """The sum of the values, times a factor per row, in each of the span's cells."""
        if len(self.cells) > 1:
            return np.add.reduceat(values if factor is None else values * factor, self.starts)
        # Faster than values.sum(), and unlike @ it releases the GIL.
        return values.dot(_ONES[: len(values)] if factor is None else factor)

    def add_sums(self, totals: Floats, values: Floats, factor: Floats | None = None) -> None:
        totals[self.cells] += self.sums(values, factor)


class Partition:
    """Says which rows each metric is computed on.

    A slice is a set of rows that gets one number, such as a region. A cell is a set of rows that a
    formula is applied to. Usually a slice is one cell. If it is averaged over outputs or series, it has a
    cell for each, and its number is their mean. Among the cells of a slice that `weighted_within` puts
    together, such as the series of one output, each counts by its mean weight. Otherwise they count equally.

    Rows of zero weight are in no cell, so they cannot make a metric undefined. A row's position is its
    place in the walk. `runs` is the number of runs that will be scored side by side.
    """

    def __init__(
        self,
        length: int,
        weight: Array | None = None,
        *,
        rows: Subset | None = None,
        slices: Grouping | None = None,
        averaged: Grouping | None = None,
        weighted_within: Grouping | None = None,
        runs: int = 1,
    ) -> None:
        self.weight_unit = 1.0
        if weight is not None:
            ends = np.array(list(chunked.each(lambda own: (own.min(initial=1), own.max(initial=0)), weight)))
            if not ends[:, 0].all():
                rows = narrowed(rows, chunked.mapped(lambda own: own > 0, weight))
            # A power of two near the largest weight. Dividing by it is exact and keeps sums finite.
            self.weight_unit = float(2.0 ** (np.frexp(ends[:, 1].max())[1] - 1))
        self.length, self.weight, self.rows, self.runs = length, weight, rows, runs
        self.count = slices.count if slices else 1
        self.size = length if rows is None else len(rows)
        self.owner: Codes = np.zeros(min(1, self.size), dtype=np.intp)  # The slice of each cell.
        self.lengths: Codes = np.full(len(self.owner), self.size)
        self.slices, self._weighted_within = slices, weighted_within
        self._cells = None
        if self.size and averaged:
            self._cells, self.owner, _ = (slices or groupings.single(length)).cross(averaged, rows)
        elif self.size and slices:
            self._cells, self.owner = slices.compact(rows)
        if self._cells:
            self.lengths = self._cells.counts(rows)
        self.cells = len(self.owner)
        self.span_rows = max(SPAN_ROWS // math.ceil(runs / 16), 256)  # Each run holds its terms of a span.
        chunks = chunked.chunk_slices(length)
        sizes = [each.stop - each.start for each in chunks] if rows is None else rows.counts
        self._chunks = [
            (each, start)
            for each, start, size in zip(chunks, accumulate([0, *sizes]), sizes, strict=False)
            if size
        ]
        self._known_spans: dict[int, list[Span]] = {}

    def walk(self, visit: Callable[[Span], Answer]) -> Iterator[Answer]:
        """What `visit` gives for each span, in order. It is called from several threads."""
        for found in on_all_cores(
            lambda each: [*map(visit, self._spans(*each))], self._chunks, is_light=self.cells == 1
        ):
            yield from found

    def totals(self, shape: tuple[int, ...], add: Callable[[Floats, Span], None]) -> Floats:
        """What `add` adds up over all spans. The result is the same with any number of cores."""

        def of_chunks(chunks: list[tuple[slice, int]]) -> Floats:
            own = np.zeros(shape)
            for each in chunks:
                for span in self._spans(*each):
                    add(own, span)
            return own

        if len(self._chunks) <= 1 or math.prod(shape) > 4 * NARROW:
            return of_chunks(self._chunks)
        found = np.zeros(shape)
        for own in on_all_cores(of_chunks, [[each] for each in self._chunks], is_light=self.cells == 1):
            found += own
        return found

    def _spans(self, chunk: slice, position: int) -> list[Span]:
        spans = self._known_spans.get(position) or list(self._cut(chunk, position))
        if self.size <= spill.ROWS_IN_MEMORY:
            self._known_spans[position] = spans
        return spans

    def _cut(self, chunk: slice, position: int) -> Iterator[Span]:
        chosen = None if self.rows is None else np.flatnonzero(self.rows.mask[chunk])
        size = chunk.stop - chunk.start if chosen is None else len(chosen)
        for low in range(0, size, self.span_rows):
            high = min(low + self.span_rows, size)
            first, last = (low, high - 1) if chosen is None else (int(chosen[low]), int(chosen[high - 1]))
            rows = slice(chunk.start + first, chunk.start + last + 1)
            picks: Codes | None = None
            if chosen is not None and last - first >= high - low:
                picks = chosen[low:high] - first
            present, edges = _ZERO, np.array([0, high - low])
            if self._cells and self.cells > 1:
                codes = self._cells.codes[rows].astype(code_type(self.cells), copy=False)
                codes = codes if picks is None else codes.take(picks)
                order, present, edges = by_cell(codes, self.cells)
                if order is not None:
                    picks = order if picks is None else picks.take(order)
            if picks is not None:
                picks = picks.astype(code_type(last - first), copy=False)
            yield Span(
                rows, present, edges[:-1], np.diff(edges), picks, slice(position + low, position + high)
            )

    @lazy
    def first_rows(self) -> Span:
        """The first row of each cell."""
        rows = np.full(self.cells, -1)
        for span in (span for each in self._chunks for span in self._spans(*each)):
            is_new = rows[span.cells] < 0
            if is_new.any():
                rows[span.cells[is_new]] = span.row_numbers()[span.starts[is_new]]
                if rows.min() >= 0:
                    break
        each = np.arange(self.cells)
        return Span(rows, each, each, np.ones_like(each))

    @lazy
    def cells_per_slice(self) -> Codes:
        return np.bincount(self.owner, minlength=self.count)

    @lazy
    def cell_weights(self) -> Floats:
        weight = self.weight
        if weight is None:
            return self.lengths.astype(np.float64)
        return self.totals(
            (self.cells,), lambda own, span: span.add_sums(own, span.take(weight) / self.weight_unit)
        )

    @lazy
    def whole_weights(self) -> Floats | None:
        """The total weight of each cell, if all weights are whole numbers, which act as repeated rows."""
        weight = self.weight
        if weight is None:
            return self.cell_weights
        totals = self.cell_weights * self.weight_unit
        are_whole = totals.sum() < 2**53 and not any(self.walk(lambda span: (span.take(weight) % 1).any()))
        return totals if are_whole else None

    @lazy
    def _divisors(self) -> Floats:
        """Per cell, the inverse of its share of its slice."""
        equal, within = self.cells_per_slice[self.owner].astype(np.float64), self._weighted_within
        if self.weight is None or within is None or self.cells < 2:
            return equal
        means = self.cell_weights / self.lengths
        codes = self.owner.astype(np.int64) * within.count + self.first_rows.take(within.codes)
        _, together, counts = np.unique(codes, return_inverse=True, return_counts=True)
        return np.asarray(equal * (np.bincount(together, means) / counts)[together] / means)

    @lazy
    def unit_shares(self) -> Floats:
        """Per cell, the share of its slice that a row of weight 1 carries."""
        return 1 / (self.cell_weights * self._divisors)

    def weights(self, span: Span) -> Floats | None:
        return None if self.weight is None else span.take(self.weight) / self.weight_unit

    def shares(self, span: Span) -> Floats:
        """Each row's share of its slice."""
        weights = self.weights(span)
        shares = self.unit_shares[span.cells].repeat(span.lengths)
        return shares if weights is None else shares * weights

    def gather(self, visit: Callable[[Span], NDArray[Any]]) -> NDArray[Any]:
        """A value for each position, all in memory."""
        return chunked.concatenated(list(self.walk(visit)) or [np.empty(0, np.intp)])

    def arrange_codes(self, grouping: Grouping) -> Grouping:
        return Grouping(self.gather(lambda span: span.take(grouping.codes)), grouping.count)

    def slice_sums(self, per_cell: Floats) -> Floats:
        return np.bincount(self.owner, per_cell, self.count).astype(np.float64, copy=False)

    def slice_means(self, per_cell: Floats) -> Floats:
        if self.cells == self.count == 1:
            return per_cell
        means = self.slice_sums(per_cell / self._divisors)
        means[self.cells_per_slice == 0] = np.nan
        return means


def by_cell(codes: Codes, cells: int) -> tuple[Codes | None, Codes, Codes]:
    """What sorts the codes unless they are sorted, the codes that occur, and where each starts and ends."""
    order = np.argsort(codes, kind="stable") if (codes[1:] < codes[:-1]).any() else None
    if cells * 64 < len(codes):
        edges = codes.searchsorted(np.arange(cells + 1, dtype=codes.dtype), sorter=order)
        (present,) = (edges[1:] > edges[:-1]).nonzero()
        return order, present, np.concatenate((edges[present], edges[-1:]))
    codes = codes if order is None else codes.take(order)
    edges = np.flatnonzero(np.concatenate(([True], codes[1:] != codes[:-1], [True]))).astype(np.int32)
    return order, codes[edges[:-1]].astype(np.int32), edges
