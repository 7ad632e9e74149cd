"""Which arrivals end a model's silence, and which set its rhythm."""

from dataclasses import replace
from datetime import timedelta

from evalbook import times
from evalbook.services.caller import Caller
from evalbook.services.history import staleness
from evalbook.services.history.staleness import Arrivals, Feed
from tests.api.test_models import DAY, arrived, edit, kinds, post, rows, waiting, week, weekly


def test_later_hours_of_a_day_end_a_silence_and_the_same_rows_do_not(lite):
    def hour(number):
        pairs = {"at": [f"2026-03-02T{number:02}:00:00Z"] * 2, "actual": [1, number], "predicted": [2, 3]}
        return lite.table("eta", pairs)

    arrived(lite, hour(8), 5)
    hour(8)
    assert kinds(lite, DAY) == ["no_rows"]
    hour(9)
    assert kinds(lite, DAY) == []


def test_predictions_for_the_same_ids_that_wait_for_actuals_are_no_experiment(lite):
    for each in range(6):
        pairs, at = {"id": ["a", "b"], "predicted": [1, each]}, f"2026-03-0{each + 1}T12:00:00Z"
        arrived(lite, lite.table("eta", pairs, dataset="d", actuals="dataset", evaluated_at=at), 30 - each)
    assert kinds(lite) == ["no_rows"]


def test_an_actual_that_came_before_its_prediction_arrives_with_it(lite):
    waiting(lite, rows([0]))
    for each in range(1, 6):
        at, posted = times.now() - each * DAY, post(lite, rows([each], size=2))
        lite.sql(f"UPDATE posts SET created_at = {at} WHERE id = '{posted['id']}'")
    waiting(lite, rows(range(1, 6), size=2))
    actuals = staleness.of_name(Caller(lite.database), "eta")[None].actuals
    assert actuals.last > times.now() - DAY
    assert actuals.allowed is None


def test_a_long_gap_is_forgotten_after_twelve_others(lite):
    arrived(lite, lite.table("eta", rows([-1], size=2)), 300)
    for each in range(13):
        arrived(lite, lite.table("eta", rows([each], size=2)), 17 - each)
    assert kinds(lite) == ["no_rows"]


def test_rows_of_another_dataset_do_not_end_a_silence(lite):
    arrived(lite, lite.table("eta", rows([0]), dataset="north"), 5)
    lite.table("eta", rows([1]), dataset="south")
    north = replace(Caller(lite.database), dataset="north")
    assert [each.kind for each in staleness.silences(north, "eta", None, DAY)] == ["no_rows"]
    assert kinds(lite, DAY) == []


def test_the_next_check_is_for_a_silence_that_is_still_to_come():
    now = times.now()
    feeds = Arrivals(Feed(now - 3 * DAY, 2 * DAY), Feed(now - DAY, 2 * DAY), waiting_since=now - DAY)
    assert feeds.next_stale_at() == now + DAY


def test_a_baseline_may_lie_a_little_ahead(lite):
    weekly(lite, until=1, count=1)
    day = str(times.day(times.now()) + timedelta(90))
    assert edit(lite, baseline_from=day)["baseline_from"] == day


def test_a_model_was_live_at_its_export_if_any_split_was(lite):
    weekly(lite, until=100)
    arrived(lite, lite.table("eta", rows([0]), split="test"), 60)
    edit(lite, exported_at=times.timestamp(times.now() - 50 * DAY))
    assert staleness.of_name(Caller(lite.database), "eta")[None].resumed_at > 0


def test_pruning_keeps_the_rhythm(lite):
    weekly(lite, until=100)
    assert lite.call("POST", "/prune", {"name": "eta", "before": str(week(4))})["runs"] == 4
    assert kinds(lite) == ["no_rows"]
