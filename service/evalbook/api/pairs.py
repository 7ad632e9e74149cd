"""Routes that read a run's pairs back."""

from typing import Any
from urllib.parse import quote

from flask import Response, request

from evalbook.api import questions
from evalbook.api.routing import Routes
from evalbook.api.schemas.actuals import RevisedPairs
from evalbook.api.schemas.replies.evaluation import ColumnsSchema, PairPageSchema
from evalbook.domain.evaluation import ColumnDescription, PairPage
from evalbook.domain.questions import Page
from evalbook.errors import Invalid
from evalbook.services.caller import Caller
from evalbook.services.inspect import pairs

route = Routes("pairs", "Read a run's pairs.")

_DOWNLOADS = {"csv": "text/csv", "parquet": "application/vnd.apache.parquet"}


@route("GET", "/runs/<run>/pairs", PairPageSchema, RevisedPairs, downloads=list(_DOWNLOADS.values()))
def read_pairs(
    caller: Caller,
    run: str,
    format: str = "json",
    where: str | None = None,
    revision: int | None = None,
    **query: Any,
) -> PairPage | Response:
    """Read pairs by page, or whole as a file"""
    if format == "json":
        return pairs.list_pairs(caller, run, where, questions.pick(Page, query), revision)
    if paging := [name for name in ("sort", "limit", "cursor") if name in request.args]:
        raise Invalid(
            "invalid_parameter", f"A file holds all rows in their stored order. Leave out `{paging[0]}`."
        )
    name, blocks = pairs.download(caller, run, format, where, revision)
    filename = quote(f"{name.replace('/', '-')}.{format}", safe="")
    disposition = {"Content-Disposition": f"attachment; filename*=UTF-8''{filename}"}
    return Response(blocks, mimetype=_DOWNLOADS[format], headers=disposition)


@route("GET", "/runs/<run>/columns", ColumnsSchema)
def read_columns(caller: Caller, run: str) -> dict[str, list[ColumnDescription]]:
    """A run's columns, with their kinds and roles"""
    return {"columns": pairs.describe_columns(caller, run)}
