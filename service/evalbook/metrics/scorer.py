"""Computes metrics for every slice of a partition: plans the sums that they need, and scans the rows once."""

import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from evalbook.metrics import quantiles
from evalbook.metrics import terms as t
from evalbook.metrics.pairs import MissingFeature, Pairs
from evalbook.metrics.partition import Partition, Span
from evalbook.metrics.quantiles import TermValues
from evalbook.metrics.registry import Metric
from evalbook.metrics.sums import SMALLEST_NORMAL, Sums
from evalbook.metrics.terms import Block, Covariance, Term
from evalbook.out_of_core.chunked import Array, Floats
from evalbook.protocol import limits

_OVERFLOW = "the values are too large or too small for 64-bit floats"
_FEWEST_IN_TAIL = 4.99  # A quantile's slope needs five rows beyond it, give or take rounding.
_MOST_CANCELLATION = 1000  # A variance may be this much smaller than the square that was taken from it.


@dataclass(frozen=True)
class Score:
    """One metric on every slice. A value is NaN where `reasons` says why it is undefined."""

    values: Floats
    reasons: dict[int, str]


class Scorer:
    """Computes the metrics of one run on every slice of a partition.

    It remembers each sum, quantile and ranking that a scan has found, so metrics that share a term share
    the work. `averaged_over` names a slice's cells in messages.
    """

    @np.errstate(over="ignore")
    def __init__(self, pairs: Pairs, partition: Partition, averaged_over: str = "outputs") -> None:
        self.pairs = pairs
        self.partition = partition
        self.averaged_over = averaged_over
        self.sums = Sums(partition.cell_weights * partition.weight_unit)
        self.quantiles: dict[tuple[Term, float], Floats] = {}
        self.slopes: dict[tuple[Term, float], Floats] = {}
        self._firsts: dict[Term, Floats] = {}
        self._ranks: dict[Term, Array] = {}
        self._only_block: Block | None = None

    def new_block(self, span: Span, twin: Block | None = None) -> Block:
        # The scorer may keep its block, so a strong reference back would make a cycle.
        return Block(weakref.proxy(self), span, twin)

    def block(self, span: Span, twin: Block | None = None) -> Block:
        """The run's rows in a span. If that is all of them, its terms last from one pass to the next."""
        if self._only_block and self._only_block.span is span:
            return self._only_block
        block = self.new_block(span, twin)
        if span.positions == slice(0, self.partition.size):
            self._only_block = block
        return block

    def check_size(self, metrics: Sequence[Metric]) -> None:
        """Each of these factors has a limit of its own, but memory goes by their product."""
        values = sum(len(metric.terms) if metric.own else 1 for metric in metrics)
        limits.SCORES.enforce(
            self.partition.runs * values * self.partition.cells,
            "scores of single runs, slices and series",
            "Name fewer `metrics`, choose a coarser `by` or `average_by`, or keep fewer rows with `where`.",
        )

    @np.errstate(all="ignore")
    def score(
        self, metrics: Sequence[Metric], *others: "Aggregate", any_size: bool = False
    ) -> dict[str, Score]:
        """The same scan gathers the `others`."""
        lacking = {metric: self.lacks(metric) for metric in metrics}
        computable = [metric for metric in metrics if not lacking[metric]]
        if not any_size:
            self.check_size(computable)
        scan = Scan([self])
        scan.plan_metrics(computable, with_slope=False)
        scan.run(*others)
        return {metric.name: self._score(metric, lacking[metric]) for metric in metrics}

    def lacks(self, metric: Metric) -> str | None:
        """Why the metric cannot be computed on this run at all, or None if it can."""
        if self.pairs.are_totals and (metric.of_quantiles or metric.is_scaled):
            lacking = "quantiles" if metric.of_quantiles else "scales"
            return f"{lacking} do not add up, so the totals of `sum_by` have none"
        if metric.of_quantiles and not self.pairs.quantiles:
            return "the run has no quantiles"
        if reason := next(filter(None, map(self.lacks, metric.uses)), None):
            return reason
        if metric.requires and not metric.requires.met(self.pairs):
            return metric.requires.reason
        if not self.partition.size:
            return self._no_rows
        try:
            for feature in metric.features:
                self.pairs.feature(feature)
        except MissingFeature as lacking:
            return str(lacking)
        return None

    @property
    def _no_rows(self) -> str:
        return "there are no rows to score" + (
            "" if self.partition.weight is None else " with a weight above 0"
        )

    def cell_values(self, metric: Metric) -> Floats:
        if metric.quantile:
            found = self.quantile(metric.terms[0], metric.quantile)
            # A formula can be undefined on some rows, which sorting would pass over.
            return found + 0 * self.means(metric.terms)[0] if metric.own else found
        self.means(metric.terms)
        return self.sums.value(metric)

    def means(self, terms: Sequence[Term]) -> list[Floats]:
        """The weighted mean of each term in each cell."""
        if not self.sums.means.keys() >= {*terms}:
            scan = Scan([self])
            scan.plan_means(terms)
            scan.run()
        return [self.sums.means[term] for term in terms]

    def first(self, term: Term) -> Floats:
        """The term on the first row of each cell."""
        if term not in self._firsts:
            self._firsts[term] = Block(self, self.partition.first_rows)(term)
        return self._firsts[term]

    def quantile(self, term: Term, level: float) -> Floats:
        if (term, level) not in self.quantiles:
            self._find_quantile(term, level, with_slope=False)
        return self.quantiles[term, level]

    def quantile_slope(self, term: Term, level: float) -> Floats:
        """The slope of the quantile function, after Woodruff (1952). NaN if too few rows lie beyond it."""
        if level == 1:
            return np.full(self.partition.cells, np.nan)
        if (term, level) not in self.slopes:
            self._find_quantile(term, level, with_slope=True)
        return self.slopes[term, level]

    def _find_quantile(self, term: Term, level: float, *, with_slope: bool) -> None:
        scan = Scan([self])
        scan.plan_quantiles(term, [level], with_slope=with_slope)
        scan.run()

    def ranks(self, term: Term) -> Array:
        if term not in self._ranks:
            self._ranks[term] = quantiles.mid_ranks(self.source(term))
        return self._ranks[term]

    def source(self, term: Term) -> TermValues:
        return TermValues(self.partition, lambda span: self.block(span)(term))

    def _score(self, metric: Metric, lacking: str | None) -> Score:
        partition = self.partition
        if lacking:
            return Score(np.full(partition.count, np.nan), dict.fromkeys(range(partition.count), lacking))
        cells = self.cell_values(metric)
        values = partition.slice_means(cells)
        if all(map(math.isfinite, values.tolist())):
            low, high = metric.bounds
            # Rounding can carry a correlation just past 1.
            return Score(values if low is None or high is None else values.clip(low, high), {})
        defined = np.isfinite(values)
        reasons = dict.fromkeys(np.flatnonzero(~defined).tolist(), metric.otherwise or _OVERFLOW)
        for index in np.flatnonzero(partition.cells_per_slice == 0).tolist():
            reasons[index] = self._no_rows
        reasons |= self._reasons(metric, ~np.isfinite(cells))
        return Score(np.where(defined, values, np.nan), reasons)

    def _reasons(self, metric: Metric, undefined: Any) -> dict[int, str]:
        """For each slice with an undefined cell, the first of the metric's conditions that explains it."""
        partition = self.partition
        reasons: dict[int, str] = {}
        for condition in metric.undefined_if:
            if not undefined.any():
                break
            hit = self.rows_where(condition.term, stop_at_first=condition.rows == "any")
            applies = undefined & (hit > 0 if condition.rows == "any" else hit == partition.lengths)
            undefined = undefined & ~applies
            counts = np.bincount(partition.owner[applies], minlength=partition.count)
            for index in np.flatnonzero(counts).tolist():
                cells = partition.cells_per_slice[index]
                among = f" in {counts[index]} of {cells} {self.averaged_over}" if cells > 1 else ""
                reasons.setdefault(index, condition.reason + among)
        return reasons

    def rows_where(self, flag: Term, *, stop_at_first: bool) -> Floats:
        partition = self.partition
        if stop_at_first and partition.cells == 1:
            return np.array(
                [any(partition.walk(lambda span: self.block(span)(flag).any()))], dtype=np.float64
            )
        return partition.totals(
            (partition.cells,), lambda own, span: span.add_sums(own, self.block(span)(flag))
        )


class Repeats(Scorer):
    """Scores several runs on the same rows, such as the seeds of one setting, as one.

    Every term is the mean of the runs' terms, so RMSE is the root of their mean MSE. `shares` add up to 1.
    `count` is the number of independent repeats that the scatter of the runs rests on.
    """

    def __init__(self, runs: Sequence[Scorer], shares: Sequence[float], count: int) -> None:
        self.runs, self.shares, self.count = runs, shares, count
        super().__init__(runs[0].pairs, runs[0].partition, runs[0].averaged_over)

    def new_block(self, span: Span, twin: Block | None = None) -> Block:
        return _MeanBlock(weakref.proxy(self), span, twin)

    def lacks(self, metric: Metric) -> str | None:
        return next(filter(None, (run.lacks(metric) for run in self.runs)), None)

    def quantile(self, term: Term, level: float) -> Floats:
        if level == 1:  # A limit on the worst error must hold for every run.
            return np.asarray(np.max([run.quantile(term, 1) for run in self.runs], axis=0))
        return self._mean_of(lambda run: run.quantile(term, level))

    def quantile_slope(self, term: Term, level: float) -> Floats:
        return self._mean_of(lambda run: run.quantile_slope(term, level))

    def _mean_of(self, values: Callable[[Scorer], Floats]) -> Floats:
        return np.asarray(sum(share * values(run) for run, share in zip(self.runs, self.shares, strict=True)))

    def rows_where(self, flag: Term, *, stop_at_first: bool) -> Floats:
        counts = [run.rows_where(flag, stop_at_first=stop_at_first) for run in self.runs]
        return np.asarray(np.max(counts, axis=0))


class _MeanBlock(Block):
    def __init__(self, repeats: Repeats, span: Span, twin: Block | None) -> None:
        first = repeats.runs[0].block(span, twin)
        super().__init__(repeats, span, first)
        self._runs = [first, *(run.block(span, first) for run in repeats.runs[1:])]
        self._shares = repeats.shares

    def of_run(self, run: int) -> Block:
        return self._runs[run]

    def compute(self, term: Term) -> Floats:
        values = [block(term) for block in self._runs]
        if len(set(self._shares)) > 1:
            return np.asarray(np.average(values, axis=0, weights=self._shares))
        total = values[0] + values[1]
        for each in values[2:]:
            total += each
        total *= self._shares[0]
        return total


def blocks_of(scorers: Sequence[Scorer], span: Span) -> list[Block]:
    """The same rows of each of several runs on one test set."""
    first = scorers[0].block(span)
    return [first, *(scorer.block(span, first) for scorer in scorers[1:])]


class RunTerm(NamedTuple):
    """A term of one of the sides that are scanned together."""

    side: int  # 0 for a, and 1 for b.
    term: Term
    run: int | None = None  # Where a side has repeats, one of them. None is their mean.

    @classmethod
    def of(cls, side: int, term: Term, run: int | None = None) -> "RunTerm":
        """A term that all runs share is filed under a, so it is summed once and cancels in a difference."""
        return cls(0, term) if term in t.OF_TEST_SET else cls(side, term, run)

    def on(self, blocks: Sequence[Block]) -> Floats:
        block = blocks[self.side]
        return (block if self.run is None else block.of_run(self.run))(self.term)


class TermDifference(NamedTuple):
    """A term of b less the same term of a."""

    term: Term

    def on(self, blocks: Sequence[Block]) -> Floats:
        return blocks[1](self.term) - blocks[0](self.term)


Product = tuple[RunTerm | TermDifference, ...]  # Its factors: at most three, or two if the rows have weights.


class Aggregate(Protocol):
    """Something that a scan gathers. `of` may run on any thread, and `add` gets its results in order."""

    def of(self, blocks: Sequence[Block]) -> Any: ...
    def add(self, span: Span, part: Any) -> None: ...


class Scan:
    """One pass over the rows of one or two sides, which gathers all that has been planned.

    Means and quantiles go to the scorers, and only those that they lack are looked for.
    """

    def __init__(self, scorers: Sequence[Scorer]) -> None:
        self._scorers, self._partition = scorers, scorers[0].partition
        self._means: dict[tuple[Scorer, RunTerm], Product] = {}
        self._products: list[Product] = []
        self._quantiles: list[_Quantiles] = []

    def _runs(self) -> Iterator[tuple[Scorer, int, int | None]]:
        """Each single run's scorer, with its side and its place among that side's repeats."""
        for side, scorer in enumerate(self._scorers):
            if isinstance(scorer, Repeats):
                yield from ((each, side, run) for run, each in enumerate(scorer.runs))
            else:
                yield scorer, side, None

    def plan_metrics(self, metrics: Sequence[Metric], *, with_slope: bool) -> None:
        self.plan_means([term for each in metrics if each.own or not each.quantile for term in each.terms])
        levels: dict[Term, list[float]] = {}
        for metric in metrics:
            if metric.quantile:
                levels.setdefault(metric.terms[0], []).append(metric.quantile)
        for term, wanted in levels.items():
            self.plan_quantiles(term, wanted, with_slope=with_slope)

    def plan_means(self, terms: Iterable[Term]) -> None:
        """A covariance is found from distances to each cell's first value, as the mean is not yet known."""
        wanted = dict.fromkeys(each for term in terms for each in t.with_parts(term))
        for scorer, side, run in self._runs():
            for term in wanted:
                if term not in scorer.sums.means:
                    key = RunTerm.of(side, term, run)
                    self._means[scorer, key] = (
                        tuple(RunTerm.of(side, each, run) for each in term.shifted)
                        if isinstance(term, Covariance)
                        else (key,)
                    )

    def plan_quantiles(self, term: Term, levels: Iterable[float], *, with_slope: bool) -> None:
        for scorer, side, run in self._runs():
            if missing := [
                level for level in dict.fromkeys(levels) if not _has(scorer, term, level, with_slope)
            ]:
                self._quantiles.append(_Quantiles(scorer, RunTerm(side, term, run), missing, with_slope))

    def plan_products(self, products: Iterable[Product]) -> None:
        self._products += products

    @np.errstate(all="ignore")
    def run(self, *others: Aggregate) -> dict[Product, Floats]:
        """The weighted sum of each planned product, in each cell."""
        totals = _Totals(self._partition, [*self._means.values(), *self._products])
        self._walk([*([totals] if totals.products else []), *filter(None, self._quantiles), *others])
        for each in self._quantiles:
            each.finish()
        if self._means:
            self._store_means(
                dict(zip(totals.products, totals.sums / self._partition.cell_weights, strict=True))
            )
        for scorer in self._scorers:
            if isinstance(scorer, Repeats):
                scorer.sums = Sums.of_repeats([run.sums for run in scorer.runs], scorer.shares)
        return dict(zip(totals.products, totals.sums, strict=True))

    def _walk(self, aggregates: Sequence[Aggregate]) -> None:
        def visit(span: Span) -> tuple[Span, list[Any]]:
            blocks = blocks_of(self._scorers, span)
            return span, [each.of(blocks) for each in aggregates]

        for span, parts in self._partition.walk(visit) if aggregates else ():
            for each, part in zip(aggregates, parts, strict=True):
                each.add(span, part)

    def _store_means(self, found: dict[Product, Floats]) -> None:
        covariances, has_cancelled = [], False
        for (scorer, key), product in self._means.items():
            means, term = scorer.sums.means, key.term
            means[term] = found[product]
            if isinstance(term, Covariance):
                offset = means[term.shifted[0]] * means[term.shifted[1]]
                means[term] = found[product] - offset
                covariances.append((scorer, key))
                if term.first is term.second and not (offset <= _MOST_CANCELLATION * means[term]).all():
                    has_cancelled = True
        if has_cancelled:
            # Some cell's first value was far from its others. With the means known, the rows can be centred.
            again = _Totals(self._partition, [(key,) for _, key in covariances])
            self._walk([again])
            for scorer, key in covariances:
                total = again.sums[again.products.index((key,))]
                scorer.sums.means[key.term] = total / self._partition.cell_weights
        for scorer, key in self._means:
            if key.term is t.squared_error:
                _distrust_underflow(scorer)


def _has(scorer: Scorer, term: Term, level: float, with_slope: bool) -> bool:
    return (term, level) in (scorer.slopes if with_slope and level < 1 else scorer.quantiles)


def _distrust_underflow(scorer: Scorer) -> None:
    """Squares of tiny errors round to 0, which would read as a perfect fit."""
    squares = scorer.sums.means[t.squared_error]
    tiny = squares < SMALLEST_NORMAL
    if tiny.any():
        squares[tiny & (scorer.means([t.abs_error])[0] > 0)] = np.nan


class _Totals:
    """Gathers the weighted sum of each of some products, in each cell."""

    def __init__(self, partition: Partition, products: Iterable[Product]) -> None:
        self._partition = partition
        self.products = list(dict.fromkeys(products))
        self.sums = np.zeros((len(self.products), partition.cells))

    def of(self, blocks: Sequence[Block]) -> Floats:
        span = blocks[0].span
        weights = self._partition.weights(span)
        found = np.zeros((len(self.products), len(span.cells)))
        # A sum that is undefined stays so, and a logarithm is slow outside its domain.
        is_open = np.isfinite(self.sums[:, 0]) | (self._partition.cells > 1)
        values = lru_cache(16)(lambda factor: factor.on(blocks))
        for index in np.flatnonzero(is_open).tolist():
            factors = [*map(values, self.products[index])]
            if weights is not None:
                factors.insert(0, weights)
            if len(factors) == 3:
                factors = [factors[0] * factors[1], factors[2]]
            found[index] = span.sums(*factors)
        return found

    def add(self, span: Span, part: Floats) -> None:
        self.sums[:, span.cells if len(span.cells) < self._partition.cells else slice(None)] += part


class _Quantiles:
    """Gathers the quantiles of one run's term. It is false if it needs nothing of the scan."""

    def __init__(self, scorer: Scorer, key: RunTerm, levels: Sequence[float], with_slope: bool) -> None:
        self._scorer, self._key, self._with_slope = scorer, key, with_slope
        self._levels = [level for level in levels if level < 1]
        self._largest = np.full(scorer.partition.cells, -np.inf) if 1 in levels else None
        rows = scorer.partition.lengths
        # The slope is taken between the ends of a 95% interval around each level.
        reach = np.array([[0], [-1.96], [1.96]] if with_slope else [[0]])
        self._wanted = [
            (level + reach * np.sqrt(level * (1 - level) / rows)).clip(0, 1) for level in self._levels
        ]
        self._search = quantiles.QuantileSearch(scorer.source(key.term), self._wanted)

    def __bool__(self) -> bool:
        return self._largest is not None or bool(self._search.brackets)

    def of(self, blocks: Sequence[Block]) -> Any:
        span, values = blocks[0].span, self._key.on(blocks)
        largest = None if self._largest is None else np.maximum.reduceat(values, span.starts)
        return largest, self._search.of(span, values)

    def add(self, span: Span, part: Any) -> None:
        largest, near = part
        if self._largest is not None:
            self._largest[span.cells] = np.maximum(self._largest[span.cells], largest)
        self._search.add(near)

    def finish(self) -> None:
        scorer, term = self._scorer, self._key.term
        if self._largest is not None:
            scorer.quantiles[term, 1] = self._largest
        for level, asked, found in zip(self._levels, self._wanted, self._search.finish(), strict=True):
            scorer.quantiles[term, level] = found[0]
            if self._with_slope:
                slope = (found[2] - found[1]) / (asked[2] - asked[1])
                enough = scorer.partition.lengths * min(level, 1 - level) > _FEWEST_IN_TAIL
                scorer.slopes[term, level] = np.where(enough & (slope > 0), slope, np.nan)
