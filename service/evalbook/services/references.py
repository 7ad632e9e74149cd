"""Finds the run that a reference means."""

import re

from evalbook.errors import Conflict, NotFound, nearest, quoted
from evalbook.services.scope import Scope
from evalbook.store import aliases, runs
from evalbook.store.database import Link
from evalbook.store.runs import RunRecord

_ID = re.compile(r"[0-9a-f]{32}")
_VERSION = re.compile(r"[0-9]{1,18}")


def resolve(scope: Scope, reference: str) -> RunRecord:
    with scope.database.read() as link:
        run = None if "\0" in reference else _match(link, scope, reference)
        if run is None:
            raise _not_found(link, scope, reference)
    return run


def finished(scope: Scope, reference: str) -> RunRecord:
    run = resolve(scope, reference)
    if run.status != "finished":
        raise Conflict("run_open", f"{quoted(run.reference)} is still open. Finish it first.")
    return run


def gone() -> NotFound:
    return NotFound("run_not_found", "The run has just been deleted. Choose another.")


def still_there(run: RunRecord | None) -> RunRecord:
    """For a run that was found before, and has been read again."""
    if run is None:
        raise gone()
    return run


def _match(link: Link, scope: Scope, reference: str) -> RunRecord | None:
    if _ID.fullmatch(reference) and (run := runs.by_id(link, reference)) and scope.sees(run.project):
        return run
    if run := runs.latest(link, scope.project, reference):
        return run
    name, at, suffix = reference.rpartition("@")
    if at and suffix == "previous" and (run := runs.latest(link, scope.project, name, back=1)):
        return run
    if at and _VERSION.fullmatch(suffix):
        run = runs.by_version(link, scope.project, name, int(suffix))
        if run and run.status == "finished":
            return run
    return aliases.run(link, scope.project, reference[1:]) if reference.startswith("@") else None


def _not_found(link: Link, scope: Scope, reference: str) -> NotFound:
    known = [
        *runs.names(link, scope.project, 300),
        *(f"@{a}" for a in aliases.in_project(link, scope.project)),
    ]
    close = None if _ID.fullmatch(reference) else nearest(reference, known)
    fix = "Check the name and `project`, or use the run's id."
    name = reference if close == reference else reference.rpartition("@")[0]
    if name and "\0" not in name and (latest := runs.latest(link, scope.project, name)):
        fix = f"The latest finished version is {quoted(latest.reference)}. List the runs to see the others."
    elif name in known:
        fix = "It is still open: finish it, or use its id."
    elif close:
        fix = f"Did you mean {quoted(close)}?"
    return NotFound(
        "run_not_found", f"No run matches {quoted(reference)} in project {quoted(scope.project)}. {fix}"
    )
