"""Pages about a project: its runs, leaderboard, history, sweeps and watches."""

from flask import Blueprint, render_template, request

from evalbook.api import questions
from evalbook.api.schemas import queries
from evalbook.api.schemas.queries import AlertsQuery
from evalbook.domain.history import History, Timeline
from evalbook.domain.questions import Ranking
from evalbook.domain.standings import Leaderboard
from evalbook.protocol import parameters
from evalbook.services.history.series import history
from evalbook.services.rankings.leaderboard import leaderboard
from evalbook.services.runs import aliases, search
from evalbook.services.watches import alerts, manage
from evalbook.web import history_charts, lists, sweeps, watch_form
from evalbook.web.helpers import asked, current_caller, own_names

blueprint = Blueprint("pages", __name__)
blueprint.context_processor(lambda: {"lists": lists})

_USUAL_METRICS = ["mae", "rmse", "r2"]
_USUAL_LABELS = ["n", "dataset", "split", "evaluated_at"]
_MOST_COLUMNS = 40
_BOARD_ROWS = 100
_ALERTS = 50
# A page has its own size. The caller carries the split and the dataset.
_NOT_SETTINGS = ("limit", "boards", "cursor", "split", "dataset")
_BOARD_SETTINGS = parameters.without(parameters.LEADERBOARD, *_NOT_SETTINGS)
_HISTORY_SETTINGS = parameters.without(parameters.HISTORY, "name", *_NOT_SETTINGS)


@blueprint.get("/")
def projects() -> str:
    return render_template("projects.html", projects=search.list_projects(current_caller()))


@blueprint.get("/runs")
def run_list() -> str:
    caller, where = current_caller(), lists.asked_filter()

    def answer() -> lists.RunsTable:
        query = lists.asked_with_filter(queries.RunsQuery, "where", "sort")
        return lists.RunsTable(query.get("where"), query.get("sort"))

    page, error = lists.attempt_plainly(answer)
    known = [field for field in search.list_fields(caller) if field not in ("project", "name", "version")]
    # Metrics in the registry's order, which puts the usual ones first.
    catalogue = caller.metrics
    known.sort(key=lambda field: [*catalogue, field].index(field))
    usual = [*_USUAL_METRICS, *own_names(), *_USUAL_LABELS]
    columns = [field for field in request.args.getlist("column") if field in known][:_MOST_COLUMNS]
    pinned = aliases.list_aliases(caller)
    return render_template(
        "runs.html",
        page=page,
        where=where,
        error=error,
        known=known,
        columns=columns or usual,
        aliases=pinned,
    )


@blueprint.get("/leaderboard")
def board() -> str:
    caller = current_caller()

    def answer() -> Leaderboard:
        query = lists.asked_with_filter(queries.LeaderboardQuery, *parameters.names(_BOARD_SETTINGS))
        ranking = questions.pick(Ranking, query, limit=_BOARD_ROWS)
        return leaderboard(
            caller,
            ranking,
            query["confidence"],
            entries="latest" if query.get("group_by") else query["entries"],
            rows=query.get("rows", "all"),
            group_by=query.get("group_by", ()),
            baseline=query.get("baseline"),
            slicing=questions.all_slices(query),
        )

    result, error = lists.attempt_plainly(answer)
    return render_template(
        "leaderboard.html",
        result=result,
        error=error,
        settings=lists.settings(_BOARD_SETTINGS),
        params=sweeps.params_of(caller),
    )


@blueprint.get("/history")
def over_time() -> str:
    caller = current_caller()
    names = [name for name in dict.fromkeys(request.args.getlist("name")) if name]
    # The order by version only redraws the chart, so the API has no such `x`.
    by_version = request.args.get("x") == "version"
    taken = parameters.without(_HISTORY_SETTINGS, "x") if by_version else _HISTORY_SETTINGS

    def answer() -> tuple[History, history_charts.Charts]:
        query = lists.asked_with_filter(queries.HistoryQuery, "name", "cursor", *parameters.names(taken))
        ranking, timeline = questions.pick(Ranking, query), questions.pick(Timeline, query)
        confidence = query["confidence"]
        found = history(caller, ranking, names, confidence, query.get("cursor"), timeline)
        return found, history_charts.Charts(
            caller, found, ranking, timeline, by_version, bool(names), confidence
        )

    found, error = lists.attempt_plainly(answer)
    result, drawn = found or (None, None)
    return render_template(
        "history.html",
        result=result,
        drawn=drawn,
        error=error,
        names=names,
        absent=history_charts.absent_names(caller, names, result) if result else [],
        settings=lists.settings(taken),
    )


@blueprint.get("/sweep")
def sweep() -> str:
    caller = current_caller()
    params = sweeps.params_of(caller)

    def answer() -> sweeps.Sweep:
        query = lists.asked_with_filter(queries.SummaryQuery, *parameters.names(parameters.RANKING))
        param = request.args.get("param") or sweeps.first_choice(caller, params)
        return sweeps.Sweep(caller, questions.pick(Ranking, query), param, request.args.get("lines"))

    result, error = lists.attempt_plainly(answer)
    settings = lists.settings(parameters.RANKING)
    return render_template("sweep.html", result=result, error=error, params=params, settings=settings)


@blueprint.get("/watches")
def watch_list() -> str:
    caller, query = current_caller(), asked(AlertsQuery, "watch", "cursor")
    return render_template(
        "watches.html",
        watches=sorted(manage.list_watches(caller), key=lambda watch: watch.state != "firing"),
        page=alerts.list_alerts(caller, query.get("watch"), _ALERTS, query.get("cursor")),
        texts=watch_form.texts,
        first_texts=watch_form.first_texts(caller),
    )
