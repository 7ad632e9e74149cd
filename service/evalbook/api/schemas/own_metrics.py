"""The schema for defining a metric."""

from marshmallow import fields

from evalbook.api.schemas import fields as f
from evalbook.api.schemas.inputs import InProject
from evalbook.protocol import limits


class MetricRequest(InProject):
    formula = f.text(limits.WHERE_CHARS, "Such as mean(if(error < 0, -3 * error, error)).", required=True)
    better = f.choice("lower", "higher", "nearer zero", load_default="lower")
    unit = f.text(about="Shown beside its values, such as EUR.", load_default=None)
    restore = fields.Boolean(metadata=f.described("For an import, which OWN_AGGREGATES does not bind."))
