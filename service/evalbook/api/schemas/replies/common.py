"""What the schemas of replies share."""

from typing import Any, ClassVar

from marshmallow import Schema, fields, post_dump

from evalbook.times import timestamp


class Timestamp(fields.Field[int]):
    """A stored time as ISO 8601 in UTC."""

    def __init__(self, **options: Any) -> None:
        super().__init__(metadata={"type": "string", "format": "date-time"}, **options)

    def _serialize(self, value: int | None, *_: Any, **__: Any) -> str | None:
        return None if value is None else timestamp(value)


def numbers_by_name(**options: Any) -> fields.Dict:
    """Described rather than declared, since a page has thousands of them and none needs converting."""
    return fields.Dict(
        required=True, metadata={"additionalProperties": {"type": ["number", "null"]}}, **options
    )


def texts_by_name(**options: Any) -> fields.Dict:
    return fields.Dict(required=True, metadata={"additionalProperties": {"type": "string"}}, **options)


class OmitsAbsent(Schema):
    """Leaves out the fields that have no value, unless they may be null."""

    @post_dump
    def omit_absent(self, data: dict[str, Any], **_: Any) -> dict[str, Any]:
        return {
            name: value for name, value in data.items() if value is not None or self.fields[name].allow_none
        }


class ProblemSchema(Schema):
    """An error, as RFC 9457 has it."""

    type = fields.Constant("about:blank", metadata={"type": "string"})
    title = fields.String(required=True)
    status = fields.Integer(required=True)
    code = fields.String(required=True)
    detail = fields.String(required=True)


class OneOfForms(fields.Field[Any]):
    """An object that is dumped through the schema of its type."""

    forms: ClassVar[dict[type, Schema]]

    def _serialize(self, value: Any, attr: str | None, obj: Any, **kwargs: Any) -> Any:
        return value and self.forms[type(value)].dump(value)


def describe_forms(converter: Any, field: fields.Field[Any], **_: Any) -> dict[str, Any]:
    """Tells OpenAPI about a OneOfForms."""
    if not isinstance(field, OneOfForms):
        return {}
    forms = [converter.resolve_nested_schema(form) for form in field.forms.values()]
    return {"anyOf": [*forms, {"type": "null"}] if field.allow_none else forms}
