"""Every failure as an RFC 9457 problem document, or as a page for a browser."""

import errno
import logging
import os
from http import HTTPStatus

from flask import Flask, Response, request
from werkzeug.exceptions import HTTPException

from evalbook import web
from evalbook.api.routing import PROBLEM, reply
from evalbook.api.schemas.replies import ProblemSchema
from evalbook.errors import Problem, catchable_panics, quoted
from evalbook.web.page_words import in_page_words

_SCHEMA = ProblemSchema()

logger = logging.getLogger("evalbook")


def install(app: Flask) -> None:
    app.register_error_handler(
        Problem, lambda problem: _respond(problem.status, problem.code, problem.detail, problem)
    )
    app.register_error_handler(HTTPException, _from_routing)
    app.register_error_handler(Exception, _unexpected)
    app.dispatch_request = catchable_panics()(app.dispatch_request)  # type: ignore[method-assign]


def _respond(status: int, code: str, detail: str, problem: Problem | None = None) -> Response:
    request.environ["evalbook.problem"] = code
    is_page = request.blueprint in ("pages", "run_pages") and status not in (401, 403)
    if is_page or (not request.path.startswith("/api/") and "text/html" in request.headers.get("Accept", "")):
        response = web.error_page(status, detail, problem)
    else:
        if "X-Evalbook-Page" in request.headers:  # A page's script will show it.
            detail = in_page_words(detail)
        document = {"title": HTTPStatus(status).phrase, "status": status, "code": code, "detail": detail}
        response = reply(_SCHEMA.dump(document), status, PROBLEM)
    if response.status_code == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    if status == 503:
        response.headers["Retry-After"] = "2"
    return response


def _from_routing(error: HTTPException) -> Response:
    status = error.code or 400
    allowed = ", ".join(sorted(getattr(error, "valid_methods", None) or ()))
    detail = {
        404: f"Nothing is at {quoted(request.path)}. /docs lists the routes."
        " A run whose name has a slash goes by its id.",
        405: f"{quoted(request.method)} is not allowed here. Use {allowed}.",
    }.get(status, error.description or "")
    response = _respond(status, HTTPStatus(status).name.lower(), detail)
    if allowed:
        response.headers["Allow"] = allowed
    return response


def _unexpected(error: Exception) -> Response:
    if isinstance(error, OSError) and os.strerror(errno.ENOSPC) in str(error):  # Polars sets no errno.
        return _respond(503, "storage_full", "The temporary folder is full. Free some space, or set TMPDIR.")
    request_id = request.environ.get("evalbook.request_id")
    logger.error("unexpected error", exc_info=error, extra={"request_id": request_id})
    return _respond(
        500, "internal_error", f"evalbook failed. Report it with the log lines of request {request_id}."
    )
