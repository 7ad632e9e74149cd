"""Which group each row is in."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Array, Subset, materialised, picked
from evalbook.protocol import limits

Codes = NDArray[np.integer[Any]]

NARROW = 1 << 15  # The most groups for which each chunk is totalled separately, then added up.


@dataclass(frozen=True)
class Grouping:
    """A code from 0 to count - 1 for each row."""

    codes: Array
    count: int
    _counts: dict[Subset | None, Codes] = field(default_factory=dict, repr=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grouping) and chunked.are_equal(self.codes, other.codes)

    def take(self, rows: Subset | None) -> "Grouping":
        return Grouping(picked(self.codes, rows), self.count)

    def lookup(self, by_code: NDArray[Any]) -> Array:
        """For each row, what its group has in `by_code`."""
        if not len(by_code):
            return chunked.constant(len(self.codes), by_code.dtype.type(0))
        return chunked.mapped(lambda codes: by_code.take(codes, mode="clip"), self.codes)

    def counts(self, rows: Subset | None = None) -> Codes:
        """The number of these rows in each group."""
        if rows not in self._counts:
            self._counts[rows] = self.take(rows).sums().astype(np.int64)
        return self._counts[rows]

    def sums(self, values: Array | None = None) -> NDArray[np.float64]:
        columns = [self.codes] if values is None else [self.codes, values]
        found = np.zeros(self.count)
        if values is None and self.count < 1 << 8:
            # Bytes are sorted by radix, which is quicker than bincount and lets other threads run.
            steps = np.arange(self.count + 1, dtype=np.uint8)
            for subtotals in chunked.each(
                lambda codes: np.sort(codes.astype(np.uint8), kind="stable").searchsorted(steps), self.codes
            ):
                found += np.diff(subtotals)
        elif self.count <= NARROW:
            for subtotals in chunked.each(
                lambda codes, values=None: np.bincount(codes, values, self.count), *columns
            ):
                found += subtotals
        else:
            for codes, addends in chunked.each(
                lambda codes, values=1.0: (codes.astype(np.intp), values), *columns
            ):
                np.add.at(found, codes, addends)
        return found

    def lies_within(self, outer: "Grouping") -> bool:
        """Whether rows that share a code here always share one there."""
        outer_codes = np.zeros(self.count, dtype=code_type(outer.count))
        for rows in chunked.chunk_slices(len(self.codes)):
            outer_codes[self.codes[rows]] = outer.codes[rows]
        return chunked.are_equal(self.lookup(outer_codes), outer.codes)

    def cross(self, inner: "Grouping", rows: Subset | None = None) -> tuple["Grouping", Codes, Codes]:
        """The combinations that occur among `rows`, in order, with the outer and the inner code of each."""
        size = self.count * inner.count

        def combine(outer_codes: Codes, inner_codes: Codes) -> Codes:
            combined = outer_codes.astype(code_type(size))
            combined *= inner.count
            return np.add(combined, inner_codes, out=combined, casting="unsafe")

        codes = (
            inner.codes if self.count == 1 else materialised(chunked.mapped(combine, self.codes, inner.codes))
        )
        crossed, present = Grouping(codes, size).compact(rows)
        return crossed, present // inner.count, present % inner.count

    def compact(self, rows: Subset | None = None) -> tuple["Grouping", Codes]:
        """Without the codes that none of `rows` has, and the old code of each new one. Other rows get any."""
        used = self.take(rows)
        if self.count > max(min(4 * len(used.codes), 1 << 23), 1 << 16):
            present = distinct(chunked.each(lambda codes: pl.Series(codes).unique(), used.codes)).to_numpy()
            kind, last = code_type(len(present)), max(len(present) - 1, 0)
            codes = chunked.mapped(
                lambda chunk: np.searchsorted(present, chunk).clip(0, last).astype(kind), self.codes
            )
            return Grouping(materialised(codes), len(present)), present.astype(np.int64)
        counts = self.counts(rows)
        present = np.flatnonzero(counts)
        if len(present) == self.count:
            return self, present
        renumbered = (np.cumsum(counts > 0) - 1).clip(0).astype(code_type(len(present)))
        return Grouping(materialised(self.lookup(renumbered)), len(present), {rows: counts[present]}), present


def single(length: int) -> Grouping:
    """All rows in one group."""
    return Grouping(chunked.constant(length, np.uint8(0)), 1)


def distinct(pieces: Iterable[pl.Series], enough: int | None = None) -> pl.Series:
    """The sorted values of pieces that each have no value twice. It may stop once it has `enough`."""
    held: list[pl.Series] = []
    waiting = 0
    for piece in pieces:
        held.append(piece)
        waiting += len(piece)
        if enough and max(len(piece), len(held[0])) >= enough:
            break
        if waiting > len(held[0]) + 4 * chunked.CHUNK_LENGTH:
            held, waiting = [_merged(held)], 0
    return _merged(held).sort()


def _merged(pieces: list[pl.Series]) -> pl.Series:
    values = pieces[0] if len(pieces) == 1 else pl.concat(pieces).unique()
    limits.DISTINCT_VALUES.enforce(
        len(values), "or more different values to group by", "Choose a coarser column, or set `bins`."
    )
    return values


def code_type(count: int) -> type[np.integer[Any]]:
    """The narrowest type for so many codes. NumPy sorts those of 16 bits or fewer by radix."""
    if count < 1 << 8:
        return np.uint8
    if count < 1 << 16:
        return np.uint16
    return np.int32 if count < 1 << 31 else np.int64
