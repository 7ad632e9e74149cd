"""What a scan of the rows gives. Metrics and their variances are functions of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from evalbook.metrics.registry import Metric
from evalbook.metrics.terms import Covariance, Term
from evalbook.out_of_core.chunked import Floats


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
