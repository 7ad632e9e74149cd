"""Reading, editing and deleting one run."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from sqlalchemy.orm import Session

from evalbook.domain.run import Run
from evalbook.errors import Conflict, listed, quoted
from evalbook.services import daily_sums, references
from evalbook.services.actuals import arrivals, index
from evalbook.services.caller import Caller
from evalbook.services.models import overlaps, replacement, table
from evalbook.services.runs import labels, old_rows, rescoring
from evalbook.store import aliases, key_sets, names, posts, pruned, runs
from evalbook.store.posts import Dataset


def get_run(caller: Caller, reference: str, revision: int | None = None) -> Run:
    try:
        return rescoring.current(caller, references.resolve(caller, reference, revision))
    except references.MeansAll:
        return table.with_scores(caller, table.find(caller, reference, revision))


def edit_run(caller: Caller, reference: str, changes: Mapping[str, Any]) -> Run:
    """A run that changes its name or project becomes the next version there."""
    found = references.resolve(caller, reference)
    project = caller.within(changes["project"]).project if "project" in changes else None
    moves = bool({"project", "dataset", "split"} & changes.keys())
    target = changes.get("dataset", found.labels.dataset)
    datasets = [arrivals.dataset_of(found), Dataset(project or found.project, target) if target else None]
    may_get_new_keys = found.status == "finished" and (moves or {"name", "evaluated_at"} & changes.keys())
    days = daily_sums.of_runs(caller, [found], [])[found.seq] if may_get_new_keys else None
    with posts.transaction(caller.database, *(datasets if moves else ())) as session:
        run = runs.locked(session, found.seq)
        if run is None or not caller.sees(run.project):
            raise references.gone()
        before = arrivals.dataset_of(run)
        unedited = deepcopy(run)
        if project not in (None, run.project):
            _refuse_if_pinned(session, run, "moved")
        place = (project or run.project, changes.get("name", run.name))
        if place != (run.project, run.name):
            run.project, run.name = place
            run.version = names.next_version(session, *place)
            key_sets.forget_lost(session, run.seq)
        labels.apply(run.labels, changes)
        if has_new_keys := run.status == "finished" and overlaps.place(run) != overlaps.place(unedited):
            run.key_set = None
            if days:
                old_rows.refuse(run, days, pruned.day(session, run.project, run.name, lock=True))
        if run.pending:
            arrivals.require_dataset(run)
        runs.save(session, run)
        if moves and run.status == "finished":
            after = arrivals.dataset_of(run)
            _hold(session, before, after)  # Another edit may have come first.
            if before and before != after:
                arrivals.leave(session, run, before)
            run.notes = arrivals.take_actuals(session, run, is_new=False) or None
    if has_new_keys:
        run.notes = [*(run.notes or ()), *replacement.record(caller.database, run.seq)] or None
        overlaps.release(caller.database, unedited)
    return rescoring.current(caller, run)


def delete_run(caller: Caller, reference: str) -> None:
    found = references.resolve(caller, reference)
    dataset = arrivals.dataset_of(found)
    with posts.transaction(caller.database, dataset) as session:
        run = references.still_there(runs.locked(session, found.seq, to_delete=True))
        _refuse_if_pinned(session, run, "deleted")
        runs.remove(session, run.seq)
        if dataset:
            index.forget_run(session, dataset, run.seq)
    overlaps.release(caller.database, run)
    caller.database.jobs_waiting.set()


def _hold(session: Session, *datasets: Dataset | None) -> None:
    for dataset in sorted(set(filter(None, datasets))):
        posts.lock(session, dataset)


def _refuse_if_pinned(session: Session, run: Run, action: str) -> None:
    if pins := aliases.of_run(session, run.seq):
        raise Conflict(
            "run_pinned",
            f"{quoted(run.reference)} cannot be {action} while {listed('@' + name for name in pins)} pins"
            " it. Pin another run, or delete the alias.",
        )
