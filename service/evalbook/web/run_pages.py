"""The pages of one run and of a comparison, or of why two runs cannot be compared."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from flask import Blueprint, g, redirect, render_template, request
from marshmallow import Schema
from werkzeug import Response

from evalbook.api import questions
from evalbook.api.schemas import queries
from evalbook.domain.comparison import RunSet, Side, runs_of
from evalbook.domain.questions import CompareQuestion, Page, RunSearch, SegmentSearch, Slicing, Wanted
from evalbook.domain.run import Run
from evalbook.errors import Conflict, Invalid, Problem
from evalbook.expressions.literals import write_value
from evalbook.metrics.registry import coverages
from evalbook.protocol import parameters
from evalbook.reports import sentences
from evalbook.services.caller import Caller
from evalbook.services.compare import comparison
from evalbook.services.inspect import metrics, pairs
from evalbook.services.inspect.scores import usual_metrics
from evalbook.services.runs import aliases, manage, search
from evalbook.web import reports
from evalbook.web.choices import choices_for
from evalbook.web.helpers import AGGREGATION, QUESTION, Answer, asked, attempt, current_caller, link, state

blueprint = Blueprint("run_pages", __name__)

_ROWS = 10
_SLICES = 25
_SEGMENTS = 5
_SIDES = ("a", "b", "a_runs", "b_runs")
_SLICING = (*parameters.names(parameters.SLICING), "sort", "cursor")
_OTHER_ROWS = ("ids_differ", "no_shared_ids", "lengths_differ", "actuals_differ", "test_sets_differ")
_SHARING = ("ids_differ", "test_sets_differ")
# The last sentence of a message may name a parameter, for which the page has a button.
_API_ADVICE = re.compile(r" (?:Compare|Log both) [^.]*rows=shared[^.]*\.$")


@blueprint.get("/runs/<run>")
def one_run(run: str) -> str | Response:
    page = REPORTS["run"] if request.args.get("format") == "html" else _run_page
    return page(current_caller(), run=run)


@blueprint.get("/compare")
def compare() -> str | Response:
    caller = current_caller()
    if ticked := request.args.getlist("run"):
        if len(ticked) != 2:
            raise Invalid("invalid_parameter", "Tick exactly two runs to compare.")
        older, newer = sorted(
            (manage.get_run(caller, each) for each in ticked), key=lambda run: run.created_at
        )
        return redirect(link("run_pages.compare", a=older.id, b=newer.id, **state("metric", *QUESTION)))
    page = REPORTS["comparison"] if request.args.get("format") == "html" else _comparison_page
    return page(caller)


@blueprint.get("/compare/segments")
def compare_segments() -> str:
    """A part of the comparison page that loads later, since the search can take a second or two."""
    caller, query = current_caller(), asked(queries.CompareQuery, *_SIDES)
    found = _segments(caller, questions.side(query, "a"), questions.side(query, "b"))
    return render_template("segments.html", **found)


def _run_page(caller: Caller, run: str) -> str:
    found = manage.get_run(caller, run)
    caller = g.caller = caller.within(found.project)
    g.report_name = found.reference
    latest, revision = found.revision, asked(queries.MetricsQuery, "revision").get("revision")
    if revision is not None:
        found = manage.get_run(caller, found.id, revision)
    about = {"run": found, "latest": latest, "aliases": aliases.aliases_of(caller, found)}
    if found.status == "open" or not found.n:
        return render_template("run.html", **about)
    choices = choices_for(caller, found)

    def answer() -> dict[str, Any]:
        query = _question(queries.MetricsQuery)
        levels = [] if query.get("sum_by") else sorted(map(float, found.roles.quantiles))
        shown = [metric.name for metric in (*usual_metrics(caller.metrics, bool(levels)), *coverages(levels))]
        shown += ["rmsse"] if found.roles.squared_scale else []
        question = questions.for_metrics(query | {"metrics": shown})
        scores, where = metrics.run_metrics(caller, found.id, question, None, revision), question.where
        if not scores.n:
            return {"no_rows": True}
        worst = Page(_ROWS, "-abs_error")
        return {
            "scores": scores,
            "levels": levels,
            "readings": sentences.readings(scores, found.labels.unit),
            **_panels(
                slices=lambda: (
                    choices.by
                    and metrics.run_metrics(caller, found.id, question, _slicing(choices.by), revision).page
                ),
                working=lambda: metrics.explain(caller, found.id, where, revision),
                worst=lambda: pairs.list_pairs(caller, found.id, where, worst, revision, numbered=True).pairs,
            ),
        }

    details, error = _attempt(answer)
    rivals = search.list_runs(caller, f"fingerprint = '{found.fingerprint}' and id != '{found.id}'").runs
    return render_template(
        "run.html", **about, error=error, rivals=rivals, **vars(choices), **(details or {})
    )


def _comparison_page(caller: Caller) -> str:
    query = asked(queries.CompareQuery, *_SIDES)
    a, b = comparison.find_sides(caller, questions.side(query, "a"), questions.side(query, "b"))
    caller = g.caller = caller.within(runs_of(a)[0].project)
    g.report_name = " vs ".join(side.where if isinstance(side, RunSet) else side.reference for side in (a, b))
    duo = _wanted(a), _wanted(b)
    shown = {"a": a, "b": b, "sides": _named("a", a) | _named("b", b)}

    def answer() -> dict[str, Any]:
        question = questions.for_comparison(_question(queries.CompareQuery, "rows", "metric"))
        result = comparison.compare(caller, *duo, question)
        if not result.n:
            return {"no_rows": True}
        choices = choices_for(caller, runs_of(a)[0], runs_of(b)[0])

        def worse() -> list[dict[str, Any]]:
            if isinstance(a, RunSet) or isinstance(b, RunSet):
                return []
            page = Page(_ROWS, "-delta")
            rows = comparison.compare_pairs(caller, a.id, b.id, page, question.where, question.rows)
            return [row for row in rows.pairs if (row["delta"] or 0) > 0]

        panels = _panels(
            slices=lambda: (
                choices.by
                and comparison.deciding_slices(caller, a, b, question, _slicing(choices.by, "-worsening"))
            ),
            worse=worse,
        )
        return {
            "result": result,
            **vars(choices),
            **panels,
            **(_segments(caller, *duo) if "report" in g else {}),
        }

    try:
        details, error = _attempt(answer)
    except Conflict as conflict:
        if "report" in g:
            raise
        return render_template(
            "compare.html", **shown, mismatch=explain_mismatch(caller, a, b, duo, conflict)
        )
    return render_template("compare.html", **shown, error=error, **(details or {}))


def _segments(caller: Caller, a: Wanted, b: Wanted) -> dict[str, Any]:
    query = _question(queries.CompareQuery, "rows", "metric") | dict.fromkeys(AGGREGATION)
    question, wanted = questions.for_comparison(query), SegmentSearch(limit=_SEGMENTS)
    found, error = attempt(lambda: comparison.find_segments(caller, a, b, question, wanted))
    return {"found": found, "search_error": error}


def _question(schema: type[Schema], *more: str) -> dict[str, Any]:
    switched_off = {role: "" for role in ("group", "time") if request.args.get(role) == ""}
    return asked(schema, *QUESTION, *more) | switched_off


def _slicing(by: list[str], sort: str | None = None) -> Slicing:
    query = {"sort": sort, **asked(queries.MetricsQuery, *_SLICING), "by": by}
    return questions.pick(Slicing, query, page=questions.pick(Page, query, limit=_SLICES))


def _attempt(answer: Callable[[], Answer]) -> tuple[Answer | None, str | None]:
    """Like `attempt`, but a report raises the mistake, or it would be saved as if all were well."""
    return (answer(), None) if "report" in g else attempt(answer)


def _panels(**answers: Callable[[], Any]) -> dict[str, Any]:
    """Each panel's content, and in `failed` why one has none. The rest of the page stands."""
    tried = {name: attempt(answer) for name, answer in answers.items()}
    failed = {name: error for name, (_, error) in tried.items() if error}
    return {"failed": failed, **{name: content for name, (content, _) in tried.items()}}


def _wanted(side: Side) -> Wanted:
    return RunSearch(side.where) if isinstance(side, RunSet) else side.id


def _named(name: str, side: Side) -> dict[str, str]:
    return {f"{name}_runs": side.where} if isinstance(side, RunSet) else {name: side.id}


REPORTS = {"run": reports.of(_run_page), "comparison": reports.of(_comparison_page)}


@dataclass(frozen=True)
class Mismatch:
    """Why two sides cannot be compared, and the nearest comparisons that can be made `instead`."""

    different_test_sets: bool
    detail: str
    shared: int  # The rows that both have, if they can be compared on those.
    instead: list[tuple[Run, Run]]


def explain_mismatch(
    caller: Caller, a: Side, b: Side, duo: tuple[Wanted, Wanted], conflict: Conflict
) -> Mismatch:
    instead = []
    if isinstance(a, Run) and isinstance(b, Run) and a.n and b.n and a.fingerprint != b.fingerprint:
        instead += [(other, b) for other in _version_beside(caller, a.name, b)]
        instead += [(a, other) for other in _version_beside(caller, b.name, a)]
    return Mismatch(
        conflict.code in _OTHER_ROWS,
        _API_ADVICE.sub("", conflict.detail),
        _rows_compared(caller, *duo) if conflict.code in _SHARING else 0,
        [(first, second) for first, second in instead if _rows_compared(caller, first.id, second.id)],
    )


def _version_beside(caller: Caller, name: str, run: Run) -> list[Run]:
    """The latest other run of this name on the run's test set, if there is one."""
    where = f"name = {write_value(name)} and fingerprint = '{run.fingerprint}' and id != '{run.id}'"
    return search.list_runs(caller, where).runs[:1]


def _rows_compared(caller: Caller, a: Wanted, b: Wanted) -> int:
    try:
        return comparison.compare(caller, a, b, CompareQuestion(rows="shared")).n
    except Problem:
        return 0
