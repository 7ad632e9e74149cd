"""Deletes a name's old runs with their posted actuals, and keeps their daily totals.

The day is stored first, so that no more old rows come in. The runs then go a few at a time, the oldest
version first. All reading is done before each transaction, which only checks that nothing has changed.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta

from sqlalchemy.orm import Session

from evalbook import times
from evalbook.concurrency import admitted
from evalbook.domain.pruning import Pruned, Totals
from evalbook.domain.run import Run
from evalbook.errors import Invalid, NotFound, Unavailable, nearest, quoted
from evalbook.metrics import registry
from evalbook.out_of_core.chunked import Subset
from evalbook.services import daily_sums
from evalbook.services.actuals import arrivals, index, trimming
from evalbook.services.caller import Caller
from evalbook.services.models import replacement
from evalbook.services.models.replacement import CurrentRows
from evalbook.services.runs import old_rows
from evalbook.store import aliases, key_sets, names, posts, pruned, runs

_RUNS_AT_ONCE = 16
_ROWS_AT_ONCE = 1_000_000
_TRIES = 5


@dataclass(frozen=True)
class _Old:
    """A run whose rows all lie before the day."""

    run: Run
    current: CurrentRows


def prune(caller: Caller, name: str, before: date, *, pending: bool = False, dry_run: bool = False) -> Pruned:
    _check(caller, name, before)
    if not dry_run:
        with caller.database.write() as session:
            pruned.set_day(session, caller.project, name, before)
    done = Pruned()
    for _ in range(_TRIES):
        with suppress(NotFound):  # A run was deleted while it was read.
            if _try(caller, name, before, done, pending=pending, dry_run=dry_run):
                return done
        done = Pruned() if dry_run else done
    raise Unavailable(
        "runs_changing", f"The old runs of {quoted(name)} keep changing, so not all were pruned. Try again."
    )


def _check(caller: Caller, name: str, before: date) -> None:
    if before > times.day(times.now()) + timedelta(days=1):
        raise Invalid(
            "invalid_field",
            f"`before` is in the future, so the name would refuse all rows until {before}. Give tomorrow at"
            " the latest.",
        )
    with caller.database.read() as connection:
        if not names.exists(connection, caller.project, name):
            close = nearest(name, names.in_use(connection, caller.project, 300))
            fix = f"Did you mean {quoted(close)}?" if close else "Check the name and `project`."
            raise NotFound(
                "run_not_found", f"No run is named {quoted(name)} in project {quoted(caller.project)}. {fix}"
            )


def _try(caller: Caller, name: str, before: date, done: Pruned, *, pending: bool, dry_run: bool) -> bool:
    """Counts what goes into `done`. False if a run or a post has changed under it."""
    old = _old_runs(caller, name, before)
    with caller.database.read() as connection:
        pinned = {run.seq for run in aliases.in_project(connection, caller.project).values()}
    going = [each for each in old if each.run.seq not in pinned and (pending or not each.run.pending)]
    gone: list[int] = []
    for some in _in_batches(going):
        with admitted(sum(each.current.length for each in some)):
            batch = _with_totals(caller, some)
            if not dry_run and batch and not _remove(caller, batch, done):
                return False
        gone += [run.seq for run, _ in batch]
        done.runs += len(batch)
        done.rows += sum(totals.rows for _, totals in batch)
    if dry_run:
        with caller.database.read() as connection:
            for reach in trimming.reaches(connection, gone):
                rest = trimming.rest(connection, reach, set(gone))
                done.posts += rest is not None and rest.is_empty()
    done.kept = len(old) - len(gone)
    return True


def _old_runs(caller: Caller, name: str, before: date) -> list[_Old]:
    with caller.database.read() as connection:
        every = runs.of_name(connection, caller.project, name, [])
    days = daily_sums.of_runs(caller, every, [])
    return [
        _Old(run, current)
        for run, current in zip(every, replacement.current_rows(caller, every), strict=True)
        if max(old_rows.days_of(run, days[run.seq])) < before
    ]


def _in_batches(old: Sequence[_Old]) -> Iterator[list[_Old]]:
    batch: list[_Old] = []
    for each in old:
        batch.append(each)
        if len(batch) == _RUNS_AT_ONCE or sum(own.current.length for own in batch) >= _ROWS_AT_ONCE:
            yield batch
            batch = []
    if batch:
        yield batch


def _with_totals(caller: Caller, old: Sequence[_Old]) -> list[tuple[Run, Totals]]:
    """Without any run that has too many days and outputs for sums, since its history needs its pairs."""
    found = []
    for each in old:
        run, current = each.run, each.current
        metrics = caller.metrics.available(quantiles=bool(run.roles.quantiles), stored_only=True)
        metrics += registry.coverages(run.roles.levels)
        daily = daily_sums.of_runs(caller, [run], metrics, _remaining(run, current))[run.seq]
        if daily.means:
            said = run.version, run.created_at, run.labels, run.roles, run.fingerprint
            found.append((run, Totals(*said, current.length, current.replaced, daily)))
    return found


def _remaining(run: Run, current: CurrentRows) -> dict[int, daily_sums.SomeRows]:
    digest, mask = current.digest, current.mask
    return {run.seq: daily_sums.SomeRows(digest, lambda: Subset(mask))} if digest and mask is not None else {}


def _remove(caller: Caller, batch: Sequence[tuple[Run, Totals]], done: Pruned) -> bool:
    seqs = sorted(run.seq for run, _ in batch)
    with caller.database.read() as connection:
        reaches = trimming.reaches(connection, seqs)
        rests = [trimming.rest(connection, reach, seqs) for reach in reaches]
    with posts.transaction(caller.database, *(arrivals.dataset_of(run) for run, _ in batch)) as session:
        locked = {seq: run for seq in seqs if (run := runs.locked(session, seq, to_delete=True))}
        if not all(_is_as_read(session, locked.get(run.seq), run) for run, _ in batch):
            return False
        if trimming.reaches(session, seqs) != reaches:
            return False
        for run, totals in batch:
            _remove_run(session, locked[run.seq], totals)
        for reach, rest in zip(reaches, rests, strict=True):
            if rest is not None:
                trimming.trim(session, reach.stored, rest)
    done.posts += sum(rest is not None and rest.is_empty() for rest in rests)
    caller.database.jobs_waiting.set()
    return True


def _is_as_read(session: Session, now: Run | None, read: Run) -> bool:
    if now is None or not now.key_set or aliases.of_run(session, now.seq):
        return False
    fields = ("project", "name", "version", "content", "labels")
    return all(getattr(now, field) == getattr(read, field) for field in fields)


def _remove_run(session: Session, run: Run, totals: Totals) -> None:
    names.lock(session, run.project, run.name)
    pruned.add(session, run.project, run.name, totals)
    replacement.keep_replaced(session, run)
    if dataset := arrivals.dataset_of(run):
        index.forget_run(session, dataset, run.seq)
    runs.remove(session, run.seq)
    key_sets.remove_if_unused(session, run.key_set or "")
