"""Lets one request at a time finish a run, on whichever worker, since a sender that gets 504 asks again."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from evalbook import concurrency
from evalbook.domain.run import FailedFinish, Run
from evalbook.errors import Conflict, Problem, Unavailable, quoted
from evalbook.services import references
from evalbook.services.runs.joining import Overtaken
from evalbook.store import jobs, runs
from evalbook.store.database import Database
from evalbook.store.models import Job

_LEASE_SECONDS = 20.0  # The lease of a worker that has died ends after this long.
_RENEW_SECONDS = 4.0
_WAIT_SECONDS = 120.0
_LOOK_SECONDS = 0.1


@contextmanager
def leased(database: Database, run: Run, key: str | None) -> Iterator[None]:
    """Holds the lease on finishing the run. Raises Overtaken if another request finishes it first.

    A sender that gives a `key` will ask again. It is not kept waiting, and is told how its first try failed.
    """
    deadline = time.monotonic() + _WAIT_SECONDS
    while not (job := _take(database, run, key)):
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
        _release(database, run, renewal.job, _failure(key, error))
        raise
    _release(database, run, renewal.job, None)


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


def _take(database: Database, run: Run, key: str | None) -> Job | None:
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


def _release(database: Database, run: Run, job: Job, failure: FailedFinish | None) -> None:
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
