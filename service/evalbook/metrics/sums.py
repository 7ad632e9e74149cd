"""What a scan of the rows gives. Metrics and their variances are functions of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from evalbook.metrics.partition import Partition, Span, by_cell
from evalbook.metrics.registry import Metric
from evalbook.metrics.terms import Block, Covariance, Term, abs_error, squared_error
from evalbook.out_of_core.chunked import Floats
from evalbook.out_of_core.groupings import Codes, Grouping

SMALLEST_NORMAL = 2.3e-308
_MOST_UNMERGED = 16


@dataclass
class Sums:
    """The total weight of each cell's rows, and the weighted sum of some terms over them.

    Each sum is held divided by the weight, as a mean, so that large weights cannot make it overflow.
    `a + b` gives the sums of both sets of rows together.
    """

    weight: Floats
    means: dict[Term, Floats] = field(default_factory=dict)

    @np.errstate(all="ignore")
    def __add__(self, other: "Sums") -> "Sums":
        """Covariances are merged as in Chan, Golub and LeVeque (1979), which loses no digits."""
        weight = self.weight + other.weight
        share = other.weight / weight
        gaps = {term: other.means[term] - mean for term, mean in self.means.items() if term in other.means}
        means = {}
        for term, gap in gaps.items():
            mean = self.means[term] + share * gap
            if isinstance(term, Covariance):
                mean += share * (1 - share) * gaps[term.first] * gaps[term.second]
            # A cell without rows has no mean, and must not make the other side's undefined.
            mean = np.where(self.weight == 0, other.means[term], mean)
            means[term] = np.where(other.weight == 0, self.means[term], mean)
        return Sums(weight, means)

    @np.errstate(all="ignore")
    def grouped(self, codes: Codes) -> tuple[Codes, "Sums"]:
        """The codes that occur, in order, and the sums of all the cells that have each."""
        present, firsts, owner = np.unique(codes, return_index=True, return_inverse=True)
        merged = Sums(np.bincount(owner, self.weight).astype(np.float64))
        shares = self.weight / merged.weight[owner]
        for term in sorted(self.means, key=lambda term: isinstance(term, Covariance)):
            # As distances from the first cell, so that a term which all cells share keeps its exact value.
            values = self.about(term, merged, owner)
            first = values[firsts]
            merged.means[term] = first + np.bincount(owner, shares * (values - first[owner]))
        return present, merged

    def about(self, term: Term, merged: "Sums", owner: Codes) -> Floats:
        """A term's mean in each cell, with a covariance taken about the means of the cell's `owner`."""
        if not isinstance(term, Covariance):
            return self.means[term]
        first, second = (self.means[each] - merged.means[each][owner] for each in (term.first, term.second))
        return np.asarray(self.means[term] + first * second)

    @classmethod
    def of_repeats(cls, runs: Sequence["Sums"], shares: Sequence[float]) -> "Sums":
        """The mean of several runs' sums over the same rows. `shares` add up to 1."""
        first = runs[0]
        common = [term for term in first.means if all(term in run.means for run in runs)]
        # As distances from the first run, so that a term which all runs share keeps its exact value.
        gaps = {term: [run.means[term] - first.means[term] for run in runs] for term in common}
        return cls(first.weight, {term: first.means[term] + np.dot(shares, gaps[term]) for term in common})

    def value(self, metric: Metric) -> Floats:
        """A metric that is built from means, in each cell. It is not finite where it is undefined."""
        means = [self.means[term] for term in metric.terms]
        if metric.combine is None:
            return means[0]
        values: Floats = metric.combine(*means)
        for mean in means if metric.own else means[1:]:
            values = values + 0 * mean  # An overflowed divisor must give NaN, not 0.
        return values


class GroupSums:
    """Gathers the sums of each group of rows, in a scan that has other cells.

    The factors of any covariance must be among the terms.
    """

    def __init__(self, partition: Partition, groups: Grouping, terms: Sequence[Term]) -> None:
        self._partition, self._groups, self._terms = partition, groups, terms
        self._covariances = [term for term in terms if isinstance(term, Covariance)]
        self._factors = {each for term in self._covariances for each in (term.first, term.second)}
        self._plain = [term for term in terms if term not in self._covariances]
        self._parts: list[tuple[Codes, Sums]] = []

    @np.errstate(all="ignore")
    def of(self, blocks: Sequence[Block]) -> tuple[Codes, Sums]:
        block, weights = blocks[0], self._partition.weights(blocks[0].span)
        order, present, edges = by_cell(block.take(self._groups.codes), self._groups.count)  # type: ignore[arg-type]
        starts, lengths, add = edges[:-1], edges[1:] - edges[:-1], np.add.reduceat
        if weights is not None and order is not None:
            weights = weights[order]
        total = lengths * 1.0 if weights is None else add(weights, starts)
        means, centred = {}, {}
        for term in self._plain:
            values = block(term) if order is None else block(term)[order]
            if term in self._factors:
                first = values[starts]
                values = values - first.repeat(lengths)  # This makes a constant's variance exactly 0.
            means[term] = add(values if weights is None else values * weights, starts) / total
            if term in self._factors:
                values -= means[term].repeat(lengths)
                centred[term], means[term] = values, means[term] + first
        for term in self._covariances:
            values = centred[term.first] * centred[term.second]
            means[term] = add(values if weights is None else values * weights, starts) / total
        if squared_error in means and (tiny := means[squared_error] < SMALLEST_NORMAL).any():
            # Squares of tiny errors round to 0, which would read as a perfect fit.
            sizes = add(block(abs_error) if order is None else block(abs_error)[order], starts)
            means[squared_error][tiny & (sizes > 0)] = np.nan
        return present, Sums(total, means)

    def add(self, span: Span, part: tuple[Codes, Sums]) -> None:
        self._parts.append(part)
        if len(self._parts) > _MOST_UNMERGED:
            self._parts = [self.merged()]

    def merged(self) -> tuple[Codes, Sums]:
        """The groups that have rows, and their sums. Weights are in the partition's `weight_unit`."""
        if len(self._parts) == 1:
            return self._parts[0]
        codes, parts = zip(*self._parts, strict=True)
        means = {term: np.concatenate([part.means[term] for part in parts]) for term in self._terms}
        return Sums(np.concatenate([part.weight for part in parts]), means).grouped(np.concatenate(codes))
