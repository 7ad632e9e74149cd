"""The delta method: each row's influence on a metric, and the standard error of their sum."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from evalbook.rows.per_row import FEW_ROWS
from evalbook.scoring import terms as t
from evalbook.scoring.metrics import Metric
from evalbook.scoring.moments import Moments, RunTerm
from evalbook.scoring.pairs import Floats
from evalbook.scoring.partition import Span
from evalbook.scoring.repeats import Repeats
from evalbook.scoring.scorer import Block, Scorer, blocks_of
from evalbook.scoring.terms import Term
from evalbook.scoring.variance import Estimator, Variance, is_plain

_MOST_PRODUCTS = 200  # Moments hold all their terms at once, and pay for each product of two or three.
_TOTALS_PER_PASS = 1 << 23  # Bounds memory when there are nearly as many groups as rows.


@dataclass(frozen=True)
class Scatter:
    """How far each of a side's repeats lies from their mean: on every slice, and row by row."""

    repeats: Repeats
    gaps: list[Floats]
    influences: list["Influence"]

    def excess(self, by_rows: Sequence[Variance]) -> tuple[Floats, Floats]:
        """The variance of the repeats' mean beyond what their rows explain, and its degrees of freedom."""
        each = [gap**2 - rows.value for gap, rows in zip(self.gaps, by_rows, strict=True)]
        freedom = self.repeats.count - 1
        return np.tensordot(self.repeats.shares, each, 1) / freedom, np.array(float(freedom))


@dataclass(frozen=True)
class Influence:
    """How far each row moves a metric, as a straight-line function of the row's terms.

    A row's influence is its share of the slice times (offset + the sum of slope * term). The variance of
    the metric is about that of the sum of these influences. Slopes and the offset have a value for each
    cell.
    """

    slopes: dict[RunTerm, Floats]
    offset: Floats
    scatters: tuple[Scatter, ...] = ()

    def minus(self, other: "Influence") -> "Influence":
        slopes = dict(self.slopes)
        for key, slope in other.slopes.items():
            slopes[key] = slopes[key] - slope if key in slopes else -slope
        kept = {key: slope for key, slope in slopes.items() if slope.any()}
        return Influence(kept if kept else slopes, self.offset - other.offset, self.scatters + other.scatters)

    def scaled(self, factor: Floats) -> "Influence":
        slopes = {key: slope * factor for key, slope in self.slopes.items()}
        return replace(self, slopes=slopes, offset=self.offset * factor)

    def on(self, blocks: Sequence[Block]) -> Floats:
        """The influence of each row in one span, given a block of it for each run."""
        spread = blocks[0].span.spread
        parts = (key.on(blocks) * spread(slope) for key, slope in self.slopes.items())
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
    for term, level in metric.percentiles:
        slopes = [slope + 0 * scorer.spread(term, level) for slope in slopes]  # No test without their slopes.
    offset = -sum(slope * mean for slope, mean in zip(slopes, scorer.means(terms), strict=True))
    if scorer.partition.cells > 1:
        # Centred on their own cell alone, the influences of a cell's only group would sum to 0.
        cells = scorer.cell_values(metric)
        offset = offset + cells - scorer.partition.slice_means(cells)[scorer.partition.owner]
    keyed = dict(zip(_keys(terms, side), slopes, strict=True))
    scatters = (_scatter(scorer, metric, keyed),) if isinstance(scorer, Repeats) else ()
    return Influence(keyed, np.asarray(offset), scatters)


def _scatter(repeats: Repeats, metric: Metric, slopes: dict[RunTerm, Floats]) -> Scatter:
    own = {key: slope for key, slope in slopes.items() if key.term not in t.OF_TEST_SET}
    partition, scatter = repeats.partition, Scatter(repeats, [], [])
    for index, run in enumerate(repeats.runs):
        shift = sum(s * (run.means([key.term])[0] - repeats.means([key.term])[0]) for key, s in own.items())
        by_cell = run.cell_values(metric) - repeats.cell_values(metric) if metric.quantile else shift
        gap = partition.slice_means(np.asarray(by_cell))
        of_run = {key._replace(run=index): slope for key, slope in own.items()}
        of_mean = {key: -slope for key, slope in own.items()}
        scatter.gaps.append(gap)
        scatter.influences.append(Influence(of_run | of_mean, by_cell - gap[partition.owner] - shift))
    return scatter


def _gradient(metric: Metric, means: Sequence[Floats]) -> list[Floats]:
    """By a complex step, which is exact to rounding and needs no second formula."""
    if metric.combine is None:
        return [np.ones(len(means[0]))]
    slopes = []
    for index, mean in enumerate(means):
        step = 2.0**-40 * np.where(mean == 0, 1, np.abs(mean))
        moved = [*means[:index], mean + 1j * step, *means[index + 1 :]]
        slopes.append(np.imag(metric.combine(*moved)) / step)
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


def _families(scorers: Sequence[Scorer], terms: Sequence[Term]) -> Iterator[list[RunTerm]]:
    """The sets of one metric's terms that occur together in an influence."""
    yield [key for side in range(len(scorers)) for key in _keys(terms, side)]
    for side, scorer in enumerate(scorers):
        own = [RunTerm(side, term) for term in terms if term not in t.OF_TEST_SET]
        for index in range(len(scorer.runs) if isinstance(scorer, Repeats) else 0):
            yield [*own, *(key._replace(run=index) for key in own)]


class StandardErrors:
    """Finds the standard errors of the metrics of one run, or of two runs on the same rows.

    Make it before scoring: its passes over the rows also find what the scores need.
    """

    def __init__(self, scorers: Sequence[Scorer], metrics: Sequence[Metric], estimator: Estimator) -> None:
        self._scorers, self._estimator = scorers, estimator
        self._moments: Moments | None = None
        metrics = [metric for metric in metrics if not any(scorer.lacks(metric) for scorer in scorers)]
        scorers[0].check_size(metrics)
        for scorer in scorers:
            scorer.order_statistics(metrics, with_spread=True)
        tested = [_terms_of(metric) for metric in metrics if metric.quantile != 1]
        are_few = sum(len(terms) ** 2 for terms in tested) <= _MOST_PRODUCTS
        if is_plain(estimator) and scorers[0].partition.size > FEW_ROWS and are_few:
            self._moments = Moments(scorers, [each for terms in tested for each in _families(scorers, terms)])

    def of(self, influences: Sequence[Influence]) -> list[Variance]:
        """Per influence, the variance on every slice. It is NaN where there are too few units."""
        of_repeats = [each for whole in influences for s in whole.scatters for each in s.influences]
        by_rows = iter(self._by_rows([*of_repeats, *influences]))
        excesses = [
            [scatter.excess([next(by_rows) for _ in scatter.gaps]) for scatter in whole.scatters]
            for whole in influences
        ]
        return [rows.widened(own) if own else rows for rows, own in zip(by_rows, excesses, strict=True)]

    def _by_rows(self, influences: Sequence[Influence]) -> Iterator[Variance]:
        shares = self._scorers[0].partition.unit_shares
        influences = [each.scaled(shares) for each in influences]
        known = [self._moments.totals(each.slopes) if self._moments else None for each in influences]
        found = self._totals([each for each, totals in zip(influences, known, strict=True) if totals is None])
        for totals in known:
            variance = self._estimator.finish(next(found) if totals is None else totals)
            usable = np.isfinite(variance.value) & (variance.freedom > 0)
            yield variance._replace(value=np.where(usable, variance.value, np.nan))

    def _totals(self, influences: Sequence[Influence]) -> Iterator[Floats]:
        """The estimator's totals for each influence, found by going through the rows."""
        width = self._estimator.width
        per_pass = max(1, _TOTALS_PER_PASS // max(1, width))
        for start in range(0, len(influences), per_pass):
            batch = influences[start : start + per_pass]
            yield from self._scorers[0].partition.totals((len(batch), width), partial(self._add, batch))

    def _add(self, influences: Sequence[Influence], totals: Floats, span: Span) -> None:
        blocks, weights = blocks_of(self._scorers, span), self._scorers[0].partition.weights(span)
        add = self._estimator.adder(span)
        for each, total in zip(influences, totals, strict=True):
            values = each.on(blocks)
            if weights is not None:
                values *= weights
            add(total, values)
