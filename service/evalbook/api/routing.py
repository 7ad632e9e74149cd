"""One decorator that parses a request, calls the view, writes the reply and documents all three."""

from collections.abc import Callable
from functools import wraps
from http import HTTPStatus
from typing import Any

import orjson
from flask import Response, g, request
from flask_smorest import Blueprint
from marshmallow import Schema

from evalbook.api import parsing, replies, uploads
from evalbook.api.schemas.inputs import InProject

PROBLEM = "application/problem+json"

View = Callable[..., Any]

_PROBLEM_REPLY = {"description": "A problem document.", "content": {PROBLEM: {"schema": replies.Problem}}}
_FILE = {"schema": {"type": "string", "format": "binary"}}
_FORM = {"schema": {"type": "object", "required": ["file"], "properties": {"file": _FILE["schema"]}}}


def reply(document: Any, status: int = 200, mimetype: str = parsing.JSON) -> Response:
    return Response(orjson.dumps(document), status, content_type=mimetype)


def needs(role: str | None) -> Callable[[View], View]:
    """Without this, a view needs `read` for GET and `write` otherwise. None makes it public."""

    def mark(view: View) -> View:
        vars(view)["role"] = role
        return view

    return mark


class Routes:
    def __init__(self, name: str, description: str) -> None:
        self.blueprint = Blueprint(name, __name__, url_prefix="/api/v1", description=description)

    def __call__(
        self,
        method: str,
        path: str,
        returns: type[Schema] | None,
        query: type[Schema] = InProject,
        body: type[Schema] | None = None,
        *,
        status: int = 200,
        upload: bool = False,
        also: tuple[str, ...] = (),
        headers: dict[str, str] | None = None,
    ) -> Callable[[View], View]:
        """The view gets a scope, then the path's, query's and body's values by name, or an upload."""
        query_schema, body_schema = query(), body() if body else None
        has_defaults = query is not InProject

        def register(view: View) -> View:
            @wraps(view)
            def handle(**values: Any) -> Response:
                if upload and body_schema:
                    with uploads.receive(query_schema, body_schema) as received:
                        result = view(
                            g.scope.within(received.labels.pop("project", None)), received, **values
                        )
                else:
                    given = (
                        parsing.parameters(query_schema, request.args) if has_defaults or request.args else {}
                    )
                    scope = g.scope.within(given.pop("project", None))
                    result = view(
                        scope,
                        **values,
                        **given,
                        **({"body": parsing.json_body(body_schema)} if body_schema else {}),
                    )
                if isinstance(result, Response):
                    return result
                return reply(result, status) if returns else Response(status=HTTPStatus.NO_CONTENT)

            answer: dict[str, Any] = {"description": HTTPStatus(status if returns else 204).phrase}
            if returns:
                answer["content"] = {parsing.JSON: {"schema": returns}, **dict.fromkeys(also, _FILE)}
            documentation: dict[str, Any] = {
                "operationId": view.__name__,
                "parameters": [
                    {"in": "query", "schema": query},
                    *(
                        {"in": "header", "name": n, "description": d, "schema": {"type": "string"}}
                        for n, d in (headers or {}).items()
                    ),
                ],
                "responses": {
                    str(status if returns else 204): answer,
                    "4XX": _PROBLEM_REPLY,
                    "503": _PROBLEM_REPLY,
                },
            }
            if body:
                files = (
                    {**dict.fromkeys(uploads.MEDIA_TYPES, _FILE), uploads.MULTIPART: _FORM} if upload else {}
                )
                documentation["requestBody"] = {"content": {**files, parsing.JSON: {"schema": body}}}
            self.blueprint.route(path, methods=[method])(self.blueprint.doc(**documentation)(handle))
            return view

        return register
