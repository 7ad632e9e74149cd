"""Builds the tree from what the parser reads."""

import math
import re
from typing import Any

from evalbook.errors import nearest, quoted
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
)

QUOTED = re.compile(r"""`(?:[^`]|``)+`|"(?:[^"]|"")*"|'(?:[^']|'')*'""")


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
