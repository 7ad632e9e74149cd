"""Finishing an open run: checks that its batches are all there, joins them and scores them.

A lease lets one request at a time do that, on whichever worker, since a sender that gets 504 asks again.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice

from evalbook import concurrency
from evalbook.concurrency import admitted
from evalbook.domain.digests import digest
from evalbook.domain.run import BatchLayout, FailedFinish, Run
from evalbook.errors import Conflict, Damaged, Problem, Unavailable, quoted
from evalbook.formats import kinds
from evalbook.ingest.table import no_pairs
from evalbook.protocol import limits
from evalbook.services import references
from evalbook.services.actuals import arrivals, restoring
from evalbook.services.caller import Caller
from evalbook.services.models import replacement
from evalbook.services.runs import finishing, joining, old_rows, rescoring, row_identity
from evalbook.services.runs.joining import Overtaken
from evalbook.services.stored_columns import StoredColumns
from evalbook.store import batches, chunks, jobs, pruned, runs
from evalbook.store.database import Database
from evalbook.store.models import Job

_SHOWN_NUMBERS = 12
_LEASE_SECONDS = 20.0  # The lease of a worker that has died ends after this long.
_RENEW_SECONDS = 4.0
_WAIT_SECONDS = 120.0
_LOOK_SECONDS = 0.1


@dataclass(frozen=True)
class Finish:
    """What a sender says about the batches when it finishes a run."""

    count: int | None = None
    required: Sequence[int] = ()
    keep: set[int] | None = None  # The batches that count, if not all do.
    repeats: str | None = None


def finish(caller: Caller, reference: str, asked: Finish, key: str | None = None) -> Run:
    run = references.resolve(caller, reference)
    with caller.database.read() as connection:
        numbers = batches.numbers(connection, run.seq)
    if run.status == "open" and asked.keep is not None:
        numbers &= asked.keep
    if numbers or run.status == "open":
        _check_complete(numbers, asked)
    notes = None
    if run.status == "open":
        request = digest([key, sorted(numbers), asked.repeats]) if key else None
        try:
            with _leased(caller.database, run, request), admitted(run.n + run.pending):
                notes = _assemble(caller, run, numbers, asked)
        except (Damaged, Overtaken):
            # Another request may have finished the run, and freed the batches' chunks.
            if references.resolve(caller, run.id).status == "open":
                raise
    run = rescoring.current(caller, references.resolve(caller, run.id))
    if asked.keep is not None:
        _check_kept(caller.database, run, asked.keep)
    run.notes = notes
    return run


def _check_kept(database: Database, run: Run, keep: set[int]) -> None:
    with database.read() as connection:
        if batches.numbers(connection, run.seq) != keep:
            raise Conflict(
                "run_finished", f"{quoted(run.reference)} was finished with other batches. Log a new run."
            )


def _check_complete(numbers: set[int], asked: Finish) -> None:
    count = asked.count
    expected = chain(asked.required, sorted(asked.keep or ()), range(count or 0))
    absent = list(islice((number for number in expected if number not in numbers), _SHOWN_NUMBERS + 1))
    if absent:
        shown = ", ".join(map(str, absent[:_SHOWN_NUMBERS]))
        more = " and more" if len(absent) > _SHOWN_NUMBERS else ""
        raise Conflict(
            "batches_missing", f"These batches have not arrived: {shown}{more}. Send them, then finish again."
        )
    if count is not None and len(numbers) > count:
        raise Conflict(
            "batches_extra",
            f"The run has {len(numbers):,} batches, not {count:,}, up to number {max(numbers)}. Correct"
            " `batches`.",
        )


def _check_not_overtaken(run: Run, arrived: set[int], numbers: set[int], asked: Finish) -> None:
    """With `keep`, a batch that comes late is left out like any other."""
    if run.batch_state is None or not numbers <= arrived or (asked.keep is None and arrived != numbers):
        raise Overtaken
    if asked.keep is None and run.batch_state.tentative:
        raise Conflict(
            "batches_tentative",
            "The run has tentative batches, so some rows may be there twice or not at all. Name the batches"
            " that count in `keep`, or delete the run.",
        )


def _with_text_as_written(layouts: list[BatchLayout]) -> Iterator[BatchLayout]:
    """A batch that happened to hold only dates must not respell them in a column of text."""
    dated = {name for layout in layouts for name in layout.written}
    texts = {name for name in dated if kinds.widest(each.columns[name].kind for each in layouts) == "text"}
    for layout in layouts:
        written = {name: column for name, column in layout.written.items() if name in texts}
        yield replace(layout, columns=layout.columns | written)


def _assemble(caller: Caller, run: Run, numbers: set[int], asked: Finish) -> list[str] | None:
    """Gives the notes for the sender, if there are any."""
    database = caller.database
    with database.read() as connection:
        layouts = batches.layouts(connection, run.seq)
        run = runs.by_seq(connection, run.seq) or run
    _check_not_overtaken(run, set(layouts), numbers, asked)
    imported = bool(run.batch_state and run.batch_state.imported)
    links = run.batch_state.links if run.batch_state else {}
    filled = [layouts[number] for number in sorted(numbers) if layouts[number].rows]
    sources = [StoredColumns(database, run, layout) for layout in _with_text_as_written(filled)]
    dropped = run.dropped - sum(layout.dropped for n, layout in layouts.items() if n not in numbers)
    if not sources:
        raise no_pairs(dropped)
    limits.RUN_ROWS.enforce(sum(source.n for source in sources), "rows", "Log a sample, or several runs.")
    drop_repeats = (asked.repeats or (run.read_options or {}).get("repeats")) == "drop"
    columns = joining.joined(database, run, sources)
    keep = row_identity.rows_to_keep(columns) if drop_repeats else None
    if keep is not None:
        columns = joining.filtered(database, run, columns, keep)
    pending = columns.count_pending() if run.pending else 0
    catalogue = caller.metrics_of(run.project)
    test_set, scores = finishing.assess(database, columns, pending, catalogue)
    with arrivals.transaction(database, run) as session:
        latest = joining.still_open(session, run)
        arrived = batches.numbers(session, run.seq)
        _check_not_overtaken(latest, arrived, numbers, asked)
        batches.remove(session, run.seq, arrived - numbers)
        latest.dropped, latest.waited = dropped, links.get("waited", False)
        arrivals.hold(session, latest)  # It may have been moved meanwhile.
        layout = finishing.mark_finished(latest, columns, pending, test_set, scores, catalogue)
        old_rows.refuse_new(latest, columns, pruned.day(session, latest.project, latest.name, lock=True))
        runs.save(session, latest, layout=layout)
        batches.forget_layouts(session, run.seq)
        chunks.release(session, run.seq, keep=layout.hashes())
        finishing.remember(session, run, test_set)
        notes = restoring.take_actuals(session, latest, links, imported=imported)
    database.jobs_waiting.set()
    notes += replacement.record(database, run.seq, links.get("shares"))
    return (notes if keep is None else [row_identity.note(keep), *notes]) or None


@contextmanager
def _leased(database: Database, run: Run, key: str | None) -> Iterator[None]:
    """Holds the lease on finishing the run. Raises Overtaken if another request finishes it first.

    A sender that gives a `key` will ask again. It is not kept waiting, and is told how its first try failed.
    """
    deadline = time.monotonic() + _WAIT_SECONDS
    while not (job := _take_lease(database, run, key)):
        detail = f"{quoted(run.reference)} is being finished. Ask again shortly."
        if key:
            raise Conflict("run_finishing", detail)
        if time.monotonic() > deadline:
            raise Unavailable("run_finishing", detail)
        with concurrency.waiting():
            time.sleep(_LOOK_SECONDS)
    renewal = _Renewal(database, job)
    try:
        with closing(renewal):
            yield
    except Exception as error:
        _end_lease(database, run, renewal.job, _failure(key, error))
        raise
    _end_lease(database, run, renewal.job, None)


class _Renewal(threading.Thread):
    """Extends a job's lease until it is closed."""

    def __init__(self, database: Database, job: Job) -> None:
        super().__init__(name="evalbook-finish", daemon=True)
        self._database, self.job, self._closed = database, job, threading.Event()
        self.start()

    def run(self) -> None:
        while not self._closed.wait(_RENEW_SECONDS):
            with suppress(Problem):
                with self._database.write(durable=False) as session:
                    renewed = jobs.renew(session, self.job, _LEASE_SECONDS)
                self.job = renewed

    def close(self) -> None:
        self._closed.set()
        self.join()


def _take_lease(database: Database, run: Run, key: str | None) -> Job | None:
    with database.read() as connection:  # Asking again and again must not hold up writers.
        _check_unfinished(runs.by_seq(connection, run.seq), key)
        if jobs.is_leased(connection, jobs.FINISH, run.id):
            return None
    with database.write(durable=False) as session:
        _check_unfinished(runs.locked(session, run.seq), key)
        return jobs.add_leased(session, jobs.FINISH, run.id, _LEASE_SECONDS)


def _check_unfinished(run: Run | None, key: str | None) -> None:
    state = references.still_there(run).batch_state
    if state is None:
        raise Overtaken
    if state.failed and state.failed.key == key:
        problem = Problem(state.failed.code, state.failed.detail)
        problem.status = state.failed.status
        raise problem


def _end_lease(database: Database, run: Run, job: Job, failure: FailedFinish | None) -> None:
    with suppress(Problem), database.write(durable=False) as session:
        if failure and (latest := runs.locked(session, run.seq)) and latest.batch_state:
            latest.batch_state.failed = failure
            runs.save(session, latest, reindex=False)
        jobs.settle(session, job, done=True)


def _failure(key: str | None, error: Exception) -> FailedFinish | None:
    """None if another try may go better."""
    if key and isinstance(error, Problem) and error.status < 500 and not isinstance(error, Overtaken):
        return FailedFinish(key, error.status, error.code, error.detail)
    return None
