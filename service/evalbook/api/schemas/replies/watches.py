"""Watches and alerts."""

from typing import Any, get_args

from marshmallow import Schema, fields, validate

from evalbook.api.schemas.replies.common import OmitsAbsent, Timestamp
from evalbook.domain.watches import AlertType, Delivery, State


def _one_of(choices: Any) -> fields.String:
    return fields.String(required=True, validate=validate.OneOf(get_args(choices)))


def _setting(name: str) -> fields.String:
    return fields.String(attribute=f"rule.{name}", required=True, allow_none=True)


class ReasonSchema(Schema):
    kind = fields.String(required=True, validate=validate.OneOf(["degraded", "max", "min"]))
    name = fields.String(required=True)
    split = fields.String(required=True, allow_none=True)
    where = fields.String(required=True, allow_none=True)
    since = fields.String(required=True)
    value = fields.Float(required=True)
    reference = fields.Float(required=True)
    segments = fields.List(fields.String(), required=True)


class WatchSchema(OmitsAbsent):
    watch = fields.String(required=True)
    project = fields.String(required=True)
    name = fields.Raw(required=True, allow_none=True)
    metric = fields.String(attribute="rule.metric", required=True)
    split = _setting("split")
    dataset = _setting("dataset")
    where = _setting("where")
    average_by = fields.Raw(attribute="rule.average_by", required=True, allow_none=True)
    every = _setting("every")
    zone = fields.String(attribute="rule.zone", required=True)
    by = _setting("by")
    min_worsening = fields.Float(attribute="rule.min_worsening", required=True)
    max = fields.Float(attribute="rule.max", required=True, allow_none=True)
    min = fields.Float(attribute="rule.min", required=True, allow_none=True)
    webhook = fields.String(required=True, allow_none=True, metadata={"description": "Only its host."})
    state = _one_of(State)
    reasons = fields.List(fields.Nested(ReasonSchema), required=True)
    reason_count = fields.Integer(required=True)
    error = fields.String(required=True, allow_none=True)
    changed_at = Timestamp(required=True)
    checked_at = Timestamp(required=True)
    secret = fields.String()


class WatchesSchema(Schema):
    watches = fields.List(fields.Nested(WatchSchema), required=True)


class AlertSchema(Schema):
    id = fields.String(required=True)
    watch = fields.String(required=True)
    type = _one_of(AlertType)
    at = Timestamp(required=True)
    text = fields.String(required=True)
    reasons = fields.List(fields.Nested(ReasonSchema), required=True)
    delivery = _one_of(Delivery)
    attempts = fields.Integer(required=True)
    error = fields.String(required=True, allow_none=True)


class AlertsSchema(Schema):
    alerts = fields.List(fields.Nested(AlertSchema), required=True)
    next = fields.String(required=True, allow_none=True)
