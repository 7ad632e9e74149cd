"""Reads the text of `where` and of `sort`."""

import math
import re
from functools import cache
from typing import Any

from evalbook.errors import Invalid, quoted
from evalbook.expressions.tree import ORDERINGS, Condition, Filter, Junction, Value, conditions, negate
from evalbook.protocol import limits

_GRAMMAR = r"""
?either: both (_OR both)*
?both: term (_AND term)*
?term: _NOT term -> negation
     | "(" either ")"
     | field OPERATOR value -> comparison
     | field [NOT] _IN "(" value ("," value)* ")" -> membership
     | field [NOT] LIKE STRING -> pattern
     | field _IS [NOT] _NULL -> absence
field: FIELD
value: NUMBER | STRING | DATE | BOOLEAN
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
NUMBER: /[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
STRING: /'([^']|'')*'/ | /"([^"]|"")*"/
%ignore /\s+/
"""
_QUOTED = re.compile(r"""`(?:[^`]|``)+`|"(?:[^"]|"")*"|'(?:[^']|'')*'""")


def parse(text: str) -> Filter:
    from lark import UnexpectedInput, UnexpectedToken

    limits.WHERE_CHARS.enforce(len(text), "characters in `where`", "Shorten it.")
    if "\0" in text:
        raise Invalid("invalid_where", "`where` holds a NUL character. Remove it.")
    _check_nesting(text)
    try:
        tree: Filter = _parser().parse(text)
    except UnexpectedInput as error:
        at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        position = error.pos_in_stream or 0
        if at_end:
            place = "ends too early"
        else:
            place = f"cannot be read from character {position + 1}, {quoted(text[position:])}"
        raise Invalid(
            "invalid_where",
            f"`where` {place}. Write tests such as rmse < 5, name = 'ridge', params.depth in (3, 9)"
            " or step is null, joined by and, or, not. Text takes single quotes, and a field with"
            " spaces takes backticks.",
        ) from None
    limits.WHERE_TESTS.enforce(len(conditions(tree)), "tests in `where`", "Use `in (...)`.")
    return tree


def parse_sort(text: str) -> list[tuple[str, bool]]:
    """SearchFields set off by commas, and whether each is descending: `-r2,name`."""
    entries = [entry.strip() for entry in re.findall(rf"(?:{_QUOTED.pattern}|[^,])+", text)]
    limits.SORT_FIELDS.enforce(len(entries), "fields in `sort`", "Use fewer.")
    if not entries or not all(entry.strip("+-") for entry in entries):
        raise Invalid("invalid_sort", "`sort` names no field. Write it as -r2, or name,-version.")
    fields = []
    for entry in entries:
        name = field_name(entry.removeprefix("-").removeprefix("+"))
        fields.append((name, entry.startswith("-")))
    return fields


def field_name(text: str) -> str:
    """A field with its quotes removed: params.`max depth` is params.max depth."""
    return _QUOTED.sub(lambda match: _unquote(match[0]), text)


def _check_nesting(text: str) -> None:
    depth = 0
    for bracket in re.findall(r"[()]", _QUOTED.sub("", text)):
        depth += 1 if bracket == "(" else -1
        limits.NESTING.enforce(depth, "levels of brackets in `where`", "Flatten it.")


def _unquote(text: str) -> str:
    return text[1:-1].replace(text[0] * 2, text[0])


def _literal(token: Any) -> Value:
    if token.type == "STRING":
        return _unquote(str(token))
    if token.type == "BOOLEAN":
        return str(token).lower() == "true"
    if token.type == "DATE":
        return str(token)
    if not math.isfinite(float(token)):
        raise Invalid("invalid_where", f"{quoted(token)} is too large. Use a smaller number.")
    return int(token) if token.lstrip("+-").isdigit() else float(token)


class _Builder:
    """Builds the tree while Lark parses. Lark calls the method that is named after each rule."""

    def either(self, parts: list[Filter]) -> Filter:
        return Junction("or", tuple(parts))

    def both(self, parts: list[Filter]) -> Filter:
        return Junction("and", tuple(parts))

    def negation(self, parts: list[Filter]) -> Filter:
        return negate(parts[0])

    def field(self, tokens: list[str]) -> str:
        return field_name(str(tokens[0]))

    def value(self, tokens: list[Any]) -> Value:
        return _literal(tokens[0])

    def comparison(self, parts: list[Any]) -> Filter:
        field, sign, value = parts
        if sign in ORDERINGS and isinstance(value, bool):
            raise Invalid(
                "invalid_where", f"True and false have no order. Test {quoted(field)} with = or !=."
            )
        if sign in ORDERINGS:
            return Condition(field, str(sign), (value,))
        return Condition(field, "in", (value,), negated=sign in ("!=", "<>"))

    def membership(self, parts: list[Any]) -> Filter:
        field, negated, *values = parts
        return Condition(field, "in", tuple(values), negated=bool(negated))

    def pattern(self, parts: list[Any]) -> Filter:
        field, negated, keyword, token = parts
        text = _unquote(str(token))
        final_backslashes = len(text) - len(text.rstrip("\\"))
        if final_backslashes % 2 == 1:
            raise Invalid("invalid_where", "A pattern ends in a lone backslash. Double it.")
        return Condition(field, keyword.lower(), (text,), negated=bool(negated))

    def absence(self, parts: list[Any]) -> Filter:
        field, negated = parts
        return Condition(field, "null", negated=bool(negated))


@cache
def _parser() -> Any:
    from lark import Lark

    return Lark(_GRAMMAR, start="either", parser="lalr", transformer=_Builder())
