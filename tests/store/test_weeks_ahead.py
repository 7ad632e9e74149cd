"""The job that scores a production model's past weeks before anyone asks."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from evalbook.analysis import calendar
from evalbook.services.monitor import weeks_ahead
from evalbook.store import results
from tests.support.jobs import run_next

MONDAY = datetime(2026, 1, 5)


@pytest.fixture
def idle(lite):
    lite.get("/runs")
    lite.app.extensions["job_runner"].stop()
    return lite


@pytest.fixture
def scored(monkeypatch):
    """The weeks whose pairs are scored, by their first day."""
    weeks, score = [], calendar.score

    def noted(test_sets, placings, wanted, *more):
        weeks.extend(day.day for day in wanted)
        return score(test_sets, placings, wanted, *more)

    monkeypatch.setattr(calendar, "score", noted)
    return weeks


def log_days(api, days, size=20_000):
    for index, day in enumerate(days):
        actual = np.random.default_rng(day).gamma(5, 6, size)
        predicted = actual + np.random.default_rng([1, index]).normal(size=size)
        frame = pl.DataFrame({"actual": actual, "predicted": predicted})
        api.frame("eta", frame.with_columns(at=MONDAY + timedelta(day)))


def work_off(api):
    api.sql("UPDATE runs SET created_at = 0")
    api.sql("UPDATE jobs SET due_at = 0")
    rounds = 0
    while run_next(api.database):
        rounds += 1
    assert api.sql("SELECT count(*) FROM jobs") == [(0,)]
    return rounds


def test_a_first_weekly_history_scores_only_the_last_week(idle, scored):
    log_days(idle, range(17))
    work_off(idle)
    assert sorted(scored) == [5, 12]
    prepared = idle.get("/history", every="week")
    assert sorted(scored) == [5, 12, 19]
    with idle.database.write() as session:
        results.clear(session)
    assert idle.get("/history", every="week") == prepared


def test_the_job_waits_while_runs_arrive(idle, scored, monkeypatch):
    monkeypatch.setattr(weeks_ahead, "QUIET", timedelta(hours=1))
    log_days(idle, range(15))
    assert (run_next(idle.database), run_next(idle.database), scored) == (True, False, [])
    work_off(idle)
    assert sorted(scored) == [5, 12]


def test_the_job_keeps_what_it_did_in_each_short_stretch(idle, scored, monkeypatch):
    monkeypatch.setattr(weeks_ahead, "_STRETCH_SECONDS", 0)
    log_days(idle, range(15))
    assert (work_off(idle), scored) == (16, [5, 12])


@pytest.mark.parametrize(
    ("days", "size"),
    [([0] * 15, 20_000), (range(15), 100), (range(13), 20_000)],
    ids=["sweep", "small", "few"],
)
def test_nothing_is_done_for_other_series(idle, days, size):
    log_days(idle, days, size)
    work_off(idle)
    assert idle.sql("SELECT count(*) FROM results") == [(0,)]
