"""Runs, and the lists that hold them."""

from typing import Any

from marshmallow import Schema, fields, validate

from evalbook.api.schemas.replies import ready
from evalbook.api.schemas.replies.common import OmitsAbsent, Timestamp, numbers_by_name, texts_by_name
from evalbook.domain.run import Run


class FileSchema(Schema):
    header = fields.Integer(required=True, allow_none=True)
    sheet = fields.String(required=True, allow_none=True)
    other_sheets = fields.List(fields.String(), required=True)


class RunSchema(OmitsAbsent):
    id = ready.String(required=True)
    project = ready.String(required=True)
    name = ready.String(required=True)
    version = ready.Integer(required=True)
    status = ready.String(required=True, validate=validate.OneOf(["open", "finished"]))
    n = ready.Integer(required=True)
    dropped = ready.Integer(required=True)
    pending = ready.Integer(required=True)
    revision = ready.Integer(required=True)
    fingerprint = ready.String(required=True, allow_none=True)
    columns = fields.Method("roles", required=True, metadata={"type": "object"})
    metrics = numbers_by_name(attribute="scores.metrics")
    undefined = texts_by_name(attribute="scores.undefined")
    dataset = ready.String(attribute="labels.dataset", required=True, allow_none=True)
    split = ready.String(attribute="labels.split", required=True, allow_none=True)
    step = ready.Integer(attribute="labels.step", required=True, allow_none=True)
    unit = ready.String(attribute="labels.unit", required=True, allow_none=True)
    note = ready.String(attribute="labels.note", required=True, allow_none=True)
    tags = texts_by_name(attribute="labels.tags")
    params = ready.Dict(attribute="labels.params", required=True)
    evaluated_at = Timestamp(attribute="labels.evaluated_at", required=True)
    created_at = Timestamp(required=True)
    line = ready.Dict()
    batches = fields.Integer(attribute="batch_state.batches")
    last_batch_at = Timestamp(attribute="batch_state.at", allow_none=True)
    notes = fields.List(fields.String())
    file = fields.Nested(FileSchema)

    def roles(self, run: Run) -> dict[str, Any]:
        return run.roles.named()


class RunPageSchema(Schema):
    runs = fields.List(fields.Nested(RunSchema), required=True)
    next = fields.String(required=True, allow_none=True)


class SearchFieldsSchema(Schema):
    names = fields.List(fields.String(), required=True, data_key="fields")


class BatchSchema(OmitsAbsent):
    run = fields.String(required=True)
    number = fields.Integer(required=True)
    n = fields.Integer(required=True)
    dropped = fields.Integer(required=True)
    notes = fields.List(fields.String())
    file = fields.Nested(FileSchema)


class PreviewSchema(OmitsAbsent):
    file = fields.Nested(FileSchema)
    names = fields.List(fields.String(), required=True)
    n = fields.Integer(required=True)
    dropped = fields.Integer(required=True)
    pending = fields.Integer(required=True)
    columns = fields.Dict(required=True)
    predictions = fields.List(fields.String(), required=True)
    problem = fields.String(required=True, allow_none=True)
    rows = fields.List(fields.Dict(fields.String(), fields.String(allow_none=True)), required=True)
    notes = fields.List(fields.String(), required=True)


class ProjectSchema(Schema):
    name = fields.String(required=True)
    runs = fields.Integer(required=True)
    open_runs = fields.Integer(required=True)
    last_run_at = Timestamp(required=True)


class ProjectsSchema(Schema):
    projects = fields.List(fields.Nested(ProjectSchema), required=True)


class AliasSchema(Schema):
    alias = fields.String(required=True)
    project = fields.String(required=True)
    run = fields.Nested(RunSchema, required=True)


class AliasesSchema(Schema):
    aliases = fields.List(fields.Nested(AliasSchema), required=True)


class AliasMoveSchema(Schema):
    run = fields.String(required=True, allow_none=True)
    reference = fields.String(required=True, allow_none=True)
    at = Timestamp(required=True)
    by = fields.String(required=True, allow_none=True)


class AliasMovesSchema(Schema):
    moves = fields.List(fields.Nested(AliasMoveSchema), required=True)
