"""Schemas for what callers send to be stored: runs with their pairs, aliases, tokens and metrics."""

from typing import Any

from marshmallow import Schema, ValidationError, fields, post_load, validate

from evalbook.api.schemas import fields as f
from evalbook.api.schemas.fields import Bulk, Labels, Longest, Moment, OneOrMore, Whole
from evalbook.formats.records import json_or_text
from evalbook.protocol import limits, parameters, roles

# Generated clients drop a whole body if one array in it has no `items`.
_NUMBER = {"type": ["number", "null"]}
_NUMBERS = {"type": "array", "items": {"anyOf": [_NUMBER, {"type": "array", "items": _NUMBER}]}}
_TABLE = {"anyOf": [{"type": "array", "items": {}}, {"type": "object"}]}


def column_names(about: str) -> OneOrMore:
    return OneOrMore(f.text(), validate=Longest(limits.COLUMNS, "columns"), metadata=f.described(about))


class InProject(Schema):
    project = f.name(limits.PROJECT_CHARS, "Default: the token's project, or `default`.")


class AmongRuns(InProject):
    class Meta:
        include = f.of_each(parameters.AMONG)


class RunEdit(InProject):
    name = f.name()
    dataset = f.text(allow_none=True)
    split = f.text(about="Default: what the dataset's name implies. Empty: none.", allow_none=True)
    step = Whole(allow_none=True)
    unit = f.text(about="The unit of the actuals, for readings and axes.", allow_none=True)
    note = f.text(limits.NOTE_CHARS, allow_none=True)
    evaluated_at = Moment()
    replace = fields.Boolean(
        allow_none=True, metadata=f.described("False keeps the same rows of earlier versions, as repeats.")
    )
    tags = Labels(text_only=True, about="Text by key. In an edit, keys merge and null removes one.")
    params = Labels(text_only=False, about="JSON values by key. In an edit, keys merge and null removes one.")


class ColumnRoles(Schema):
    class Meta:
        include = f.of_each(parameters.ROLES)

    quantiles = fields.Dict(
        fields.String(validate=f.level), f.text(), validate=Longest(limits.QUANTILES, "quantiles")
    )

    @post_load
    def one_column_a_level(self, data: dict[str, Any], **_: Any) -> dict[str, Any]:
        levels = data.get("quantiles", ())
        if len({*map(float, levels)}) < len(levels):
            raise ValidationError("A level is given twice.", "quantiles")
        return data


class Line(Schema):
    slope = fields.Float(required=True)
    intercept = fields.Float(required=True)
    x = f.text(about="The column that the line is scored on.", load_default="x")


class _Reading(Schema):
    class Meta:
        include = f.of_each([*parameters.READING, parameters.REPEATS])

    actuals = f.choice("dataset", about="Rows without an actual wait for one to be posted to the dataset.")
    actuals.error_messages["invalid"] = "Must be `dataset`. Did you mean 'actual', which takes the values?"


class PairsBody(_Reading):
    actual = Bulk((list,), _NUMBERS)
    predicted = Bulk((list,), _NUMBERS)
    pairs = Bulk((list, dict), {**_TABLE, "description": "Rows as objects, or columns as arrays."})
    columns = fields.Nested(ColumnRoles)
    line = fields.Nested(Line)


def stored_id(**options: Any) -> fields.String:
    return fields.String(validate=validate.Regexp(r"^[0-9a-f]{32}$(?!\n)"), **options)


class RestoredLinks(Schema):
    """What `GET /links` said of a run in the source. Whatever is left out is worked out again."""

    posts = fields.List(stored_id())
    waited = fields.Boolean()
    shares = fields.List(stored_id())


class Restore(Schema):
    """What an import keeps of an exported run."""

    id = stored_id(required=True)
    version = Whole(required=True, validate=validate.Range(1, 2**53))
    created_at = Moment(required=True)
    line = fields.Nested(Line, allow_none=True)
    links = fields.Nested(RestoredLinks)


class RunBody(RunEdit, PairsBody):
    status = f.choice("finished", "open", about="`open` starts a run that takes batches.")
    dropped = Whole(validate=validate.Range(0, 2**53), metadata=f.described("Rows that the sender left out."))
    restore = fields.Nested(Restore)


def _pairs_of(about: str) -> fields.List[str]:
    has_colon = validate.Regexp("^[^:]+:", error="Must be written as key:value.")
    return fields.List(fields.String(validate=has_colon), metadata=f.described(about))


class FileQuery(InProject, _Reading):
    """The roles and options of an uploaded file. They load to the same shape as a JSON body."""

    class Meta:
        include = f.of_each([*parameters.ROLES, *parameters.FILE_READING])

    quantile = _pairs_of("A level and its column, such as 0.1:q10.")
    slope = fields.Float(metadata=f.described("With `intercept`, scores a line on the column `x`."))
    intercept = fields.Float()
    x = f.text()

    @post_load
    def gather(self, data: dict[str, Any], **_: Any) -> dict[str, Any]:
        columns = {role: data.pop(role) for role in (*roles.PAIR, *roles.OPTIONAL) if role in data}
        if "quantile" in data:
            columns |= ColumnRoles().load(
                {"quantiles": dict(each.split(":", 1) for each in data.pop("quantile"))}
            )
        if line := {part: data.pop(part) for part in _LINE if part in data}:
            data["line"] = Line().load(line)
        for label, convert in (("tag", str), ("param", json_or_text)):
            for key, value in (each.split(":", 1) for each in data.pop(label, ())):
                data.setdefault(label + "s", {}).update(f.checked_labels({key: convert(value)}))
        return data | {"columns": columns} if columns else data


class LogQuery(RunEdit, FileQuery):
    tags = Labels(text_only=True, about="A JSON object.", in_query=True)
    params = Labels(text_only=False, about="A JSON object.", in_query=True)
    tag = _pairs_of("One tag, such as team:search.")
    param = _pairs_of(
        "One param, such as depth:3, whose value is JSON or else text. `params` takes a JSON object."
    )


_LINE = list(Line().fields)


class BatchQuery(FileQuery):
    tentative = fields.Boolean(metadata=f.described("The batch counts only if the finish has it in `keep`."))


class Finish(InProject):
    batches = Whole(
        validate=validate.Range(1), metadata=f.described("Refuse unless the batches are 0 to this - 1.")
    )
    require = fields.List(Whole(), metadata=f.described("Refuse if one of these batches is absent."))
    keep = fields.List(
        fields.List(Whole(), validate=validate.Length(equal=2)),
        metadata=f.described("The batches that count, as ranges [first, count]. All others are deleted."),
    )
    repeats = f.choice("refuse", "drop", about="In place of what was said when the run was opened.")

    @post_load
    def ranges_as_numbers(self, data: dict[str, Any], **_: Any) -> dict[str, Any]:
        if "keep" not in data:
            return data
        if any(count < 1 for _, count in data["keep"]):
            raise ValidationError("A range must be [first, count], with a count of 1 or more.", "keep")
        limits.BATCHES.enforce(
            sum(count for _, count in data["keep"]), "batches in `keep`", "Send larger ones."
        )
        return data | {"keep": {first + step for first, count in data["keep"] for step in range(count)}}


class AliasTarget(AmongRuns):
    run = f.text(limits.REFERENCE_CHARS, "A reference.", required=True)


class TokenRequest(Schema):
    name = f.name(required=True)
    role = f.choice("read", "write", "admin", required=True)
    project = f.name(limits.PROJECT_CHARS, allow_none=True)
    expires_at = Moment(allow_none=True)


class TokenExpiry(Schema):
    expires_at = Moment(required=True)


class MetricRequest(InProject):
    formula = f.text(limits.WHERE_CHARS, "Such as mean(if(error < 0, -3 * error, error)).", required=True)
    better = f.choice("lower", "higher", "nearer zero", load_default="lower")
    unit = f.text(about="Shown beside its values, such as EUR.", load_default=None)
    restore = fields.Boolean(metadata=f.described("For an import, which OWN_AGGREGATES does not bind."))
