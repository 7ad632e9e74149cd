"""Runs the jobs table in a thread of each worker. Every kind of job can safely be run twice."""

import logging
import os
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta

from evalbook.domain.webhooks import WebhookHosts
from evalbook.errors import Problem
from evalbook.services import admission, recent
from evalbook.services.monitor import checks, weeks_ahead
from evalbook.services.monitor.alerts import deliver_next
from evalbook.services.runs import rescoring
from evalbook.store import alerts, changes, chunks, jobs, object_store, unused_objects, watches
from evalbook.store.database import Database
from evalbook.store.models import Job

_LOOK_SECONDS = 2.0  # How often a worker looks for jobs that it was not woken for.
_LONGEST_WAIT_SECONDS = 300
_SENDERS = 8  # Deliveries at once in a worker, each in a thread, since a receiver may be slow.
_NO_HOSTS = WebhookHosts()

logger = logging.getLogger("evalbook")


def _free_chunks(database: Database, job: Job) -> bool:
    with database.write(durable=False) as session:
        chunks.free(session, job.payload)
    return True


def _handlers(hosts: WebhookHosts) -> dict[str, Callable[[Database, Job], bool | timedelta]]:
    """Each does a short stretch of work, and says whether that was all, or when to come back."""
    return {
        chunks.FREE_CHUNKS: _free_chunks,
        unused_objects.TIDY_BUCKET: lambda database, _: object_store.tidy(database),
        rescoring.RESCORE: lambda database, job: rescoring.catch_up(database, job.subject),
        changes.SCORE_WEEKS: lambda database, job: weeks_ahead.score_weeks(database, job.subject),
        watches.CHECK_WATCHES: lambda database, job: checks.check_project(database, job.subject),
        watches.WAKE_WATCHES: lambda database, _: checks.wake_all(database),
        alerts.DELIVER_ALERTS: lambda database, job: deliver_next(database, job.subject, hosts),
    }


def _lease(database: Database, but: Collection[str] = ()) -> Job | None:
    with database.read() as connection:
        if not jobs.any_due(connection, but):
            return None
    with database.write(durable=False) as session:
        return jobs.lease(session, but)


def _work(database: Database, job: Job, hosts: WebhookHosts) -> None:
    done, wait_seconds = False, 0.0
    try:
        outcome = _handlers(hosts)[job.kind](database, job)
        if isinstance(outcome, timedelta):
            wait_seconds = outcome.total_seconds()
        else:
            done = outcome
    except Exception as error:
        logger.error("job %s failed: %s", job.kind, error, exc_info=not isinstance(error, Problem))
        wait_seconds = min(2 ** min(job.attempts, 16), _LONGEST_WAIT_SECONDS)
    with database.write(durable=False) as session:
        jobs.settle(session, job, done=done, wait_seconds=wait_seconds)


@contextmanager
def _surviving() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not isinstance(error, Problem):  # The database has logged its own.
            logger.exception("jobs could not be run")


class JobRunner:
    """The thread that takes jobs in this process, until the database is closed."""

    def __init__(self, database: Database, hosts: WebhookHosts = _NO_HOSTS) -> None:
        self._database = database
        self._hosts = hosts
        self._senders: set[threading.Thread] = set()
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
        for sender in self._senders.copy():
            sender.join(jobs.LEASE_SECONDS)

    def _run(self) -> None:
        while not self._stopping:
            self._database.jobs_waiting.wait(_LOOK_SECONDS)
            self._database.jobs_waiting.clear()
            if recent.forget_old():
                admission.return_memory()
            with _surviving():
                while not self._stopping and self._take_next():
                    pass

    def _take_next(self) -> bool:
        job = _lease(self._database, [alerts.DELIVER_ALERTS] if len(self._senders) >= _SENDERS else [])
        if job is None:
            return False
        if job.kind == alerts.DELIVER_ALERTS:
            sender = threading.Thread(target=self._send, args=[job], name="evalbook-webhook", daemon=True)
            self._senders.add(sender)
            sender.start()
        else:
            _work(self._database, job, self._hosts)
        return True

    def _send(self, job: Job) -> None:
        with _surviving():
            _work(self._database, job, self._hosts)
        self._senders.discard(threading.current_thread())
        self._database.jobs_waiting.set()
