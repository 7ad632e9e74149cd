"""The range that a formula's value must lie in, which keeps its interval within that range too."""

import math
from dataclasses import replace

from evalbook.expressions.tree import Call, Column, Condition, Constant, Expression, Junction
from evalbook.scoring.metrics import Metric

Range = tuple[float, float]

_ANY, _POSITIVE, _SHARE = (-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0)
_TESTS = ("<", "<=", ">", ">=", "=", "!=", "not")


def bounded(metric: Metric, tree: Expression) -> Metric:
    low, high = _range(tree)
    if low == high:
        return metric
    return replace(metric, bounds=(low if low > -math.inf else None, high if high < math.inf else None))


def _range(node: Expression) -> Range:
    if isinstance(node, Constant):
        return float(node.value), float(node.value)
    if isinstance(node, Column):
        return _POSITIVE if node.field == "abs_error" else _ANY
    if isinstance(node, Condition | Junction) or node.function in _TESTS:
        return _SHARE
    return _of_call(node, [*map(_range, node.parts)])


def _of_call(call: Call, parts: list[Range]) -> Range:
    name, (low, high), (last_low, last_high) = call.function, parts[0], parts[-1]
    if name in ("mean", "median", "percentile"):
        return low, high
    if name == "if":
        return min(parts[1][0], last_low), max(parts[1][1], last_high)
    if name in ("min", "max"):
        choose = min if name == "min" else max
        return choose(each for each, _ in parts), choose(each for _, each in parts)
    if name == "+":
        return _checked(low + last_low, high + last_high)
    if name == "-" and _is_variance(*call.parts):
        return _POSITIVE
    if name == "-":
        return _checked(low - last_high, high - last_low)
    if name == "*":
        ends = [x * y if x and y else 0.0 for x in parts[0] for y in parts[1]]
        return _checked(min(ends), max(ends))
    is_even_power = name == "^" and last_low == last_high and last_low % 2 == 0
    keeps_sign = low >= 0 and (name in ("^", "log1p", "expm1") or (name == "/" and last_low >= 0))
    return _POSITIVE if name in ("abs", "sqrt", "exp") or is_even_power or keeps_sign else _ANY


def _is_variance(first: Expression, second: Expression) -> bool:
    """Whether the two are mean(x^2) and mean(x)^2, whose difference cannot be negative."""
    match first:
        case Call("mean", (Call("^", (inner, Constant(2))),)):
            return second == Call("^", (Call("mean", (inner,)), Constant(2)))
    return False


def _checked(low: float, high: float) -> Range:
    """Overflow can make an end NaN, or put both at one infinity."""
    return (low, high) if low <= high and low < math.inf and high > -math.inf else _ANY
