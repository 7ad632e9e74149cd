"""Reading, editing and deleting one run."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy.orm import Session

from evalbook.domain.run import Run
from evalbook.errors import Conflict, listed, quoted
from evalbook.services import references
from evalbook.services.caller import Caller
from evalbook.services.runs import labels, rescoring
from evalbook.store import aliases, names, runs


def get_run(caller: Caller, reference: str) -> Run:
    return rescoring.current(caller.database, references.resolve(caller, reference))


def edit_run(caller: Caller, reference: str, changes: Mapping[str, Any]) -> Run:
    """A run that changes its name or project becomes the next version there."""
    found = references.resolve(caller, reference)
    project = caller.within(changes["project"]).project if "project" in changes else None
    with caller.database.write() as session:
        run = runs.locked(session, found.seq)
        if run is None or not caller.sees(run.project):
            raise references.gone()
        if project not in (None, run.project):
            _refuse_if_pinned(session, run, "moved")
        place = (project or run.project, changes.get("name", run.name))
        if place != (run.project, run.name):
            run.project, run.name = place
            run.version = names.next_version(session, *place)
        labels.apply(run.labels, changes)
        runs.save(session, run)
    return rescoring.current(caller.database, run)


def delete_run(caller: Caller, reference: str) -> None:
    found = references.resolve(caller, reference)
    with caller.database.write() as session:
        run = references.still_there(runs.locked(session, found.seq, to_delete=True))
        _refuse_if_pinned(session, run, "deleted")
        runs.remove(session, run.seq)
    caller.database.jobs_waiting.set()


def _refuse_if_pinned(session: Session, run: Run, action: str) -> None:
    if pins := aliases.of_run(session, run.seq):
        raise Conflict(
            "run_pinned",
            f"{quoted(run.reference)} cannot be {action} while {listed('@' + name for name in pins)} pins"
            " it. Pin another run, or delete the alias.",
        )
