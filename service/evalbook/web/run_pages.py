"""The pages of one run and of a comparison."""

from typing import Any

from flask import Blueprint, g, redirect, render_template, request
from werkzeug import Response

from evalbook.analysis.evaluation import usual_metrics
from evalbook.api import questions
from evalbook.api.schemas import queries
from evalbook.api.schemas.actuals import Revised
from evalbook.domain.questions import MetricsQuestion, Page, SegmentSearch, Slicing
from evalbook.errors import Conflict, Invalid
from evalbook.reports import sentences
from evalbook.services import references
from evalbook.services.compare import comparison
from evalbook.services.inspect import metrics, pairs
from evalbook.services.runs import manage, search
from evalbook.web.choices import choices_for
from evalbook.web.helpers import asked, attempt, current_caller, link

blueprint = Blueprint("run_pages", __name__)

_ROWS = 10
_SLICES = 25


@blueprint.get("/runs/<run>")
def one_run(run: str) -> str:
    found = manage.get_run(current_caller(), run)
    caller = g.caller = g.caller.within(found.project)
    latest, revision = found.revision, asked(Revised, "revision").get("revision")
    if revision is not None:
        found = manage.get_run(caller, found.id, revision)
    if found.status == "open" or not found.n:
        return render_template("run.html", run=found, latest=latest)
    choices = choices_for(found, pairs.describe_columns(caller, found.id))

    def answer() -> dict[str, Any]:
        query = asked(queries.MetricsQuery, "where", "sort", "cursor")
        where = query.get("where")
        shown = [metric.name for metric in usual_metrics(bool(found.roles.quantiles))]
        slicing = Slicing([choices.by], questions.pick(Page, query, limit=_SLICES)) if choices.by else None
        scores = metrics.run_metrics(caller, found.id, MetricsQuestion(shown, where), slicing, revision)
        return {
            "scores": scores,
            "readings": sentences.readings(scores, found.labels.unit),
            "working": metrics.explain(caller, found.id, where, revision),
            "worst": pairs.list_pairs(caller, found.id, where, Page(_ROWS, "-abs_error"), revision).pairs,
        }

    details, error = attempt(answer)
    rivals = search.list_runs(caller, f"fingerprint = '{found.fingerprint}' and id != '{found.id}'").runs
    return render_template(
        "run.html", run=found, latest=latest, error=error, rivals=rivals, **vars(choices), **(details or {})
    )


@blueprint.get("/compare")
def compare() -> str | Response:
    caller = current_caller()
    if ticked := request.args.getlist("run"):
        if len(ticked) != 2:
            raise Invalid("invalid_parameter", "Tick exactly two runs to compare.")
        older, newer = sorted(
            (manage.get_run(caller, each) for each in ticked), key=lambda run: run.created_at
        )
        return redirect(link("run_pages.compare", a=older.id, b=newer.id))
    sides = asked(queries.CompareQuery, "a", "b")
    a, b = (manage.get_run(caller, references.to_judge(caller, sides[side]).id) for side in "ab")
    caller = g.caller = caller.within(a.project)

    def answer() -> dict[str, Any]:
        query = asked(queries.CompareQuery, "where", "rows", "metric", "average_by", "cursor")
        question = questions.for_comparison(query)
        slicing = (
            Slicing([choices.by], Page(_SLICES, "-worsening", query.get("cursor"))) if choices.by else None
        )
        result = comparison.compare(caller, a.id, b.id, question, slicing)
        rows = comparison.compare_pairs(
            caller, a.id, b.id, Page(_ROWS, "-delta"), question.where, question.rows
        )
        return {"result": result, "worse": [row for row in rows.pairs if (row["delta"] or 0) > 0]}

    try:
        choices = choices_for(a, pairs.describe_columns(caller, a.id))
        details, error = attempt(answer)
    except Conflict as conflict:
        return render_template("compare.html", a=a, b=b, conflict=conflict)
    return render_template("compare.html", a=a, b=b, error=error, **vars(choices), **(details or {}))


@blueprint.get("/compare/segments")
def compare_segments() -> str:
    """A part of the comparison page that loads later, since the search can take a second or two."""
    caller = current_caller()
    query = asked(queries.SegmentsQuery, "a", "b", "where", "rows", "metric", "limit")
    a, b, question = questions.side(query, "a"), questions.side(query, "b"), questions.for_comparison(query)
    wanted = SegmentSearch(limit=query["limit"])
    result, error = attempt(lambda: comparison.find_segments(caller, a, b, question, wanted))
    return render_template("segments.html", result=result, error=error, a=a, b=b)
