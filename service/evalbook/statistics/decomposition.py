"""Splits the growth of a mean loss into parts: from a segment's share of the rows, its errors, or a bias.

The first two are Kitagawa's decomposition, for a segment and the rest of the rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evalbook.out_of_core.chunked import Floats
from evalbook.out_of_core.groupings import Codes
from evalbook.statistics.segment_search import FEWEST_ROWS

Mask = NDArray[np.bool_]

MOST = 0.5  # A cause accounts for more than this share of the change.
LEAST_EXCESS = 0.15  # By which a segment's share of the change must pass what an even change would give it.
_FEWEST_DAYS = 2.5  # One or two bad days do not make their weekday, or their weather, a cause.
_STANDS_OUT = 2.5  # Standard errors, for a value to be joined with others of its column.


@dataclass
class Rows:
    """The rows before and after a change. The weights of each side add up to 1."""

    after: Mask
    weights: Floats
    losses: Floats
    days: Codes  # Numbered from 0. Rows of one day share its luck.

    def means(self, values: Floats, among: Mask | bool = True) -> tuple[float, float]:
        """Before and after."""
        weights = self.weights * among
        before, after = np.bincount(self.after, weights * values, 2) / np.bincount(self.after, weights, 2)
        return float(before), float(after)

    def change(self, values: Floats, among: Mask | bool = True) -> float:
        before, after = self.means(values, among)
        return after - before

    def median(self, values: Floats, among: Mask) -> float:
        return float(np.quantile(values[among], 0.5, weights=self.weights[among], method="inverted_cdf"))


class Part(NamedTuple):
    """Some bins of a column, their share of the change, and a score that ranks them among other parts."""

    score: float
    share: float
    bins: Mask


class _Group:
    """The rows of each candidate segment, or all other rows. Arrays go by side, and then by candidate."""

    def __init__(self, members: Floats, sums: Floats) -> None:
        """`sums` goes by quantity, side, bin and day."""
        rows, weight, loss, ww, wwl, wwll = sums.sum(axis=3) @ members.T
        self.rows, self.share, self.mean = rows, weight, loss / weight
        daily_weight, daily_loss = members @ sums[1], members @ sums[2]
        by_row = wwll - 2 * self.mean * wwl + self.mean**2 * ww
        self.residuals = (daily_loss - self.mean[..., None] * daily_weight) / weight[..., None]
        self.variance = np.maximum(by_row, 0) / weight**2
        self.days = weight**2 / (daily_weight**2).sum(axis=2)
        self.growth = self.mean[1] - self.mean[0]


class Column:
    """The segments that one column can form. `members` is 1 where a segment holds a bin."""

    def __init__(self, rows: Rows, codes: Codes, members: Floats, *, has_names: bool) -> None:
        """`has_names` says that the bins are categories, of which one may be new. Numbers only move on."""
        self._members, self._has_names, self._total = members, has_names, rows.change(rows.losses)
        shape = 2, members.shape[1], int(rows.days.max()) + 1
        cells = np.ravel_multi_index((rows.after.astype(np.intp), codes, rows.days), shape)
        w, wl = rows.weights, rows.weights * rows.losses
        sums = [np.bincount(cells, each, np.prod(shape)) for each in (None, w, wl, w * w, w * wl, wl * wl)]
        self._sums = np.array(sums, np.float64).reshape(6, *shape)
        self._all = _Group(np.ones((1, shape[1])), self._sums)
        # A counter's old values give way to new ones. Its ranges say when, and not why.
        weights = self._sums[1].sum(axis=2)
        self._is_counter = not has_names and (weights * (weights[::-1] == 0)).sum(axis=1).min() > 1 / 4

    def mix(self, least_z: float) -> Part | None:
        """The harder segment whose larger share of the rows accounts for most of the change."""
        return self._best(self._mix, least_z)

    def within(self, least_z: float) -> Part | None:
        """The segment whose own errors account for most of the change, and stand out most."""
        return self._best(self._within, least_z)

    def _best(self, rate: Callable[[_Group, _Group], tuple[Any, Any, Any]], least_z: float) -> Part | None:
        if self._is_counter:
            return None

        def rated(members: Floats) -> tuple[Any, Any, Any]:
            return rate(_Group(members, self._sums), _Group(1 - members, self._sums))

        # A fault may hit several values that are not neighbours.
        single = self._members[self._members.sum(axis=1) == 1]
        members = np.vstack([self._members, single[rated(single)[2] > _STANDS_OUT].sum(axis=0)])
        score, share, z = rated(members)
        is_clear = (z > least_z) & (share > MOST) & (score > LEAST_EXCESS)
        best = int(np.argmax(np.where(is_clear, score, 0)))
        return Part(score[best], share[best], members[best] > 0) if is_clear[best] else None

    def _mix(self, own: _Group, rest: _Group) -> tuple[Any, Any, Any]:
        gained, gaps = own.share[1] - own.share[0], own.mean - rest.mean
        gap_z = gaps / np.sqrt(own.variance + rest.variance)
        is_new = (own.rows[0] < FEWEST_ROWS) & self._has_names
        share = gained * np.where(is_new, gaps[1], gaps.mean(axis=0)) / self._total
        both = own.share.mean(axis=0)
        z = gained / np.sqrt(both * (1 - both) * self._sums[3].sum())
        was_harder = is_new | ((own.rows[0] >= FEWEST_ROWS) & (gap_z[0] > _STANDS_OUT))
        is_harder = (gap_z[1] > _STANDS_OUT) & (np.minimum(own.rows[1], rest.rows[1]) >= FEWEST_ROWS)
        return share, share, np.where(was_harder & is_harder, z, 0)

    def _within(self, own: _Group, rest: _Group) -> tuple[Any, Any, Any]:
        from scipy.special import ndtri, stdtr

        rows = own.share.mean(axis=0)
        part, other = rows * own.growth, (1 - rows) * rest.growth
        # An even change adds the same to every row, or else multiplies every loss by the same.
        loss = rows * own.mean[0] / (rows * own.mean[0] + (1 - rows) * rest.mean[0])
        even = np.where((rows < loss) & (loss < 1), loss, rows)
        excess = (1 - even) * part - even * other
        a, b = (1 - even) * rows, even * (1 - rows)
        by_row = (a**2 * own.variance + b**2 * rest.variance).sum(axis=0)
        by_day = ((a[:, None] * own.residuals - b[:, None] * rest.residuals) ** 2).sum(axis=(0, 2))
        z = excess / np.sqrt(np.maximum(by_row, by_day))
        # Where a segment is made of whole days, as a weekday is, only those few show its scatter.
        days = np.minimum(own.days[1], rest.days[1])
        is_of_days = days < 0.75 * self._all.days[1, 0]
        z = np.where(is_of_days, -ndtri(stdtr(2 * (days - 1), -z)), z)
        has_rows = np.minimum(own.rows, rest.rows).min(axis=0) >= FEWEST_ROWS
        has_days = ~is_of_days | (days >= _FEWEST_DAYS)
        return excess / self._total, part / self._total, np.where(has_rows & has_days, z, 0)


def is_bias(rows: Rows, errors: Floats, predicted: Floats, power: int, segment: Mask | None) -> bool:
    """Whether most of the errors' growth goes once all predictions are moved back, by an amount or a factor.

    It is not if the rows outside the `segment` have moved less than a third as far as those in it.
    """
    before, after = rows.means(errors)
    sizes = np.abs(errors) ** power
    growth = rows.change(sizes)
    if abs(after) <= abs(before) or growth <= 0:
        return False
    for shape in (np.ones(len(errors)), np.abs(predicted)):
        if segment is not None:
            inside, outside = (
                rows.change(errors, at) / rows.means(shape, at)[0] for at in (segment, ~segment)
            )
            if not outside / inside > 1 / 3:
                continue
        # A few wild errors move the mean, and leave the median to show how far the rest have moved.
        for amount in (after - before, rows.median(errors, rows.after) - rows.median(errors, ~rows.after)):
            moved = amount * shape / rows.means(shape)[1] * rows.after
            if amount * after > 0 and rows.change(np.abs(errors - moved) ** power) < (1 - MOST) * growth:
                return True
    return False


def naive_errors(rows: Rows, actual: Floats, moments: Floats | None, power: int) -> tuple[float, float]:
    """Before and after, of the naive forecast that was best before: the mean, or the previous actual."""
    guesses = [np.where(rows.after, *rows.means(actual)[::-1])]
    if moments is not None:
        order = np.lexsort((moments, rows.after))
        previous = np.empty(len(actual))
        previous[order] = np.roll(actual[order], 1)
        firsts = order[[0, int((~rows.after).sum())]]
        previous[firsts] = actual[firsts]
        guesses.append(previous)
    return min(rows.means(np.abs(guess - actual) ** power) for guess in guesses)
