"""The data behind plots."""

from typing import Any

from marshmallow import Schema, fields, validate

from evalbook.api.schemas.replies.common import OmitsAbsent


def _line(**options: Any) -> fields.List[float]:
    return fields.List(fields.Float(allow_none=True), **options)


class AxisSchema(OmitsAbsent):
    field = fields.String(required=True)
    kind = fields.String(required=True, validate=validate.OneOf(["number", "time", "category"]))
    categories = fields.List(fields.String())


class _Plot(Schema):
    n = fields.Integer(required=True)
    x_axis = fields.Nested(AxisSchema, required=True)
    count = fields.List(fields.Integer(), required=True)


class ScatterSchema(_Plot):
    binned = fields.Boolean(required=True)
    y_axis = fields.Nested(AxisSchema, required=True)
    x = _line(required=True)
    y = _line(required=True)


class HistogramSchema(_Plot):
    edges = _line(required=True)
    below = fields.Integer(required=True)
    above = fields.Integer(required=True)
    min = fields.Float(required=True, allow_none=True)
    max = fields.Float(required=True, allow_none=True)


class TrendSchema(_Plot):
    binned = fields.Boolean(required=True)
    x = _line(required=True)
    low = _line(required=True)
    high = _line(required=True)
    actual = _line(attribute="lines.actual", required=True)
    predicted = _line(attribute="lines.predicted")
    a = _line(attribute="lines.a")
    b = _line(attribute="lines.b")
    quantiles = fields.Dict(fields.String(), fields.Dict(fields.String(), _line()), required=True)
