"""Searches single features, and pairs of them, for the rows where b loses most to a.

This only proposes segments, from sums over bins. Each is then tested like any other comparison.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from evalbook.scoring.pairs import Codes, Floats, Grouping

FEWEST_ROWS = 10
_PAIRED_FEATURES = 12  # Pairs grow as the square, so only the most telling features are paired.


@dataclass(frozen=True)
class Feature:
    """Rows in bins, and the runs of bins (first, last) that may form a segment."""

    bins: Grouping
    ranges: Sequence[tuple[int, int]]

    def members(self) -> Floats:
        """1 where a range holds a bin."""
        first, last = np.array(self.ranges).T[:, :, None]
        each = np.arange(self.bins.count)
        return np.asarray((first <= each) & (each <= last), dtype=np.float64)


# For each of one or two features, its index and the index of one of its ranges.
Segment = tuple[tuple[int, int], ...]


class Search:
    def __init__(self, features: Sequence[Feature], worsening: Floats, weight: Floats) -> None:
        """`worsening` is each row's weighted part in how much worse b is."""
        self._features = features
        self._members = [feature.members() for feature in features]
        self._values = worsening / (np.abs(worsening).max() or 1)
        self._weight = weight
        self._left = np.ones(len(worsening), dtype=bool)
        everything = slice(None)
        self._sums: dict[tuple[int, ...], Any] = {
            (index,): self._tally((index,), everything) for index in range(len(features))
        }
        strength = [self._candidates((index,), 0.0, -np.inf).max() for index in range(len(features))]
        paired = sorted(np.argsort(strength)[::-1][:_PAIRED_FEATURES].tolist())
        self._sums |= {pair: self._tally(pair, everything) for pair in combinations(paired, 2)}
        # All pairs count, since the data chose among them.
        sizes = np.array([len(feature.ranges) for feature in features])
        self._counts = [int(sizes.sum()), int(sizes.sum() ** 2 - (sizes**2).sum()) // 2]
        self.candidates = sum(self._counts)

    def tests(self, conditions: int) -> int:
        """Bonferroni's factor. Single features get half of the level, or the many pairs would drown them."""
        return max(1, self._counts[conditions - 1] * (2 if self._counts[1] else 1))

    def propose(self, alpha: float) -> Iterator[tuple[Segment, Codes]]:
        """The strongest segment and its rows, then the strongest among the rows left, and so on."""
        from scipy.special import ndtri

        threshold = {size: float(-ndtri(alpha / 2 / self.tests(size))) for size in (1, 2)}
        while self._sums and (segment := self._strongest(threshold)):
            inside = self._mask(segment)
            yield segment, np.flatnonzero(inside)
            taken = np.flatnonzero(inside & self._left)
            self._left[taken] = False
            for key, sums in self._sums.items():
                sums -= self._tally(key, taken)

    def _mask(self, segment: Segment) -> Any:
        masks = [self._members[f][r].astype(bool)[self._features[f].bins.codes] for f, r in segment]
        return np.logical_and.reduce(masks)

    def _tally(self, key: tuple[int, ...], rows: slice | Codes) -> Floats:
        """Rows, weight, worsening and its square, in each bin or pair of bins."""
        shape = [self._features[index].bins.count for index in key]
        codes = self._features[key[0]].bins.codes[rows].astype(np.intp)
        if len(key) == 2:
            codes *= shape[1]
            codes += self._features[key[1]].bins.codes[rows]
        values, size = self._values[rows], int(np.prod(shape))
        tallies = [np.bincount(codes, each, size) for each in (None, self._weight[rows], values, values**2)]
        return np.array(tallies, dtype=np.float64).reshape(4, *shape)

    def _range_sums(self, key: tuple[int, ...]) -> Any:
        if len(key) == 1:
            return self._sums[key] @ self._members[key[0]].T
        return self._members[key[0]] @ self._sums[key] @ self._members[key[1]].T

    def _candidates(self, key: tuple[int, ...], level: float, threshold: float) -> Floats:
        """How far each significant candidate stands above `level`, or -inf."""
        rows, weight, total, squares = self._range_sums(key)
        with np.errstate(all="ignore"):
            # Dividing by the uncentred squares keeps the tail light whatever the errors look like.
            significant = (rows >= FEWEST_ROWS) & (total > 0) & (total > threshold * np.sqrt(squares))
            significant &= squares > 1e-12
            return np.where(significant, (total - level * weight) / np.sqrt(weight), -np.inf)

    def _strongest(self, threshold: dict[int, float]) -> Segment | None:
        """Sheer strength favours the worst corner of a fault, so it is first widened to one condition if
        the rest of those rows may be worse too, and then narrowed again where they clearly are not.
        """
        _, weight, total, _ = whole = self._sums[0,].sum(axis=1)
        level = max(total / weight, 0) if whole[0] else 0
        scores = {key: self._candidates(key, level, threshold[len(key)]) for key in self._sums}
        segment = _best(scores)
        if segment is None or len(segment) == 1:
            return segment
        wider = [
            (scores[feature,][chosen], (feature, chosen))
            for feature, chosen in segment
            if not self._holds_the_fault(feature, chosen, segment[0][0], segment[1][0], whole)[
                segment[0][1], segment[1][1]
            ]
        ]
        if not wider or max(wider)[0] == -np.inf:
            return segment
        feature, chosen = condition = max(wider)[1]
        narrower: dict[tuple[int, ...], Floats] = {
            key: np.where(
                self._holds_the_fault(feature, chosen, key[0], key[1], whole, small=True), found, -np.inf
            )
            for key, found in scores.items()
            if len(key) == 2 and feature in key
        }
        return _best(narrower) or (condition,)

    def _holds_the_fault(
        self, feature: int, chosen: int, first: int, second: int, whole: Floats, small: bool = False
    ) -> Any:
        """For the pairs that include one condition, whether its other rows are clearly not as bad."""
        parent = self._range_sums((feature,))[:, chosen]
        inner = self._range_sums((first, second))
        rest, outside = parent[:, None, None] - inner, whole - parent
        level = max(outside[2] / outside[1], 0) if outside[0] else 0
        with np.errstate(all="ignore"):
            excess, noise = rest[2] - level * rest[1], np.sqrt(np.maximum(rest[3], 1e-12))
            clean = (excess < 3 * noise) & (
                (excess + 2 * noise) / rest[1] < (inner[2] / inner[1] - level) / 2
            )
        includes = np.indices(inner.shape[1:])[int(feature == second)] == chosen
        return clean & includes & (rest[0] >= (np.maximum(inner[0], FEWEST_ROWS) if small else FEWEST_ROWS))


def _best(scores: dict[tuple[int, ...], Floats]) -> Segment | None:
    """Of equals the first, so one condition before two."""
    best: tuple[float, Segment | None] = (-np.inf, None)
    for key, found in scores.items():
        if found.max() > best[0] + 1e-9:
            ranges = map(int, np.unravel_index(found.argmax(), found.shape))
            best = (found.max(), tuple(zip(key, ranges, strict=True)))
    return best[1]
