"""Defining, reading and deleting a project's own metrics."""

import re

from sqlalchemy.orm import Session

from evalbook.errors import Conflict, Invalid, NotFound, listed, nearest, quoted
from evalbook.metrics import formulas, registry
from evalbook.metrics.registry import Catalogue, Metric
from evalbook.protocol import limits
from evalbook.services.caller import Caller
from evalbook.services.definitions import catalogue_of
from evalbook.services.runs.rescoring import RESCORE
from evalbook.store import definitions, jobs, watches
from evalbook.store.database import Reader, lock
from evalbook.store.definitions import Definition
from evalbook.store.search.filters import COLUMNS

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# A metric stands beside these in searches, tables and exports.
_RUN_FIELDS = {
    *COLUMNS,
    *("unit", "note", "params", "tags", "metrics", "undefined", "columns", "line", "aliases", "reference"),
}
# What `where`, `sort` and `metrics` would read as something else.
_WORDS = {
    *("all", "and", "or", "not", "in", "is", "null", "like", "ilike", "between", "true", "false"),
    *("value", "worsening"),
}


def define_metric(
    caller: Caller, name: str, formula: str, better: str, unit: str | None, restore: bool = False
) -> Metric:
    """Returns before any run is scored. A job brings the old runs up to date."""
    _check_name(name)
    definition = Definition(name, formula, better, unit or None)
    with caller.database.write() as session:
        present = _locked(session, caller.project)
        before = catalogue_of(present)
        metric = formulas.define(*definition, known=before)
        if definition in present:
            return metric
        if not restore:
            _refuse_other_case(name, [each.name for each in present])
        names = {name, *(each.name for each in present)}
        limits.OWN_METRICS.enforce(len(names), "metrics in a project", "Delete one first.")
        _refuse_cycle(metric)
        after = catalogue_of([*(each for each in present if each.name != name), definition])
        if not restore:
            _check_total(before, after)
        definitions.put(session, caller.project, definition)
        _let_runs_follow(session, caller.project)
    caller.database.jobs_waiting.set()
    return metric


def read_metric(caller: Caller, name: str) -> Metric:
    if registry.is_built_in(name) or name in caller.metrics:
        return caller.metrics[name]
    with caller.database.read() as connection:
        raise _missing(connection, caller.project, name)


def delete_metric(caller: Caller, name: str) -> None:
    with caller.database.write() as session:
        own = catalogue_of(_locked(session, caller.project)).own
        if users := [each.name for each in own if any(used.own and used.name == name for used in each.uses)]:
            raise Conflict(
                "metric_in_use", f"{quoted(name)} is used by {listed(users)}. Change or delete those first."
            )
        if not definitions.remove(session, caller.project, name):
            raise _missing(session, caller.project, name)
        _let_runs_follow(session, caller.project)
    caller.database.jobs_waiting.set()


def _locked(session: Session, project: str) -> list[Definition]:
    """Two changes at once could each pass their checks, and together make a cycle or lose a used metric."""
    lock(session, {"metrics of": project})
    return definitions.of_project(session, project)


def _let_runs_follow(session: Session, project: str) -> None:
    jobs.request(session, RESCORE, project)
    watches.wake(session, project)


def _refuse_other_case(name: str, present: list[str]) -> None:
    alike = [each for each in present if each.lower() == name.lower()]
    if alike and name not in alike:
        raise Invalid(
            "invalid_metric_name",
            f"The project has a metric {quoted(alike[0])}. Spell it so to replace it, or choose a name that"
            " differs in more than capitals.",
        )


def _refuse_cycle(metric: Metric) -> None:
    waiting = list(metric.uses)
    while waiting:
        waiting += (used := waiting.pop()).uses
        if used.name == metric.name:
            raise Invalid(
                "invalid_formula",
                f"The formula rests on {quoted(metric.name)} itself. Give the new metric another name.",
            )


def _check_total(old: Catalogue, new: Catalogue) -> None:
    """Every log pays for all of them. A project that is past the limit may make changes that add nothing."""
    before, after = (sum(len(metric.terms) for metric in each.own) for each in (old, new))
    if after > before:
        limits.OWN_AGGREGATES.enforce(
            after,
            "means, medians and percentiles in a project's metrics",
            "Shorten the formula, or delete a metric first.",
        )


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise Invalid(
            "invalid_metric_name",
            f"{quoted(name)} cannot name a metric. Use the letters a to z, digits and _, and begin with a"
            " letter, as in within_10.",
        )
    lower = name.lower()
    if registry.is_built_in(lower):
        taken_by = "a built-in metric"
    elif lower in _RUN_FIELDS:
        taken_by = "a field of every run"
    elif lower in _WORDS:
        taken_by = "a word of searches"
    else:
        return
    raise Invalid(
        "invalid_metric_name", f"{quoted(name)} is {taken_by}. Choose another name, as in my_{lower}."
    )


def _missing(reader: Reader, project: str, name: str) -> Invalid | NotFound:
    if registry.is_built_in(name):
        return Invalid("invalid_metric_name", f"{quoted(name)} is built in. Only your own can be deleted.")
    close = nearest(name, [each.name for each in definitions.of_project(reader, project)])
    fix = f"Did you mean {quoted(close)}?" if close else "GET /metrics lists those that it has."
    return NotFound("metric_not_found", f"Project {quoted(project)} has no metric {quoted(name)}. {fix}")
