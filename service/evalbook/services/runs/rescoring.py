"""Brings stored metrics up to date after a metric has been added or redefined."""

import time
from contextlib import suppress
from dataclasses import replace

from evalbook.analysis.scores import stored_scores
from evalbook.domain.run import Run, Scores
from evalbook.errors import Damaged, NotFound, Unavailable, quoted
from evalbook.scoring import metrics
from evalbook.services import references
from evalbook.services.admission import admitted
from evalbook.services.stored_columns import StoredColumns
from evalbook.store import jobs, names, runs
from evalbook.store.database import Database

RESCORE = "rescore"  # The kind of job. Its subject is a project.

_WAIT_SECONDS = 20
_STRETCH_SECONDS = 1


def current(database: Database, run: Run) -> Run:
    """The run, scored again first if it has to be. One run need not wait for its project's job."""
    if run.scored_with in (None, metrics.signature()):
        return run
    return rescore(database, run)


def rescore(database: Database, run: Run) -> Run:
    try:
        with admitted(run.n):
            scores = stored_scores(StoredColumns(database, run))
    except Damaged:
        # One damaged run must not stop every search of its project.
        stored = [metric.name for metric in metrics.available(quantiles=False, stored_only=True)]
        scores = Scores(dict.fromkeys(stored), dict.fromkeys(stored, "the stored pairs are damaged"))
    with database.write(durable=False) as session:
        latest = references.still_there(runs.locked(session, run.seq))
        if (latest.revision, latest.content) != (run.revision, run.content):
            # These are the scores of an earlier revision, and must not replace the latest's.
            return replace(run, scores=scores, scored_with=metrics.signature())
        run = replace(latest, scores=scores, scored_with=metrics.signature())
        runs.save(session, run)
    return run


def catch_up(database: Database, project: str) -> bool:
    """Scores some of a project's outdated runs. True if there were none."""
    with database.read() as connection:
        stale = runs.by_seqs(connection, runs.stale(connection, project, metrics.signature()))
    deadline = time.monotonic() + _STRETCH_SECONDS
    for run in stale:
        with suppress(NotFound):
            rescore(database, run)
        if time.monotonic() > deadline:
            break
    return not stale


def request_everywhere(database: Database) -> None:
    """For the start of a server, so that old runs have followed before anyone searches."""
    with database.read() as connection:
        projects = names.every_project(connection)
    for project in projects:
        if _is_behind(database, project):
            _request(database, project)


def wait_until_current(database: Database, project: str) -> None:
    """Before a search, so that no run is found or ranked by an old definition."""
    if not _is_behind(database, project):
        return
    _request(database, project)
    deadline = time.monotonic() + _WAIT_SECONDS
    while _is_behind(database, project):
        if time.monotonic() > deadline:
            raise Unavailable(
                "rescoring",
                f"The runs of project {quoted(project)} are being scored again, because a metric has changed."
                " Try again shortly.",
            )
        time.sleep(0.02)


def _is_behind(database: Database, project: str) -> bool:
    with database.read() as connection:
        return bool(runs.stale(connection, project, metrics.signature()))


def _request(database: Database, project: str) -> None:
    with database.write(durable=False) as session:
        jobs.request(session, RESCORE, project)
    database.jobs_waiting.set()
