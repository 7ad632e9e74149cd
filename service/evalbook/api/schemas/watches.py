"""Schemas for setting watches and listing their alerts."""

from typing import Any

from marshmallow import ValidationError, fields, pre_load, validate, validates_schema

from evalbook.api.schemas import fields as f
from evalbook.api.schemas.inputs import InProject
from evalbook.api.schemas.queries import Averaged, Deciding, Rows, page_size
from evalbook.api.schemas.standings import TimelineFields
from evalbook.protocol import limits


class WatchRequest(Rows, Deciding, Averaged, TimelineFields):
    class Meta:
        exclude = ("x",)  # A learning curve is not a course in time.

    name = f.OneOrMore(
        f.name(),
        validate=f.Longest(limits.WATCH_NAMES, "names"),
        metadata=f.described("One or several. Default: every name."),
    )
    min_worsening = fields.Float(
        validate=validate.Range(0, 1e6),
        metadata=f.described("A fraction of the value before. Default: any degradation fires."),
    )
    max = fields.Float(metadata=f.described("Fires while the newest point that decides is above this."))
    min = fields.Float(metadata=f.described("Fires while it is below this."))
    webhook = f.text(limits.WEBHOOK_CHARS, "Alerts are posted to this URL, if the server lists its host.")

    @pre_load
    def drop_nulls(self, given: Any, **_: Any) -> Any:
        """Replies show an absent setting as null, so null must mean that here too."""
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if value is not None or name not in self.fields}

    @validates_schema
    def check_bounds(self, given: dict[str, Any], **_: Any) -> None:
        if "min" in given and "max" in given and given["min"] > given["max"]:
            raise ValidationError("Must not be above `max`, or the watch would always fire.", "min")


class AlertsQuery(InProject):
    watch = f.text(about="Only the alerts of this watch.")
    limit = page_size(limits.ALERTS_PAGE, 100, "alerts")
    cursor = fields.String(metadata=f.described("The `next` of the page before, for older alerts."))
