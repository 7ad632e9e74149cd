"""A short cut to the same standard errors, for many independent rows of equal weight.

The variance of a weighted sum of terms follows from the sums of their products. Those need no slopes,
so one pass finds them together with the means.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations_with_replacement, permutations
from typing import Any, NamedTuple

import numpy as np

from evalbook.scoring.pairs import Floats
from evalbook.scoring.partition import Span
from evalbook.scoring.repeats import Repeats
from evalbook.scoring.scorer import Block, Scorer, blocks_of
from evalbook.scoring.terms import Term

_TRUSTED = 1e-8  # A result below this share of its parts has lost too many digits to cancellation.


class RunTerm(NamedTuple):
    """A term of one of the runs that are being scored together."""

    side: int  # 0 for the first run and 1 for the second.
    term: Term
    run: int | None = None  # Where a side has repeats, one of them. None is their mean.

    def on(self, blocks: Sequence[Block]) -> Floats:
        return blocks[self.side].of_run(self.run)(self.term)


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
        # The skew of b - a needs the products of three of the terms' changes.
        self._cubes = {
            triple: 0.0
            for family in families
            for triple in combinations_with_replacement(_changing(family), 3)
        }
        owners = {key: _owner(scorers, key) for key in self._sums}
        for scorer in dict.fromkeys(owners.values()):
            if not isinstance(scorer, Repeats):
                scorer.prepare(key.term for key, owner in owners.items() if owner is scorer)
        changing = {term for triple in self._cubes for term in triple}
        tallies: list[dict[Any, float]] = [self._sums, self._products, self._cubes]

        def add(totals: Floats, span: Span) -> None:
            blocks = blocks_of(scorers, span)
            values = {key: key.on(blocks) for key in self._sums}
            change = {term: blocks[1](term) - blocks[0](term) for term in changing}
            pairs = {pair: change[pair[0]] * change[pair[1]] for pair in {each[:2] for each in self._cubes}}
            totals += [
                *map(span.total, values.values()),
                *(values[first].dot(values[second]) for first, second in self._products),
                *(pairs[x, y].dot(change[z]) for x, y, z in self._cubes),
            ]

        found = iter(scorers[0].partition.totals((sum(map(len, tallies)),), add).tolist())
        for tally in tallies:
            tally.update(zip(list(tally), found, strict=False))
        for key, total in self._sums.items():
            owners[key].learn({key.term: np.array([total / self._size])})

    def totals(self, slopes: dict[RunTerm, Floats]) -> Floats | None:
        """The sums of squares and cubes of the centred, weighted sum of terms. None if not trusted."""
        squares = self._squares(slopes)
        return None if squares is None else np.array([squares, self._centred_cubes(slopes, squares)])

    def _centred_cubes(self, slopes: dict[RunTerm, Floats], squares: float) -> float:
        """Right for b - a with the same slopes for both, which is the only sum whose skew is used."""
        of_b = {key.term: slope[0] for key, slope in slopes.items() if key.side == 1}
        cubes = sum(
            total * len(set(permutations(triple))) * np.prod([of_b[term] for term in triple])
            for triple, total in self._cubes.items()
            if of_b.keys() >= {*triple}
        )
        mean = sum(slope[0] * self._sums[key] for key, slope in slopes.items()) / self._size
        return float(cubes - 3 * mean * squares - self._size * mean**3)

    def _squares(self, slopes: dict[RunTerm, Floats]) -> float | None:
        total = size = 0.0
        for first, second in combinations_with_replacement(slopes, 2):
            product = self._products.get((first, second), self._products.get((second, first), np.nan))
            factor = slopes[first][0] * slopes[second][0] * (1 if first == second else 2)
            total += factor * (product - self._sums[first] * self._sums[second] / self._size)
            size += abs(factor * product)
        return total if total > _TRUSTED * size else None


def _changing(family: Sequence[RunTerm]) -> list[Term]:
    return [key.term for key in family if key.side == 1 and key._replace(side=0) in family]


def _owner(scorers: Sequence[Scorer], key: RunTerm) -> Scorer:
    scorer = scorers[key.side]
    return scorer.runs[key.run] if isinstance(scorer, Repeats) and key.run is not None else scorer
