"""Tests of whether errors are alike within groups or along an order. Each gives a p-value."""

import numpy as np

from evalbook.scoring.pairs import Floats, Grouping
from evalbook.scoring.variance import cosines

_SAMPLE = 4096
_MOST_STRETCHES = 1024
_FEWEST_STEPS = 20


@np.errstate(all="ignore")
def tamed(values: Floats) -> Floats | None:
    """Clipped, centred and scaled in place, so that no few rows decide. None if nearly all are the same."""
    # Golden-ratio steps, since even ones could keep in step with a season.
    sample = values[(np.arange(_SAMPLE) * 0.6180339887 % 1 * len(values)).astype(np.intp)]
    low, high = np.quantile(values if len(values) <= _SAMPLE else sample, [0.05, 0.95])
    if not np.inf > high - low > 1e-9 * max(abs(low), abs(high)):
        return None
    values.clip(low, high, out=values)
    values -= values.mean()
    values /= high - low
    return values if np.isfinite(values[0]) else None


def totals(values: Floats, groups: Grouping) -> Floats:
    """Each group's sum, scaled so that all would have the variance of one row if rows were independent."""
    counts = groups.counts()
    sums = np.bincount(groups.codes, values, groups.count)
    return np.asarray(sums[counts > 0] / np.sqrt(counts[counts > 0]))


def within_groups(values: Floats, group_totals: Floats) -> float:
    """The F test of a one-way analysis of variance."""
    from scipy.special import fdtrc

    groups, between = len(group_totals), group_totals @ group_totals
    if not 1 < groups < len(values):
        return 1.0
    within = max(values @ values - between, 1e-12 * between)
    return float(
        fdtrc(groups - 1, len(values) - groups, between / (groups - 1) / within * (len(values) - groups))
    )


def along(series: Floats) -> float:
    """The surer of two signs: neighbours are alike, or slow swings are larger than chance makes them."""
    from scipy.special import chdtrc, ndtr

    steps, squares = len(series), series @ series
    if steps < _FEWEST_STEPS or not squares:
        return 1.0
    neighbours = ndtr(-(series[1:] @ series[:-1]) / squares * np.sqrt(steps))
    stretches = min(steps, _MOST_STRETCHES)
    sums = np.add.reduceat(series, np.arange(stretches) * steps // stretches)
    terms = int(0.3 * stretches ** (2 / 3))
    swings = sums @ cosines(stretches, terms)
    return float(min(neighbours, chdtrc(terms, 2 * (swings @ swings) / squares)))


def is_sorted(actual: Floats) -> bool:
    """Whether the values go one way at nearly every step, as in a file sorted by its target."""
    rises, falls = np.count_nonzero(actual[1:] > actual[:-1]), np.count_nonzero(actual[1:] < actual[:-1])
    against, with_it = sorted((rises, falls))
    return bool(against <= 0.03 * len(actual) and with_it > 3 * against)
