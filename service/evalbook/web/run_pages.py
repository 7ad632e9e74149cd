"""The pages of one run and of a comparison."""

from collections.abc import Sequence
from typing import Any

from flask import Blueprint, g, redirect, render_template, request
from werkzeug import Response

from evalbook.api.schemas import queries
from evalbook.errors import Conflict, Invalid
from evalbook.services import comparison, evaluation, explain, pairs, runs, segments, sentences
from evalbook.services.scope import Document
from evalbook.services.study import Query
from evalbook.web.helpers import asked, attempt, link, scope

blueprint = Blueprint("run_pages", __name__)

_ROWS = 10
_SLICES = 25
_FEW_PAIRS = 30
_DUO = ("a", "b", "where", "rows")


def _choices(run: Document) -> dict[str, Any]:
    """The columns worth plotting and slicing by, and a first choice of each."""
    columns = pairs.describe_columns(g.scope, run["id"])["columns"]
    several_ids = len(run["columns"].get("id", ())) > 1
    allowed = {"group", "time", "output", *(["id"] if several_ids else [])}
    features = [c for c in columns if c["kind"] != "empty" and (not c["roles"] or allowed & {*c["roles"]})]

    def first(*tests: Any) -> str | None:
        return next((c["field"] for test in tests for c in features if test(c)), None)

    over = first(
        lambda c: "time" in c["roles"], lambda c: c["kind"] not in ("text", "bool") and c["name"] != "index"
    )
    by = first(
        lambda c: "output" in c["roles"], lambda c: c["kind"] in ("text", "bool") and not c["roles"], bool
    )
    fields = [column["field"] for column in features]
    return {
        "features": fields,
        "over": _chosen(
            "over", [*fields, "actual", ""], over or ("" if run["n"] <= _FEW_PAIRS else "actual")
        ),
        "against": _chosen("against", [*fields, "actual", "predicted"], "predicted"),
        "by": _chosen("by", [*fields, "actual", ""], by if run["n"] > _FEW_PAIRS else ""),
        "labels": [c["field"] for c in columns if c in features or "id" in c["roles"]][:8],
    }


def _chosen(name: str, choices: Sequence[str], default: str | None) -> str | None:
    return request.args[name] if request.args.get(name) in choices else default


@blueprint.get("/runs/<run>")
def one_run(run: str) -> str:
    found = runs.get_run(scope(), run)
    within = g.scope = g.scope.within(found["project"])
    if found["status"] == "open":
        return render_template("run.html", run=found)
    choices = _choices(found)

    def study() -> dict[str, Any]:
        query = asked(queries.MetricsQuery, "where", "sort", "cursor")
        where = query.get("where")
        shown = [metric.name for metric in evaluation.usual_metrics("quantiles" in found["columns"])]
        by = [choices["by"]] if choices["by"] else []
        return {
            "scores": (
                scores := evaluation.run_metrics(
                    within, found["id"], Query(metrics=shown, by=by, limit=_SLICES, **query)
                )
            ),
            "readings": sentences.readings(scores, found["unit"]),
            "working": explain.explain(within, found["id"], where),
            "worst": pairs.list_pairs(
                within, found["id"], Query(where=where, sort="-abs_error", limit=_ROWS)
            )["pairs"],
        }

    details, error = attempt(study)
    rivals = runs.list_runs(within, f"fingerprint = '{found['fingerprint']}' and id != '{found['id']}'")[
        "runs"
    ]
    return render_template("run.html", run=found, error=error, rivals=rivals, **choices, **(details or {}))


@blueprint.get("/compare")
def compare() -> str | Response:
    within = scope()
    if ticked := request.args.getlist("run"):
        if len(ticked) != 2:
            raise Invalid("invalid_parameter", "Tick exactly two runs to compare.")
        older, newer = sorted(
            (runs.get_run(within, each) for each in ticked), key=lambda run: run["created_at"]
        )
        return redirect(link("run_pages.compare", a=older["id"], b=newer["id"]))
    references = asked(queries.CompareQuery, "a", "b")
    a, b = (runs.get_run(within, references[side]) for side in "ab")
    within = g.scope = within.within(a["project"])
    page: dict[str, Any] = {"a": a, "b": b}

    def study() -> dict[str, Any]:
        query = asked(queries.CompareQuery, "where", "rows", "metric", "average_by", "cursor")
        by = [page["by"]] if page["by"] else []
        rows = Query(where=query.get("where"), rows=query.get("rows", "all"), sort="-delta", limit=_ROWS)
        return {
            "result": comparison.compare(
                within, a["id"], b["id"], Query(by=by, sort="-worsening", limit=_SLICES, **query)
            ),
            "worse": [
                row
                for row in pairs.compare_pairs(within, a["id"], b["id"], rows)["pairs"]
                if (row["delta"] or 0) > 0
            ],
        }

    try:
        page |= _choices(a)
        details, page["error"] = attempt(study)
    except Conflict as conflict:
        details, page["conflict"] = None, conflict
    return render_template("compare.html", **page, **(details or {}))


@blueprint.get("/compare/segments")
def compare_segments() -> str:
    """A part of the comparison page that loads later, since the search can take a second or two."""
    within, query = scope(), asked(queries.SegmentsQuery, *_DUO, "metric", "limit")
    a, b = query.pop("a"), query.pop("b")
    result, error = attempt(lambda: segments.find_segments(within, a, b, Query(**query)))
    return render_template("segments.html", result=result, error=error, a=a, b=b)
