"""Answers about two runs."""

from typing import ClassVar

from marshmallow import Schema, fields, validate

from evalbook.api.schemas.replies.common import OneOfForms, texts_by_name
from evalbook.api.schemas.replies.evaluation import SlicedSchema, SliceHeadingSchema
from evalbook.api.schemas.replies.run import RunSchema
from evalbook.domain.comparison import RunSet
from evalbook.domain.run import Run


class RunSetSchema(Schema):
    runs = fields.Function(lambda found: len(found.runs), required=True, metadata={"type": "integer"})
    test_sets = fields.Integer(required=True)
    where = fields.String(required=True)


class SideField(OneOfForms):
    """A run, or a set of runs."""

    forms: ClassVar = {Run: RunSchema(), RunSet: RunSetSchema()}


class BasisSchema(Schema):
    dataset = fields.String(required=True, allow_none=True)
    pending = fields.Integer(required=True)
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
    method = fields.String(required=True, allow_none=True)
