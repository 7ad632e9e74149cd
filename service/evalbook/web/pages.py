"""Pages about a project: its runs, leaderboard, history and watches, and uploading to it."""

from flask import Blueprint, render_template, request

from evalbook.api import questions
from evalbook.api.schemas import queries, standings
from evalbook.api.schemas.watches import AlertsQuery
from evalbook.domain.history import History, Timeline
from evalbook.domain.questions import Ranking
from evalbook.domain.standings import Leaderboard
from evalbook.scoring import metrics
from evalbook.services.compare.leaderboard import leaderboard
from evalbook.services.monitor import alerts, watches
from evalbook.services.monitor.history import history
from evalbook.services.runs import aliases, search
from evalbook.web.helpers import asked, attempt, current_caller, own_names

blueprint = Blueprint("pages", __name__)

_USUAL_METRICS = ["mae", "rmse", "r2"]
_USUAL_LABELS = ["n", "dataset", "split", "evaluated_at"]
_MOST_COLUMNS = 40
_BOARD_ROWS = 100
_ALERTS = 50
_BOARD_SETTINGS = ("metric", "where", "average_by", "entries", "group_by", "baseline", "by", "bins", "zone")
_HISTORY_SETTINGS = ("metric", "where", "average_by", "every", "zone", "x", "by")


@blueprint.get("/")
def projects() -> str:
    return render_template("projects.html", projects=search.list_projects(current_caller()))


@blueprint.get("/runs")
def run_list() -> str:
    caller = current_caller()
    page, error = attempt(
        lambda: search.list_runs(caller, **asked(queries.RunSearch, "where", "sort", "cursor"))
    )
    known = [field for field in search.list_fields(caller) if field not in ("project", "name", "version")]
    # Metrics in the registry's order, which puts the usual ones first.
    catalogue = metrics.catalogue()
    known.sort(key=lambda field: [*catalogue, field].index(field))
    usual = [*_USUAL_METRICS, *own_names(), *_USUAL_LABELS]
    columns = [field for field in request.args.getlist("column") if field in known][:_MOST_COLUMNS]
    pinned = aliases.list_aliases(caller)
    return render_template(
        "runs.html", page=page, error=error, known=known, columns=columns or usual, aliases=pinned
    )


@blueprint.get("/leaderboard")
def board() -> str:
    caller = current_caller()

    def answer() -> Leaderboard:
        query = asked(standings.LeaderboardQuery, *_BOARD_SETTINGS)
        ranking = questions.pick(Ranking, query, limit=_BOARD_ROWS)
        return leaderboard(
            caller,
            ranking,
            every_run=query["entries"] == "all",
            group_by=query.get("group_by", ()),
            baseline=query.get("baseline"),
            slicing=questions.all_slices(query),
        )

    result, error = attempt(answer)
    return render_template("leaderboard.html", result=result, error=error)


@blueprint.get("/history")
def over_time() -> str:
    caller = current_caller()

    def answer() -> History:
        query = asked(standings.HistoryQuery, "name", "cursor", *_HISTORY_SETTINGS)
        ranking, timeline = questions.pick(Ranking, query), questions.pick(Timeline, query)
        return history(caller, ranking, query.get("name", ()), cursor=query.get("cursor"), timeline=timeline)

    result, error = attempt(answer)
    # Only the first few are drawn, so those in trouble come first.
    series = sorted(result.series if result else [], key=lambda each: (not each.degraded, -len(each.points)))
    return render_template(
        "history.html",
        result=result,
        series=series,
        error=error,
        names=[name for name in dict.fromkeys(request.args.getlist("name")) if name],
        settings={name: request.args.get(name) or None for name in _HISTORY_SETTINGS}
        | {"average_by": request.args.getlist("average_by")},
    )


@blueprint.get("/watches")
def watch_list() -> str:
    caller, query = current_caller(), asked(AlertsQuery, "watch", "cursor")
    return render_template(
        "watches.html",
        watches=sorted(watches.list_watches(caller), key=lambda watch: watch.state != "firing"),
        page=alerts.list_alerts(caller, query.get("watch"), _ALERTS, query.get("cursor")),
    )
