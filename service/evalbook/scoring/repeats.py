"""Scores several runs on the same rows, such as the seeds of one setting, as one."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from evalbook.scoring import terms as t
from evalbook.scoring.metrics import Metric
from evalbook.scoring.pairs import Floats
from evalbook.scoring.partition import Span
from evalbook.scoring.scorer import Block, Scorer
from evalbook.scoring.terms import Term


class Repeats(Scorer):
    """A scorer whose every term is the mean of its runs' terms, so RMSE is the root of their mean MSE.

    `shares` add up to 1. `count` is the number of independent repeats that the scatter of the runs rests on.
    """

    def __init__(self, runs: Sequence[Scorer], shares: Sequence[float], count: int) -> None:
        self.runs, self.shares, self.count = runs, shares, count
        super().__init__(runs[0].pairs, runs[0].partition, runs[0].averaged_over)

    def new_block(self, span: Span, twin: Block | None = None) -> Block:
        return _MeanBlock(self, span, twin)

    def mean_of(self, values: Callable[[Scorer], Floats]) -> Floats:
        return np.asarray(sum(share * values(run) for run, share in zip(self.runs, self.shares, strict=True)))

    def learn(self, means: Mapping[Term, Floats]) -> None:
        shared = {term: mean for term, mean in means.items() if term in t.OF_TEST_SET}
        super().learn(shared)
        for run in self.runs:
            run.learn(shared)

    def lacks(self, metric: Metric) -> str | None:
        return next(filter(None, (run.lacks(metric) for run in self.runs)), None)

    def means(self, terms: Iterable[Term]) -> list[Floats]:
        terms = list(terms)
        if missing := [term for term in terms if term not in self._means]:
            self.learn(dict(zip(missing, self.runs[0].means(missing), strict=True)))
            by_run = np.array([run.means(missing) for run in self.runs])
            for term, mean in zip(missing, np.tensordot(self.shares, by_run, 1), strict=True):
                self._means.setdefault(term, mean)
        return [self._means[term] for term in terms]

    def quantile(self, term: Term, level: float) -> Floats:
        if level == 1:  # A limit on the worst error must hold for every run.
            return np.asarray(np.max([run.quantile(term, 1) for run in self.runs], axis=0))
        return self.mean_of(lambda run: run.quantile(term, level))

    def spread(self, term: Term, level: float) -> Floats:
        return self.mean_of(lambda run: run.spread(term, level))

    def order_statistics(self, metrics: Sequence[Metric], with_spread: bool) -> None:
        for run in self.runs:
            run.order_statistics(metrics, with_spread)

    def rows_where(self, flag: Term, *, stop_at_first: bool) -> Floats:
        counts = [run.rows_where(flag, stop_at_first=stop_at_first) for run in self.runs]
        return np.asarray(np.max(counts, axis=0))


class _MeanBlock(Block):
    def __init__(self, repeats: Repeats, span: Span, twin: Block | None) -> None:
        first = Block(repeats.runs[0], span, twin)
        super().__init__(repeats, span, first)
        self._runs = [first, *(Block(run, span, first) for run in repeats.runs[1:])]
        self._shares = repeats.shares

    def of_run(self, run: int | None) -> Block:
        return self if run is None else self._runs[run]

    def compute(self, term: Term) -> Floats:
        values = [block(term) for block in self._runs]
        if len(set(self._shares)) > 1:
            return np.asarray(np.average(values, axis=0, weights=self._shares))
        total = values[0] + values[1]
        for each in values[2:]:
            total += each
        total *= self._shares[0]
        return total
