"""Scores the past weeks of a model in production, so that its first weekly history need not read them all."""

import time
from datetime import timedelta

import orjson

from evalbook import times
from evalbook.domain.history import Timeline
from evalbook.domain.questions import MetricsQuestion, Ranking
from evalbook.errors import Conflict, Damaged, Invalid, NotFound, TooLarge
from evalbook.services.cache import OutOfTime
from evalbook.services.caller import Caller
from evalbook.services.monitor.periods import Calendar
from evalbook.store import runs
from evalbook.store.changes import LONG_SERIES
from evalbook.store.database import Database
from evalbook.store.search import standings

QUIET = timedelta(seconds=2)  # While runs follow each other closely, logging has the cores.

_STRETCH_SECONDS = 1
_MOST_RUNS = 5000  # Each new run makes the job list them all.


def score_weeks(database: Database, subject: str) -> bool | timedelta:
    """Works for a short stretch. True if nothing is left to do."""
    project, name = orjson.loads(subject)
    with database.read() as connection:
        newest = runs.by_seqs(connection, standings.last_versions(connection, project, name, LONG_SERIES))
        # Runs that share a test set are experiments, which nobody follows by the week.
        if len({run.fingerprint for run in newest}) < LONG_SERIES:
            return True
        if abs(times.now() - newest[0].created_at) < QUIET.total_seconds() * 10**6:
            return QUIET
        seqs = standings.last_versions(connection, project, name, _MOST_RUNS + 1)
        if len(seqs) > _MOST_RUNS:
            return True
        line = [run for run in runs.by_seqs(connection, seqs) if run.labels.split == newest[0].labels.split]
    calendar = Calendar(
        Caller(database, project),
        Timeline("week"),
        MetricsQuestion([Ranking.metric]),
        deadline=time.monotonic() + _STRETCH_SECONDS,
    )
    try:
        calendar.score_ahead(line)
    except OutOfTime:
        return False
    except (Conflict, Damaged, Invalid, NotFound, TooLarge):
        pass  # Whoever asks for this history is told what is wrong with it.
    return True
