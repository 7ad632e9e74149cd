"""Runs the jobs table in a thread of each worker. Every kind of job can safely be run twice."""

import logging
import os
import threading
from collections.abc import Callable

from evalbook.errors import Problem
from evalbook.services.runs import rescoring
from evalbook.store import chunks, jobs
from evalbook.store.database import Database
from evalbook.store.models import Job

_LOOK_SECONDS = 2.0  # How often a worker looks for jobs that it was not woken for.
_LONGEST_WAIT_SECONDS = 300

logger = logging.getLogger("evalbook")


def _free_chunks(database: Database, job: Job) -> bool:
    with database.write(durable=False) as session:
        chunks.free(session, job.payload)
    return True


# Each does a short stretch of work, and says whether that was all.
_HANDLERS: dict[str, Callable[[Database, Job], bool]] = {
    chunks.FREE_CHUNKS: _free_chunks,
    rescoring.RESCORE: lambda database, job: rescoring.catch_up(database, job.subject),
}


def run_next(database: Database) -> bool:
    """False if no job is due."""
    with database.read() as connection:
        if not jobs.any_due(connection):
            return False
    with database.write(durable=False) as session:
        job = jobs.lease(session)
    if job is None:
        return False
    done, wait_seconds = False, 0
    try:
        done = _HANDLERS[job.kind](database, job)
    except Exception as error:
        logger.error("job %s failed: %s", job.kind, error, exc_info=not isinstance(error, Problem))
        wait_seconds = min(2**job.attempts, _LONGEST_WAIT_SECONDS)
    with database.write(durable=False) as session:
        jobs.settle(session, job, done=done, wait_seconds=wait_seconds)
    return True


class JobRunner:
    """The thread that takes jobs in this process, until the database is closed."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._guard = threading.Lock()
        self._thread: threading.Thread | None = None
        self._process: int | None = None
        self._stopping = False
        database.before_close.append(self.stop)

    def start(self) -> None:
        """Call it before each request: a server may fork after making the app, and threads do not follow."""
        if self._process == os.getpid():
            return
        with self._guard:
            if self._process != os.getpid():
                self._process = os.getpid()
                self._thread = threading.Thread(target=self._run, name="evalbook-jobs", daemon=True)
                self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        self._database.jobs_waiting.set()
        if self._thread:
            self._thread.join(jobs.LEASE_SECONDS)

    def _run(self) -> None:
        while not self._stopping:
            self._database.jobs_waiting.wait(_LOOK_SECONDS)
            self._database.jobs_waiting.clear()
            try:
                while not self._stopping and run_next(self._database):
                    pass
            except Exception as error:
                if not isinstance(error, Problem):  # The database has logged its own.
                    logger.exception("jobs could not be run")
