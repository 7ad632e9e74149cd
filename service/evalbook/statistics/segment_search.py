"""Searches single features, and pairs of them, for the rows where b loses more to a than elsewhere.

This only proposes segments, from sums over bins. Each is then tested like any other comparison.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from evalbook.out_of_core.chunked import Floats
from evalbook.out_of_core.groupings import Codes

FEWEST_ROWS = 10
ROUNDING = 1e-6  # An excess below this share of the worsening is rounding noise.
_PAIRED_FEATURES = 12  # Pairs grow as the square, so only the most telling features are paired.


@dataclass(frozen=True)
class BinnedFeature:
    """Rows in bins, and the runs of bins (first, last) that may form a segment."""

    codes: Codes
    count: int
    ranges: Sequence[tuple[int, int]]

    def members(self) -> Floats:
        """1 where a range holds a bin."""
        first, last = np.array(self.ranges).T[:, :, None]
        each = np.arange(self.count)
        return np.asarray((first <= each) & (each <= last), dtype=np.float64)


class Choice(NamedTuple):
    """One condition of a segment: the index of a feature, and the index of one of its ranges."""

    feature: int
    chosen: int


Segment = tuple[Choice, ...]  # The rows that meet one condition, or two.


class _Tally(NamedTuple):
    """Sums over a set of rows. Each is an array if there are many sets, or else a number."""

    rows: Any
    weight: Any
    worsening: Any
    squares: Any  # Of the worsening.
    products: Any  # Of the worsening and the weight.
    weight_squares: Any

    def level(self) -> Any:
        """The worsening for each unit of weight, or 0 if the set has no weight or got better."""
        has_weight = (self.rows > 0) & (self.weight > 1e-12)
        return np.maximum(self.worsening, 0) / np.where(has_weight, self.weight, np.inf)

    def scatter(self, level: Any) -> Any:
        """The sum of squares of the rows' worsening beyond a level."""
        return np.maximum(self.squares - 2 * level * self.products + level**2 * self.weight_squares, 0)


class Search:
    """Finds the segments where b is worse than a by more than in the other rows, strongest first.

    It tallies the worsening in each bin of each feature, and of pairs of features, so that judging a
    candidate needs no pass over the rows.
    """

    def __init__(self, features: Sequence[BinnedFeature], worsening: Floats, weight: Floats) -> None:
        """`worsening` is each row's weighted part in how much worse b is.

        If b is evenly worse, it is in proportion to `weight`.
        """
        self._features = features
        self._members = [feature.members() for feature in features]
        largest = np.abs(worsening).max()
        self._values = worsening / (largest if largest else 1)
        self._weight = weight / weight.max()
        self._second_order = self._values**2, self._values * self._weight, self._weight**2
        self._left = np.ones(len(worsening), dtype=bool)
        everything = slice(None)
        self._sums: dict[tuple[int, ...], Any] = {
            (index,): self._tally((index,), everything) for index in range(len(features))
        }
        strength = [self._candidates((index,), -np.inf).max() for index in range(len(features))]
        paired = sorted(np.argsort(strength)[::-1][:_PAIRED_FEATURES].tolist())
        self._sums |= {pair: self._tally(pair, everything) for pair in combinations(paired, 2)}
        # Pairs that were not tallied count as tests too, because the data chose which to leave out.
        sizes = np.array([len(feature.ranges) for feature in features])
        self._singles = int(sizes.sum())
        self._pairs = int(sizes.sum() ** 2 - (sizes**2).sum()) // 2
        self.candidates = self._singles + self._pairs

    def tests(self, conditions: int) -> int:
        """Bonferroni's factor. Single features get half of the level, or the many pairs would drown them."""
        count = self._singles if conditions == 1 else self._pairs
        if self._pairs:
            count *= 2
        return max(1, count)

    def propose(self, alpha: float) -> Iterator[tuple[Segment, Codes]]:
        """The strongest segment and its rows, then the strongest among the rows left, and so on."""
        from scipy.special import ndtri

        threshold = {size: float(-ndtri(alpha / 2 / self.tests(size))) for size in (1, 2)}
        while self._sums:
            segment = self._strongest(threshold)
            if segment is None:
                return
            inside = self._mask(segment)
            yield segment, np.flatnonzero(inside)
            taken = np.flatnonzero(inside & self._left)
            self._left[taken] = False
            for key, sums in self._sums.items():
                sums -= self._tally(key, taken)

    def _mask(self, segment: Segment) -> Any:
        masks = []
        for feature, chosen in segment:
            bin_is_inside = self._members[feature][chosen].astype(bool)
            masks.append(bin_is_inside[self._features[feature].codes])
        return np.logical_and.reduce(masks)

    def _tally(self, key: tuple[int, ...], rows: slice | Codes) -> Floats:
        """The sums of a `_Tally`, stacked, for each bin of one feature or pair of bins of two."""
        shape = [self._features[index].count for index in key]
        codes = self._features[key[0]].codes[rows].astype(np.intp)
        if len(key) == 2:
            codes *= shape[1]
            codes += self._features[key[1]].codes[rows]
        values, size = self._values[rows], int(np.prod(shape))
        weight = self._weight[rows]
        summed = (None, weight, values, *(each[rows] for each in self._second_order))
        tallies = [np.bincount(codes, each, size) for each in summed]
        return np.array(tallies, dtype=np.float64).reshape(len(summed), *shape)

    def _range_sums(self, key: tuple[int, ...]) -> Any:
        if len(key) == 1:
            return self._sums[key] @ self._members[key[0]].T
        return self._members[key[0]] @ self._sums[key] @ self._members[key[1]].T

    def _candidates(self, key: tuple[int, ...], threshold: float) -> Floats:
        """How far each significant candidate stands above the level of all rows, or -inf."""
        sums, whole = self._range_sums(key), self._whole()
        inner = _Tally(*sums)
        rest = _Tally(*(total - part for total, part in zip(whole, sums, strict=True)))
        with np.errstate(all="ignore"):
            level = np.where(rest.worsening > np.sqrt(np.abs(rest.squares)), rest.level(), 0)  # Beyond noise.
            excess = inner.worsening - level * inner.weight
            of_level = np.where(level > 0, rest.scatter(level) * (inner.weight / rest.weight) ** 2, 0)
            # Squares that are not centred on the segment keep the tail light whatever the errors look like.
            significant = excess > threshold * np.sqrt(inner.scatter(level) + of_level)
            significant &= (inner.rows >= FEWEST_ROWS) & (rest.rows > 0) & (inner.squares > 1e-12)
            significant &= excess > ROUNDING * np.abs(inner.worsening)
            score = (inner.worsening - _Tally(*whole).level() * inner.weight) / np.sqrt(inner.weight)
            return np.where(significant & (inner.weight > 0), score, -np.inf)

    def _whole(self) -> Floats:
        """The tally of the rows that are left, all of which the bins of any one feature hold."""
        whole: Floats = self._sums[(0,)].sum(axis=1)
        return whole

    def _strongest(self, threshold: dict[int, float]) -> Segment | None:
        """The segment to propose next, if any is significant.

        The highest score tends to go to the worst corner of a fault, not to all of it. So a pair of
        conditions is widened to one if the rows that this adds may be worse too. It is then narrowed
        again if a large part of its rows is clearly not worse.
        """
        whole = self._whole()
        scores = {key: self._candidates(key, threshold[len(key)]) for key in self._sums}
        segment = _best(scores)
        if segment is None or len(segment) == 1:
            return segment
        widened = self._widened(segment, scores, whole)
        if widened is None:
            return segment
        narrower: dict[tuple[int, ...], Floats] = {}
        for key, found in scores.items():
            if len(key) == 2 and widened.feature in key:
                holds = self._holds_the_fault(widened, key, whole, at_most_half=True)
                narrower[key] = np.where(holds, found, -np.inf)
        narrowed = _best(narrower)
        return (widened,) if narrowed is None else narrowed

    def _widened(self, pair: Segment, scores: dict[tuple[int, ...], Floats], whole: Floats) -> Choice | None:
        """The stronger of a pair's two conditions whose fault may reach beyond the pair."""
        first, second = pair
        options = []
        for condition in pair:
            holds = self._holds_the_fault(condition, (first.feature, second.feature), whole)
            score = scores[(condition.feature,)][condition.chosen]
            if not holds[first.chosen, second.chosen] and score != -np.inf:
                options.append((score, condition))
        if not options:
            return None
        _, strongest = max(options)
        return strongest

    def _holds_the_fault(
        self, condition: Choice, features: tuple[int, ...], whole: Floats, at_most_half: bool = False
    ) -> Any:
        """For each pair of ranges that includes the condition, whether its other rows are clearly better."""
        condition_sums = self._range_sums((condition.feature,))[:, condition.chosen]
        pair_sums = self._range_sums(features)
        inner = _Tally(*pair_sums)
        rest = _Tally(*(condition_sums[:, None, None] - pair_sums))
        level = _Tally(*(whole - condition_sums)).level()
        with np.errstate(all="ignore"):
            excess = rest.worsening - level * rest.weight
            noise = np.sqrt(np.maximum(rest.scatter(level), 1e-12))
            within_noise = excess < 3 * noise
            inner_excess = inner.worsening / inner.weight - level
            under_half_as_bad = (excess + 2 * noise) / rest.weight < inner_excess / 2
        axis = features.index(condition.feature)
        includes = np.indices(inner.rows.shape)[axis] == condition.chosen
        fewest = np.maximum(inner.rows, FEWEST_ROWS) if at_most_half else FEWEST_ROWS
        return within_noise & under_half_as_bad & includes & (rest.rows >= fewest)


def _best(scores: dict[tuple[int, ...], Floats]) -> Segment | None:
    """The segment with the highest score. A tie goes to the earlier, so one condition beats two."""
    best: Segment | None = None
    best_score = -np.inf
    for key, found in scores.items():
        if found.max() > best_score + 1e-9:
            best_score = found.max()
            ranges = np.unravel_index(found.argmax(), found.shape)
            best = tuple(Choice(feature, int(chosen)) for feature, chosen in zip(key, ranges, strict=True))
    return best
