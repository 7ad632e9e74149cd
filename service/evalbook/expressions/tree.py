"""The tree that a `where` is parsed into: conditions, joined by `and` and `or`."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

Value = bool | int | float | str

ORDERINGS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class Condition:
    """One test of one field, such as rmse < 5.

    As in SQL, a missing value fails every test other than `null`, and fails its negation too.
    """

    field: str
    test: str  # A key of ORDERINGS, or "in", "like", "ilike" or "null".
    values: tuple[Value, ...] = ()
    negated: bool = False


@dataclass(frozen=True)
class Junction:
    """Tests that are joined by `and` or by `or`."""

    kind: Literal["and", "or"]
    parts: tuple["Condition | Junction", ...]


Filter = Condition | Junction


def conditions(tree: Filter) -> list[Condition]:
    if isinstance(tree, Condition):
        return [tree]
    return [condition for part in tree.parts for condition in conditions(part)]


def negate(tree: Filter) -> Filter:
    """The opposite filter. The negation moves down to the conditions, so the tree needs no `not`."""
    if isinstance(tree, Condition):
        return replace(tree, negated=not tree.negated)
    return Junction("or" if tree.kind == "and" else "and", tuple(map(negate, tree.parts)))
