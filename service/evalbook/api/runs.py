"""Routes about runs."""

from typing import Any
from urllib.parse import quote

from flask import Response, request

from evalbook.api import replies
from evalbook.api.routing import Routes, reply
from evalbook.api.schemas import inputs, queries
from evalbook.api.uploads import Upload
from evalbook.errors import Invalid
from evalbook.formats.sheet import ReadOptions
from evalbook.protocol import limits
from evalbook.services import batching, evaluation, explain, ingest, pairs, references, runs
from evalbook.services.ingest import Origin
from evalbook.services.scope import Document, Scope
from evalbook.services.study import Query

route = Routes("runs", "Log, find, edit and read runs.")

_DOWNLOADS = {"csv": "text/csv", "parquet": "application/vnd.apache.parquet"}
_KEY = {"Idempotency-Key": "A repeat gives the first result and stores nothing."}


@route("POST", "/runs", replies.Run, inputs.RunQuery, inputs.RunBody, status=201, upload=True, headers=_KEY)
def log_run(scope: Scope, upload: Upload) -> Response:
    """Log a run

    Send two arrays, a JSON table, or a file with its labels and roles in the query.
    """
    labels, options = upload.labels, ReadOptions(**upload.options)
    if "name" not in labels:
        raise Invalid(
            "invalid_field", "The run has no `name`. Give it in the JSON body, or in the query for a file."
        )
    origin = Origin(request.headers.get("Idempotency-Key"), labels.pop("restore", None))
    limits.REFERENCE_CHARS.enforce(len(origin.key or ""), "characters in Idempotency-Key", "Use a UUID.")
    if labels.pop("status", None) != "open":
        run = ingest.log_run(scope, labels, *upload.read(options), origin)
    elif upload.inline:
        raise Invalid("invalid_pairs", "An open run starts without pairs. Send them as batches.")
    else:
        run = batching.open_run(scope, labels, options, origin)
    response = reply(run, 201)
    response.headers["Location"] = f"{request.script_root}{request.path}/{run['id']}"
    return response


@route(
    "PUT", "/runs/<run>/batches/<int:number>", replies.Batch, inputs.FileQuery, inputs.PairsBody, upload=True
)
def add_batch(scope: Scope, upload: Upload, run: str, number: int) -> Document:
    """Add a batch to an open run

    The same batch again is a no-op. Rows are ordered by the batch's number.
    """
    if number >= 2**63:
        raise Invalid("invalid_parameter", "A batch's number must be below 2^63. Number them from 0.")
    found = references.resolve(scope, run)
    options = batching.batch_options(found, upload.options)
    sheet, options = (None, options) if upload.inline == {"pairs": {}} else upload.read(options)
    return batching.add_batch(scope, found, number, sheet, options)


@route("POST", "/runs/<run>/finish", replies.Run, body=inputs.Finish)
def finish_run(scope: Scope, run: str, body: dict[str, Any]) -> Document:
    """Finish an open run"""
    return batching.finish(
        scope.within(body.get("project")), run, body.get("batches"), body.get("require", ())
    )


@route("POST", "/preview", replies.Preview, inputs.FileQuery, inputs.PairsBody, upload=True)
def preview(scope: Scope, upload: Upload) -> Document:
    """See which columns of a table would be taken, without storing it"""
    return ingest.preview(*upload.read(ReadOptions(**upload.options)))


@route("GET", "/runs", replies.RunPage, queries.RunSearch)
def list_runs(scope: Scope, **search: Any) -> Document:
    """Search runs"""
    return runs.list_runs(scope, **search)


@route("GET", "/runs/<run>", replies.Run)
def get_run(scope: Scope, run: str) -> Document:
    """Read a run

    `run` is an id, a name, `name@3`, `name@previous` or `@alias`.
    """
    return runs.get_run(scope, run)


@route("GET", "/resolve", replies.Run, queries.Resolve)
def resolve_run(scope: Scope, run: str) -> Document:
    """Read a run whose name cannot go in a path"""
    return runs.get_run(scope, run)


@route("PATCH", "/runs/<run>", replies.Run, body=inputs.RunEdit)
def edit_run(scope: Scope, run: str, body: dict[str, Any]) -> Document:
    """Edit a run's labels"""
    return runs.edit_run(scope, run, body)


@route("DELETE", "/runs/<run>", None)
def delete_run(scope: Scope, run: str) -> None:
    """Delete a run for good"""
    runs.delete_run(scope, run)


@route("GET", "/runs/<run>/pairs", replies.PairPage, queries.PairsQuery, also=tuple(_DOWNLOADS.values()))
def read_pairs(scope: Scope, run: str, format: str = "json", **query: Any) -> Document | Response:
    """Read pairs by page, or whole as a file"""
    if format == "json":
        return pairs.list_pairs(scope, run, Query(**query))
    if paging := [name for name in ("sort", "limit", "cursor") if name in request.args]:
        raise Invalid(
            "invalid_parameter", f"A file holds all rows in their stored order. Leave out `{paging[0]}`."
        )
    name, blocks = pairs.download(scope, run, format, query.get("where"))
    filename = quote(f"{name.replace('/', '-')}.{format}", safe="")
    disposition = {"Content-Disposition": f"attachment; filename*=UTF-8''{filename}"}
    return Response(blocks, mimetype=_DOWNLOADS[format], headers=disposition)


@route("GET", "/runs/<run>/columns", replies.Columns)
def read_columns(scope: Scope, run: str) -> Document:
    """A run's columns, with their kinds and roles"""
    return pairs.describe_columns(scope, run)


@route("GET", "/runs/<run>/metrics", replies.Metrics, queries.MetricsQuery)
def read_metrics(scope: Scope, run: str, **query: Any) -> Document:
    """Every metric with its interval, and slices"""
    return evaluation.run_metrics(scope, run, Query(**query))


@route("GET", "/runs/<run>/explain", replies.Explanation, queries.Rows)
def explain_run(scope: Scope, run: str, where: str | None = None) -> Document:
    """The working, step by step and in plain words"""
    return explain.explain(scope, run, where)
