"""What surrounds every request: proxy headers, a request id, safety headers, a log line and counters."""

import os
import re
import time
from collections.abc import Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from evalbook import settings
from evalbook.server.telemetry import Telemetry

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self';"
    " form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_SAFETY = [
    ("Content-Security-Policy", _POLICY),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "same-origin"),
]
_ONE_WRITE_BYTES = 1 << 20
_REQUEST_ID = re.compile(r"[A-Za-z0-9._-]{1,64}")


class Proxied:
    """X-Forwarded headers need no trust: they shape only the links in the sender's own reply."""

    def __init__(self, app: WSGIApplication, prefix: str) -> None:
        self._app = app
        self._prefix = settings.checked_prefix(prefix)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        prefix = self._prefix or environ.get("HTTP_X_FORWARDED_PREFIX", "").rstrip("/")
        if prefix and settings.PREFIX.fullmatch(prefix):
            environ["SCRIPT_NAME"] = prefix
            if self._prefix and f"{environ['PATH_INFO']}/".startswith(f"{prefix}/"):
                environ["PATH_INFO"] = environ["PATH_INFO"].removeprefix(prefix) or "/"
        if environ.get("HTTP_X_FORWARDED_PROTO", "").startswith("https"):
            environ["wsgi.url_scheme"] = "https"
        if host := environ.get("HTTP_X_FORWARDED_HOST"):
            environ["HTTP_HOST"] = host.partition(",")[0].strip()
        return self._app(environ, start_response)


class Observed:
    """Gives each request an id and safety headers, and has it counted and logged."""

    def __init__(self, app: WSGIApplication, telemetry: Telemetry) -> None:
        self._app = app
        self._telemetry = telemetry

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        started = time.perf_counter()
        request_id = environ.get("HTTP_X_REQUEST_ID")
        if not request_id or not _REQUEST_ID.fullmatch(request_id):
            request_id = os.urandom(8).hex()
        environ["evalbook.request_id"] = request_id
        small = False

        def start(status: str, headers: list[tuple[str, str]], *failure: Any) -> Any:
            nonlocal small
            names = dict(headers)
            small = int(names.get("Content-Length", 0)) <= _ONE_WRITE_BYTES
            headers = [*headers, *_SAFETY, ("X-Request-Id", request_id)]
            if "Cache-Control" not in names:
                headers.append(("Cache-Control", "no-store"))
            if not status.startswith("100"):  # That request is made again, with its body.
                self._telemetry.record(environ, int(status[:3]), time.perf_counter() - started)
            return start_response(status, headers, *failure)

        body = self._app(environ, start)
        if not small:
            return body
        try:
            return list(body)  # A server sends a list in one write, but streams any other iterable.
        finally:
            getattr(body, "close", tuple)()
