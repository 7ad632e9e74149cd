"""Routes for watches and their alerts."""

from typing import Any

from flask import current_app

from evalbook.api import questions
from evalbook.api.parsing import checked_name
from evalbook.api.routing import Routes, entered
from evalbook.api.schemas.queries import AlertsQuery, WatchRequest
from evalbook.api.schemas.replies import listing
from evalbook.domain.watches import AlertPage, Watch, WatchRule
from evalbook.services.caller import Caller
from evalbook.services.watches import alerts, manage

watch_routes = Routes("watches", "Be told when a model gets worse.")


@watch_routes("GET", "/watches", listing("Watches", watches=Watch))
def list_watches(caller: Caller) -> dict[str, list[Watch]]:
    """A project's watches"""
    return {"watches": manage.list_watches(caller)}


@watch_routes("PUT", "/watches/<path:watch>", Watch, body=WatchRequest)
def set_watch(caller: Caller, watch: str, body: dict[str, Any]) -> Watch:
    """Create a watch, or replace its settings

    The secret that signs its alerts is only in the reply that creates it.
    """
    caller = entered(caller.narrowed(body))
    hosts = current_app.extensions["webhook_hosts"]
    return manage.set_watch(
        caller, checked_name("watch", watch), rule_of(caller, body), body.get("webhook"), hosts
    )


def rule_of(caller: Caller, settings: dict[str, Any]) -> WatchRule:
    names = tuple(dict.fromkeys(settings.get("name", ())))
    return questions.pick(WatchRule, settings, names=names, split=caller.split, dataset=caller.dataset)


@watch_routes("GET", "/watches/<path:watch>", Watch)
def read_watch(caller: Caller, watch: str) -> Watch:
    """A watch, with its state"""
    return manage.read_watch(caller, checked_name("watch", watch))


@watch_routes("DELETE", "/watches/<path:watch>", None)
def delete_watch(caller: Caller, watch: str) -> None:
    """Delete a watch

    Its alerts stay listed, and those not yet delivered are cancelled.
    """
    manage.delete_watch(caller, checked_name("watch", watch))


@watch_routes("GET", "/alerts", AlertPage, AlertsQuery)
def list_alerts(caller: Caller, limit: int, watch: str | None = None, cursor: str | None = None) -> AlertPage:
    """A project's alerts, newest first"""
    return alerts.list_alerts(caller, watch, limit, cursor)
