"""Reading, searching, editing and deleting runs; aliases; projects."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from evalbook.errors import Conflict, Invalid, NotFound, listed, quoted
from evalbook.expressions import grammar
from evalbook.scoring import metrics
from evalbook.services import labels, references, scores
from evalbook.services.documents import run_document
from evalbook.services.scope import Document, Scope
from evalbook.store import aliases, runs, search, values
from evalbook.store.database import Link
from evalbook.store.filters import COLUMNS, Fields
from evalbook.store.plans import Test
from evalbook.store.runs import RunRecord
from evalbook.times import timestamp


def document(scope: Scope, run: RunRecord) -> Document:
    return run_document(scores.current(scope.database, run))


def get_run(scope: Scope, reference: str) -> Document:
    return document(scope, references.resolve(scope, reference))


@contextmanager
def searching(scope: Scope, where: str | None) -> Iterator[tuple[Fields, list[Test]]]:
    tree = grammar.parse(where) if where and where.strip() else None
    scores.bring_up_to_date(scope)
    stored = [metric.name for metric in metrics.REGISTRY.values() if metric.stored]
    with scope.database.read() as link:
        fields = Fields(link, scope.project, stored, metrics.REGISTRY)
        yield fields, [fields.test(tree)] if tree else []


def list_runs(
    scope: Scope,
    where: str | None = None,
    sort: str | None = None,
    limit: int = 50,
    cursor: str | None = None,
) -> Document:
    order = grammar.parse_sort(sort or "-created_at")
    with searching(scope, where) as (fields, tests):
        seqs, following = search.page(fields, tests, order, limit, cursor)
        found = runs.by_seqs(fields.link, seqs)
    return {"runs": [run_document(run) for run in found if run.project == scope.project], "next": following}


def list_fields(scope: Scope) -> Document:
    with scope.database.read() as link:
        return {"fields": [*COLUMNS, *values.fields(link, scope.project)]}


def edit_run(scope: Scope, reference: str, changes: Mapping[str, Any]) -> Document:
    """A run that changes its name or project becomes the next version there."""
    found = references.resolve(scope, reference)
    project = scope.within(changes["project"]).project if "project" in changes else None
    with scope.database.write(exclusive=project is not None) as link:
        run = runs.locked(link, found.seq)
        if run is None or not scope.sees(run.project):
            raise references.gone()
        place = (run.project, run.name)
        if project not in (None, run.project):
            _refuse_if_pinned(link, run, "moved")
        run.project = project or run.project
        labels.apply(run, changes)
        if (run.project, run.name) != place:
            run.version = runs.next_version(link, run.project, run.name)
        runs.save(link, run)
    return document(scope, run)


def delete_run(scope: Scope, reference: str) -> None:
    run = references.resolve(scope, reference)
    with scope.database.write(exclusive=True) as link:
        references.still_there(runs.by_seq(link, run.seq))
        _refuse_if_pinned(link, run, "deleted")
        runs.remove(link, run.seq)


def _refuse_if_pinned(link: Link, run: RunRecord, action: str) -> None:
    if names := aliases.of_run(link, run.seq):
        raise Conflict(
            "run_pinned",
            f"{quoted(run.reference)} cannot be {action} while {listed('@' + name for name in names)} pins"
            " it. Pin another run, or delete the alias.",
        )


def set_alias(scope: Scope, alias: str, reference: str) -> Document:
    found = references.finished(scope, reference)
    with scope.database.write() as link:
        run = references.still_there(runs.by_seq(link, found.seq))
        if run.project != scope.project:
            raise Invalid(
                "wrong_project",
                f"An alias pins a run of its own project. Pass project={quoted(run.project)} for this run.",
            )
        aliases.pin(link, scope.project, alias, run.seq)
    return {"alias": alias, "project": scope.project, "run": document(scope, run)}


def list_aliases(scope: Scope) -> Document:
    with scope.database.read() as link:
        pinned = aliases.in_project(link, scope.project)
    return {
        "aliases": [
            {"alias": a, "project": scope.project, "run": document(scope, r)} for a, r in pinned.items()
        ]
    }


def delete_alias(scope: Scope, alias: str) -> None:
    with scope.database.write() as link:
        if not aliases.unpin(link, scope.project, alias):
            raise NotFound(
                "alias_not_found",
                f"Project {quoted(scope.project)} has no alias {quoted(alias)}. Check both names.",
            )


def list_projects(scope: Scope) -> Document:
    with scope.database.read() as link:
        rows = runs.projects(link, scope.project if scope.confined else None)
    return {
        "projects": [
            {"name": name, "runs": count, "open_runs": unfinished, "last_run_at": timestamp(newest)}
            for name, count, unfinished, newest in rows
        ]
    }
