"""The application factory. Any WSGI server can run `evalbook.server.app:create_app()`."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import flask_swagger_ui
from flask import Flask, Response, current_app, g, render_template, request, send_from_directory
from prometheus_client import generate_latest

from evalbook import __version__, settings, web
from evalbook.api import (
    actuals,
    batches,
    comparisons,
    metrics,
    models,
    pairs,
    pruning,
    runs,
    standings,
    tokens,
    watches,
)
from evalbook.api.routing import PREFIX, View, needs, reply
from evalbook.domain.webhooks import WebhookHosts
from evalbook.errors import Forbidden
from evalbook.server import guard, problems
from evalbook.server.middleware import ProxyMiddleware, Telemetry, TelemetryMiddleware, WatchCollector
from evalbook.services import references
from evalbook.services.admin import access
from evalbook.services.jobs import JobRunner
from evalbook.store.database import Database
from evalbook.store.schema import open_database

_ROUTES = (
    runs.run_routes,
    batches.batch_routes,
    actuals.actual_routes,
    pruning.prune_routes,
    pairs.pair_routes,
    metrics.metric_routes,
    comparisons.comparison_routes,
    standings.standing_routes,
    models.model_routes,
    comparisons.gate_routes,
    pairs.plot_routes,
    watches.watch_routes,
    runs.alias_routes,
    runs.project_routes,
    batches.spool_routes,
    tokens.token_routes,
)
# These read a few rows and are done, unless they miss the cache.
_SHORT_READS = {f"{PREFIX}{path}" for path in ("/runs", "/runs/<run>", "/resolve", "/compare")}


def create_app(
    database_url: str | None = None,
    prefix: str | None = None,
    webhook_hosts: Sequence[str] | None = None,
    *,
    tokenless: bool = False,
) -> Flask:
    """`tokenless` serves direct callers until a token exists.

    It is only for a server that passes on the caller's address and every header, which many do not.
    """
    hosts = WebhookHosts(settings.webhook_hosts() if webhook_hosts is None else webhook_hosts)
    app = Flask("evalbook.web", static_folder=None)
    app.url_map.merge_slashes = False
    database = open_database(database_url or settings.database_url())
    telemetry = Telemetry()
    for routes in _ROUTES:
        app.register_blueprint(routes.blueprint)
    job_runner = JobRunner(database, hosts)
    app.extensions.update(database=database, job_runner=job_runner, telemetry=telemetry, webhook_hosts=hosts)
    for path, view in _AROUND_THE_API.items():
        app.add_url_rule(path, view_func=view)
    web.install(app)
    for endpoint in {rule.endpoint for rule in app.url_map.iter_rules() if "GET" in (rule.methods or ())}:
        read: View = app.view_functions[endpoint]
        app.view_functions[endpoint] = references.despite_deletions(read)
    problems.install(app)
    app.before_request(job_runner.start)
    _share_connections(app, database)
    app.before_request(guard.Guard(app, database, tokenless))
    prefix = os.environ.get("EVALBOOK_PREFIX", "") if prefix is None else prefix
    app.wsgi_app = TelemetryMiddleware(ProxyMiddleware(app.wsgi_app, prefix), telemetry)  # type: ignore[method-assign]
    # A server may fork now, and its workers must not share a connection. The next use connects again.
    database.backend.close()
    return app


def _share_connections(app: Flask, database: Database) -> None:
    """A short read takes one connection for all its statements. Others hold none between theirs."""

    @app.before_request
    def keep() -> None:
        rule, environ = request.url_rule, request.environ
        is_json = "format" not in environ.get("QUERY_STRING", "")  # A report or a CSV file takes longer.
        if rule and rule.rule in _SHORT_READS and environ["REQUEST_METHOD"] == "GET" and is_json:
            database.keep_connection()

    app.teardown_request(lambda _: database.release_connection())


@needs(None)
def health() -> Response:
    return reply({"status": "ok", "version": __version__})


@needs(None)
def ready() -> Response:
    access.tokens_exist(current_app.extensions["database"])  # Any read of a real table will do.
    return reply({"status": "ready"})


@needs(None)
def openapi() -> Response:
    return reply(_openapi_document() | {"servers": [{"url": request.script_root or "/"}]})


@cache
def _openapi_document() -> dict[str, Any]:
    from evalbook.api.openapi import document

    return document(_ROUTES)


@needs(None)
def docs() -> str:
    return render_template("docs.html")


@needs(None)
def docs_asset(name: str) -> Response:
    return send_from_directory(Path(flask_swagger_ui.__file__).parent / "dist", name, max_age=86_400)


def prometheus() -> Response:
    if g.caller.confined:
        raise Forbidden(
            "wrong_project", "These figures cover every project. Use a token that has no project."
        )
    figures = current_app.extensions["telemetry"].exposition()
    figures += generate_latest(WatchCollector(current_app.extensions["database"]))
    return Response(figures, content_type="text/plain; version=0.0.4")


_AROUND_THE_API = {
    "/health": health,
    "/ready": ready,
    "/openapi.json": openapi,
    "/docs": docs,
    "/docs/<any('swagger-ui.css', 'swagger-ui-bundle.js'):name>": docs_asset,
    "/prometheus": prometheus,
}
