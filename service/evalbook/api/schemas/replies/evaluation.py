"""Answers about one run, and the catalogue of metrics."""

from marshmallow import Schema, fields

from evalbook.api.schemas.replies.common import OmitsAbsent, numbers_by_name, texts_by_name


class ScoresSchema(Schema):
    metrics = numbers_by_name()
    undefined = texts_by_name()


class SliceHeadingSchema(Schema):
    value = fields.Raw(required=True, allow_none=True)
    where = fields.String(required=True)
    n = fields.Integer(required=True)


class SliceSchema(ScoresSchema, SliceHeadingSchema):
    pass


class SlicedSchema(Schema):
    """Present only when slices were asked for."""

    slice_count = fields.Integer(attribute="page.slice_count")
    next = fields.String(attribute="page.next", allow_none=True)


class LevelSchema(Schema):
    level = fields.Float(required=True)
    pinball = fields.Float(required=True, allow_none=True)
    hit_rate = fields.Float(required=True, allow_none=True)


class MetricsSchema(SlicedSchema, ScoresSchema, OmitsAbsent):
    n = fields.Integer(required=True)
    pending = fields.Integer(required=True)
    intervals = fields.Dict(fields.String(), fields.List(fields.Float(), allow_none=True), required=True)
    confidence = fields.Float(required=True)
    method = fields.String(required=True)
    quantiles = fields.List(fields.Nested(LevelSchema))
    crossings = fields.Integer()
    slices = fields.List(fields.Nested(SliceSchema), attribute="page.slices")


class StepSchema(Schema):
    name = fields.String(required=True)
    title = fields.String(required=True)
    formula = fields.String(required=True)
    working = fields.String(required=True)
    value = fields.Float(required=True, allow_none=True)
    reading = fields.String(required=True)


class ExplanationSchema(ScoresSchema):
    n = fields.Integer(required=True)
    pending = fields.Integer(required=True)
    weighted = fields.Boolean(required=True)
    output = fields.Raw(required=True, allow_none=True)
    total_weight = fields.Float(attribute="sums.total_weight", required=True, allow_none=True)
    sum_error = fields.Float(attribute="sums.sum_error", required=True, allow_none=True)
    sum_abs_error = fields.Float(attribute="sums.sum_abs_error", required=True, allow_none=True)
    ssr = fields.Float(attribute="sums.ssr", required=True, allow_none=True)
    sum_actual = fields.Float(attribute="sums.sum_actual", required=True, allow_none=True)
    mean_actual = fields.Float(attribute="sums.mean_actual", required=True, allow_none=True)
    sst = fields.Float(attribute="sums.sst", required=True, allow_none=True)
    rows = fields.List(numbers_by_name(), required=True)
    unit = fields.String(required=True, allow_none=True)
    readings = texts_by_name()
    steps = fields.List(fields.Nested(StepSchema), required=True)


class PairPageSchema(Schema):
    pairs = fields.List(fields.Dict(), required=True)
    next = fields.String(required=True, allow_none=True)


class ColumnSchema(Schema):
    name = fields.String(required=True)
    field = fields.String(required=True)
    kind = fields.String(required=True)
    roles = fields.List(fields.String(), required=True)


class ColumnsSchema(Schema):
    columns = fields.List(fields.Nested(ColumnSchema), required=True)


class DefinitionSchema(Schema):
    name = fields.String(required=True)
    label = fields.String(required=True)
    formula = fields.String(required=True)
    unit = fields.Function(
        lambda metric: metric.own_unit if metric.own else metric.unit,
        required=True,
        metadata={"type": ["string", "null"]},
    )
    own = fields.Boolean(required=True)
    better = fields.String(required=True)
    undefined = fields.Function(
        lambda metric: [each.reason for each in (metric.need, *metric.gaps) if each],
        required=True,
        metadata={"type": "array", "items": {"type": "string"}},
    )
    needs_quantiles = fields.Boolean(attribute="of_quantiles", required=True)
    searchable = fields.Boolean(attribute="stored", required=True)


class CatalogueSchema(Schema):
    metrics = fields.List(fields.Nested(DefinitionSchema), required=True)
