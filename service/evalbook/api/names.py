"""Names that come in a route's path."""

from functools import cache

from marshmallow import Schema

from evalbook.api import parsing
from evalbook.api.schemas import fields


def checked_name(parameter: str, name: str) -> str:
    return str(parsing.load(_schema(parameter), {parameter: name}, "parameter")[parameter])


@cache
def _schema(parameter: str) -> Schema:
    return Schema.from_dict({parameter: fields.name()})()
