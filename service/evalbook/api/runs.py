"""Routes that log, find, edit and delete runs."""

from typing import Any

from flask import Response, after_this_request, request

from evalbook.api import csv_tables, reports
from evalbook.api.routing import Routes
from evalbook.api.schemas import inputs, queries
from evalbook.api.schemas.actuals import RevisedResolve
from evalbook.api.schemas.replies.run import PreviewSchema, RunPageSchema, RunSchema, SearchFieldsSchema
from evalbook.api.schemas.reports import RunOrReport
from evalbook.api.uploads import Upload
from evalbook.domain.run import Preview, Run, RunPage
from evalbook.errors import Invalid
from evalbook.formats.sheet import ReadOptions
from evalbook.protocol import limits
from evalbook.services.caller import Caller
from evalbook.services.runs import batches, log, manage, search
from evalbook.services.runs.preview import preview as preview_table
from evalbook.services.runs.registration import Origin

route = Routes("runs", "Log, find, edit and delete runs.")

IDEMPOTENCY_KEY = {"Idempotency-Key": "A repeat gives the first result and stores nothing."}


def origin_of(upload: Upload) -> Origin:
    origin = Origin(request.headers.get("Idempotency-Key"), upload.labels.pop("restore", None))
    limits.REFERENCE_CHARS.enforce(len(origin.key or ""), "characters in Idempotency-Key", "Use a UUID.")
    return origin


@route(
    "POST",
    "/runs",
    RunSchema,
    inputs.RunQuery,
    inputs.RunBody,
    status=201,
    upload=True,
    headers=IDEMPOTENCY_KEY,
)
def log_run(caller: Caller, upload: Upload) -> Run:
    """Log a run

    Send two arrays, a JSON table, or a file with its labels and roles in the query.
    """
    labels, options = upload.labels, ReadOptions(**upload.options)
    if "name" not in labels:
        raise Invalid(
            "invalid_field", "The run has no `name`. Give it in the JSON body, or in the query for a file."
        )
    origin = origin_of(upload)
    if labels.pop("status", None) != "open":
        run = log.log_run(caller, labels, *upload.read(options), origin)
    elif upload.inline:
        raise Invalid("invalid_pairs", "An open run starts without pairs. Send them as batches.")
    else:
        run = batches.open_run(caller, labels, options, origin)

    @after_this_request
    def locate(response: Response) -> Response:
        response.headers["Location"] = f"{request.script_root}{request.path}/{run.id}"
        return response

    return run


@route("POST", "/preview", PreviewSchema, inputs.FileQuery, inputs.PairsBody, upload=True)
def preview(caller: Caller, upload: Upload) -> Preview:
    """See which columns of a table would be taken, without storing it"""
    return preview_table(*upload.read(ReadOptions(**upload.options)))


@route("GET", "/runs", RunPageSchema, queries.RunSearch, table=csv_tables.RUNS)
def list_runs(caller: Caller, **query: Any) -> RunPage:
    """Search runs"""
    return search.list_runs(caller, **query)


@route("GET", "/fields", SearchFieldsSchema)
def list_fields(caller: Caller) -> dict[str, list[str]]:
    """The fields that a project's runs can be searched by"""
    return {"names": search.list_fields(caller)}


@route("GET", "/runs/<run>", RunSchema, RunOrReport, downloads=reports.HTML)
def get_run(caller: Caller, run: str, revision: int | None = None, **query: Any) -> Run | Response:
    """Read a run

    `run` is an id, a name, `name@3`, `name@previous` or `@alias`.
    """
    if query.get("format") == "html":
        return reports.report("run", caller, run=run)
    return manage.get_run(caller, run, revision)


@route("GET", "/resolve", RunSchema, RevisedResolve)
def resolve_run(caller: Caller, run: str, revision: int | None = None) -> Run:
    """Read a run whose name cannot go in a path"""
    return manage.get_run(caller, run, revision)


@route("PATCH", "/runs/<run>", RunSchema, body=inputs.RunEdit)
def edit_run(caller: Caller, run: str, body: dict[str, Any]) -> Run:
    """Edit a run's labels"""
    return manage.edit_run(caller, run, body)


@route("DELETE", "/runs/<run>", None)
def delete_run(caller: Caller, run: str) -> None:
    """Delete a run for good"""
    manage.delete_run(caller, run)
