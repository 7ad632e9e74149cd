"""The states of watches for Prometheus. They are read from the database, so every replica shows the same."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from evalbook.domain.watches import State
from evalbook.services.watches import alerts, manage
from evalbook.store.database import Database

_LABELS = ["project", "watch"]


class WatchFigures(Collector):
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
