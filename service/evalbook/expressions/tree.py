"""The tree that a `where` or a formula is parsed into."""

import dataclasses
import operator
from collections.abc import Callable, Iterator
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
    parts: tuple["Expression", ...]


@dataclass(frozen=True)
class Constant:
    """A number, a text or a date that is written out."""

    value: Value
    at: int = dataclasses.field(default=0, compare=False)  # Where it starts in the text, from 1.


@dataclass(frozen=True)
class Column:
    """A field whose values take part in arithmetic."""

    field: str
    at: int = dataclasses.field(default=0, compare=False)
    written: str = dataclasses.field(default="", compare=False)


@dataclass(frozen=True)
class Call:
    """An operator or a function, by its name in `functions`."""

    function: str
    parts: tuple["Expression", ...]
    at: int = dataclasses.field(default=0, compare=False)


Expression = Condition | Junction | Constant | Column | Call


def nodes(tree: Expression) -> Iterator[Expression]:
    """Every node of the tree. It does not recurse, since the tree's size may not have been checked yet."""
    waiting = [tree]
    while waiting:
        yield (node := waiting.pop())
        if isinstance(node, Junction | Call):
            waiting += reversed(node.parts)


def fields_of(tree: Expression) -> set[str]:
    return {node.field for node in nodes(tree) if isinstance(node, Condition | Column)}


def negate(tree: Expression) -> Expression:
    """The opposite filter. The negation moves down to the conditions, so that SQL can use an index."""
    if isinstance(tree, Condition):
        return replace(tree, negated=not tree.negated)
    if isinstance(tree, Junction):
        return Junction("or" if tree.kind == "and" else "and", tuple(map(negate, tree.parts)))
    return Call("not", (tree,), tree.at)
