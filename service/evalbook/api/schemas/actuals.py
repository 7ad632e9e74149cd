"""Schemas for posts of actuals."""

from marshmallow import Schema, fields, validate

from evalbook.api.schemas import fields as f
from evalbook.api.schemas import inputs
from evalbook.api.schemas.fields import Moment, Whole
from evalbook.protocol import roles

_COUNTS = ("added", "changed", "unchanged", "unmatched", "runs")


class _Intent(inputs.InProject):
    dataset = f.text(about="The dataset that the actuals belong to. Required.")
    split = f.text(about="Only for the runs on this split. Empty: those that have none.")
    on = inputs.column_names("The columns to match on. Default: the ids and the output.")
    correct = fields.Boolean(metadata=f.described("Replace stored actuals that differ."))
    dry_run = fields.Boolean(metadata=f.described("Only say what would change."))


class ActualsQuery(_Intent, inputs.FileQuery):
    class Meta:
        exclude = (
            *(role for role in roles.SINGLE if role != "output"),
            *("predicted", "quantile", "slope", "intercept", "x", "actuals", "repeats"),
        )


class ActualsColumns(inputs.ColumnRoles):
    class Meta:
        fields = ("actual", "id", "output")


class RestoredPost(Schema):
    """What an import keeps of an exported post."""

    id = inputs.stored_id(required=True)
    created_at = Moment(required=True)
    previous = f.text(about="The column of superseded values.", required=True)
    counts = fields.Dict(
        fields.String(validate=validate.OneOf(_COUNTS)),
        Whole(validate=validate.Range(0, 2**53)),
        required=True,
    )
    runs = fields.List(
        inputs.stored_id(), allow_none=True, metadata=f.described("The runs that it reaches. Default: all.")
    )


class LinksQuery(inputs.InProject):
    cursor = f.text(about="The `next` of the page before.")


class ActualsBody(_Intent, inputs.PairsBody):
    columns = fields.Nested(ActualsColumns)
    restore = fields.Nested(RestoredPost)

    class Meta:
        exclude = ("actual", "predicted", "line", "actuals", "repeats")
