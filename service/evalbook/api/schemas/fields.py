"""The marshmallow field of each declared parameter, and the fields and validators that marshmallow lacks."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

from marshmallow import ValidationError, fields, validate

from evalbook import times
from evalbook.formats.records import json_or_text
from evalbook.formats.sheet import header_line
from evalbook.pair_queries import clocks
from evalbook.protocol import labels, limits
from evalbook.protocol.limits import Limit
from evalbook.protocol.parameters import Parameter, Parameters
from evalbook.protocol.values import is_level


def of_each(parameters: Parameters, **options: Any) -> dict[str, Any]:
    """The fields that load and document these parameters, by name."""
    return {parameter.name: _field(parameter, **options) for parameter in parameters}


def _field(parameter: Parameter, **options: Any) -> fields.Field[Any]:
    options |= {"required": parameter.required, "metadata": described(parameter.help)}
    if parameter.default is not None:
        options["load_default"] = parameter.default
    least = parameter.least
    in_range = None if least is None else validate.Range(least, parameter.most)
    match parameter.type, parameter.limit:
        case "text", Limit() as limit:
            return fields.String(validate=_text_checks(limit), **options)
        case "choice", _:
            return fields.String(validate=validate.OneOf(parameter.choices), **options)
        case "whole", Limit() as limit:
            return Whole(validate=Largest(limit, parameter.unit, least), **options)
        case "whole", None:
            return Whole(validate=in_range, **options)
        case "number", _:
            return fields.Float(validate=in_range, **options)
        case "flag", _:
            return fields.Boolean(**options)
        case "zone", _:
            return fields.String(validate=[validate.Length(1, 64), _check_zone], **options)
        case "cursor", _:
            return fields.String(**options)
        case "header", _:
            return HeaderLine(**options)
        case "fields" | "columns" | "names", Limit() as limit:
            items = {"fields": text(limits.REFERENCE_CHARS), "columns": text(), "names": name()}
            return OneOrMore(items[parameter.type], validate=Longest(limit, parameter.unit), **options)
        case "key", Limit() as limit:
            return GroupingKey(limit, parameter.unit, **options)
    raise ValueError(f"The parameter {parameter.name} needs a limit.")


def _check_zone(name: str) -> None:
    if not clocks.is_zone(name):
        raise ValidationError(
            "Not a time zone. Give a name such as Europe/Berlin, or an offset such as +05:30."
        )


def _validate(check: Callable[[Any], None], value: Any) -> None:
    """Runs a check that the client shares, and reports its failure as marshmallow expects."""
    try:
        check(value)
    except ValueError as error:
        raise ValidationError(str(error)) from None


class Longest(validate.Length):
    """Holds a length to a limit, which the error names and the OpenAPI document shows."""

    def __init__(self, limit: Limit, what: str, least: int | None = None) -> None:
        super().__init__(min=least, max=limit.most)
        self._limit, self._what = limit, what

    def __call__(self, value: Any) -> Any:
        self._limit.enforce(len(value), self._what, "Use fewer.")
        return super().__call__(value)


class Largest(validate.Range):
    """Holds a number to a limit, which the error names and the OpenAPI document shows."""

    def __init__(self, limit: Limit, what: str, least: float | None) -> None:
        super().__init__(min=least, max=limit.most)
        self._limit, self._what = limit, what

    def __call__(self, value: Any) -> Any:
        self._limit.enforce(value, self._what, "Ask for fewer.")
        return super().__call__(value)


def text(limit: Limit = limits.NAME_CHARS, about: str | None = None, **options: Any) -> fields.String:
    return fields.String(validate=_text_checks(limit), metadata=described(about), **options)


def _text_checks(limit: Limit) -> list[Any]:
    # A pattern in place of labels.check_text, so that the OpenAPI document shows it.
    no_nul = validate.Regexp(r"^[^\x00]*$", error="Must not hold a NUL character.")
    return [Longest(limit, "characters"), no_nul]


def name(limit: Limit = limits.NAME_CHARS, about: str | None = None, **options: Any) -> fields.String:
    printable = partial(_validate, labels.check_name)
    checks: list[Any] = [Longest(limit, "characters in a name", 1), printable]
    return fields.String(validate=checks, metadata=described(about), **options)


def choice(*choices: str, about: str | None = None, **options: Any) -> fields.String:
    return fields.String(validate=validate.OneOf(choices), metadata=described(about), **options)


def described(about: str | None) -> dict[str, Any]:
    return {"description": about} if about else {}


class Whole(fields.Integer):
    """An integer that fits the database. It refuses 1.5, and takes text for the sake of query strings."""

    def _deserialize(self, value: Any, *args: Any, **options: Any) -> int:
        number = super()._deserialize(value, *args, **options)
        _validate(labels.check_whole, value if isinstance(value, float) else number)
        return number


class Moment(fields.DateTime):
    def _deserialize(self, value: Any, *_: Any, **__: Any) -> datetime:
        try:
            return times.in_utc(value)
        except (TypeError, ValueError, OverflowError):
            raise ValidationError("Must be a time such as 2026-01-31T12:00:00Z.") from None


class HeaderLine(fields.String):
    def _deserialize(self, value: Any, *_: Any, **__: Any) -> Any:
        try:
            return header_line(str(value))
        except ValueError as error:
            raise ValidationError(str(error)) from None


class Bulk(fields.Field[Any]):
    """Pairs. They are checked a column at a time later, which is fifteen times as fast as by value."""

    def __init__(self, types: tuple[type, ...], schema: dict[str, Any]) -> None:
        super().__init__(metadata=schema)
        self._types = types

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> Any:
        if not isinstance(value, self._types):
            raise ValidationError(
                "Must be an array or an object." if dict in self._types else "Must be an array."
            )
        return value


class OneOrMore(fields.List[str]):
    """A list of names, or one name for a list of one."""

    def _deserialize(self, value: Any, *args: Any, **options: Any) -> Any:
        return super()._deserialize([value] if isinstance(value, str) else value, *args, **options)


class GroupingKey(OneOrMore):
    """Columns to group rows by. One loads as text and several as a tuple, which is how replies show them."""

    def __init__(self, limit: Limit, what: str, **options: Any) -> None:
        super().__init__(text(limits.REFERENCE_CHARS), **options)
        self._limit, self._what = limit, what

    def _deserialize(self, value: Any, *args: Any, **options: Any) -> Any:
        names = tuple(filter(None, super()._deserialize(value, *args, **options)))
        self._limit.enforce(len(names), self._what, "Use fewer.")
        return names[0] if len(names) == 1 else names or None


class Labels(fields.Field[dict[str, Any]]):
    """Tags or params: an object, which a query string gives as JSON text."""

    def __init__(self, *, text_only: bool, about: str, in_query: bool = False) -> None:
        values = {"type": ["string", "null"]} if text_only else {}
        schema = {"type": "string"} if in_query else {"type": "object", "additionalProperties": values}
        super().__init__(allow_none=not in_query, metadata={**schema, "description": about})
        self._text_only, self._in_query = text_only, in_query

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> dict[str, Any]:
        value = json_or_text(value) if self._in_query else value
        if not isinstance(value, dict):
            raise ValidationError('Must be a JSON object, such as {"depth": "3"}.')
        if self._text_only and not all(each is None or isinstance(each, str) for each in value.values()):
            raise ValidationError("Values must be text. Numbers belong in `params`.")
        return checked_labels(value)


def checked_labels(value: dict[str, Any]) -> dict[str, Any]:
    _validate(labels.check_nested, value)
    return dict(labels.exact(value))


def level(value: str) -> None:
    if not is_level(value):
        raise ValidationError("A quantile's level must be between 0 and 1, such as 0.9.")
