"""Per-row terms. Most metrics are a formula over the weighted means of a few of them.

A term is NaN or infinite outside its domain, which leaves its metrics undefined.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, Protocol

import numpy as np

from evalbook.rows.per_row import Array
from evalbook.scoring.pairs import Floats, Pairs

_TINY = 5e-324  # The smallest positive float. As a divisor it makes 0 / 0 give 0.


class Block(Protocol):
    """Some rows of a run. Calling it with a term gives the term's values, computed once."""

    @property
    def pairs(self) -> Pairs: ...
    def __call__(self, term: "Term") -> Floats: ...
    def take(self, column: Array) -> Floats: ...
    def first(self, term: "Term") -> Any: ...
    def mean(self, term: "Term") -> Any: ...
    def quantile(self, term: "Term", level: float) -> Any: ...
    def spread(self, term: "Term", level: float) -> Any: ...
    def ranks(self, term: "Term") -> Floats: ...


Term = Callable[[Block], Any]

# Two runs on one test set have these in common, so a comparison computes them once.
OF_TEST_SET: set[Term] = set()
# The two factors of each product term. Their dot product gives its sum without a temporary array.
FACTORS: dict[Term, tuple[Term, Term]] = {}
# The means that a term will ask for, so that one earlier pass can find them all.
NEEDS_MEANS: dict[Term, list[Term]] = {}


def _of_test_set(term: Term) -> Term:
    OF_TEST_SET.add(term)
    return term


def _derived(term: Term, *sources: Term) -> Term:
    """Register a term as built from others, so that it inherits what is known about them."""
    NEEDS_MEANS[term] = [each for source in sources for each in NEEDS_MEANS.get(source, ())]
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
    return block.take(block.pairs.errors)  # One column to put in order of cell, instead of two.


@cache
def absolute(term: Term) -> Term:
    return _derived(lambda block: np.abs(block(term)), term)


@cache
def product(first: Term, second: Term) -> Term:
    term = _derived(lambda block: block(first) * block(second), first, second)
    FACTORS[term] = first, second
    return term


def square(term: Term) -> Term:
    return product(term, term)


@cache
def centred(term: Term) -> Term:
    """Distance from the mean. Shifting by the first value makes it exactly 0 for a constant."""
    shifted = _derived(lambda block: block(term) - block.first(term), term)

    def distance(block: Block) -> Floats:
        values: Floats = block(term) - block.first(term)
        values -= block.mean(shifted)
        return values

    _derived(distance, term)
    NEEDS_MEANS[distance] = [shifted]
    return distance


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
        slope = np.nan_to_num(block.spread(term, level))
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
squared_error = square(error)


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
