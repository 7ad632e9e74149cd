"""The range that a formula's value must lie in, which keeps its interval within that range too."""

import math
from dataclasses import replace

import numpy as np

from evalbook.expressions.tree import Call, Column, Condition, Constant, Expression, Junction
from evalbook.rows.subsets import Subset
from evalbook.scoring import metrics
from evalbook.scoring.metrics import Metric
from evalbook.scoring.pairs import Feature, Floats, Pairs
from evalbook.scoring.partition import Partition
from evalbook.scoring.scorer import Scorer

Range = tuple[float, float]

_ANY, _POSITIVE, _SHARE = (-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0)
_TESTS = ("<", "<=", ">", ">=", "=", "!=", "not")


def bounded(metric: Metric, tree: Expression) -> Metric:
    if twin := _built_in_twin(metric):
        return replace(metric, bounds=twin.bounds)
    low, high = _range(tree)
    if low == high:
        return metric
    return replace(metric, bounds=(low if low > -math.inf else None, high if high < math.inf else None))


def _built_in_twin(metric: Metric) -> Metric | None:
    """The built-in metric that a formula spells out, if any. `_range` cannot tell that R² is at most 1."""
    rng = np.random.default_rng(0)
    # Slices of very different sizes of value, so that a threshold in a formula tells it apart.
    sizes = np.repeat([1e-3, 1, 1e3], 12)
    actual, predicted, scale = rng.lognormal(size=(3, len(sizes))) * sizes

    def read(feature: Feature) -> Floats:
        return np.asarray(scale)

    pairs = Pairs(actual, predicted, scale=scale, squared_scale=scale, read=read)
    candidates = [metric, *(each for each in metrics.REGISTRY.values() if not each.of_quantiles)]
    partitions = [Partition(len(sizes), rows=Subset(sizes == size)) for size in np.unique(sizes)]
    scores = [Scorer(pairs, partition).score(candidates) for partition in partitions]
    values = {each: [of_slice[each.name].values[0] for of_slice in scores] for each in candidates}
    return next((each for each in candidates[1:] if np.allclose(values[each], values[metric], 1e-7, 0)), None)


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
    if name == "-":
        return _checked(low - last_high, high - last_low)
    if name == "*":
        ends = [x * y if x and y else 0.0 for x in parts[0] for y in parts[1]]
        return _checked(min(ends), max(ends))
    is_even_power = name == "^" and last_low == last_high and last_low % 2 == 0
    keeps_sign = low >= 0 and (name in ("^", "log1p", "expm1") or (name == "/" and last_low >= 0))
    return _POSITIVE if name in ("abs", "sqrt", "exp") or is_even_power or keeps_sign else _ANY


def _checked(low: float, high: float) -> Range:
    """Overflow can make an end NaN, or put both at one infinity."""
    return (low, high) if low <= high and low < math.inf and high > -math.inf else _ANY
