"""What came of a gate."""

from marshmallow import Schema, fields, validate

from evalbook.api.schemas.replies.common import OmitsAbsent
from evalbook.api.schemas.replies.comparison import BasisSchema, SideField
from evalbook.domain.gate import WORST_FIRST


class _Judged(Schema):
    n = fields.Integer(required=True)
    candidate = fields.Float(required=True, allow_none=True)
    baseline = fields.Float(required=True, allow_none=True)
    delta = fields.Float(required=True, allow_none=True)
    interval = fields.List(fields.Float(), required=True, allow_none=True)
    outcome = fields.String(required=True, validate=validate.OneOf(WORST_FIRST))
    reason = fields.String(required=True)
    rows_needed = fields.Integer(required=True, allow_none=True)


class SliceRulingSchema(_Judged):
    slice = fields.Raw(required=True, allow_none=True)
    where = fields.String(required=True)


class RulingSchema(_Judged, OmitsAbsent):
    """The rule as it was given, and what came of it."""

    metric = fields.String(attribute="rule.metric", required=True)
    max = fields.Float(attribute="rule.max")
    min = fields.Float(attribute="rule.min")
    max_worsening = fields.Float(attribute="rule.max_worsening")
    max_worsening_absolute = fields.Float(attribute="rule.max_worsening_absolute")
    by = fields.List(fields.String(), attribute="rule.by")
    veto_by = fields.List(fields.String(), attribute="rule.veto_by")
    zone = fields.String(attribute="rule.zone")
    bins = fields.Integer(attribute="rule.bins")
    where = fields.String(attribute="rule.where")
    average_by = fields.Raw(attribute="rule.average_by")
    min_rows = fields.Integer(attribute="rule.min_rows")
    slices = fields.List(fields.Nested(SliceRulingSchema))
    undecided = fields.List(fields.Raw(allow_none=True))
    method = fields.String()


class GateSchema(BasisSchema):
    outcome = fields.String(required=True, validate=validate.OneOf(WORST_FIRST))
    candidate = SideField(required=True)
    baseline = SideField(required=True, allow_none=True)
    n = fields.Integer(required=True)
    only_candidate = fields.Integer(required=True)
    notes = fields.List(fields.String(), required=True)
    confidence = fields.Float(required=True)
    rules = fields.List(fields.Nested(RulingSchema), required=True)
    markdown = fields.String(required=True)
