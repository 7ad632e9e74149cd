"""Routes for runs that arrive in parts, or late from a client's spool."""

from typing import Any

from flask import request
from marshmallow import Schema, fields

from evalbook.api.routing import Routes
from evalbook.api.schemas import fields as f
from evalbook.api.schemas import inputs
from evalbook.api.schemas.inputs import InProject
from evalbook.api.uploads import Upload
from evalbook.domain.run import Run, StoredBatch
from evalbook.errors import Invalid
from evalbook.services import references
from evalbook.services.caller import Caller
from evalbook.services.runs import assembly, batches

batch_routes = Routes("batches", "Send an open run its pairs, and finish it.")

_KEY = {"Idempotency-Key": "A repeat gets 409 while the run is being finished, and then the outcome."}
spool_routes = Routes("spooled", "What a client asks before it delivers runs that had to wait.")


@batch_routes(
    "PUT", "/runs/<run>/batches/<int:number>", StoredBatch, inputs.BatchQuery, inputs.PairsBody, upload=True
)
def add_batch(caller: Caller, upload: Upload, run: str, number: int) -> StoredBatch:
    """Add a batch to an open run

    The same batch again is a no-op. Rows are ordered by the batch's number.
    """
    if number >= 2**63:
        raise Invalid("invalid_parameter", "A batch's number must be below 2^63. Number them from 0.")
    found = references.resolve(caller, run)
    options = batches.options_for(found, upload.options)
    tentative = upload.labels.get("tentative", False)
    if upload.inline == {"pairs": {}}:
        return batches.add_batch(caller, found, number, None, options, tentative)
    return batches.add_batch(caller, found, number, *upload.read(options), tentative)


@batch_routes("POST", "/runs/<run>/finish", Run, body=inputs.Finish, headers=_KEY)
def finish_run(caller: Caller, run: str, body: dict[str, Any]) -> Run:
    """Finish an open run"""
    asked = assembly.Finish(
        body.get("batches"), body.get("require", ()), body.get("keep"), body.get("repeats")
    )
    return assembly.finish(
        caller.within(body.get("project")), run, asked, request.headers.get("Idempotency-Key")
    )


class DestinationQuery(InProject):
    token_id = f.text(about="The id of the token that the run was logged with, which may have ended since.")


class DestinationSchema(Schema):
    project = fields.String(required=True, allow_none=True)


class BatchNumbersSchema(Schema):
    numbers = fields.List(fields.Integer(), required=True)


@spool_routes("GET", "/destination", DestinationSchema, DestinationQuery)
def find_destination(caller: Caller, token_id: str | None = None) -> dict[str, str | None]:
    """The project that a run was logged for

    It is `project` if that is given, or else the token's. It is null if it cannot be told.
    """
    named = "project" in request.args
    return {"project": caller.project if named else batches.project_of_token(caller, token_id)}


@spool_routes("GET", "/runs/<run>/batches", BatchNumbersSchema)
def list_batches(caller: Caller, run: str) -> dict[str, list[int]]:
    """The numbers of the batches that have arrived"""
    return {"numbers": batches.batch_numbers(caller, run)}
