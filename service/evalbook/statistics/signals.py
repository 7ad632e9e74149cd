"""Signals from the pairs of each period, which scatter less than its error does when nothing is wrong."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from evalbook.out_of_core.chunked import Floats
from evalbook.out_of_core.groupings import Codes
from evalbook.statistics.change_points import Signals

FEWEST_ROWS = 5  # Of a period or a slice that gives a signal.

_LEVELS = (*[0.003] * 7, 0.0005, 0.01)  # Of the signals of `of_pairs`.
_SLICES_LEVEL = 0.0003  # For all slices together.
_MOST_SLICES = 100


@dataclass
class Profile:
    """A sample of one period's pairs. `slices` has the rows and the sum of absolute errors of each."""

    n: int = 0
    absolute: float = 0
    trust: float = 1
    signals: list[float | None] = field(default_factory=list)
    slices: dict[str, tuple[int, float]] = field(default_factory=dict)


@np.errstate(all="ignore")
def of_pairs(actual: Floats, predicted: Floats, periods: Codes, count: int) -> Floats:
    """A row of signals for each period. The pairs of a period stand together, in their own order."""
    n, follows = np.bincount(periods, minlength=count), np.diff(periods, prepend=-1) == 0

    def mean(values: Floats) -> Floats:
        return np.asarray(np.bincount(periods, values, count) / n)

    def spread(values: Floats) -> Floats:
        return np.sqrt(mean((values - mean(values)[periods]) ** 2))

    def step(values: Floats) -> Floats:
        return mean(np.abs(np.diff(values, prepend=0)) * follows)

    error = predicted - actual
    # Mean error in two units, and half the log odds of an error's sign, kept finite.
    bias = np.array(
        [mean(error) / spread(error), mean(error) / step(error), np.arctanh(0.98 * mean(np.sign(error)))]
    )
    # Noise in the predictions shows from one row to the next, where a model's own errors change slowly.
    roughness = np.log([step(predicted) / spread(predicted), step(error) / step(actual)])
    # The geometric mean of the errors nears their mean when the easy rows go wrong too.
    evenness = mean(np.log(np.abs(error) / mean(np.abs(error))[periods] + 0.01))
    return np.column_stack([*bias, *-bias, *roughness, evenness])


@np.errstate(all="ignore")
def trust(n: Floats, absolute: Floats, squared: Floats) -> Floats:
    """Near 0 where a row or two make up the error. Ordinary errors have Kish's effective size above n / 3."""
    return np.nan_to_num(np.minimum(1, 3 * absolute**2 / squared / n), nan=1)


@np.errstate(all="ignore")
def of_periods(profiles: Sequence[Profile]) -> Signals:
    """Those of the pairs, and then each slice's error over that of the other rows."""
    known = {place: each for place, each in enumerate(profiles) if each.n >= FEWEST_ROWS}
    seen = Counter(name for each in known.values() for name in sorted(each.slices))
    names = [name for name, _ in seen.most_common(_MOST_SLICES)]
    width = len(_LEVELS)
    own, totals = np.full((len(profiles), width), np.nan), np.zeros((2, len(profiles), 1))
    slices = np.zeros((len(profiles), len(names), 2))
    for place, each in known.items():
        own[place], totals[:, place, 0] = np.array(each.signals, np.float64), (each.n, each.absolute)
        slices[place] = np.reshape([each.slices.get(name, (0, 0.0)) for name in names], (-1, 2))
    (n, absolute), (rows, errors) = totals, np.moveaxis(slices, 2, 0)
    ratios = np.log(errors / rows / ((absolute - errors) / (n - rows)))
    return Signals(
        np.c_[own, np.where(n - rows >= FEWEST_ROWS, ratios, np.nan)],
        np.c_[np.repeat(n, width, axis=1), rows * (n - rows) / n],
        np.r_[_LEVELS, np.full(len(names), _SLICES_LEVEL / max(len(names), 1))],
        np.array([each.trust for each in profiles], np.float64),
    )
