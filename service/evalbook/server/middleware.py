"""What surrounds every request: proxy headers, a request id, safety headers, a log line and counters."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, get_args
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from evalbook import settings
from evalbook.domain.watches import State
from evalbook.server import logs
from evalbook.services.watches import alerts, manage
from evalbook.store.database import Database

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
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60)
_LABELS = ["project", "watch"]


class ProxyMiddleware:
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


class Telemetry:
    """Counts and times requests, and under `evalbook serve` logs a line for each."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._requests = Counter(
            "evalbook_requests", "Requests answered.", ["method", "route", "status"], registry=self._registry
        )
        self._seconds = Histogram(
            "evalbook_request_seconds",
            "Time to answer.",
            ["method", "route"],
            buckets=_BUCKETS,
            registry=self._registry,
        )
        self._series: dict[tuple[str, str, int], tuple[Counter, Histogram]] = {}
        self.logs_requests = False

    def record(self, environ: dict[str, Any], status: int, seconds: float) -> None:
        # Labels are route patterns, so their number is bounded and no name of a run is in them.
        method = environ["REQUEST_METHOD"] if environ["REQUEST_METHOD"] in _METHODS else "other"
        key = (method, environ.get("evalbook.route", "other"), status)
        with suppress(OSError):  # A full disk must not fail a request.
            if key not in self._series:
                self._series[key] = self._requests.labels(*key), self._seconds.labels(*key[:2])
            count, duration = self._series[key]
            count.inc()
            duration.observe(seconds)
        if self.logs_requests:
            # No query string and no header: either may hold a secret.
            line = {
                "request_id": environ["evalbook.request_id"],
                "method": method,
                "path": environ["PATH_INFO"][:300],
            }
            line |= {"status": status, "ms": round(seconds * 1000, 2)}
            line |= {
                name: environ[f"evalbook.{name}"]
                for name in ("token", "problem")
                if f"evalbook.{name}" in environ
            }
            logs.write("error" if status >= 500 else "info", "request", line)

    def exposition(self) -> bytes:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        registry = CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)


class TelemetryMiddleware:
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


class WatchCollector(Collector):
    """The states of watches. They are read from the database, so every replica shows the same."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        state = GaugeMetricFamily("evalbook_watch_state", "1 for its state.", labels=[*_LABELS, "state"])
        error = GaugeMetricFamily("evalbook_watch_error", "1 if its history cannot be read.", labels=_LABELS)
        waiting = GaugeMetricFamily("evalbook_alerts_pending", "Alerts not yet delivered.", labels=_LABELS)
        labels = [*_LABELS, "metric", "name", "split", "slice"]
        newest = GaugeMetricFamily("evalbook_watch_value", "The newest value that counts.", labels=labels)
        pending = alerts.count_pending(self._database)
        for watch, values in manage.of_every_project(self._database):
            key = watch.project, watch.watch
            for each in get_args(State):
                state.add_metric([*key, each], watch.state == each)
            error.add_metric(key, watch.error is not None)
            waiting.add_metric(key, pending.get(key, 0))
            for name, one in values:
                newest.add_metric(
                    [*key, watch.rule.metric, name, one.split or "", one.where or ""], one.value
                )
        yield from (state, error, waiting, newest)
