"""Reads the text of `where`, of formulas and of `sort`."""

import math
import re
from functools import cache
from typing import Any

from evalbook.errors import Invalid, nearest, quoted
from evalbook.expressions import functions
from evalbook.expressions.tree import (
    ORDERINGS,
    Call,
    Column,
    Condition,
    Constant,
    Expression,
    Junction,
    Value,
    negate,
    nodes,
)
from evalbook.protocol import limits

QUOTED = re.compile(r"""`(?:[^`]|``)+`|"(?:[^"]|"")*"|'(?:[^']|'')*'""")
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


class Mistake(Exception):
    """What is wrong at a character of the text, which counts from 1."""

    def __init__(self, at: int, what: str) -> None:
        self.at, self.what = at, what


def field_name(text: str) -> str:
    """A field with its quotes removed: params.`max depth` is params.max depth."""
    return QUOTED.sub(lambda match: _unquote(match[0]), text)


def _unquote(text: str) -> str:
    return text[1:-1].replace(text[0] * 2, text[0])


def _literal(token: Any) -> Value:
    if token.type in ("STRING", "TEXT"):
        return _unquote(str(token))
    if token.type == "BOOLEAN":
        return str(token).lower() == "true"
    if token.type == "DATE":
        return str(token)
    if not math.isfinite(float(token)):
        raise Mistake(token.start_pos + 1, f"{quoted(token)} is too large. Use a smaller number.")
    return int(token) if token.isdigit() else float(token)


def _as_value(node: Expression) -> Value | None:
    """To the right of a comparison, double quotes hold text, and true and false are no columns."""
    if isinstance(node, Column) and node.written.lower() in ("true", "false"):
        return node.written.lower() == "true"
    if isinstance(node, Column) and node.written.startswith('"') and QUOTED.fullmatch(node.written):
        return node.field
    return node.value if isinstance(node, Constant) else None


def _tested(node: Expression) -> str:
    if not isinstance(node, Column):
        raise Mistake(getattr(node, "at", 1), "`in`, `like` and `is null` test a column, and no arithmetic.")
    return node.field


class Builder:
    """Builds the tree while Lark parses. Lark calls the method that is named after each rule."""

    def either(self, parts: list[Expression]) -> Expression:
        return Junction("or", tuple(parts))

    def both(self, parts: list[Expression]) -> Expression:
        return Junction("and", tuple(parts))

    def negation(self, parts: list[Expression]) -> Expression:
        return negate(parts[0])

    def column(self, tokens: list[Any]) -> Expression:
        (token,) = tokens
        return Column(field_name(str(token)), token.start_pos + 1, str(token))

    def constant(self, tokens: list[Any]) -> Expression:
        return Constant(_literal(tokens[0]), tokens[0].start_pos + 1)

    def value(self, tokens: list[Any]) -> Value:
        value = _literal(tokens[-1])
        return -value if len(tokens) == 2 and tokens[0] == "-" and not isinstance(value, str) else value

    def sign(self, parts: list[Any]) -> Expression:
        sign, operand = parts
        factor, at = -1 if sign == "-" else 1, sign.start_pos + 1
        if isinstance(operand, Constant) and not isinstance(operand.value, str):
            return Constant(factor * operand.value, at)
        return Call("*", (Constant(factor, at), operand), at)

    def arithmetic(self, parts: list[Any]) -> Expression:
        left, sign, right = parts
        return Call(str(sign), (left, right), sign.start_pos + 1)

    def call(self, parts: list[Any]) -> Expression:
        token, *arguments = parts
        name, at = token.lower(), token.start_pos + 1
        counts = {name: each.counts for name, each in functions.NAMED.items()} | functions.AGGREGATES
        if name not in counts:
            close = nearest(name, counts)
            fix = f"Did you mean {close}?" if close else f"There are {', '.join(counts)}."
            raise Mistake(at, f"there is no function {quoted(str(token))}. {fix}")
        if len(arguments) not in counts[name]:
            wanted = f"{counts[name].start}{' or more' if len(counts[name]) > 1 else ''}"
            fix = " For the largest of all rows, write percentile(abs_error, 1)." if name == "max" else ""
            raise Mistake(at, f"{name} takes {wanted} in its brackets, and has {len(arguments)}.{fix}")
        return Call(name, tuple(arguments), at)

    def comparison(self, parts: list[Any]) -> Expression:
        left, token, right = parts
        sign, at = {"==": "=", "<>": "!="}.get(token, str(token)), token.start_pos + 1
        value = _as_value(right)
        if not isinstance(left, Column) or value is None:
            return Call(sign, (left, right), at)
        if sign in ORDERINGS and isinstance(value, bool):
            raise Mistake(at, f"true and false have no order. Test {quoted(left.field)} with = or !=.")
        if sign in ORDERINGS:
            return Condition(left.field, sign, (value,))
        return Condition(left.field, "in", (value,), negated=sign == "!=")

    def membership(self, parts: list[Any]) -> Expression:
        column, negated, *values = parts
        return Condition(_tested(column), "in", tuple(values), negated=bool(negated))

    def pattern(self, parts: list[Any]) -> Expression:
        column, negated, keyword, token = parts
        text = _unquote(str(token))
        final_backslashes = len(text) - len(text.rstrip("\\"))
        if final_backslashes % 2 == 1:
            raise Mistake(token.start_pos + 1, "a pattern ends in a lone backslash. Double it.")
        return Condition(_tested(column), keyword.lower(), (text,), negated=bool(negated))

    def absence(self, parts: list[Any]) -> Expression:
        column, negated = parts
        return Condition(_tested(column), "null", negated=bool(negated))


def parse(text: str) -> Expression:
    """The tree of a `where`."""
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
