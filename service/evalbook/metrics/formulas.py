"""Turns a user's formula into a Metric, which then works wherever a built-in one does."""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from evalbook.errors import Invalid, quoted
from evalbook.expressions import functions, grammar
from evalbook.expressions.tree import Call, Column, Condition, Constant, Expression, Junction, nodes
from evalbook.metrics import registry
from evalbook.metrics import terms as t
from evalbook.metrics.pairs import Feature
from evalbook.metrics.registry import Catalogue, Metric, Undefined
from evalbook.metrics.terms import Block, Term
from evalbook.out_of_core.chunked import Floats
from evalbook.protocol import limits

_ERROR, _ACTUAL = Column("error"), Column("actual")
# The built-in metrics compute these anyway, so a formula that has them shares that work.
_KNOWN: dict[Expression, Term] = {
    _ACTUAL: t.actual,
    _ERROR: t.error,
    Column("predicted"): t.predicted,
    Column("abs_error"): t.abs_error,
    Call("abs", (_ERROR,)): t.abs_error,
    Call("abs", (_ACTUAL,)): t.abs_actual,
    Call("^", (_ERROR, Constant(2))): t.squared_error,
}
Range = tuple[float, float]

_ANY, _POSITIVE, _SHARE = (-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0)
_TESTS = ("<", "<=", ">", ">=", "=", "!=", "not")


@lru_cache(maxsize=1024)
def names_in(formula: str) -> tuple[str, ...]:
    """The names outside any aggregate, where they mean metrics. Within one they mean columns."""

    def within(node: Expression) -> list[str]:
        if isinstance(node, Column | Condition):
            return [node.field]
        if isinstance(node, Constant) or _is_aggregate(node):
            return []
        return [name for part in node.parts for name in within(part)]

    return tuple(dict.fromkeys(within(grammar.parse_formula(formula))))


def define(
    name: str,
    formula: str,
    better: str = "lower",
    unit: str | None = None,
    known: Catalogue = registry.BUILT_IN,
) -> Metric:
    """`known` has the metrics that the formula may name."""
    return _define(
        name, formula, better, unit, tuple(known[each] for each in names_in(formula) if each in known)
    )


@lru_cache(maxsize=1024)
def _define(name: str, formula: str, better: Any, unit: str | None, uses: tuple[Metric, ...]) -> Metric:
    if registry.is_built_in(name):
        raise Invalid("invalid_metric", f"{quoted(name)} is a built-in metric. Choose another name.")
    tree = grammar.parse_formula(formula)
    limits.OWN_AGGREGATES.enforce(
        sum(len(each.terms) for each in uses),
        "means, medians and percentiles in the metrics that a formula names",
        "Name fewer.",
    )
    parts = _Parts(uses)
    compute = parts.of_whole(tree)
    if not parts.terms:
        raise _fault(
            tree, "takes no mean, median or percentile of the rows. Write one, as in mean(abs_error)"
        )
    shape: dict[str, Any] = {"terms": tuple(parts.terms), "percentiles": tuple(parts.percentiles)}
    if isinstance(tree, Column):
        shape = {key: getattr(uses[0], key) for key in ("terms", "combine", "quantile", "percentiles")}
    elif not _is_aggregate(tree):
        shape["combine"] = lambda *means: compute(parts.with_metrics(means))
    elif parts.percentiles:
        ((term, level),) = parts.percentiles
        shape = {"terms": (term,), "quantile": level}
    metric = Metric(
        name,
        name,
        formula,
        **shape,
        better=better,
        bounds=(None, None),
        undefined_if=tuple(dict.fromkeys(parts.undefined_if)),
        features=tuple(dict.fromkeys(parts.features)),
        uses=uses,
        of_quantiles=any(each.of_quantiles for each in uses),
        mergeable=all(each.mergeable for each in uses),
        otherwise=" or ".join(dict.fromkeys(parts.faults)) or None,
        stored=True,
        own=True,
        own_unit=unit,
    )
    return bounded(metric, tree)


def _is_aggregate(node: Expression) -> bool:
    return isinstance(node, Call) and node.function in functions.AGGREGATES


def _fault(node: Expression, what: str) -> Invalid:
    place = (
        f"At character {node.at}, the formula"
        if isinstance(node, Call | Column | Constant)
        else "The formula"
    )
    return Invalid("invalid_formula", f"{place} {what}.")


def _as_call(node: Expression, numbers: Container[Expression] = _KNOWN) -> Expression:
    """Junctions, and tests of one of the `numbers` against a constant, are computed like other arithmetic."""
    if isinstance(node, Junction):
        return Call(node.kind, node.parts)
    is_of_pair = isinstance(node, Condition) and Column(node.field) in numbers
    if not (isinstance(node, Condition) and is_of_pair and [*map(type, node.values)] in ([int], [float])):
        return node
    test = Call("=" if node.test == "in" else node.test, (Column(node.field), Constant(node.values[0])))
    return Call("not", (test,)) if node.negated else test


class _Parts:
    """Gathers the terms that a formula averages, the columns that it reads, and why it can be undefined."""

    def __init__(self, uses: Sequence[Metric]) -> None:
        self.terms: list[Term] = []
        self.percentiles: list[tuple[Term, float]] = []
        self.features: list[Feature] = []
        self.undefined_if: list[Undefined] = []
        self.faults: list[str] = []  # Of the arithmetic on the means.
        self._places: dict[Expression, int] = {}
        self._of_row = cache(self._new_term)
        self._metrics = {Column(each.name): self._include(each) for each in uses}

    def _include(self, metric: Metric) -> Callable[[Sequence[Any]], Any]:
        """Takes on a metric's terms, and gives its value from the means of all."""
        start, stop = len(self.terms), len(self.terms) + len(metric.terms)
        if metric.quantile:
            self.terms.append(t.as_mean(metric.terms[0], metric.quantile))
            self.percentiles.append((metric.terms[0], metric.quantile))
        else:
            self.terms += metric.terms
            self.percentiles += metric.percentiles
        self.features += metric.features
        self.undefined_if += metric.undefined_if
        self.faults += [f"{metric.name} is undefined"] if metric.otherwise else []

        def value(means: Sequence[Any]) -> Any:
            found = metric.combine(*means[start:stop]) if metric.combine else means[start]
            return found + 0 * found  # An infinite value is undefined, and must stay so in max(r2, 0).

        return value

    def with_metrics(self, means: Sequence[Any]) -> list[Any]:
        """The means, and then the value of each metric, so that one that is named often is computed once."""
        return [*means, *(value(means) for value in self._metrics.values())]

    def of_whole(self, node: Expression) -> Callable[[Sequence[Any]], Any]:
        """The node's value, given what `with_metrics` gives."""
        node = _as_call(node, self._metrics)
        if isinstance(node, Constant):
            value = np.float64(node.value)
            return lambda means: value
        if isinstance(node, Column) and node in self._metrics:
            from_end = [*self._metrics].index(node) - len(self._metrics)
            return lambda means: means[from_end]
        if isinstance(node, Condition) and Column(node.field) in self._metrics:
            raise _fault(
                node, f"must compare the metric {node.field} with one number, as in {node.field} < 1"
            )
        if isinstance(node, Column | Condition):
            raise _fault(
                node,
                f"uses {quoted(node.field)} of one row, or a metric that is not defined. Put a column within"
                " mean, median or percentile",
            )
        assert isinstance(node, Call)
        if _is_aggregate(node):
            if node not in self._places:
                self._places[node] = len(self.terms)
                self.terms.append(self._averaged(node))
            place = self._places[node]
            return lambda means: means[place]
        function, parts = functions.ALL[node.function], [*map(self.of_whole, node.parts)]
        if function.fault:
            self.faults.append(function.fault)
        return lambda means: function.compute(*(part(means) for part in parts))

    def _averaged(self, call: Call) -> Term:
        """A term whose mean is the aggregate."""
        inner = call.parts[0]
        term = self._as_column(inner)
        self.undefined_if += [
            condition for node in nodes(inner) if (condition := self._undefined_at(_as_call(node), term))
        ]
        if call.function == "mean":
            return term
        level = call.parts[-1] if call.function == "percentile" else Constant(0.5)
        if not (isinstance(level, Constant) and 0 < float(level.value) <= 1):
            raise _fault(call, "needs a level above 0 and at most 1, as in percentile(abs_error, 0.9)")
        self.percentiles.append((term, float(level.value)))
        return t.as_mean(term, float(level.value))

    def _as_column(self, node: Expression) -> Term:
        term = self._of_row(node)
        if any(isinstance(each, Column | Condition) for each in nodes(node)):
            return term
        return lambda block: np.full(len(block(t.actual)), block(term))

    def _new_term(self, node: Expression) -> Term:
        node = _as_call(node)
        if node in _KNOWN:
            return _KNOWN[node]
        if isinstance(node, Constant):
            value = np.float64(node.value)
            return lambda block: value
        if isinstance(node, Column | Condition):
            feature = node
            self.features.append(feature)
            return lambda block: block.take(block.pairs.feature(feature))
        assert isinstance(node, Call)
        if _is_aggregate(node):
            raise _fault(
                node, f"has {node.function} within another. Combine them outside, as in mean(a) - mean(b)"
            )
        compute, parts = functions.ALL[node.function].compute, [*map(self._of_row, node.parts)]
        return lambda block: compute(*map(block, parts))

    def _undefined_at(self, node: Expression, whole: Term) -> Undefined | None:
        """The rows on which this node is what makes the whole term undefined."""
        parts: list[Term] = []
        if node in self.features and isinstance(node, Column | Condition):
            reason = f"a value of {quoted(node.field)} is missing"
        elif isinstance(node, Call) and (fault := functions.ALL[node.function].fault):
            reason, parts = f"on some row {fault}", [*map(self._of_row, node.parts)]
        else:
            return None
        own = self._of_row(node)

        def flag(block: Block) -> Floats:
            starts_here = np.isnan(block(own)) & np.isnan(block(whole))
            for part in parts:
                starts_here &= ~np.isnan(block(part))
            return np.asarray(starts_here, dtype=np.float64)

        return Undefined(reason, flag)


def bounded(metric: Metric, tree: Expression) -> Metric:
    low, high = _range(tree, {each.name: each for each in metric.uses})
    if low == high:
        return metric
    return replace(metric, bounds=(low if low > -math.inf else None, high if high < math.inf else None))


def _range(node: Expression, metrics: Mapping[str, Metric]) -> Range:
    if isinstance(node, Constant):
        return float(node.value), float(node.value)
    if isinstance(node, Column) and node.field in metrics:
        low, high = metrics[node.field].bounds
        return -math.inf if low is None else low, math.inf if high is None else high
    if isinstance(node, Column):
        return _POSITIVE if node.field == "abs_error" else _ANY
    if isinstance(node, Condition | Junction) or node.function in _TESTS:
        return _SHARE
    return _of_call(node, [_range(part, {} if _is_aggregate(node) else metrics) for part in node.parts])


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
    if name == "*" and call.parts[0] == call.parts[1]:
        return _POSITIVE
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
