"""What a client asks before it delivers from its spool."""

from flask import request
from marshmallow import Schema, fields

from evalbook.api.routing import Routes
from evalbook.api.schemas import fields as f
from evalbook.api.schemas.inputs import InProject
from evalbook.services.caller import Caller
from evalbook.services.runs import spooled

route = Routes("spooled", "What a client asks before it delivers runs that had to wait.")


class DestinationQuery(InProject):
    token_id = f.text(about="The id of the token that the run was logged with, which may have ended since.")


class DestinationSchema(Schema):
    project = fields.String(required=True, allow_none=True)


class BatchNumbersSchema(Schema):
    numbers = fields.List(fields.Integer(), required=True)


@route("GET", "/destination", DestinationSchema, DestinationQuery)
def find_destination(caller: Caller, token_id: str | None = None) -> dict[str, str | None]:
    """The project that a run was logged for

    It is `project` if that is given, or else the token's. It is null if it cannot be told.
    """
    named = "project" in request.args
    return {"project": caller.project if named else spooled.project_of_token(caller, token_id)}


@route("GET", "/runs/<run>/batches", BatchNumbersSchema)
def list_batches(caller: Caller, run: str) -> dict[str, list[int]]:
    """The numbers of the batches that have arrived"""
    return {"numbers": spooled.batch_numbers(caller, run)}
