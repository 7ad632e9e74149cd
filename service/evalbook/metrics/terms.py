"""Per-row terms. Most metrics are a formula over the weighted means of a few of them.

A term is NaN or infinite outside its domain, which leaves its metrics undefined.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from evalbook.metrics.partition import Span
from evalbook.out_of_core.chunked import Array, Floats

if TYPE_CHECKING:
    from evalbook.metrics.scorer import Scorer

_TINY = 5e-324  # The smallest positive float. As a divisor it makes 0 / 0 give 0.
_MOST_HELD_VALUES = 96 << 16  # Of one block's terms, 48 MiB. A project's own metrics may have thousands.

Term = Callable[["Block"], Any]
# Two runs on one test set have these in common, so a comparison computes them once.
OF_TEST_SET: set[Term] = set()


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
        values = self._known.get(term)
        if values is None:
            values = self._twin(term) if self._twin and term in OF_TEST_SET else self.compute(term)
            if len(self._known) * np.size(values) > _MOST_HELD_VALUES:
                self._known = {}
            self._known[term] = values
        return values

    def compute(self, term: Term) -> Floats:
        values: Floats = term(self)
        return values

    def of_run(self, run: int) -> "Block":
        """In a block of several repeats, that of one of them."""
        return self

    def take(self, column: Array) -> Floats:
        return self.span.take(column)

    def first(self, term: Term) -> Any:
        return self.span.broadcast(self._scorer.first(term))

    def mean(self, term: Term) -> Any:
        return self.span.broadcast(self._scorer.means([term])[0])

    def quantile(self, term: Term, level: float) -> Any:
        return self.span.broadcast(self._scorer.quantile(term, level))

    def quantile_slope(self, term: Term, level: float) -> Any:
        return self.span.broadcast(self._scorer.quantile_slope(term, level))

    def ranks(self, term: Term) -> Floats:
        return self.span.take(self._scorer.ranks(term))


@dataclass(frozen=True, eq=False)
class Covariance:
    """The product of two terms' distances from their means. Its own mean is their covariance."""

    first: Term
    second: Term
    shifted: tuple[Term, Term]  # The two, each less its first value.

    def __call__(self, block: Block) -> Floats:
        return block(_centred(self.first)) * block(_centred(self.second))


def _of_test_set(term: Term) -> Term:
    OF_TEST_SET.add(term)
    return term


def _derived(term: Term, *sources: Term) -> Term:
    """A term that is built only from those of the test set is one of them too."""
    return _of_test_set(term) if OF_TEST_SET.issuperset(sources) else term


@_of_test_set
def actual(block: Block) -> Floats:
    return block.take(block.pairs.actual)


def predicted(block: Block) -> Floats:
    return block.take(block.pairs.predicted)


def scale(block: Block) -> Floats:
    column = block.pairs.scale
    return np.full(len(block(actual)), np.nan) if column is None else block.take(column)


def squared_scale(block: Block) -> Floats:
    column = block.pairs.squared_scale
    return np.full(len(block(actual)), np.nan) if column is None else block.take(column)


def error(block: Block) -> Floats:
    if block.span.picks is None:
        return block(predicted) - block(actual)
    return block.take(block.pairs.errors)  # One column to put in order of cell, instead of two.


@cache
def absolute(term: Term) -> Term:
    return _derived(lambda block: np.abs(block(term)), term)


@cache
def covariance(first: Term, second: Term) -> Term:
    return _derived(Covariance(first, second, (_shifted(first), _shifted(second))), first, second)


def variance(term: Term) -> Term:
    return covariance(term, term)


def with_parts(term: Term) -> tuple[Term, ...]:
    """The term, after any others whose means it takes to find and to merge its own."""
    return (term.first, term.second, *term.shifted, term) if isinstance(term, Covariance) else (term,)


@cache
def _shifted(term: Term) -> Term:
    """Less its first value, which keeps the digits of a small spread and makes a constant exactly 0."""
    return _derived(lambda block: block(term) - block.first(term), term)


@cache
def _centred(term: Term) -> Term:
    return _derived(lambda block: block(_shifted(term)) - block.mean(_shifted(term)), term)


@cache
def from_median(term: Term) -> Term:
    return _derived(lambda block: np.abs(block(term) - block.quantile(term, 0.5)), term)


@lru_cache(maxsize=4096)  # Users' terms come here too, so it must forget.
def at_most_quantile(term: Term, level: float) -> Term:
    return flag(lambda block: block(term) <= block.quantile(term, level))


def as_mean(term: Term, level: float) -> Term:
    """A term whose mean is a quantile, and whose rows have the influence that they have on that quantile."""
    below = at_most_quantile(term, level)

    def linearised(block: Block) -> Floats:
        slope = np.nan_to_num(block.quantile_slope(term, level))
        # The last part keeps it undefined if any row is.
        values: Floats = (
            block.quantile(term, level) - slope * (block(below) - block.mean(below)) + 0 * block(term)
        )
        return values

    return linearised


@cache
def rank(term: Term) -> Term:
    return _derived(lambda block: block.ranks(term), term)


def flag(test: Term) -> Term:
    return lambda block: test(block).astype(np.float64)


abs_error = absolute(error)
abs_actual = absolute(actual)


def squared_error(block: Block) -> Floats:
    return np.square(block(error))


def relative_error(block: Block) -> Floats:
    return block(abs_error) / block(abs_actual)


def symmetric_error(block: Block) -> Floats:
    size = np.abs(block(predicted))
    size += block(abs_actual)
    if size.max() == np.inf:  # The sum overflowed, so halves are added instead.
        size = np.abs(block(predicted)) / 2 + block(abs_actual) / 2
        return block(abs_error) / np.maximum(size, _TINY) / 2
    np.maximum(size, _TINY, out=size)
    return np.divide(block(abs_error), size, out=size)


def scaled_error(block: Block) -> Floats:
    return block(abs_error) / block(scale)


def scaled_squared_error(block: Block) -> Floats:
    return block(squared_error) / block(squared_scale)


@_of_test_set
def _actual_plus_one(block: Block) -> Floats:
    shifted = block(actual) + 1
    return shifted if shifted.min() > 0 else np.where(shifted > 0, shifted, np.nan)


def squared_log_error(block: Block) -> Floats:
    # One logarithm of the ratio: subtracting two loses the digits of a small error.
    ratio = block(error) / block(_actual_plus_one)
    logs = np.log1p(ratio)
    if not -0.999 < ratio.min() <= ratio.max() < np.inf:
        logs = np.where(np.abs(ratio) < 0.5, logs, np.log1p(block(predicted)) - np.log1p(block(actual)))
    return np.square(logs, out=logs)


def _log_ratio(block: Block) -> Floats:
    """log(actual / predicted), for positive predictions."""
    base = np.where(block(predicted) > 0, block(predicted), np.nan)
    excess = -block(error) / base
    return np.where(np.abs(excess) < 0.5, np.log1p(excess), np.log(block(actual) / base))


def poisson_deviance(block: Block) -> Floats:
    at_zero = (block(actual) == 0) & (block(predicted) > 0)
    return 2 * (np.where(at_zero, 0, block(actual) * block(_log_ratio)) + block(error))


def gamma_deviance(block: Block) -> Floats:
    return 2 * (-block(error) / block(predicted) - block(_log_ratio))


@cache
def forecast(level: float) -> Term:
    return lambda block: block.take(block.pairs.quantiles[level])


@cache
def hit(level: float) -> Term:
    return flag(lambda block: block(actual) <= block(forecast(level)))


@cache
def pinball(level: float) -> Term:
    def term(block: Block) -> Floats:
        shortfall = block(actual) - block(forecast(level))
        return np.maximum(level * shortfall, (level - 1) * shortfall)

    return term


def mean_pinball(block: Block) -> Any:
    return sum(block(pinball(level)) for level in block.pairs.levels) / len(block.pairs.levels)


def twice_mean_pinball(block: Block) -> Any:
    return 2 * block(mean_pinball)


def _outermost(block: Block) -> tuple[Floats, Floats]:
    levels = block.pairs.levels
    return block(forecast(levels[0])), block(forecast(levels[-1]))


def covered(block: Block) -> Floats:
    low, high = _outermost(block)
    return ((low <= block(actual)) & (block(actual) <= high)).astype(np.float64)


def covered_between(low: float, high: float) -> Term:
    return flag(
        lambda block: (block(forecast(low)) <= block(actual)) & (block(actual) <= block(forecast(high)))
    )


def width(block: Block) -> Floats:
    low, high = _outermost(block)
    return high - low


def interval_score(block: Block) -> Floats:
    low, high = _outermost(block)
    levels = block.pairs.levels
    below = np.maximum(low - block(actual), 0) / levels[0]
    above = np.maximum(block(actual) - high, 0) / (1 - levels[-1])
    return block(width) + below + above


def crossed(block: Block) -> Any:
    stacked = np.array([block(forecast(level)) for level in block.pairs.levels])
    return (stacked[1:] < stacked[:-1]).any(axis=0).astype(np.float64)
