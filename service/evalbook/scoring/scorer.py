"""Computes metrics for every slice of a partition, in passes over cache-sized blocks."""

import math
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evalbook.protocol import limits
from evalbook.rows.per_row import Array
from evalbook.scoring import order
from evalbook.scoring import terms as t
from evalbook.scoring.metrics import Metric
from evalbook.scoring.pairs import Floats, Lacking, Pairs
from evalbook.scoring.partition import Partition, Span
from evalbook.scoring.sorting import Source
from evalbook.scoring.terms import Term

_OVERFLOW = "the values are too large or too small for 64-bit floats"
_SMALLEST_NORMAL = 2.3e-308
_KEPT_VALUES = 96 << 16  # Of one block's terms, 48 MiB. A project's own metrics may have thousands of terms.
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
        self._scorer: Scorer = weakref.proxy(scorer)  # It may keep this block, which would make a cycle.
        self._twin = twin
        self._known: dict[Term, Floats] = {}

    def __call__(self, term: Term) -> Floats:
        if self._twin is not None and term in t.OF_TEST_SET:
            return self._twin(term)
        values = self._known.get(term)
        if values is None:
            values = self.compute(term)
            if len(self._known) * np.size(values) > _KEPT_VALUES:
                self._known = {}
            self._known[term] = values
        return values

    def compute(self, term: Term) -> Floats:
        values: Floats = term(self)
        return values

    def of_run(self, run: int | None) -> "Block":
        """In a block of several repeats, that of one of them."""
        return self

    def take(self, column: Array) -> Floats:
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
        return self.span.take(self._scorer.ranks(term))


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
        self._ranks: dict[Term, Array] = {}
        self._spreads: dict[tuple[Term, float], Floats] = {}
        self._only_block: Block | None = None

    def learn(self, means: Mapping[Term, Floats]) -> None:
        """Accept means that were found elsewhere, to save a pass over the rows."""
        self._means |= means
        if t.squared_error in means:
            self._distrust_underflow()

    def learn_from(self, twin: "Scorer") -> None:
        """Take over what a scorer of the same rows and actuals has found out about them."""
        self.learn({term: mean for term, mean in twin._means.items() if term in t.OF_TEST_SET})

    def new_block(self, span: Span, twin: Block | None = None) -> Block:
        return Block(self, span, twin)

    def block(self, span: Span) -> Block:
        """A run of one span keeps its terms from one pass to the next."""
        if self._only_block and self._only_block.span is span:
            return self._only_block
        block = self.new_block(span)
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

    def score(self, metrics: Sequence[Metric], *, any_size: bool = False) -> dict[str, Score]:
        with np.errstate(all="ignore"):
            computable = [metric for metric in metrics if not self.lacks(metric)]
            if not any_size:
                self.check_size(computable)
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
            return self._no_rows
        try:
            for feature in metric.features:
                self.pairs.feature(feature)
        except Lacking as lacking:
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
        if missing := [term for term in dict.fromkeys(terms) if term not in self._means]:
            self.prepare(missing)
            totals = self.sums(missing) / self.partition.cell_weights
            self.learn(dict(zip(missing, totals, strict=True)))
        return [self._means[term] for term in terms]

    def sums(self, terms: Sequence[Term]) -> Floats:
        """The sum of each term in each cell, weighted by the partition's `weights`."""
        partition, lost = self.partition, set()

        def add(totals: Floats, span: Span) -> None:
            block, weights = self.block(span), partition.weights(span)
            for term, total in zip(terms, totals, strict=True):
                if term in lost:
                    continue
                if weights is None and term in t.FACTORS:
                    span.add_sums(total, *map(block, t.FACTORS[term]))
                else:
                    span.add_sums(total, block(term), weights)
                if partition.cells == 1 and not math.isfinite(total[0]):
                    lost.add(term)  # Its total cannot recover.

        return partition.totals((len(terms), partition.cells), add)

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

    def ranks(self, term: Term) -> Array:
        if term not in self._ranks:
            self._ranks[term] = order.mid_ranks(self._source(term))
        return self._ranks[term]

    def _source(self, term: Term) -> Source:
        return Source(self.partition, lambda span: self.block(span)(term))

    def order_statistics(self, metrics: Sequence[Metric], with_spread: bool) -> None:
        """Find all quantiles that these metrics need at once, since each search reads every row."""
        wanted = {(metric.terms[0], metric.quantile) for metric in metrics if metric.quantile}
        missing = wanted - self._quantiles.keys()
        for term in {term for term, _ in missing}:
            levels = [level for each, level in missing if each is term]
            self._find_quantiles(term, levels, with_spread=with_spread)

    def _find_quantiles(self, term: Term, levels: list[float], *, with_spread: bool) -> None:
        source = self._source(term)
        if 1 in levels:
            self._quantiles[term, 1] = order.maximum(source)
        levels = [level for level in levels if level < 1]
        if not levels:
            return
        rows = self.partition.lengths
        # The slope is taken between the ends of a 95% interval around each level.
        reach = np.array([[0], [-1.96], [1.96]] if with_spread else [[0]])
        wanted = [(level + reach * np.sqrt(level * (1 - level) / rows)).clip(0, 1) for level in levels]
        for level, asked, found in zip(levels, wanted, order.quantiles(source, wanted), strict=True):
            self._quantiles[term, level] = found[0]
            if with_spread:
                slope = (found[2] - found[1]) / (asked[2] - asked[1])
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
            reasons[index] = self._no_rows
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
        partition = self.partition
        if stop_at_first and partition.cells == 1:
            return np.array(
                [any(partition.walk(lambda span: self.block(span)(flag).any()))], dtype=np.float64
            )
        return partition.totals(
            (partition.cells,), lambda own, span: span.add_sums(own, self.block(span)(flag))
        )


def blocks_of(scorers: Sequence[Scorer], span: Span) -> list[Block]:
    """The same rows of each of several runs on one test set."""
    first = scorers[0].block(span)
    return [first, *(scorer.new_block(span, first) for scorer in scorers[1:])]
