"""One decorator that parses a request, calls the view, dumps its result and documents all three."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache, wraps
from http import HTTPStatus
from typing import Any

import orjson
from flask import Blueprint, Response, g, request
from marshmallow import Schema

from evalbook import concurrency
from evalbook.api import downloads, parsing, table_files, uploads
from evalbook.api.schemas.inputs import AmongRuns
from evalbook.api.schemas.replies import ProblemSchema, schema_of
from evalbook.protocol import limits
from evalbook.protocol.tables import Table
from evalbook.services.caller import Caller

PREFIX = "/api/v1"
PROBLEM = "application/problem+json"

View = Callable[..., Any]

_PROBLEM_REPLY = {"description": "A problem document.", "content": {PROBLEM: {"schema": ProblemSchema}}}
_FILE = {"schema": {"type": "string", "format": "binary"}}
_FORM = {"schema": {"type": "object", "required": ["file"], "properties": {"file": _FILE["schema"]}}}


def reply(document: Any, status: int = 200, mimetype: str = parsing.JSON) -> Response:
    return downloads.whole(orjson.dumps(document), mimetype, status)


def entered(caller: Caller) -> Caller:
    """The rest of the request waits its turn as the caller's project."""
    concurrency.work_for(caller.project)
    return caller


def needs(role: str | None) -> Callable[[View], View]:
    """Without this, a view needs `read` for GET and `write` otherwise. None makes it public."""

    def mark(view: View) -> View:
        vars(view)["role"] = role
        return view

    return mark


@dataclass(frozen=True)
class _Operation:
    """What a route takes and gives."""

    returns: type | None  # A dataclass, or a schema.
    query: type[Schema] = AmongRuns
    body: type[Schema] | None = None
    body_limit: limits.Limit = field(default_factory=lambda: limits.CONTROL_BYTES)
    status: int = 200
    upload: bool = False  # Whether the body may also be a file.
    downloads: Sequence[str] = ()  # The media types that the view may answer with, beside JSON.
    headers: Mapping[str, str] = field(default_factory=dict)
    table: Table | None = None  # What `format=csv` and `format=markdown` give.

    @property
    def parameters(self) -> type[Schema]:
        return table_files.with_format(self.query) if self.table else self.query

    def handler(self, view: View) -> View:
        query = self.parameters()
        body = self.body() if self.body else None
        returns = schema_of(self.returns)() if self.returns else None

        @cache
        def defaults() -> dict[str, Any]:
            return parsing.load(query, {}, "parameter")

        def call(values: dict[str, Any]) -> Any:
            if self.upload and body:
                with uploads.receive(query, body) as upload:
                    caller = g.caller.within(upload.labels.pop("project", None))
                    return view(entered(caller), upload, **values)
            values |= (
                parsing.parameters(query, request.args) if request.query_string else deepcopy(defaults())
            )
            caller = g.caller.narrowed(values)
            if body:
                values["body"] = parsing.json_body(body, self.body_limit)
            caller = entered(caller)
            if self.table and returns and values.get("format") in ("json", *table_files.MEDIA_TYPES):
                format = values.pop("format")
                if format != "json":
                    return table_files.download(
                        self.table, format, values, lambda page: returns.dump(view(caller, **page))
                    )
            return view(caller, **values)

        @wraps(view)
        def handle(**values: Any) -> Response:
            result = call(values)
            if isinstance(result, Response):
                return result
            if returns is None:
                return Response(status=HTTPStatus.NO_CONTENT)
            return reply(returns.dump(result), self.status)

        return handle

    def documentation(self) -> dict[str, Any]:
        status = self.status if self.returns or self.downloads else HTTPStatus.NO_CONTENT.value
        success: dict[str, Any] = {"description": HTTPStatus(status).phrase}
        if self.returns:
            success["content"] = {
                parsing.JSON: {"schema": schema_of(self.returns)},
                **dict.fromkeys(self.downloads, _FILE),
                **dict.fromkeys(table_files.MEDIA_TYPES.values() if self.table else (), _FILE),
            }
        elif self.downloads:
            # Generated clients take the first type that they know, and give bytes only for this one.
            success["content"] = dict.fromkeys(["application/octet-stream", *self.downloads], _FILE)
        headers = [
            {"in": "header", "name": name, "description": about, "schema": {"type": "string"}}
            for name, about in self.headers.items()
        ]
        # Generated Python clients have a variable `params` of their own, and would send that one.
        query = self.parameters(exclude={"params"} & set(self.parameters().fields))
        documentation: dict[str, Any] = {
            "parameters": [{"in": "query", "schema": query}, *headers],
            "responses": {str(status): success, "4XX": _PROBLEM_REPLY, "503": _PROBLEM_REPLY},
        }
        if self.body:
            files = (
                {**dict.fromkeys(uploads.MEDIA_TYPES, _FILE), uploads.MULTIPART: _FORM} if self.upload else {}
            )
            documentation["requestBody"] = {"content": {**files, parsing.JSON: {"schema": self.body}}}
        return documentation


class Routes:
    """The routes of one resource."""

    def __init__(self, name: str, description: str) -> None:
        self.name, self.description = name, description
        self.blueprint = Blueprint(name, __name__, url_prefix=PREFIX)
        self.declared: list[tuple[str, str, View, _Operation]] = []  # Each with its method and path.

    def __call__(self, method: str, path: str, *schemas: Any, **details: Any) -> Callable[[View], View]:
        """The view gets a Caller, then an Upload or the values of the path, query and body by name."""
        operation = _Operation(*schemas, **details)

        def register(view: View) -> View:
            self.declared.append((method, path, view, operation))
            self.blueprint.add_url_rule(path, view_func=operation.handler(view), methods=[method])
            return view

        return register
