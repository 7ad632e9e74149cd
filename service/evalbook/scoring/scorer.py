"""Computes metrics for every slice of a partition, in passes over cache-sized blocks."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evalbook.scoring import terms as t
from evalbook.scoring.metrics import Metric
from evalbook.scoring.order import Distribution, mid_ranks
from evalbook.scoring.pairs import Floats, Lacking, Pairs
from evalbook.scoring.partition import SPAN_ROWS, Partition, Span
from evalbook.scoring.terms import Term

_OVERFLOW = "the values are too large or too small for 64-bit floats"
_NO_ROWS = "there are no rows to score"
_SMALLEST_NORMAL = 2.3e-308
_FEWEST_IN_TAIL = 4.99  # A quantile's slope needs five rows beyond it, give or take rounding.


@dataclass(frozen=True)
class Score:
    """One metric on every slice. A value is NaN where `reasons` says why it is undefined."""

    values: Floats
    reasons: dict[int, str]


class Block:
    """One span of a run's rows. Calling it with a term gives the term's values, computed once.

    `twin` is the same span of another run on the same test set, which supplies the terms they share.
    """

    def __init__(self, scorer: "Scorer", span: Span, twin: "Block | None" = None) -> None:
        self.pairs = scorer.pairs
        self.span = span
        self._scorer = scorer
        self._twin = twin
        self._known: dict[Term, Floats] = {}

    def __call__(self, term: Term) -> Floats:
        if self._twin is not None and term in t.OF_TEST_SET:
            return self._twin(term)
        values = self._known.get(term)
        if values is None:
            values = self._known[term] = self.compute(term)
        return values

    def compute(self, term: Term) -> Floats:
        values: Floats = term(self)
        return values

    def of_run(self, run: int | None) -> "Block":
        """In a block of several repeats, that of one of them."""
        return self

    def take(self, column: Floats) -> Floats:
        return self.span.take(column)

    def first(self, term: Term) -> Any:
        return self.span.spread(self._scorer.first(term))

    def mean(self, term: Term) -> Any:
        return self.span.spread(self._scorer.means([term])[0])

    def quantile(self, term: Term, level: float) -> Any:
        return self.span.spread(self._scorer.quantile(term, level))

    def spread(self, term: Term, level: float) -> Any:
        return self.span.spread(self._scorer.spread(term, level))

    def ranks(self, term: Term) -> Floats:
        return self._scorer.ranks(term)[self.span.positions()]


class Scorer:
    """Computes the metrics of one run on every slice of a partition.

    It remembers each mean, quantile and ranking that it finds, so metrics that share a term share the
    work. `averaged_over` names a slice's cells in messages.
    """

    def __init__(self, pairs: Pairs, partition: Partition, averaged_over: str = "outputs") -> None:
        self.pairs = pairs
        self.partition = partition
        self.averaged_over = averaged_over
        self._means: dict[Term, Floats] = {}
        self._firsts: dict[Term, Floats] = {}
        self._quantiles: dict[tuple[Term, float], Floats] = {}
        self._ranks: dict[Term, Floats] = {}
        self._spreads: dict[tuple[Term, float], Floats] = {}
        self._only_block = self.block(partition.spans[0]) if 0 < partition.size <= SPAN_ROWS else None

    def learn(self, means: Mapping[Term, Floats]) -> None:
        """Accept means that were found elsewhere, to save a pass over the rows."""
        self._means |= means
        if t.squared_error in means:
            self._distrust_underflow()

    def learn_from(self, twin: "Scorer") -> None:
        """Take over what a scorer of the same rows and actuals has found out about them."""
        self.learn({term: mean for term, mean in twin._means.items() if term in t.OF_TEST_SET})

    def block(self, span: Span, twin: Block | None = None) -> Block:
        return Block(self, span, twin)

    def blocks(self) -> Iterator[Block]:
        if self._only_block:
            return iter([self._only_block])
        return (self.block(span) for span in self.partition.spans)

    def score(self, metrics: Sequence[Metric]) -> dict[str, Score]:
        with np.errstate(all="ignore"):
            computable = [metric for metric in metrics if not self.lacks(metric)]
            self.order_statistics(computable, with_spread=False)
            self.means([term for metric in computable if not metric.quantile for term in metric.terms])
            return {metric.name: self._score(metric) for metric in metrics}

    def lacks(self, metric: Metric) -> str | None:
        """Why the metric cannot be computed on this run at all, or None if it can."""
        if metric.of_quantiles and not self.pairs.quantiles:
            return "the run has no quantiles"
        if metric.need and not metric.need.met(self.pairs):
            return metric.need.reason
        if not self.partition.size:
            return _NO_ROWS
        try:
            for feature in metric.features:
                self.pairs.feature(feature)
        except Lacking as lacking:
            return str(lacking)
        return None

    def cell_values(self, metric: Metric) -> Floats:
        if metric.quantile:
            found = self.quantile(metric.terms[0], metric.quantile)
            # A formula can be undefined on some rows, which sorting would pass over.
            return found + 0 * self.means(metric.terms)[0] if metric.own else found
        means = self.means(metric.terms)
        if metric.combine is None:
            return means[0]
        values: Floats = metric.combine(*means)
        for mean in means if metric.own else means[1:]:
            values = values + 0 * mean  # An overflowed divisor must give NaN, not 0.
        return values

    def means(self, terms: Iterable[Term]) -> list[Floats]:
        """The weighted mean of each term in each cell."""
        terms = list(terms)
        totals = {term: np.zeros(self.partition.cells) for term in terms if term not in self._means}
        if totals:
            self.prepare(totals)
            live = list(totals.items())
            for block in self.blocks():
                weights = self.partition.weights(block.span)
                for term, total in live:
                    if weights is None and term in t.FACTORS:
                        block.span.add_sums(total, *map(block, t.FACTORS[term]))
                    else:
                        block.span.add_sums(total, block(term), weights)
                if self.partition.cells == 1:
                    # A total that is no longer finite cannot recover, so its term is dropped.
                    live = [(term, total) for term, total in live if math.isfinite(total[0])]
            self.learn({term: total / self.partition.cell_weights for term, total in totals.items()})
        return [self._means[term] for term in terms]

    def prepare(self, terms: Iterable[Term]) -> None:
        """Find in one pass the means that these terms are built from."""
        needed = [each for term in terms for each in t.NEEDS_MEANS.get(term, ())]
        if needed:
            self.means(needed)

    def first(self, term: Term) -> Floats:
        """The term on the first row of each cell."""
        if term not in self._firsts:
            self._firsts[term] = Block(self, self.partition.first_rows)(term)
        return self._firsts[term]

    def quantile(self, term: Term, level: float) -> Floats:
        if (term, level) not in self._quantiles:
            self._find_quantiles(term, [level], with_spread=False)
        return self._quantiles[term, level]

    def spread(self, term: Term, level: float) -> Floats:
        """The slope of the quantile function, after Woodruff. NaN if too few rows lie beyond it."""
        if (term, level) not in self._spreads and level < 1:
            self._find_quantiles(term, [level], with_spread=True)
        return self._spreads.get((term, level), np.full(self.partition.cells, np.nan))  # A maximum has none.

    def ranks(self, term: Term) -> Floats:
        if term not in self._ranks:
            self._ranks[term] = mid_ranks(self._whole(term), self.partition)
        return self._ranks[term]

    def _whole(self, term: Term) -> Floats:
        """The term on all rows, in order of cell."""
        if term in (t.actual, t.predicted):
            return self.partition.arrange(self.pairs.actual if term is t.actual else self.pairs.predicted)
        values = np.empty(self.partition.size)
        for block in self.blocks():
            values[block.span.positions()] = block(term)
        return values

    def order_statistics(self, metrics: Sequence[Metric], with_spread: bool) -> None:
        """Find all quantiles that these metrics need at once, since each search copies the column."""
        wanted = {(metric.terms[0], metric.quantile) for metric in metrics if metric.quantile}
        missing = wanted - self._quantiles.keys()
        for term in {term for term, _ in missing}:
            levels = [level for each, level in missing if each is term]
            self._find_quantiles(term, levels, with_spread=with_spread)

    def _find_quantiles(self, term: Term, levels: list[float], *, with_spread: bool) -> None:
        distribution = Distribution(self._whole(term), self.partition)
        if 1 in levels:
            self._quantiles[term, 1] = distribution.maximum()
        levels = [level for level in levels if level < 1]
        if not levels:
            return
        rows = self.partition.lengths
        wanted = [np.full(len(rows), level) for level in levels]
        if with_spread:
            # The slope is taken between the ends of a 95% interval around each level.
            for level in levels:
                step = 1.96 * np.sqrt(level * (1 - level) / rows)
                wanted += [np.maximum(level - step, 0), np.minimum(level + step, 1)]
        found = distribution.quantiles(wanted)
        for index, level in enumerate(levels):
            self._quantiles[term, level] = found[index]
            if with_spread:
                low = len(levels) + 2 * index
                high = low + 1
                slope = (found[high] - found[low]) / (wanted[high] - wanted[low])
                enough = rows * min(level, 1 - level) > _FEWEST_IN_TAIL
                self._spreads[term, level] = np.where(enough & (slope > 0), slope, np.nan)

    def _distrust_underflow(self) -> None:
        """Squares of tiny errors round to 0, which would read as a perfect fit."""
        squares = self._means[t.squared_error]
        tiny = squares < _SMALLEST_NORMAL
        if tiny.any():
            squares[tiny & (self.means([t.abs_error])[0] > 0)] = np.nan

    def _score(self, metric: Metric) -> Score:
        partition = self.partition
        if reason := self.lacks(metric):
            return Score(np.full(partition.count, np.nan), dict.fromkeys(range(partition.count), reason))
        cells = self.cell_values(metric)
        values = partition.slice_means(cells)
        if all(map(math.isfinite, values.tolist())):
            low, high = metric.bounds
            # Rounding can carry a correlation just past 1.
            return Score(values if low is None or high is None else values.clip(low, high), {})
        defined = np.isfinite(values)
        reasons = dict.fromkeys(np.flatnonzero(~defined).tolist(), metric.otherwise or _OVERFLOW)
        for index in np.flatnonzero(partition.cells_per_slice == 0).tolist():
            reasons[index] = _NO_ROWS
        reasons |= self._gaps(metric, ~np.isfinite(cells))
        return Score(np.where(defined, values, np.nan), reasons)

    def _gaps(self, metric: Metric, undefined: Any) -> dict[int, str]:
        """For each slice with an undefined cell, the first of the metric's gaps that explains it."""
        partition = self.partition
        reasons: dict[int, str] = {}
        for gap in metric.gaps:
            if not undefined.any():
                break
            hit = self.rows_where(gap.term, stop_at_first=gap.rows == "any")
            applies = undefined & (hit > 0 if gap.rows == "any" else hit == partition.lengths)
            undefined = undefined & ~applies
            counts = np.bincount(partition.owner[applies], minlength=partition.count)
            for index in np.flatnonzero(counts).tolist():
                cells = partition.cells_per_slice[index]
                among = f" in {counts[index]} of {cells} {self.averaged_over}" if cells > 1 else ""
                reasons.setdefault(index, gap.reason + among)
        return reasons

    def rows_where(self, flag: Term, *, stop_at_first: bool) -> Floats:
        counts = np.zeros(self.partition.cells)
        for block in self.blocks():
            block.span.add_sums(counts, block(flag))
            if stop_at_first and len(counts) == 1 and counts[0]:
                break
        return counts


def blocks_of(scorers: Sequence[Scorer]) -> Iterator[list[Block]]:
    """The same rows of each of several runs on one test set."""
    for first in scorers[0].blocks():
        yield [first, *(scorer.block(first.span, first) for scorer in scorers[1:])]
