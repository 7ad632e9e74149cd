"""Shrinks many points to what a plot can show, without hiding the stray ones."""

from dataclasses import dataclass

import numpy as np

from evalbook.scoring.pairs import Codes, Floats
from evalbook.scoring.partition import SPAN_ROWS

_STEP = 16 * SPAN_ROWS


@dataclass(frozen=True)
class Axis:
    """A range of values, cut into bins of equal width."""

    low: float
    high: float
    bins: int

    @classmethod
    def covering(cls, values: Floats, bins: int) -> "Axis":
        return cls(float(values.min()), float(values.max()), bins)

    def bin(self, values: Floats) -> Codes:
        # Working with halves keeps even the widest range from overflowing.
        width = self.high / 2 - self.low / 2
        if width == 0:
            width = 1
        place = (values / 2 - self.low / 2) / width * self.bins
        return place.clip(0, self.bins - 1).astype(np.intp)

    def edges(self) -> Floats:
        share = np.linspace(0, 1, self.bins + 1)
        return self.low * (1 - share) + self.high * share


def thin(x: Floats, y: Floats, bins: int) -> tuple[Codes, Codes]:
    """One real row from each occupied square of a grid, and how many rows the square holds."""
    across, up = Axis.covering(x, bins), Axis.covering(y, bins)
    counts = np.zeros(bins * bins, dtype=np.int64)
    example = np.zeros(bins * bins, dtype=np.int64)
    for low in range(0, len(x), _STEP):
        squares = across.bin(x[low : low + _STEP]) * bins + up.bin(y[low : low + _STEP])
        counts += np.bincount(squares, minlength=bins * bins)
        example[squares] = np.arange(low, low + len(squares))
    return example[counts > 0], counts[counts > 0]


def totals(axis: Axis, x: Floats, values: Floats | None = None) -> Floats:
    """The sum of values in each bin of x, or without values the count."""
    sums = np.zeros(axis.bins)
    for low in range(0, len(x), _STEP):
        rows = slice(low, low + _STEP)
        sums += np.bincount(axis.bin(x[rows]), None if values is None else values[rows], axis.bins)
    return sums
