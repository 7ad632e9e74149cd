"""Runs a parsed `where` on columns of pairs."""

import operator
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from evalbook.errors import Invalid, quoted
from evalbook.expressions import functions, literals
from evalbook.expressions.tree import ORDERINGS, Column, Condition, Constant, Expression, Junction, Value
from evalbook.formats import kinds
from evalbook.metrics.pairs import Feature
from evalbook.out_of_core.chunked import Floats


def passing(tree: Expression, column: Callable[[str], pl.Series]) -> pl.Series:
    """Whether each row passes the filter. `column` fetches a column by its name."""
    if isinstance(tree, Condition):
        return _tested(tree, column(tree.field)).fill_null(False)
    if isinstance(tree, Junction):
        join = operator.and_ if tree.kind == "and" else operator.or_
        return reduce(join, (passing(part, column) for part in tree.parts))
    with np.errstate(all="ignore"):
        return pl.Series(np.atleast_1d(_computed(tree, column) == 1))


def _computed(node: Expression, column: Callable[[str], pl.Series]) -> Any:
    if isinstance(node, Constant):
        return np.float64(node.value)
    if isinstance(node, Column | Condition):
        return numbers(node, column(node.field))
    function = functions.ALL[node.kind if isinstance(node, Junction) else node.function]
    return function.compute(*(_computed(part, column) for part in node.parts))


def numbers(feature: Feature, column: pl.Series) -> Floats:
    """A column, or a test of it as 0 and 1. A missing value is NaN."""
    if isinstance(feature, Condition):
        column = _tested(feature, column)
    elif not (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null)):
        raise Invalid(
            "invalid_where",
            f"{quoted(feature.field)} holds no numbers. Compare it with a value in single quotes, as in"
            f" {literals.write_field(feature.field)} = 'a'.",
        )
    return column.cast(pl.Float64).to_numpy()


def _tested(condition: Condition, column: pl.Series) -> pl.Series:
    passed = _test(condition, column)
    return ~passed if condition.negated else passed


def _test(condition: Condition, column: pl.Series) -> pl.Series:
    kind = "float" if column.dtype.is_float() else kinds.kind_of(column)
    if condition.test == "null":
        return column.is_null()
    if kind == "empty":
        return column.cast(pl.Boolean)
    if condition.test in ("like", "ilike"):
        if kind != "text":
            raise literals.mismatch(condition.field, "no text", condition.values[0])
        return column.str.contains(_regex(str(condition.values[0]), condition.test == "ilike"))
    values = [_literal(condition.field, kind, value) for value in condition.values]
    if kind in kinds.MOMENTS:
        column = column.dt.epoch("us")
    elif kind == "int" and any(isinstance(value, float) or abs(value) >= 2**63 for value in values):
        column, values = column.cast(pl.Float64), [float(value) for value in values]
    elif column.dtype == pl.Float32:
        values = pl.Series(values).cast(pl.Float32).to_list()
    if condition.test == "in":
        return column.is_in(pl.Series(values, dtype=column.dtype, strict=False).implode())
    passed: pl.Series = ORDERINGS[condition.test](column, values[0])
    return passed


def _literal(field: str, kind: str, value: Value) -> Any:
    if kind == "text" and type(value) is int and abs(value) >= 2**63:
        return str(value)  # A column with such ids is kept as text.
    if kind in kinds.MOMENTS:
        return literals.read_time(field, value)
    if kind == "text":
        fits, holds = type(value) is str, "text, which takes single quotes"
    elif kind == "bool":
        fits, holds = type(value) is bool, "true and false"
    else:
        fits, holds = type(value) in (int, float), "numbers"
    if not fits:
        raise literals.mismatch(field, holds, value)
    return float(value) if kind == "float" else value


def _regex(pattern: str, any_case: bool) -> str:
    """As in SQL: % is any text, _ one character, and a backslash makes either literal."""

    def translate(match: re.Match[str]) -> str:
        if match[0] == "%":
            return ".*"
        if match[0] == "_":
            return "."
        letter = match[0][-1]
        if any_case and letter.isascii() and letter.isalpha():
            return f"[{letter.lower()}{letter.upper()}]"
        return f"\\x{{{ord(letter):x}}}"

    return "(?s)^" + re.sub(r"\\.|.", translate, pattern, flags=re.DOTALL) + "$"
