"""Answers about two runs."""

from typing import Any

from marshmallow import Schema, fields, validate

from evalbook.api.schemas.replies.common import texts_by_name
from evalbook.api.schemas.replies.evaluation import SlicedSchema, SliceHeadingSchema
from evalbook.api.schemas.replies.run import RunSchema
from evalbook.domain.comparison import RunSet


class RunSetSchema(Schema):
    runs = fields.Function(lambda found: len(found.runs), required=True, metadata={"type": "integer"})
    test_sets = fields.Integer(required=True)
    where = fields.String(required=True)


class SideField(fields.Field[Any]):
    """A run, or a set of runs."""

    forms = (RunSchema(), RunSetSchema())

    def _serialize(self, value: Any, attr: str | None, obj: Any, **kwargs: Any) -> Any:
        of_run, of_set = self.forms
        return value and (of_set if isinstance(value, RunSet) else of_run).dump(value)


def describe_side(converter: Any, field: fields.Field[Any], **_: Any) -> dict[str, Any]:
    """Tells OpenAPI the forms of a SideField."""
    if not isinstance(field, SideField):
        return {}
    forms = [converter.resolve_nested_schema(form) for form in field.forms]
    return {"anyOf": [*forms, {"type": "null"}] if field.allow_none else forms}


class BasisSchema(Schema):
    dataset = fields.String(required=True, allow_none=True)
    split = fields.String(required=True, allow_none=True)


class DifferenceSchema(Schema):
    a = fields.Float(required=True, allow_none=True)
    b = fields.Float(required=True, allow_none=True)
    delta = fields.Float(required=True, allow_none=True)
    better = fields.String(required=True, allow_none=True, validate=validate.OneOf(["a", "b", "tie"]))
    interval = fields.List(fields.Float(), required=True, allow_none=True)
    p_value = fields.Float(required=True, allow_none=True)


class JudgementSchema(Schema):
    metrics = fields.Dict(fields.String(), fields.Nested(DifferenceSchema), required=True)
    undefined = texts_by_name()
    verdict = fields.String(required=True, validate=validate.OneOf(["a", "b", "tie", "inconclusive"]))
    rows_needed = fields.Integer(required=True, allow_none=True)


class ComparedSliceSchema(JudgementSchema, SliceHeadingSchema):
    pass


class ComparisonSchema(BasisSchema, SlicedSchema, JudgementSchema):
    summary = fields.String(required=True)
    a = SideField(required=True)
    b = SideField(required=True)
    where = fields.String(required=True, allow_none=True)
    paired_by = fields.String(required=True, validate=validate.OneOf(["id", "position"]))
    n = fields.Integer(required=True)
    only_a = fields.Integer(required=True)
    only_b = fields.Integer(required=True)
    metric = fields.String(required=True)
    confidence = fields.Float(required=True)
    method = fields.String(required=True)
    params = fields.Dict(fields.String(), fields.Dict(), required=True)
    slices = fields.List(fields.Nested(ComparedSliceSchema), attribute="page.slices")


class SegmentSchema(Schema):
    where = fields.String(required=True)
    n = fields.Integer(required=True)
    a = fields.Float(required=True, allow_none=True)
    b = fields.Float(required=True, allow_none=True)
    delta = fields.Float(required=True, allow_none=True)
    interval = fields.List(fields.Float(), required=True, allow_none=True)
    p_value = fields.Float(required=True, allow_none=True)


class SegmentsSchema(Schema):
    metric = fields.String(required=True)
    features = fields.List(fields.String(), required=True)
    segments = fields.List(fields.Nested(SegmentSchema), required=True)
    candidates = fields.Integer(required=True)
