"""Leaderboards, summaries and histories."""

from typing import ClassVar

from marshmallow import Schema, fields, validate

from evalbook.api.schemas.replies.common import OmitsAbsent, OneOfForms, Timestamp
from evalbook.api.schemas.replies.evaluation import SliceSchema
from evalbook.api.schemas.replies.run import RunSchema
from evalbook.domain.history import Period, Point


class BetterVersionSchema(Schema):
    run = fields.String(required=True)
    version = fields.Integer(required=True)
    value = fields.Float(required=True)


class PinnedEntrySchema(Schema):
    alias = fields.String(required=True)
    run = fields.Nested(RunSchema, required=True)
    value = fields.Float(required=True, allow_none=True)


class EntrySchema(OmitsAbsent):
    """The fields about skill are there only with a `baseline`, and `slices` only with `by`."""

    rank = fields.Integer(required=True, allow_none=True)
    run = fields.Nested(RunSchema, required=True)
    value = fields.Float(required=True, allow_none=True)
    tied_with_best = fields.Boolean(required=True, allow_none=True)
    p_value = fields.Float(required=True, allow_none=True)
    method = fields.String(required=True, allow_none=True)
    better_version = fields.Nested(BetterVersionSchema, required=True, allow_none=True)
    key = fields.Raw(required=True, allow_none=True)
    runs = fields.Integer(required=True)
    pending = fields.Integer(required=True)
    skill = fields.Float(attribute="skill.value", allow_none=True)
    skill_interval = fields.List(fields.Float(), attribute="skill.interval", allow_none=True)
    skill_reason = fields.String(attribute="skill.reason", allow_none=True)
    slices = fields.List(fields.Nested(SliceSchema))


class BoardSchema(Schema):
    fingerprint = fields.String(required=True)
    dataset = fields.String(required=True, allow_none=True)
    split = fields.String(required=True, allow_none=True)
    levels = fields.List(fields.Float(), required=True, allow_none=True)
    test_sets = fields.Integer(required=True)
    n = fields.Integer(required=True)
    entry_count = fields.Integer(required=True)
    entries = fields.List(fields.Nested(EntrySchema), required=True)
    pinned = fields.List(fields.Nested(PinnedEntrySchema), required=True)


class OverallSchema(Schema):
    name = fields.String(required=True)
    boards = fields.Integer(required=True)
    mean_rank = fields.Float(required=True)
    win_rate = fields.Float(required=True)


class LeaderboardSchema(OmitsAbsent):
    metric = fields.String(required=True)
    confidence = fields.Float(required=True)
    boards = fields.List(fields.Nested(BoardSchema), required=True)
    board_count = fields.Integer(required=True)
    overall = fields.List(fields.Nested(OverallSchema))
    baseline = fields.String()
    by = fields.List(fields.String())


class GroupSchema(Schema):
    key = fields.Raw(required=True, allow_none=True)
    split = fields.String(required=True, allow_none=True)
    pooled = fields.Float(required=True, allow_none=True)
    n = fields.Integer(required=True)
    pending = fields.Integer(required=True)
    dropped = fields.Integer(required=True)
    test_sets = fields.Integer(required=True)
    comparable = fields.Boolean(required=True)
    count = fields.Integer(required=True)
    undefined = fields.Integer(required=True)
    mean = fields.Float(required=True, allow_none=True)
    std = fields.Float(required=True, allow_none=True)
    min = fields.Float(required=True, allow_none=True)
    max = fields.Float(required=True, allow_none=True)
    best = fields.Nested(RunSchema, required=True, allow_none=True)


class SummarySchema(Schema):
    metric = fields.String(required=True)
    groups = fields.List(fields.Nested(GroupSchema), required=True)
    group_count = fields.Integer(required=True)


class _Counted(Schema):
    n = fields.Integer(required=True)
    pending = fields.Integer(required=True)
    decides = fields.Boolean(required=True)


class PointSchema(_Counted):
    run = fields.String(required=True)
    version = fields.Integer(required=True)
    evaluated_at = Timestamp(required=True)
    step = fields.Integer(required=True, allow_none=True)
    value = fields.Float(required=True, allow_none=True)
    fingerprint = fields.String(required=True)
    dataset = fields.String(required=True, allow_none=True)
    previous = fields.String(required=True, allow_none=True)
    tested_against = fields.String(required=True, allow_none=True)
    test_set_changed = fields.Boolean(required=True)
    regression = fields.Boolean(required=True)
    p_value = fields.Float(required=True, allow_none=True)


class PeriodSchema(_Counted):
    period = fields.Date(required=True)
    value = fields.Float(required=True, allow_none=True)
    interval = fields.List(fields.Float(), required=True, allow_none=True)


class _PointOrPeriod(OneOfForms):
    forms: ClassVar = {Point: PointSchema(), Period: PeriodSchema()}


class ShiftSchema(Schema):
    where = fields.String(required=True)
    n = fields.Integer(required=True)
    before = fields.Float(required=True, allow_none=True)
    after = fields.Float(required=True, allow_none=True)
    share = fields.Float(required=True)


class DegradedSchema(Schema):
    since = fields.String(required=True)
    before = fields.Float(required=True)
    after = fields.Float(required=True)
    p_value = fields.Float(required=True)
    shape = fields.String(required=True, validate=validate.OneOf(["step", "creep"]))
    segments = fields.List(fields.Nested(ShiftSchema), required=True)


class SeriesSchema(Schema):
    name = fields.String(required=True)
    split = fields.String(required=True, allow_none=True)
    slice = fields.Raw(required=True, allow_none=True)
    where = fields.String(required=True, allow_none=True)
    time = fields.String(required=True, allow_none=True)
    replaced = fields.Integer(required=True)
    left_out = fields.Integer(required=True)
    learning = fields.Boolean(required=True)
    degraded = fields.Nested(DegradedSchema, required=True, allow_none=True)
    points = fields.List(_PointOrPeriod(), required=True)


class HistorySchema(Schema):
    metric = fields.String(required=True)
    series = fields.List(fields.Nested(SeriesSchema), required=True)
    next = fields.String(required=True, allow_none=True)
