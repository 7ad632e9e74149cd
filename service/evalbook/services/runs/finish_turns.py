"""Lets one request at a time finish a run, on whichever worker, since a sender that gets 504 asks again."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from evalbook import concurrency
from evalbook.domain.run import BatchState, FailedFinish, Run, Turn
from evalbook.errors import Conflict, Problem, Unavailable, quoted
from evalbook.services import references
from evalbook.services.runs.joining import Overtaken
from evalbook.store import runs
from evalbook.store.database import Database
from evalbook.times import now

_LEASE_SECONDS = 20.0  # The turn of a worker that has died ends after this long.
_RENEW_SECONDS = 4.0
_WAIT_SECONDS = 120.0
_LOOK_SECONDS = 0.1


@contextmanager
def turn(database: Database, run: Run, key: str | None) -> Iterator[None]:
    """Raises Overtaken if another request finishes the run first.

    A sender that gives a `key` will ask again. It is not kept waiting, and is told how its first try failed.
    """
    holder = secrets.token_hex(8)
    deadline = time.monotonic() + _WAIT_SECONDS
    while not _take(database, run, holder, key):
        detail = f"{quoted(run.reference)} is being finished. Ask again shortly."
        if key:
            raise Conflict("run_finishing", detail)
        if time.monotonic() > deadline:
            raise Unavailable("run_finishing", detail)
        with concurrency.waiting():
            time.sleep(_LOOK_SECONDS)
    try:
        with _renewed(database, run, holder):
            yield
    except Exception as error:
        _give_up(database, run, holder, _failure(key, error))
        raise


def _take(database: Database, run: Run, holder: str, key: str | None) -> bool:
    with database.read() as connection:  # Asking again and again must not hold up writers.
        if not _is_free(references.still_there(runs.by_seq(connection, run.seq)), key):
            return False
    with _state(database, run) as (latest, state):
        if free := _is_free(latest, key):
            state.turn = _lease(holder)
    return free


def _is_free(run: Run, key: str | None) -> bool:
    state = run.batch_state
    if state is None:
        raise Overtaken
    if state.failed and state.failed.key == key:
        problem = Problem(state.failed.code, state.failed.detail)
        problem.status = state.failed.status
        raise problem
    return state.turn is None or state.turn.until < now()


@contextmanager
def _renewed(database: Database, run: Run, holder: str) -> Iterator[None]:
    done = threading.Event()

    def renew() -> None:
        while not done.wait(_RENEW_SECONDS):
            with suppress(Problem), _state(database, run) as (_, state):
                if state.turn and state.turn.holder == holder:
                    state.turn = _lease(holder)

    threading.Thread(target=renew, name="evalbook-finish", daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _give_up(database: Database, run: Run, holder: str, failure: FailedFinish | None) -> None:
    with suppress(Problem), _state(database, run) as (_, state):
        if state.turn and state.turn.holder == holder:
            state.turn = None
        state.failed = failure or state.failed


def _failure(key: str | None, error: Exception) -> FailedFinish | None:
    """None if another try may go better."""
    if key and isinstance(error, Problem) and error.status < 500 and not isinstance(error, Overtaken):
        return FailedFinish(key, error.status, error.code, error.detail)
    return None


def _lease(holder: str) -> Turn:
    return Turn(holder, now() + int(_LEASE_SECONDS * 10**6))


@contextmanager
def _state(database: Database, run: Run) -> Iterator[tuple[Run, BatchState]]:
    with database.write(durable=False) as session:
        latest = references.still_there(runs.locked(session, run.seq))
        if latest.batch_state is None:
            raise Overtaken
        yield latest, latest.batch_state
        runs.save(session, latest, reindex=False)
