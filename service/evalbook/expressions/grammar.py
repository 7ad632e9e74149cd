"""Reads the text of `where`, of formulas and of `sort`."""

import re
from functools import cache
from typing import Any

from evalbook.errors import Invalid, quoted
from evalbook.expressions import functions
from evalbook.expressions.builder import QUOTED, Builder, Mistake, field_name
from evalbook.expressions.tree import (
    ORDERINGS,
    Call,
    Column,
    Condition,
    Constant,
    Expression,
    Junction,
    nodes,
)
from evalbook.protocol import limits

__all__ = ["field_name", "parse", "parse_formula", "parse_sort"]

_GRAMMAR = r"""
?either: both (_OR both)*
?both: term (_AND term)*
?term: _NOT term -> negation
     | sum
     | sum OPERATOR sum -> comparison
     | sum [NOT] _IN "(" value ("," value)* ")" -> membership
     | sum [NOT] LIKE STRING -> pattern
     | sum _IS [NOT] _NULL -> absence
?sum: product | sum SIGN product -> arithmetic
?product: signed | product TIMES signed -> arithmetic
?signed: power | SIGN signed -> sign
?power: atom | atom POWER signed -> arithmetic
?atom: "(" either ")"
     | FIELD -> column
     | FIELD "(" either ("," either)* ")" -> call
     | (NUMBER | TEXT | DATE) -> constant
value: [SIGN] NUMBER | STRING | DATE | BOOLEAN
SIGN: /[+-]/
TIMES: /[*\/]/
POWER: "^"
TEXT: /'([^']|'')*'/ | /""(?!")/
_OR.2: /or\b/i
_AND.2: /and\b/i
_NOT.2: /not\b(?![.])/i
NOT.2: /not\b/i
_IN.2: /in\b/i
_IS.2: /is\b/i
_NULL.2: /null\b/i
LIKE.2: /i?like\b/i
BOOLEAN: /(true|false)\b/i
OPERATOR: /<=|>=|!=|<>|==|=|<|>/
FIELD: /([^\W\d]\w*|`([^`]|``)+`|"([^"]|"")+")(\.(\w+|`([^`]|``)+`|"([^"]|"")+"))*/
DATE.2: /\d{4}-\d\d-\d\d(T[\d:.]+(Z|[+-]\d\d:\d\d)?)?/
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
STRING: /'([^']|'')*'/ | /"([^"]|"")*"/
%ignore /\s+/
"""


_HINTS = {
    "`where`": (
        "Write tests such as rmse < 5, name = 'ridge', params.depth in (3, 9) or step is null, joined by and,"
        " or, not. Text takes single quotes, and a field with spaces takes backticks."
    ),
    "The formula": (
        "Write one such as mean(if(error < 0, -3 * error, error)), with + - * / and ^ for a power. A"
        " column with spaces takes backticks."
    ),
}


def parse(text: str) -> Expression:
    """A `where`."""
    tree = _parse(text, "`where`", "invalid_where")
    tests = [node for node in nodes(tree) if isinstance(node, Condition)]
    limits.WHERE_TESTS.enforce(len(tests), "tests in `where`", "Use `in (...)`.")
    if not _is_test(tree) or any(
        isinstance(n, Call) and n.function in functions.AGGREGATES for n in nodes(tree)
    ):
        raise Invalid("invalid_where", f"`where` must be a test of each run or row. {_HINTS['`where`']}")
    return tree


def parse_formula(text: str) -> Expression:
    tree = _parse(text, "The formula", "invalid_formula")
    parts = sum(not isinstance(node, Column | Constant) for node in nodes(tree))
    limits.FORMULA_PARTS.enforce(parts, "operators and functions", "Simplify the formula.")
    return tree


def _parse(text: str, what: str, code: str) -> Expression:
    from lark import UnexpectedInput, UnexpectedToken

    limits.WHERE_CHARS.enforce(len(text), f"characters in {what.lower()}", "Shorten it.")
    if "\0" in text:
        raise Invalid(code, f"{what} holds a NUL character. Remove it.")
    _check_nesting(text, what.lower())
    try:
        return _checked(_parser().parse(text))
    except Mistake as mistake:
        raise Invalid(code, f"{what} has a mistake at character {mistake.at}: {mistake.what}") from None
    except UnexpectedInput as error:
        at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        position = error.pos_in_stream or 0
        if at_end:
            place = f"ends too early, at character {len(text)}"
        else:
            place = f"cannot be read from character {position + 1}, {quoted(text[position:])}"
        raise Invalid(code, f"{what} {place}. {_HINTS[what]}") from None


def _checked(tree: Expression) -> Expression:
    calls = sum(isinstance(node, Call) for node in nodes(tree))
    limits.FORMULA_PARTS.enforce(calls, "operators and functions", "Simplify it.")
    for node in nodes(tree):
        if isinstance(node, Constant) and isinstance(node.value, str):
            raise Mistake(node.at, "text and dates can only be compared with a column, as in city = 'Oslo'.")
    return tree


def _is_test(tree: Expression) -> bool:
    if isinstance(tree, Junction):
        return all(map(_is_test, tree.parts))
    if isinstance(tree, Call):
        return _is_test(tree.parts[0]) if tree.function == "not" else tree.function in (*ORDERINGS, "=", "!=")
    return isinstance(tree, Condition)


def parse_sort(text: str) -> list[tuple[str, bool]]:
    """Fields set off by commas, and whether each is descending: `-r2,name`."""
    entries = [entry.strip() for entry in re.findall(rf"(?:{QUOTED.pattern}|[^,])+", text)]
    limits.SORT_FIELDS.enforce(len(entries), "fields in `sort`", "Use fewer.")
    if not entries or not all(entry.strip("+-") for entry in entries):
        raise Invalid("invalid_sort", "`sort` names no field. Write it as -r2, or name,-version.")
    fields = []
    for entry in entries:
        name = field_name(entry.removeprefix("-").removeprefix("+"))
        fields.append((name, entry.startswith("-")))
    return fields


def _check_nesting(text: str, what: str) -> None:
    depth = 0
    for bracket in re.findall(r"[()]", QUOTED.sub("", text)):
        depth += 1 if bracket == "(" else -1
        limits.NESTING.enforce(depth, f"levels of brackets in {what}", "Flatten it.")


@cache
def _parser() -> Any:
    from lark import Lark

    return Lark(_GRAMMAR, start="either", parser="lalr", transformer=Builder())
