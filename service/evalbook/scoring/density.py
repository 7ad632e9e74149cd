"""Shrinks many points to what a plot can show, without hiding the stray ones."""

from dataclasses import dataclass

import numpy as np

from evalbook.rows import per_row
from evalbook.rows.groupings import Codes, Grouping, code_type
from evalbook.rows.per_row import Array
from evalbook.scoring.pairs import Floats


@dataclass(frozen=True)
class Axis:
    """A range of values, cut into bins of equal width."""

    low: float
    high: float
    bins: int

    @classmethod
    def covering(cls, values: Array, bins: int) -> "Axis":
        lows, highs = zip(*per_row.each(lambda own: (own.min(), own.max()), values), strict=True)
        return cls(float(min(lows)), float(max(highs)), bins)

    def bin(self, values: Floats) -> Codes:
        # Working with halves keeps even the widest range from overflowing.
        width = self.high / 2 - self.low / 2
        if width == 0:
            width = 1
        place = (values / 2 - self.low / 2) / width * self.bins
        return place.clip(0, self.bins - 1).astype(np.intp)

    def grouping(self, values: Array) -> Grouping:
        return Grouping(
            per_row.mapped(lambda own: self.bin(own).astype(code_type(self.bins)), values), self.bins
        )

    def edges(self) -> Floats:
        share = np.linspace(0, 1, self.bins + 1)
        return self.low * (1 - share) + self.high * share


def thin(x: Array, y: Array, bins: int) -> tuple[Codes, Codes]:
    """One real row from each occupied square of a grid, and how many rows the square holds."""
    across, up = Axis.covering(x, bins), Axis.covering(y, bins)
    counts = np.zeros(bins * bins, dtype=np.int64)
    example = np.zeros(bins * bins, dtype=np.int64)
    start = 0
    for squares in per_row.each(lambda xs, ys: across.bin(xs) * bins + up.bin(ys), x, y):
        counts += np.bincount(squares, minlength=bins * bins)
        example[squares] = np.arange(start, start + len(squares))
        start += len(squares)
    return example[counts > 0], counts[counts > 0]
