"""The arrays that metrics are computed from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from evalbook.expressions.tree import Column, Condition
from evalbook.lazy import lazy
from evalbook.out_of_core.chunked import Array, Computed

Feature = Column | Condition  # What a formula reads of a run besides its pair.


class MissingFeature(Exception):
    """Says why a run cannot give a feature."""


def _nothing(feature: Feature) -> Array:
    raise MissingFeature("the run has no other columns")


@dataclass(frozen=True)
class Pairs:
    """A run's actuals and predictions, row by row, with the other columns that metrics use.

    `scale` is what MASE divides each error by. `quantiles` maps a level, such as 0.9, to its forecasts.
    """

    actual: Array
    predicted: Array
    weight: Array | None = None
    scale: Array | None = None
    quantiles: Mapping[float, Array] = field(default_factory=dict)
    squared_scale: Array | None = None  # What RMSSE divides each squared error by.
    read: Callable[[Feature], Array] = _nothing
    are_totals: bool = False
    _features: dict[Feature, Array] = field(default_factory=dict, repr=False)

    def feature(self, feature: Feature) -> Array:
        if feature not in self._features:
            self._features[feature] = self.read(feature)
        return self._features[feature]

    @lazy
    def errors(self) -> Array:
        actual, predicted = self.actual, self.predicted  # Holding `self` would make a cycle.
        return Computed(len(actual), lambda rows: predicted[rows] - actual[rows])

    @property
    def levels(self) -> tuple[float, ...]:
        return tuple(sorted(self.quantiles))

    def __len__(self) -> int:
        return len(self.actual)
