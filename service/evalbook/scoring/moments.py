"""A short cut to the same standard errors, for many independent rows of equal weight.

The variance of a weighted sum of terms follows from the sums of their products. Those need no slopes,
so one pass finds them together with the means.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from evalbook.scoring.pairs import Floats
from evalbook.scoring.scorer import Scorer, blocks_of
from evalbook.scoring.terms import Term

_TRUSTED = 1e-6  # A result below this share of its parts has lost too many digits to cancellation.


class RunTerm(NamedTuple):
    """A term of one of the runs that are being scored together."""

    side: int  # 0 for the first run and 1 for the second.
    term: Term


class Moments:
    """The sums of some terms and of their products over all rows, from which variances follow."""

    def __init__(self, scorers: Sequence[Scorer], families: Iterable[Sequence[RunTerm]]) -> None:
        """A family is the terms of one metric. Only products within a family are needed.

        The scorers are told their terms' means, which saves them a pass.
        """
        families = [list(dict.fromkeys(family)) for family in families]
        self._size = scorers[0].partition.size
        self._sums = {key: 0.0 for family in families for key in family}
        self._products = {
            pair: 0.0 for family in families for pair in combinations_with_replacement(family, 2)
        }
        for side, scorer in enumerate(scorers):
            scorer.prepare(key.term for key in self._sums if key.side == side)
        for blocks in blocks_of(scorers):
            values = {key: blocks[key.side](key.term) for key in self._sums}
            for key, column in values.items():
                self._sums[key] += blocks[0].span.total(column)
            for first, second in self._products:
                self._products[first, second] += float(values[first] @ values[second])
        for (side, term), total in self._sums.items():
            scorers[side].learn({term: np.array([total / self._size])})

    def squares(self, slopes: dict[RunTerm, Floats]) -> float | None:
        """The sum of squares of the centred, weighted sum of terms. None if it must be found by rows."""
        total = size = 0.0
        for first, second in combinations_with_replacement(slopes, 2):
            product = self._products.get((first, second), self._products.get((second, first), np.nan))
            factor = slopes[first][0] * slopes[second][0] * (1 if first == second else 2)
            total += factor * (product - self._sums[first] * self._sums[second] / self._size)
            size += abs(factor * product)
        return total if total > _TRUSTED * size else None
