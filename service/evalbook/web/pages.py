"""Pages about a project: its runs, leaderboard and history, and uploading to it."""

from flask import Blueprint, render_template, request

from evalbook.api.schemas import queries
from evalbook.scoring import metrics
from evalbook.services import history, leaderboard, runs
from evalbook.web.helpers import asked, attempt, scope

blueprint = Blueprint("pages", __name__)

_USUAL_COLUMNS = ["mae", "rmse", "r2", "n", "dataset", "evaluated_at"]
_MOST_COLUMNS = 40
_BOARD_ROWS = 100


@blueprint.get("/")
def projects() -> str:
    return render_template("projects.html", **runs.list_projects(scope()))


@blueprint.get("/runs")
def run_list() -> str:
    within = scope()
    page, error = attempt(
        lambda: runs.list_runs(within, **asked(queries.RunSearch, "where", "sort", "cursor"))
    )
    known = [
        field for field in runs.list_fields(within)["fields"] if field not in ("project", "name", "version")
    ]
    # Metrics in the registry's order, which puts the usual ones first.
    known.sort(key=lambda field: [*metrics.REGISTRY, field].index(field))
    columns = [field for field in request.args.getlist("column") if field in known][:_MOST_COLUMNS]
    aliases = runs.list_aliases(within)["aliases"]
    return render_template(
        "runs.html", page=page, error=error, known=known, columns=columns or _USUAL_COLUMNS, aliases=aliases
    )


@blueprint.get("/leaderboard")
def board() -> str:
    within, names = scope(), ("metric", "where", "average_by")
    result, error = attempt(
        lambda: leaderboard.leaderboard(within, limit=_BOARD_ROWS, **asked(queries.LeaderboardQuery, *names))
    )
    return render_template("leaderboard.html", result=result, error=error)


@blueprint.get("/history")
def over_time() -> str:
    within, names = scope(), ("metric", "where", "name", "average_by", "cursor")
    result, error = attempt(lambda: history.history(within, **asked(queries.HistoryQuery, *names)))
    series = sorted(result["series"], key=lambda each: -len(each["points"])) if result else []
    return render_template("history.html", result=result, series=series, error=error)


@blueprint.get("/upload")
def upload() -> str:
    scope()
    return render_template("upload.html")
