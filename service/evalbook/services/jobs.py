"""Runs the jobs table in each worker, where projects take turns. Every job can safely be run twice."""

import importlib
import logging
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import NamedTuple

from evalbook import concurrency
from evalbook.domain.webhooks import WebhookHosts
from evalbook.errors import Problem
from evalbook.services import recent
from evalbook.services.actuals import index
from evalbook.services.history import overview
from evalbook.services.runs import rescoring
from evalbook.services.watches import checks
from evalbook.services.watches.alerts import deliver_next
from evalbook.store import alerts, chunks, jobs, names, object_store, row_index, unused_objects, watches
from evalbook.store.database import Database
from evalbook.store.models import Job

_LOOK_SECONDS = 2.0  # How often a worker looks for jobs that it was not woken for.
# Jobs at once in a worker, in all and for one project. A delivery only waits, so there can be many.
_COMPUTING, _COMPUTING_FOR_A_PROJECT = 4, 1
_SENDING, _SENDING_FOR_A_PROJECT = 64, 8
# The subject of these is a project, or a JSON list that begins with one.
_OF_A_PROJECT = (rescoring.RESCORE, watches.CHECK_WATCHES, alerts.DELIVER_ALERTS, overview.JUDGE_MODELS)
_NO_HOSTS = WebhookHosts()

logger = logging.getLogger("evalbook")


def _free_chunks(database: Database, job: Job) -> bool:
    with database.write(durable=False) as session:
        chunks.free(session, job.payload)
    return True


def _handlers(hosts: WebhookHosts) -> dict[str, Callable[[Database, Job], bool | timedelta]]:
    """Each does a short stretch of work, and says whether that was all, or when to come back."""
    return {
        jobs.FINISH: lambda *_: True,  # Its worker has died, and the sender will ask again.
        chunks.FREE_CHUNKS: _free_chunks,
        index.INDEX_RUNS: lambda database, job: index.catch_up(database, job.subject),
        row_index.MERGE_INDEX: lambda database, job: row_index.merge(database, job.subject),
        unused_objects.TIDY_BUCKET: lambda database, _: object_store.tidy(database),
        rescoring.RESCORE: lambda database, job: rescoring.catch_up(database, job.subject),
        watches.CHECK_WATCHES: lambda database, job: checks.check_project(database, job.subject),
        overview.JUDGE_MODELS: lambda database, job: overview.catch_up(database, job.subject),
        watches.WAKE_WATCHES: lambda database, job: checks.wake(database, job.subject),
        alerts.DELIVER_ALERTS: lambda database, job: deliver_next(database, job, hosts),
    }


class _Queue(NamedTuple):
    """A project's deliveries, or its other jobs. The store's own upkeep counts as a project with no name."""

    sends: bool
    project: str


def _queue_of(kind: str, subject: str) -> _Queue:
    project = subject.removeprefix('["').partition('"')[0] if kind in _OF_A_PROJECT else ""
    return _Queue(kind == alerts.DELIVER_ALERTS, project)


def _work(database: Database, job: Job, hosts: WebhookHosts) -> None:
    done, wait_seconds = False, 0.0
    try:
        outcome = _handlers(hosts)[job.kind](database, job)
        if isinstance(outcome, timedelta):
            wait_seconds = outcome.total_seconds()
        else:
            done = outcome
    except BaseException as error:  # A panic in a Rust library is no Exception.
        logger.error("job %s failed: %s", job.kind, error, exc_info=not isinstance(error, Problem))
        wait_seconds = jobs.backoff_seconds(job)
    with database.write(durable=False) as session:
        jobs.settle(session, job, done=done, wait_seconds=wait_seconds)


@contextmanager
def _surviving() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Problem):  # The database has logged its own.
            logger.exception("jobs could not be run")


def _load_scipy(database: Database) -> None:
    """Every interval needs it. Loading it would slow the start, or take longer than the first history."""
    if "scipy.special" not in sys.modules:
        with database.read() as connection:
            has_runs = bool(names.every_project(connection))
        if has_runs:
            importlib.import_module("scipy.special")


class JobRunner:
    """Takes jobs in this process until the database is closed, and gives each a thread of its own."""

    def __init__(self, database: Database, hosts: WebhookHosts = _NO_HOSTS) -> None:
        self._database = database
        self._hosts = hosts
        self._running: dict[threading.Thread, _Queue] = {}
        self._last_turn: dict[_Queue, float] = {}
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
        for thread in self._running.copy():
            thread.join(jobs.LEASE_SECONDS)

    def _run(self) -> None:
        started = looked = time.monotonic()
        while not self._stopping:
            self._database.jobs_waiting.wait(_LOOK_SECONDS)
            self._database.jobs_waiting.clear()
            with _surviving():
                if recent.forget_old():
                    concurrency.return_memory()
                while not self._stopping and self._take_next():
                    pass
                if time.monotonic() > started + _LOOK_SECONDS:
                    _load_scipy(self._database)
                if time.monotonic() > looked + _LOOK_SECONDS:
                    looked = time.monotonic()
                    overview.request_outdated(self._database)

    def _take_next(self) -> bool:
        """Starts the oldest job of the queue whose last turn is longest ago."""
        with self._database.read() as connection:
            due = jobs.due(connection, _OF_A_PROJECT)
        with self._guard:
            running = Counter(self._running.values())
        firsts: dict[_Queue, tuple[str, str]] = {}
        for each in due:
            firsts.setdefault(_queue_of(*each), each)
        for queue in sorted(firsts, key=lambda queue: self._last_turn.get(queue, 0)):
            if not _has_room(queue, running):
                continue
            with self._database.write(durable=False) as session:
                job = jobs.lease(session, *firsts[queue])
            if job:
                self._last_turn[queue] = time.monotonic()
                thread = threading.Thread(target=self._do, args=[job], name="evalbook-job", daemon=True)
                with self._guard:
                    thread.start()
                    self._running[thread] = queue
                return True
        return False

    def _do(self, job: Job) -> None:
        with _surviving():
            _work(self._database, job, self._hosts)
        with self._guard:
            del self._running[threading.current_thread()]
        self._database.jobs_waiting.set()


def _has_room(queue: _Queue, running: Counter[_Queue]) -> bool:
    in_all = sum(count for other, count in running.items() if other.sends == queue.sends)
    if queue.sends:
        return in_all < _SENDING and running[queue] < _SENDING_FOR_A_PROJECT
    return in_all < _COMPUTING and running[queue] < _COMPUTING_FOR_A_PROJECT
