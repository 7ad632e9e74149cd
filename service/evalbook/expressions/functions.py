"""What each operator and function computes. A value that is missing or undefined is NaN, and stays so.

All take complex numbers too, and go by their real part, since that is how a metric's gradient is found.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np


class Function(NamedTuple):
    """An operator or function, the numbers of arguments that it takes, and why it can be undefined."""

    compute: Callable[..., Any]
    counts: range
    fault: str | None = None


def _undefined_where(is_outside: Any, values: Any) -> Any:
    return np.where(is_outside, np.nan, values) if np.any(is_outside) else values


def _unless_missing(values: Any, *sources: Any) -> Any:
    for source in sources:
        values = _undefined_where(np.isnan(source), values)
    return values


def _test(compare: Callable[[Any, Any], Any]) -> Function:
    return Function(lambda x, y: _unless_missing(compare(np.real(x), np.real(y)) * 1.0, x, y), _TWO)


def _choose(condition: Any, then: Any, otherwise: Any) -> Any:
    return _unless_missing(np.where(np.real(condition) != 0, then, otherwise), condition)


def _decided_by(value: bool) -> Function:
    """As in SQL, one true part decides an `or`, and one false part an `and`, even if another is missing."""

    def compute(*parts: Any) -> Any:
        decides = reduce(operator.or_, (((np.real(part) != 0) == value) & ~np.isnan(part) for part in parts))
        return np.where(decides, float(value), _unless_missing(float(not value), *parts))

    return Function(compute, _SEVERAL)


def _absolute(x: Any) -> Any:
    # np.abs would drop the imaginary part, and so give a gradient of 0.
    return x * np.sign(x.real) if np.iscomplexobj(x) else np.abs(x)


def _divide(x: Any, y: Any) -> Any:
    return _undefined_where(y == 0, np.divide(x, y))


def _power(x: Any, y: Any) -> Any:
    if np.ndim(y) == 0 and y > 0:
        return x**y
    return _unless_missing(_undefined_where((x == 0) & (np.real(y) < 0), x**y), x, y)


_ONE, _TWO, _THREE, _SEVERAL = range(1, 2), range(2, 3), range(3, 4), range(2, 1000)

OPERATORS = {
    "+": Function(np.add, _TWO),
    "-": Function(np.subtract, _TWO),
    "*": Function(np.multiply, _TWO),
    "/": Function(_divide, _TWO, "it divides by 0"),
    "^": Function(_power, _TWO, "it takes a power that has no real value"),
    "<": _test(operator.lt),
    "<=": _test(operator.le),
    ">": _test(operator.gt),
    ">=": _test(operator.ge),
    "=": _test(operator.eq),
    "!=": _test(operator.ne),
    "and": _decided_by(False),
    "or": _decided_by(True),
    "not": Function(lambda x: _unless_missing((np.real(x) == 0) * 1.0, x), _ONE),
}
NAMED = {
    "abs": Function(_absolute, _ONE),
    "sqrt": Function(np.sqrt, _ONE, "it takes the root of a negative number"),
    "log": Function(lambda x: _undefined_where(x == 0, np.log(x)), _ONE, "it takes the log of 0 or less"),
    "log1p": Function(lambda x: _undefined_where(x == -1, np.log1p(x)), _ONE, "it takes log1p of -1 or less"),
    "exp": Function(np.exp, _ONE),
    "expm1": Function(np.expm1, _ONE),
    "if": Function(_choose, _THREE),
    "min": Function(lambda *values: reduce(np.minimum, values), _SEVERAL),
    "max": Function(lambda *values: reduce(np.maximum, values), _SEVERAL),
}
ALL = OPERATORS | NAMED
# These make one number of all the rows. Each has its numbers of arguments.
AGGREGATES = {"mean": _ONE, "median": _ONE, "percentile": _TWO}
