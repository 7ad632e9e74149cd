"""The delta method: each row's influence on a metric, and the standard error of their sum."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from evalbook.scoring import terms as t
from evalbook.scoring.metrics import Metric
from evalbook.scoring.moments import Moments, RunTerm
from evalbook.scoring.pairs import Floats
from evalbook.scoring.partition import SPAN_ROWS
from evalbook.scoring.scorer import Block, Scorer, blocks_of
from evalbook.scoring.terms import Term
from evalbook.scoring.variance import Estimator, is_plain

_TOTALS_PER_PASS = 1 << 23  # Bounds memory when there are nearly as many groups as rows.


@dataclass(frozen=True)
class Influence:
    """How far each row moves a metric, as a straight-line function of the row's terms.

    A row's influence is its share of the slice times (offset + the sum of slope * term). The variance of
    the metric is about that of the sum of these influences. Slopes and the offset have a value for each
    cell.
    """

    slopes: dict[RunTerm, Floats]
    offset: Floats

    def minus(self, other: "Influence") -> "Influence":
        slopes = dict(self.slopes)
        for key, slope in other.slopes.items():
            slopes[key] = slopes[key] - slope if key in slopes else -slope
        kept = {key: slope for key, slope in slopes.items() if slope.any()}
        return Influence(kept if kept else slopes, self.offset - other.offset)

    def scaled(self, factor: Floats) -> "Influence":
        slopes = {key: slope * factor for key, slope in self.slopes.items()}
        return Influence(slopes, self.offset * factor)

    def on(self, blocks: Sequence[Block]) -> Floats:
        """The influence of each row in one span, given a block of it for each run."""
        spread = blocks[0].span.spread
        parts = (blocks[key.side](key.term) * spread(slope) for key, slope in self.slopes.items())
        total: Floats = next(parts)
        for part in parts:
            total += part
        total += spread(self.offset)
        return total


def influence(
    scorer: Scorer,
    metric: Metric,
    side: int = 0,
    *,
    midway_to: Scorer | None = None,
    cells_are_sampled: bool = False,
) -> Influence:
    """The influence of a scorer's rows on one metric.

    `midway_to` takes the gradient halfway to another scorer's means, so that both get the same one.

    `cells_are_sampled` says that each averaged cell lies within one group or period, so that only the
    differences between cells are left to vary.
    """
    terms: Sequence[Term] = metric.terms
    if metric.quantile and cells_are_sampled:
        slopes = [np.zeros(scorer.partition.cells)]
    elif metric.quantile:
        slopes = [-scorer.spread(terms[0], metric.quantile)]
        terms = _terms_of(metric)
    elif midway_to and metric.combine:
        slopes = _secant(metric, scorer.means(terms), midway_to.means(terms))
    else:
        slopes = _gradient(metric, scorer.means(terms))
    offset = -sum(slope * mean for slope, mean in zip(slopes, scorer.means(terms), strict=True))
    if scorer.partition.cells > 1:
        # Centred on their own cell alone, the influences of a cell's only group would sum to 0.
        cells = scorer.cell_values(metric)
        offset = offset + cells - scorer.partition.slice_means(cells)[scorer.partition.owner]
    return Influence(dict(zip(_keys(terms, side), slopes, strict=True)), np.asarray(offset))


def _gradient(metric: Metric, means: Sequence[Floats]) -> list[Floats]:
    """By a complex step, which is exact to rounding and needs no second formula."""
    if metric.combine is None:
        return [np.ones(len(means[0]))]
    slopes = []
    for index, mean in enumerate(means):
        step = 2.0**-40 * np.where(mean == 0, 1, np.abs(mean))
        moved = [*means[:index], mean + 1j * step, *means[index + 1 :]]
        slopes.append(metric.combine(*moved).imag / step)
    return slopes


def _secant(metric: Metric, first: Sequence[Floats], second: Sequence[Floats]) -> list[Floats]:
    """For one term, the slope that turns its change into the metric's, so both get the same test."""
    slopes = _gradient(metric, [x / 2 + y / 2 for x, y in zip(first, second, strict=True)])
    if len(slopes) > 1 or metric.combine is None:
        return slopes
    rise, run = metric.combine(*second) - metric.combine(*first), second[0] - first[0]
    return [np.where(np.abs(run) > 1e-6 * np.abs(first[0] + second[0]), rise / run, slopes[0])]


def _terms_of(metric: Metric) -> Sequence[Term]:
    return [t.at_most_quantile(metric.terms[0], metric.quantile)] if metric.quantile else metric.terms


def _keys(terms: Sequence[Term], side: int) -> list[RunTerm]:
    """Terms that both runs share are filed under the first, so that they cancel in a difference."""
    return [RunTerm(0 if term in t.OF_TEST_SET else side, term) for term in terms]


class StandardErrors:
    """Finds the standard errors of the metrics of one run, or of two runs on the same rows.

    Make it before scoring: its passes over the rows also find what the scores need.
    """

    def __init__(self, scorers: Sequence[Scorer], metrics: Sequence[Metric], estimator: Estimator) -> None:
        self._scorers, self._estimator = scorers, estimator
        self._moments: Moments | None = None
        metrics = [metric for metric in metrics if not any(scorer.lacks(metric) for scorer in scorers)]
        for scorer in scorers:
            scorer.order_statistics(metrics, with_spread=True)
        if is_plain(estimator) and scorers[0].partition.size > SPAN_ROWS:
            sides = range(len(scorers))
            families = [
                [key for side in sides for key in _keys(_terms_of(metric), side)]
                for metric in metrics
                if metric.quantile != 1
            ]
            self._moments = Moments(scorers, families)

    def of(self, influences: Sequence[Influence]) -> list[tuple[Floats, Floats]]:
        """Per influence, the standard error and its degrees of freedom on every slice."""
        shares = self._scorers[0].partition.unit_shares
        influences = [each.scaled(shares) for each in influences]
        known_squares = [self._squares_from_moments(each) for each in influences]
        remaining = [each for each, squares in zip(influences, known_squares, strict=True) if squares is None]
        by_rows = self._totals(remaining)
        results = []
        for squares in known_squares:
            totals = next(by_rows) if squares is None else np.array([squares])
            variance, freedom = self._estimator.finish(totals)
            known = np.isfinite(variance) & (freedom > 0)
            results.append((np.where(known, np.sqrt(variance), np.nan), freedom))
        return results

    def _squares_from_moments(self, influence: Influence) -> float | None:
        if self._moments is None:
            return None
        return self._moments.squares(influence.slopes)

    def _totals(self, influences: Sequence[Influence]) -> Iterator[Floats]:
        """The estimator's totals for each influence, found by going through the rows."""
        partition, estimator = self._scorers[0].partition, self._estimator
        per_pass = max(1, _TOTALS_PER_PASS // max(1, estimator.width))
        for start in range(0, len(influences), per_pass):
            batch = influences[start : start + per_pass]
            totals = np.zeros((len(batch), estimator.width))
            for blocks in blocks_of(self._scorers):
                weights = partition.weights(blocks[0].span)
                for each, total in zip(batch, totals, strict=True):
                    values = each.on(blocks)
                    if weights is not None:
                        values *= weights
                    estimator.add(total, blocks[0].span, values)
            yield from totals
