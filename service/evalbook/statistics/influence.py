"""The delta method: each row's influence on a metric, and the standard error of their sum."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement, permutations

import numpy as np

from evalbook.metrics import terms as t
from evalbook.metrics.partition import Span
from evalbook.metrics.registry import Metric
from evalbook.metrics.scorer import Product, Repeats, RunTerm, Scan, Scorer, TermDifference, blocks_of
from evalbook.metrics.terms import Block, Covariance, Term
from evalbook.out_of_core.chunked import Floats
from evalbook.statistics.variance import Estimator, Variance, is_plain

_TOTALS_PER_PASS = 1 << 23  # Bounds memory when there are nearly as many groups as rows.
_MOST_TERMS = 3  # A metric with more has so many products that going through the rows again is quicker.
_TRUSTED = 1e-6  # A result below this share of its parts has lost too many digits to cancellation.
_SAFE_SQUARES = 1e-200, 1e200  # Outside this range, the cubes of a term underflow or overflow.


@dataclass(frozen=True)
class RepeatScatter:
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
    scatters: tuple[RepeatScatter, ...] = ()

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
        broadcast = blocks[0].span.broadcast
        parts = (key.on(blocks) * broadcast(slope) for key, slope in self.slopes.items())
        total: Floats = next(parts)
        for part in parts:
            total += part
        total += broadcast(self.offset)
        return total

    def powers(self, sums: dict[Product, Floats], rows: Floats) -> Floats | None:
        """The sums of its squares and then of its cubes in each cell, from the sums of its terms' products.

        None if some product is missing or the result cannot be trusted. The cubes are right only for b - a
        with the same slopes on both sides, which is the only influence whose skew is used.
        """
        scatter, size, is_safe = 0.0 * rows, 0.0 * rows, rows > 0
        for first, second in combinations_with_replacement(self.slopes, 2):
            product = sums.get((first, second), sums.get((second, first)))
            if product is None:
                return None
            factor = self.slopes[first] * self.slopes[second] * (1 if first == second else 2)
            scatter += factor * (product - sums[first,] * (sums[second,] / rows))
            size += np.abs(factor * product)
            if first == second:
                is_safe &= (_SAFE_SQUARES[0] < product) & (product < _SAFE_SQUARES[1])
        uncentred = sum(slope * sums[key,] for key, slope in self.slopes.items()) / rows
        squares = scatter + rows * (uncentred + self.offset) ** 2
        is_undefined = np.isnan(self.offset)
        if not (is_undefined | (is_safe & (squares > _TRUSTED * size))).all():
            return None
        cubes = self.offset * (
            3 * scatter + rows * (3 * uncentred * (uncentred + self.offset) + self.offset**2)
        )
        changes = {TermDifference(key.term): slope for key, slope in self.slopes.items() if key.side == 1}
        for x, y, z in combinations_with_replacement(changes, 3):
            total = sums.get((x, y, z), 0.0)
            cubes += total * changes[x] * changes[y] * changes[z] * len({*permutations((x, y, z))})
        return np.concatenate([squares, cubes])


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
        slopes = [-scorer.quantile_slope(terms[0], metric.quantile)]
        terms = _terms_of(metric)
    elif midway_to and metric.combine:
        slopes = _secant(metric, scorer.means(terms), midway_to.means(terms))
    else:
        slopes = gradient(metric, scorer.means(terms))
    for term, level in metric.percentiles:
        slopes = [
            slope + 0 * scorer.quantile_slope(term, level) for slope in slopes
        ]  # No test without their slopes.
    offset = -sum(slope * mean for slope, mean in zip(slopes, scorer.means(terms), strict=True))
    if scorer.partition.cells > 1:
        # Centred on their own cell alone, the influences of a cell's only group would sum to 0.
        cells = scorer.cell_values(metric)
        offset = offset + cells - scorer.partition.slice_means(cells)[scorer.partition.owner]
    keyed: dict[RunTerm, Floats] = {}
    for term, slope in zip(
        terms, slopes, strict=True
    ):  # A formula can have a term twice, as mae + wape does.
        key = RunTerm.of(side, term)
        keyed[key] = keyed[key] + slope if key in keyed else slope
    scatters = (_scatter(scorer, metric, keyed),) if isinstance(scorer, Repeats) else ()
    return Influence(keyed, np.asarray(offset), scatters)


def _scatter(repeats: Repeats, metric: Metric, slopes: dict[RunTerm, Floats]) -> RepeatScatter:
    own = {key: slope for key, slope in slopes.items() if key.term not in t.OF_TEST_SET}
    partition, scatter = repeats.partition, RepeatScatter(repeats, [], [])
    for index, run in enumerate(repeats.runs):
        shift = sum(s * (run.means([key.term])[0] - repeats.means([key.term])[0]) for key, s in own.items())
        by_cell = run.cell_values(metric) - repeats.cell_values(metric) if metric.quantile else shift
        gap = partition.slice_means(np.asarray(by_cell))
        of_run = {key._replace(run=index): slope for key, slope in own.items()}
        of_mean = {key: -slope for key, slope in own.items()}
        scatter.gaps.append(gap)
        scatter.influences.append(Influence(of_run | of_mean, by_cell - gap[partition.owner] - shift))
    return scatter


def gradient(metric: Metric, means: Sequence[Floats]) -> list[Floats]:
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
    slopes = gradient(metric, [x / 2 + y / 2 for x, y in zip(first, second, strict=True)])
    if len(slopes) > 1 or metric.combine is None:
        return slopes
    rise, run = metric.combine(*second) - metric.combine(*first), second[0] - first[0]
    return [np.where(np.abs(run) > 1e-6 * np.abs(first[0] + second[0]), rise / run, slopes[0])]


def _terms_of(metric: Metric) -> Sequence[Term]:
    return [t.at_most_quantile(metric.terms[0], metric.quantile)] if metric.quantile else metric.terms


def _products(scorers: Sequence[Scorer], metric: Metric) -> Iterator[Product]:
    """Those whose sums give the variance and the skew of a metric on independent rows."""
    terms = _terms_of(metric)
    own = [term for term in terms if term not in t.OF_TEST_SET]
    families = [[RunTerm.of(side, term) for side in range(len(scorers)) for term in terms]]
    for side, scorer in enumerate(scorers):
        for run in range(len(scorer.runs) if isinstance(scorer, Repeats) else 0):
            families.append([RunTerm(side, term, each) for each in (None, run) for term in own])
    for family in map(dict.fromkeys, families):
        yield from ((key,) for key in family)
        yield from combinations_with_replacement(family, 2)
    if len(scorers) == 2:
        yield from combinations_with_replacement(map(TermDifference, own), 3)


def _needs_values(metric: Metric) -> bool:
    """Whether a row's influence on it is known only once a mean or a quantile of all rows is."""
    return bool(metric.quantile) or any(isinstance(term, Covariance) for term in metric.terms)


class StandardErrors:
    """Finds the standard errors of the metrics of one run, or of two runs on the same rows.

    Make it before scoring: its scan also finds what the scores need. For independent rows of equal weight
    that scan is the only one, unless a metric rests on a covariance or a quantile.
    """

    def __init__(self, scorers: Sequence[Scorer], metrics: Sequence[Metric], estimator: Estimator) -> None:
        self._scorers, self._estimator = scorers, estimator
        metrics = [metric for metric in metrics if not any(scorer.lacks(metric) for scorer in scorers)]
        scorers[0].check_size(metrics)
        first, second = Scan(scorers), Scan(scorers)
        first.plan_metrics(metrics, with_slope=True)
        tested = [metric for metric in metrics if metric.quantile != 1 and len(metric.terms) <= _MOST_TERMS]
        products = {metric: list(_products(scorers, metric)) for metric in tested if is_plain(estimator)}
        if sum(map(len, products.values())) * scorers[0].partition.cells <= _TOTALS_PER_PASS:
            for metric, own in products.items():
                (second if _needs_values(metric) else first).plan_products(own)
                if metric.quantile:
                    second.plan_means(_terms_of(metric))
        self._sums = first.run() | second.run()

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
        partition = self._scorers[0].partition
        influences = [each.scaled(partition.unit_shares) for each in influences]
        # A scan of means leaves some products too, but weighted ones would not do here.
        sums = self._sums if is_plain(self._estimator) else {}
        known = [each.powers(sums, partition.cell_weights) for each in influences]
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
