"""Has a series been worse since some point? Judged by the scatter of its points, and not of their rows.

Whole weeks differ from each other by more than their rows let one expect.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import lru_cache

import numpy as np

from evalbook.out_of_core.chunked import Floats

FEWEST_POINTS = 5
# A series is looked at again with every new point, so the level of each look has to be low.
LEVEL = 0.0005

_FEWEST_BEFORE = 3
_SHORTEST_WINDOW = 16
_LEAST_SCATTER = 0.005  # As a share of the values. Without it, any change of an exact series would count.
_MOST_CORRELATION = 0.7
_MEDIAN_STEP = 0.954  # The median distance between two standard normal values.
_CREEP_PENALTY = 100  # A ramp can mimic a slow chance swing, and then hides the correlation that made it.


@dataclass(frozen=True)
class Change:
    """The points from `first` to `since` are the usual level. A `creep` keeps growing, unlike a step."""

    first: int
    since: int
    creep: bool
    p_value: float


def find(
    values: Floats,
    rows: Floats | None = None,
    days: Sequence[date] | None = None,
    *,
    is_ratio: bool = False,
    both_ways: bool = False,
) -> Change | None:
    """The rise, or with `both_ways` also the fall, from which finite `values` have not recovered.

    They are oldest first, and rest on `rows` each. `days` are the first days of their periods.
    With `is_ratio`, scatter grows with size.
    """
    if len(values) < FEWEST_POINTS:
        return None
    values = np.asarray(values, np.float64)
    found = _find(values.tobytes(), is_ratio)
    if found or not both_ways:
        return found
    return _find((1 / values if is_ratio and values.min() > 0 else -values).tobytes(), is_ratio)


@lru_cache(maxsize=2048)  # A new run changes one series of a history, which may show a thousand.
def _find(packed: bytes, is_ratio: bool) -> Change | None:
    losses = np.frombuffer(packed)
    largest = np.abs(losses).max() or 1
    values = np.log(losses) if is_ratio and losses.min() > 0 else losses / largest
    # An old fault or a great improvement would hide a new change, so recent stretches are tried alone too.
    lengths = [len(values), *reversed(_doublings(len(values)))]
    for length in lengths:
        found = _in_window(values[-length:])
        if found and found.p_value * len(lengths) < LEVEL:
            first = len(values) - length
            return Change(first, first + found.since, found.creep, found.p_value * len(lengths))
    return None


def _doublings(count: int) -> list[int]:
    return [length for power in range(20) if 1.5 * (length := _SHORTEST_WINDOW << power) <= count]


def _in_window(values: Floats) -> Change | None:
    from scipy.special import stdtr

    count = len(values)
    centred = values - values.mean()
    (since, step), (creep_since, ramp) = _best_shape(centred, creep=False), _best_shape(centred, creep=True)
    step_left, ramp_left = (np.sum((centred - fit) ** 2) for fit in (step, ramp))
    # A step is easier to date and to act on, so a creep has to fit clearly better.
    creep = bool(ramp_left * max(1.25, 1 + 5 / count) < step_left)
    since, fit = (creep_since, ramp) if creep else (since, step)
    rest = centred - fit
    scatter = max(np.sqrt(rest @ rest / (count - 2)), _LEAST_SCATTER)
    # Fitting the change takes some correlation out of what is left, which the second term gives back.
    seen = rest[1:] @ rest[:-1] / (scatter**2 * (count - 2))
    correlation = float(np.clip(seen + 3 / count, 0, _MOST_CORRELATION))
    t = np.sqrt(fit @ fit * (1 - correlation) / (1 + correlation)) / scatter
    # A recovery is itself among what is left, so it is judged by the median step between neighbours.
    usual_scatter = max(
        np.median(np.abs(np.diff(rest))) / _MEDIAN_STEP / np.sqrt(1 - correlation), _LEAST_SCATTER
    )
    if fit[-1] <= fit[0] or _has_recovered(centred[since:], fit[since:], fit[0], usual_scatter, correlation):
        return None
    tests = (count - _FEWEST_BEFORE) * (_CREEP_PENALTY if creep else 1)
    return Change(0, since, creep, float(min(1, stdtr(count - 2, -t) * tests)))


def _best_shape(centred: Floats, *, creep: bool) -> tuple[int, Floats]:
    """Where a rise by a step, or by a straight ramp, explains most, and the fitted values."""
    count = len(centred)
    after = np.arange(1.0, count - _FEWEST_BEFORE + 1)  # How many points lie after each possible change.
    products = np.cumsum(centred[::-1])
    total, squares = after, after
    if creep:
        products, total, squares = np.cumsum(products), np.cumsum(after), np.cumsum(after**2)
    products, spread = products[: len(after)], squares - total**2 / count
    best = int(np.argmax(products / np.sqrt(spread)))
    since = count - 1 - best
    shape = np.clip(np.arange(count) - since + 1.0, 0, None if creep else 1)
    return since, (shape - shape.mean()) * products[best] / spread[best]


def _has_recovered(values: Floats, fit: Floats, usual: float, scatter: float, correlation: float) -> bool:
    """Whether the last few points are nearer the usual level than the fitted one, and not by chance."""
    from scipy.special import ndtri

    counts = np.arange(1, len(values) + 1)
    seen, expected = (np.cumsum(each[::-1]) / counts for each in (values, fit))
    independent = np.maximum(counts * (1 - correlation) / (1 + correlation), 1)
    is_sure = (expected - seen) * np.sqrt(independent) > -ndtri(LEVEL / len(values)) * scatter
    is_long_enough = counts >= len(values) / 12  # A quiet holiday does not end a bad year.
    return bool((is_sure & is_long_enough & (seen < (usual + expected) / 2)).any())
