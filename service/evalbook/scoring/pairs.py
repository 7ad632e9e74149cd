"""The arrays that metrics are computed from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evalbook.expressions.tree import Column, Condition

Floats = NDArray[np.float64]
Codes = NDArray[np.integer[Any]]
Keys = NDArray[np.uint64]
Feature = Column | Condition  # What a formula reads of a run besides its pair.


class Lacking(Exception):
    """Says why a run cannot give a feature."""


def _nothing(feature: Feature) -> Floats:
    raise Lacking("the run has no other columns")


@dataclass(frozen=True)
class Pairs:
    """A run's actuals and predictions, row by row, with the other columns that metrics use.

    `scale` is what MASE divides each error by. `quantiles` maps a level, such as 0.9, to its forecasts.
    """

    actual: Floats
    predicted: Floats
    weight: Floats | None = None
    scale: Floats | None = None
    quantiles: Mapping[float, Floats] = field(default_factory=dict)
    squared_scale: Floats | None = None  # What RMSSE divides each squared error by.
    read: Callable[[Feature], Floats] = _nothing
    _features: dict[Feature, Floats] = field(default_factory=dict, repr=False)

    def feature(self, feature: Feature) -> Floats:
        if feature not in self._features:
            self._features[feature] = self.read(feature)
        return self._features[feature]

    @property
    def levels(self) -> tuple[float, ...]:
        return tuple(sorted(self.quantiles))

    def __len__(self) -> int:
        return len(self.actual)


@dataclass(frozen=True)
class Grouping:
    """Which group each row is in, as a code from 0 to count - 1."""

    codes: Codes
    count: int

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grouping) and np.array_equal(self.codes, other.codes)

    def take(self, rows: Codes | None) -> "Grouping":
        return self if rows is None else Grouping(self.codes[rows], self.count)

    def counts(self) -> Codes:
        """The number of rows in each group."""
        # Counting in steps saves memory, because bincount widens all its input to 64 bits.
        step = max(1 << 18, self.count)
        found = np.zeros(self.count, dtype=np.int64)
        for low in range(0, len(self.codes), step):
            found += np.bincount(self.codes[low : low + step], minlength=self.count)
        return found

    def lies_within(self, outer: "Grouping") -> bool:
        """Whether rows that share a code here always share one there."""
        outer_codes = np.zeros(self.count, dtype=outer.codes.dtype)
        outer_codes[self.codes] = outer.codes
        return bool((outer_codes[self.codes] == outer.codes).all())

    def cross(self, inner: "Grouping") -> tuple["Grouping", Codes, Codes]:
        """The combinations that occur, in order, with the outer and the inner code of each."""
        size = self.count * inner.count
        if self.count == 1:
            combined = inner.codes
        else:
            combined = self.codes.astype(code_type(size))
            combined *= inner.count
            np.add(combined, inner.codes, out=combined, casting="unsafe")
        crossed, present = Grouping(combined, size).compact()
        return crossed, present // inner.count, present % inner.count

    def compact(self) -> tuple["Grouping", Codes]:
        """The same grouping without unused codes, and the old code of each new one."""
        if self.count > max(4 * len(self.codes), 1 << 16):
            present, codes = np.unique(self.codes, return_inverse=True)
            return Grouping(codes, len(present)), present.astype(np.int64)
        used = self.counts() > 0
        present = np.flatnonzero(used)
        if len(present) == self.count:
            return self, present
        renumbered = (np.cumsum(used) - 1).astype(code_type(len(present)))
        return Grouping(renumbered[self.codes], len(present)), present


def code_type(count: int) -> type[np.integer[Any]]:
    """Narrow codes save memory, and NumPy sorts those of 16 bits or fewer by radix."""
    if count < 1 << 8:
        return np.uint8
    if count < 1 << 16:
        return np.uint16
    return np.int32 if count < 1 << 31 else np.int64
