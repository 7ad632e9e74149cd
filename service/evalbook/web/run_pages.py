"""The pages of one run and of a comparison, or of why two runs cannot be compared."""

from collections.abc import Callable, Sequence
from typing import Any

from flask import Blueprint, g, make_response, redirect, render_template, request
from marshmallow import Schema
from werkzeug import Response

from evalbook.api import questions
from evalbook.api.schemas import queries
from evalbook.domain.comparison import RunSet, Side, runs_of
from evalbook.domain.questions import Page, RunSearch, SegmentSearch, Slicing, Wanted
from evalbook.errors import Conflict, Invalid, NotFound
from evalbook.metrics.registry import coverages
from evalbook.protocol import parameters
from evalbook.reports import sentences
from evalbook.services.caller import Caller
from evalbook.services.compare import comparison
from evalbook.services.inspect import metrics, pairs
from evalbook.services.inspect.scores import usual_metrics
from evalbook.services.runs import aliases, manage, search
from evalbook.web import reports, sides
from evalbook.web.choices import choices_for
from evalbook.web.helpers import (
    AGGREGATION,
    QUESTION,
    Answer,
    asked,
    attempt,
    current_caller,
    link,
    plainly,
    state,
)

blueprint = Blueprint("run_pages", __name__)

_ROWS = 10
_SLICES = 25
_SEGMENTS = 5
_SIDES = ("a", "b", "a_runs", "b_runs")
_SLICING = (*parameters.names(parameters.SLICING), "sort", "cursor")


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
    if not all(request.args.get(side) or request.args.get(f"{side}_runs") for side in "ab"):
        return choose_sides()
    page = REPORTS["comparison"] if request.args.get("format") == "html" else _comparison_page
    return page(caller)


@blueprint.get("/compare/choose")
def choose_sides(problem: str | None = None, ways: Sequence[sides.Way] = ()) -> str:
    caller, query = current_caller(), asked(queries.CompareQuery, "a", "b")
    typed = {name: sides.typed(caller, wanted) for name, wanted in query.items()}
    return render_template(
        "choose_sides.html", typed=typed, suggestions=sides.suggestions(caller), problem=problem, ways=ways
    )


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
    try:
        choices = choices_for(caller, found)
    except (
        Conflict
    ) as conflict:  # A model's runs do not go together. Its history stands, and a filter can mend it.
        if "report" in g:
            raise
        return render_template("run.html", **about, error=plainly(conflict.detail), features=[])

    def answer() -> dict[str, Any]:
        query = _question(queries.MetricsQuery)
        levels = [] if query.get("sum_by") else sorted(map(float, found.roles.quantiles))
        shown = [metric.name for metric in (*usual_metrics(caller.metrics, bool(levels)), *coverages(levels))]
        shown += ["rmsse"] if found.roles.squared_scale else []
        # A point of a history leads here with its metric, whose value the reader will look for.
        shown += [name for name in request.args.getlist("metric")[:1] if name in caller.metrics]
        question = questions.for_metrics(query | {"metrics": list(dict.fromkeys(shown))})
        scores, where = metrics.run_metrics(caller, found.id, question, None, revision), question.where
        if not scores.n:
            return {"no_rows": True, "waiting": scores.pending}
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


def _comparison_page(caller: Caller) -> str | Response:
    query = asked(queries.CompareQuery, *_SIDES)
    wanted = questions.side(query, "a"), questions.side(query, "b")
    try:
        a, b = comparison.find_sides(caller, *wanted)
    except (Conflict, NotFound) as problem:
        if "report" in g:
            raise
        ways = sides.narrower_sets(caller, *wanted) if isinstance(problem, Conflict) else []
        return make_response(choose_sides(plainly(problem.detail), ways), problem.status)
    caller = g.caller = caller.within(runs_of(a)[0].project)
    titles = sides.titles(a, b)
    g.report_name = " vs ".join(titles)
    duo = _wanted(a), _wanted(b)
    shown = {"a": a, "b": b, "titles": titles, "sides": _named("a", a) | _named("b", b)}

    def answer() -> dict[str, Any]:
        question = questions.for_comparison(_question(queries.CompareQuery, "rows", "metric"))
        result = comparison.compare(caller, *duo, question, names=sides.names_in_summary(a, b))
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
            "compare.html", **shown, mismatch=sides.explain_mismatch(caller, a, b, duo, conflict)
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
