"""The table of a project's models, and what the page of `name@all` has beyond that of a run."""

from dataclasses import dataclass, replace
from typing import Any

from flask import Blueprint, g, redirect, render_template, request
from werkzeug import Response

from evalbook import times, wording
from evalbook.api import questions
from evalbook.api.schemas import queries
from evalbook.domain.drift import ColumnDrift
from evalbook.domain.history import Series, Timeline
from evalbook.domain.models import ModelRow, Models, ModelSettings
from evalbook.domain.questions import Ranking
from evalbook.services.history import model_settings, overview
from evalbook.services.history.drift import drift
from evalbook.services.history.series import history
from evalbook.services.models.table import ModelTable
from evalbook.web import date_ranges, history_charts, lists, sparklines
from evalbook.web.helpers import asked, current_caller, link, plainly, state

blueprint = Blueprint("model_pages", __name__)

_SETTINGS = ("metric", "every")
_SPANS = {"day": 86_400, "hour": 3600, "minute": 60}


@blueprint.get("/project")
def first_page() -> Response:
    return redirect(
        link("model_pages.model_list" if overview.has_periods(current_caller()) else "pages.run_list")
    )


@blueprint.get("/models")
def model_list() -> str:
    caller = current_caller()

    def answer() -> Models:
        query = asked(queries.ModelsQuery, *_SETTINGS)
        return overview.models(caller, query["metric"], questions.pick(Timeline, query))

    result, error = lists.attempt_plainly(answer)
    return render_template("models.html", result=result, error=error, lists=lists)


@blueprint.app_template_global()
def model_link(row: ModelRow, rows: list[ModelRow]) -> str:
    """By name, which makes the better bookmark, unless that is ambiguous or does not fit in a path."""
    is_plain = "/" not in row.name and sum(each.name in (row.name, f"{row.name}@all") for each in rows) == 1
    if row.id and not is_plain:
        return link("run_pages.one_run", run=row.id, **state(*_SETTINGS))
    if "/" in row.name or not (row.id or row.error):
        return link(
            "pages.over_time", name=row.name, every=request.args.get("every") or "week", **state("metric")
        )
    return link("run_pages.one_run", run=f"{row.name}@all", **state(*_SETTINGS))


@blueprint.app_template_global()
def unreadable(error: str) -> str:
    """Why a history cannot be read. These pages always go by period, so they drop the advice not to."""
    return plainly(error.replace(", or leave out `every`", ""))


@blueprint.app_template_global()
def ago(moment: int) -> str:
    seconds = (times.now() - moment) // 10**6
    spans = (
        f"{wording.counted(seconds // span, name)} ago" for name, span in _SPANS.items() if seconds >= span
    )
    return next(spans, "just now")


@dataclass(frozen=True)
class Health:
    """How a model has fared. It rests on all its rows, so it agrees with the table of models."""

    metric: str
    every: str
    row: ModelRow
    series: Series | None = None
    chart: history_charts.Chart | None = None
    links: dict[str, str] | None = None  # To the rows of each period that still has them.
    columns: list[ColumnDrift] | None = None


@blueprint.app_template_global()
def model_panels(table: ModelTable) -> dict[str, Any]:
    dataset = (table.labels.dataset or "") if table.id.endswith("-dataset") else None
    caller = replace(g.caller, split=table.labels.split or "", dataset=dataset)

    def answer() -> Health:
        query = asked(queries.ModelsQuery, *_SETTINGS)
        ranking, timeline = Ranking(query["metric"]), questions.pick(Timeline, query)
        rows = overview.models(caller, ranking.metric, timeline, [table.name]).models
        # The table takes in other spellings of its split, each of which has a history of its own.
        rows.sort(key=lambda row: row.split != table.labels.split)
        health = Health(ranking.metric, query["every"], rows[0] if rows else ModelRow(table.name, None))
        if health.row.state is None:
            return health
        found = history(caller, ranking, [table.name], timeline=timeline)
        series = next((each for each in found.series if each.split == health.row.split), None)
        if series is None:
            return health
        drawn = history_charts.Charts(caller, found, ranking, timeline, False, True)
        chart, links = drawn.alone(series), {}
        (line,) = chart["lines"]
        for point in filter(lambda each: each["href"], line["points"]):
            links[point["x"]] = point["href"] = f"{point['href']}&every={health.every}"
        line["marks"] = sorted({change.period.isoformat() for change in series.changes})
        if line["marks"]:
            chart["caption"] += " A dashed line marks a change of version."
        columns, _ = lists.attempt_plainly(lambda: drift(caller, [table.name], timeline).columns)
        return replace(health, series=series, chart=chart, links=links, columns=columns)

    health, error = lists.attempt_plainly(answer)
    settings = (each for each in model_settings.every(caller).models if each.name == table.name)
    return {
        "health": health,
        "error": error or (health and health.row.error and unreadable(health.row.error)),
        "settings": next(settings, ModelSettings(table.name)),
        "latest_baseline": model_settings.latest_baseline(),
        "others": overview.names_beside(caller, table),
        "dates": date_ranges.Dates(table),
    }


blueprint.add_app_template_global(sparklines.of_model, "model_sparkline")
blueprint.add_app_template_global(sparklines.of_column, "column_sparkline")
blueprint.add_url_rule("/runs/<run>/dates", view_func=date_ranges.choose)
