"""Quantiles and ranks within each cell of a partition, weighted or not."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from evalbook.scoring.pairs import Codes, Floats
from evalbook.scoring.partition import Partition

_SELECT_FROM_ROWS = 2_000  # Above this, selection beats sorting the cell.
_BIN_FROM_ROWS = 50_000  # The same, with weights.


class _Sorted(NamedTuple):
    """Values sorted within each cell, from which quantiles are read off."""

    values: Floats
    bounds: Codes  # Where each cell starts, and the end.
    cumulative: Floats | None = None  # The weight before each position, and the total.
    whole: bool = True  # Whether the weights are whole numbers.

    def quantile(self, level: Floats) -> Floats:
        first, last, cumulative = self.bounds[:-1], self.bounds[1:] - 1, self.cumulative
        if cumulative is None:
            rank = level * (last - first)
            steps = rank.astype(np.intp)
            low, fraction = first + steps, rank - steps
            high = np.minimum(low + 1, last)
        else:
            before = cumulative[first]
            total = cumulative[last + 1] - before
            if self.whole:
                below, fraction = np.divmod(level * (total - 1), 1)
                above = below + 1
            else:
                # With no count of rows to interpolate in, average only at an exact step.
                fraction = np.full(len(total), 0.5)
                below, above = (level - 1e-10) * total, (level + 1e-10) * total
            low, high = (
                np.clip(np.searchsorted(cumulative, before + rank, "right") - 1, first, last)
                for rank in (below, above)
            )
        found: Floats = self.values[low] + (self.values[high] - self.values[low]) * fraction
        return found


class Distribution:
    """Finds quantiles of values that are arranged by cell. Whole-number weights act as repeated rows."""

    def __init__(self, values: Floats, partition: Partition) -> None:
        self._values = values
        self._partition = partition

    def maximum(self) -> Floats:
        return np.maximum.reduceat(self._values, self._partition.bounds[:-1])

    def quantiles(self, levels: Sequence[Floats]) -> list[Floats]:
        """For each array of one level per cell, the quantile of each cell."""
        partition = self._partition
        if partition.weight is None and partition.size > _SELECT_FROM_ROWS * partition.cells:
            return self._select(levels)
        ordered = self._sort(levels)
        return [ordered.quantile(level) for level in levels]

    def _select(self, levels: Sequence[Floats]) -> list[Floats]:
        bounds = self._partition.bounds.tolist()
        found = [
            pl.Series(self._values[low:high]).quantile(wanted, "linear")
            for low, high, wanted in zip(bounds, bounds[1:], np.array(levels).T.tolist(), strict=False)
        ]
        return list(np.array(found, dtype=np.float64).T)

    def _sort(self, levels: Sequence[Floats]) -> _Sorted:
        values, partition = self._values, self._partition
        if partition.weight is None:
            ordered = np.sort(values) if partition.cells == 1 else values[_order(values, partition)]
            return _Sorted(ordered, partition.bounds)
        weights = partition.arrange(partition.weight)
        whole = bool(weights.sum() < 2**53 and (weights == np.rint(weights)).all())
        if partition.cells == 1 and partition.size > _BIN_FROM_ROWS:
            return _sorted_near(np.concatenate(levels), values, weights, whole)
        order = _order(values, partition)
        cumulative = _cumulative(weights, order, partition, normalise=not whole)
        return _Sorted(values[order], partition.bounds, cumulative, whole)


def _sorted_near(levels: Floats, values: Floats, weights: Floats, whole: bool) -> _Sorted:
    """Bins the values by their leading 16 bits, and sorts only the bins that hold these quantiles."""
    weights = weights if whole else weights / weights.max()
    bins = (values.view(np.uint64) >> 48).view(np.int64)
    ascending = np.r_[0xFFFF:0x7FFF:-1, :0x8000]  # Negative floats count downwards.
    in_bin = np.bincount(bins, weights, len(ascending))
    reach = np.cumsum(in_bin[ascending])
    margin = 1e-9 * reach[-1]
    if whole:
        margin += 2  # Interpolation also reads the neighbouring ranks.
    kept = np.zeros(len(ascending), dtype=bool)
    for rank in levels * reach[-1]:
        low, high = np.searchsorted(reach, [rank - margin, rank + margin])
        kept[ascending[low : high + 1]] = True
    passed_over = np.empty(len(ascending))
    passed_over[ascending] = np.cumsum(np.where(kept, 0, in_bin)[ascending])
    rows = np.flatnonzero(kept[bins])
    rows = rows[_argsort(values[rows])]
    through = np.cumsum(weights[rows]) + passed_over[bins[rows]]
    return _Sorted(values[rows], np.array([0, len(rows)]), np.r_[0, through[:-1], reach[-1]], whole)


def mid_ranks(values: Floats, partition: Partition) -> Floats:
    """Each value's rank, ties averaged, up to a shift and a scale for each cell."""
    order = _order(values, partition)
    ordered = values[order]
    is_first = np.ones(len(values) + 1, dtype=bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:-1])
    is_first[partition.bounds] = True
    if partition.weight is None and is_first.all():
        ordered[order] = np.arange(len(order), dtype=order.dtype)
        return ordered
    edges = np.flatnonzero(is_first)
    if partition.weight is None:
        middle = (edges[:-1] + edges[1:]) / 2
    else:
        reach = _cumulative(partition.arrange(partition.weight), order, partition, normalise=True)[edges]
        middle = reach[:-1] + reach[1:]
    ordered[order] = np.repeat(middle, np.diff(edges))
    return ordered


def _order(values: Floats, partition: Partition) -> Codes:
    """Positions by value within each cell."""
    if partition.cells == 1:
        return _argsort(values)
    if partition.size > _SELECT_FROM_ROWS * partition.cells:
        bounds = partition.bounds.tolist()
        return np.concatenate([_argsort(values[low:high]) + low for low, high in pairwise(bounds)])
    cell = np.arange(partition.cells, dtype=np.min_scalar_type(partition.cells))
    order = _argsort(values)
    return order[np.argsort(np.repeat(cell, partition.lengths)[order], kind="stable")]


def _argsort(values: Floats) -> Codes:
    """Like np.argsort in a third of its time and memory, by sorting integers that carry their position."""
    if len(values) < 1 << 12:
        return np.argsort(values)
    low_bits = (1 << (len(values) - 1).bit_length()) - 1
    # Flipping all but the sign of a negative float makes the integers sort as the floats do.
    keys = values.view(np.int64) >> 63
    keys &= (1 << 63) - 1
    keys ^= values.view(np.int64)
    # The lowest bits make room for the position.
    keys &= ~low_bits
    keys |= np.arange(len(values), dtype=np.int32)
    keys = pl.Series(keys).sort().to_numpy()
    order = keys.astype(np.int32)
    order &= low_bits
    del keys
    ordered = values[order]
    if (ordered[1:] < ordered[:-1]).any():
        # Only values that share their leading bits are out of place, which timsort mends quickly.
        return order[np.argsort(ordered, kind="stable")]
    return order


def _cumulative(weights: Floats, order: Codes, partition: Partition, *, normalise: bool) -> Floats:
    """The weight before each position, and the total."""
    cumulative = np.zeros(len(order) + 1)
    np.take(weights, order, out=cumulative[1:], mode="clip")
    if normalise:
        # A cell of tiny weights must not vanish in the running sum of the cells before it.
        largest = np.maximum.reduceat(weights, partition.bounds[:-1])
        cumulative[1:] /= largest if partition.cells == 1 else np.repeat(largest, partition.lengths)
    return np.cumsum(cumulative, out=cumulative)
