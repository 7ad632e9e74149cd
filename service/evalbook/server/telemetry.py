"""Prometheus figures that add up across workers, and a log line for each request."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from evalbook.domain.watches import State
from evalbook.server import logs
from evalbook.services.watches import alerts, manage
from evalbook.store.database import Database

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60)
_LABELS = ["project", "watch"]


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


class WatchCollector(Collector):
    """The states of watches. They are read from the database, so every replica shows the same."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        state = GaugeMetricFamily("evalbook_watch_state", "1 for its state.", labels=[*_LABELS, "state"])
        error = GaugeMetricFamily("evalbook_watch_error", "1 if its history cannot be read.", labels=_LABELS)
        waiting = GaugeMetricFamily("evalbook_alerts_pending", "Alerts not yet delivered.", labels=_LABELS)
        pending = alerts.count_pending(self._database)
        for watch in manage.of_every_project(self._database):
            key = watch.project, watch.watch
            for each in get_args(State):
                state.add_metric([*key, each], watch.state == each)
            error.add_metric(key, watch.error is not None)
            waiting.add_metric(key, pending.get(key, 0))
        yield from (state, error, waiting)
