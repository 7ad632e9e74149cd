"""The units whose sums a variance rests on: groups or periods, within each slice."""

from collections.abc import Callable

import numpy as np

from evalbook.protocol import limits
from evalbook.rows import groupings, per_row
from evalbook.rows.groupings import Codes, Grouping, code_type
from evalbook.rows.keeping import kept
from evalbook.scoring import identity
from evalbook.scoring.pairs import Floats
from evalbook.scoring.partition import Partition, Span

Adder = Callable[[Floats, Floats], None]  # Adds the influences of one span's rows to some totals.


class Units:
    """Sums of influence over the units of a grouping, slice by slice and in the grouping's order."""

    def __init__(self, partition: Partition, grouping: Grouping) -> None:
        slices = partition.slices or groupings.single(partition.length)
        self.units, self.owner, _ = slices.cross(grouping, partition.rows)
        self.width = self.units.count
        self.counts: Codes = np.bincount(self.owner, minlength=partition.count)

    def adder(self, span: Span) -> Adder:
        units = span.take(self.units.codes).astype(np.intp)
        return lambda totals, influence: np.add.at(totals, units, influence)

    def by_slice(self, values: Floats) -> Floats:
        return np.bincount(self.owner, values, len(self.counts)).astype(np.float64, copy=False)

    def places(self) -> Codes:
        """Each unit's place within its slice."""
        return np.arange(self.width) - (np.cumsum(self.counts) - self.counts)[self.owner]


def in_row_order(partition: Partition) -> Grouping:
    """Each row as a period of its own."""
    limits.DISTINCT_VALUES.enforce(partition.size, "periods", "Name a `time` column, or leave out `horizon`.")
    return Grouping(per_row.numbered(partition.length), partition.length)


def merged_groups(partition: Partition, group: Grouping, stretches: int = 1) -> Grouping:
    """Too many groups are merged at random. Sums of independent groups are independent, so the test holds."""
    count = _room(partition, group.count, stretches)
    if count == group.count:
        return group
    merged = identity.mix(np.arange(group.count, dtype=np.uint64)) % np.uint64(count)
    return Grouping(kept(group.lookup(merged.astype(code_type(count)))), count)


def shared_groups(partition: Partition, first: Grouping, second: Grouping) -> Grouping:
    """The rows that share both groups. Too many such groups are merged at random."""
    count = _room(partition, first.count * second.count, 1)
    if count == first.count * second.count:
        return first.cross(second, partition.rows)[0]

    def merged(outer: Codes, inner: Codes) -> Codes:
        both = outer.astype(np.uint64) * np.uint64(second.count) + inner.astype(np.uint64)
        return (identity.mix(both) % np.uint64(count)).astype(code_type(count))

    return Grouping(kept(per_row.mapped(merged, first.codes, second.codes)), count)


def merged_periods(partition: Partition, time: Grouping) -> Grouping:
    """Too many periods are merged with their neighbours."""
    count = _room(partition, time.count, 1)
    if count == time.count:
        return time
    merged = np.arange(time.count) * count // time.count
    return Grouping(kept(time.lookup(merged.astype(code_type(count)))), count)


def _room(partition: Partition, wanted: int, stretches: int) -> int:
    most = limits.DISTINCT_VALUES.most
    return wanted if partition.size <= most else min(wanted, max(most // partition.count // stretches, 1))
