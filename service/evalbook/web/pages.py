"""Pages about a project: its runs, leaderboard and history, and uploading to it."""

from flask import Blueprint, render_template, request

from evalbook.api import questions
from evalbook.api.schemas import queries, standings
from evalbook.domain.history import History
from evalbook.domain.questions import Ranking
from evalbook.domain.standings import Leaderboard
from evalbook.scoring import metrics
from evalbook.services.compare.leaderboard import leaderboard
from evalbook.services.monitor.history import history
from evalbook.services.runs import aliases, search
from evalbook.web.helpers import asked, attempt, current_caller

blueprint = Blueprint("pages", __name__)

_USUAL_COLUMNS = ["mae", "rmse", "r2", "n", "dataset", "split", "evaluated_at"]
_MOST_COLUMNS = 40
_BOARD_ROWS = 100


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
    known.sort(key=lambda field: [*metrics.REGISTRY, field].index(field))
    columns = [field for field in request.args.getlist("column") if field in known][:_MOST_COLUMNS]
    pinned = aliases.list_aliases(caller)
    return render_template(
        "runs.html", page=page, error=error, known=known, columns=columns or _USUAL_COLUMNS, aliases=pinned
    )


@blueprint.get("/leaderboard")
def board() -> str:
    caller = current_caller()

    def answer() -> Leaderboard:
        query = asked(standings.LeaderboardQuery, "metric", "where", "average_by", "entries", "group_by")
        ranking = questions.pick(Ranking, query, limit=_BOARD_ROWS)
        return leaderboard(
            caller, ranking, every_run=query["entries"] == "all", group_by=query.get("group_by", ())
        )

    result, error = attempt(answer)
    return render_template("leaderboard.html", result=result, error=error)


@blueprint.get("/history")
def over_time() -> str:
    caller = current_caller()

    def answer() -> History:
        query = asked(standings.HistoryQuery, "metric", "where", "name", "average_by", "cursor")
        return history(
            caller, questions.pick(Ranking, query), query.get("name", ()), cursor=query.get("cursor")
        )

    result, error = attempt(answer)
    series = sorted(result.series, key=lambda each: -len(each.points)) if result else []
    return render_template("history.html", result=result, series=series, error=error)


@blueprint.get("/upload")
def upload() -> str:
    current_caller()
    return render_template("upload.html")
