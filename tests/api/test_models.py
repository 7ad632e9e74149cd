"""The table of all models, staleness, baselines and retiring."""

import csv
import io
from datetime import date, timedelta

import numpy as np
import pytest
from click.testing import CliRunner

from evalbook import Client, times
from evalbook.cli import main
from evalbook.domain.history import Period
from evalbook.services.caller import Caller
from evalbook.services.history import overview, staleness
from evalbook.services.history.deciding import have_usual_actuals
from tests.support.server import wait_until

DAY = 86_400 * 10**6
TODAY = times.day(times.now())
START = TODAY - timedelta(TODAY.weekday(), weeks=60)  # A Monday.


def week(number):
    return START + timedelta(weeks=number)


def rows(weeks, error=0.8, size=100):
    rng = np.random.default_rng(abs(weeks[0]))
    days = [str(week(each) + timedelta(row % 7)) for each in weeks for row in range(size)]
    actual = rng.normal(20, 5, len(days))
    predicted = actual + rng.normal(0, error * np.sqrt(np.pi / 2), len(days))
    ids = [f"{each}-{row}" for each in weeks for row in range(size)]
    return {"id": ids, "day": days, "actual": actual.tolist(), "predicted": predicted.tolist()}


def arrived(api, run, days_ago):
    api.sql(f"UPDATE runs SET created_at = {times.now() - int(days_ago * DAY)} WHERE id = '{run['id']}'")
    api.sql(f"UPDATE change_marks SET mark = mark + 1 WHERE name = '{run['name']}'")


def weekly(api, name="eta", *, until, count=6):
    """A run each week, of which the last arrived so many days ago."""
    for each in range(count):
        arrived(api, api.table(name, rows([each])), until + 7 * (count - 1 - each))


def waiting(api, pairs):
    unknown = {key: values for key, values in pairs.items() if key != "actual"}
    return api.table("eta", unknown, dataset="d", actuals="dataset")


def post(api, pairs, share=1):
    kept = np.flatnonzero(np.random.default_rng(0).random(len(pairs["id"])) < share)
    body = {key: [pairs[key][row] for row in kept] for key in ("id", "actual")}
    return api.call("POST", "/actuals", {"dataset": "d", "pairs": body})


def state(api, name="eta"):
    """Histories and the table must agree."""
    (series,) = api.get("/history", name=name, metric="mae", every="week")["series"]
    (row,) = api.get("/models", name=name, metric="mae")["models"]
    assert row["state"] == series["state"]
    return row["state"]


def kinds(api, stale_after=None):
    return [each.kind for each in staleness.silences(Caller(api.database), "eta", None, stale_after)]


def edit(api, expect=None, **settings):
    return api.call("PATCH", "/models", {"name": "eta", **settings}, expect=expect)


def worsens(api, name, error):
    api.table(name, rows(range(20)))
    api.table(name, rows(range(20, 28), error))


def test_no_predictions_for_seven_months_is_stale_until_later_rows_come(api):
    weekly(api, until=210)
    assert (state(api), kinds(api), kinds(api, "never")) == ("stale", ["no_rows"], [])
    assert "eta is stale" in api.http.get("/history?name=eta&every=week").text
    api.table("eta", rows([5]))
    api.table("eta", rows([-3]))
    assert state(api) == "stale"
    api.table("eta", rows([6]))
    assert state(api) == "ok"


@pytest.mark.parametrize(
    ("until", "count", "expected"), [(13, 5, "ok"), (15, 5, "stale"), (99, 4, "learning")]
)
def test_the_default_is_twice_the_longest_gap_once_there_are_four(lite, until, count, expected):
    weekly(lite, until=until, count=count)
    assert state(lite) == expected


def test_a_cached_row_goes_stale_as_time_passes(lite, monkeypatch):
    weekly(lite, until=13.99)
    assert state(lite) == "ok"
    later = times.now() + DAY // 50
    monkeypatch.setattr(times, "now", lambda: later)
    assert state(lite) == "stale"


def test_a_backfill_is_not_stale(lite):
    for each in range(6):
        lite.table("eta", rows([each]))
    assert (state(lite), kinds(lite, DAY), kinds(lite, 1)) == ("ok", [], ["no_rows"])


def test_one_date_far_ahead_does_not_make_later_rows_look_old(lite):
    arrived(lite, lite.table("eta", rows([5000], size=1)), 300)
    for each in range(54, 60):
        arrived(lite, lite.table("eta", rows([each])), 7 * (59 - each))
    assert kinds(lite, DAY) == []


def test_no_actuals_for_sixteen_weeks_is_stale(api):
    for each in range(22):
        arrived(api, waiting(api, rows([each])), 7 * (21 - each))
        if each < 6:
            at = times.now() - 7 * (21 - each) * DAY
            api.sql(f"UPDATE posts SET created_at = {at} WHERE id = '{post(api, rows([each]))['id']}'")
    assert (state(api), kinds(api)) == ("stale", ["no_actuals"])
    (row,) = api.get("/models")["models"]
    assert (row["n"], row["pending"], row["since"]) == (600, 1600, row["last_actual"])
    assert row["last_row"][:10] >= str(TODAY)
    post(api, rows([6]))
    assert state(api) == "ok"


def test_a_model_that_gets_three_in_ten_actuals_is_judged(lite):
    for pairs in (rows(range(20), size=200), rows(range(20, 26), error=4, size=200)):
        waiting(lite, pairs)
        post(lite, pairs, share=0.3)
    assert state(lite) == "degraded"


def test_a_point_decides_with_about_the_usual_share_of_actuals():
    def last_decides(*known):
        return have_usual_actuals([Period(date.min, n=n, pending=1000 - n) for n in known])[-1]

    assert last_decides(300, 310, 290, 280)
    assert not last_decides(300, 310, 290, 100)
    assert last_decides(1000, 1000, 1000, 900)
    assert not last_decides(1000, 1000, 1000, 600)
    assert not last_decides(300)


def test_experiments_on_a_fixed_test_set_are_not_stale(lite):
    for each in range(8):
        run = lite.log("eta", predicted=[5, 7, 9 + each], evaluated_at=f"{week(each)}T12:00:00Z")
        arrived(lite, run, 7 * (60 - each))
    assert state(lite) != "stale"


def test_those_that_need_attention_come_first_and_an_error_hides_no_other(lite):
    lite.table("a-fine", rows(range(28)))
    broken = rows([0])
    broken["day"][-1] = "soon"
    lite.table("b-broken", broken)
    weekly(lite, "c-silent", until=100)
    worsens(lite, "d-worse", 2)
    worsens(lite, "e-worst", 4)
    worsens(lite, "eta", 8)
    edit(lite, retired=True)
    found = lite.get("/models", metric="mae")["models"]
    assert [row["name"] for row in found[:2]] == ["e-worst", "d-worse"]
    assert {row["name"]: row["state"] for row in found[2:4]} == {"b-broken": None, "c-silent": "stale"}
    assert [row["state"] for row in found[4:]] == ["ok", "retired"]
    assert ["cannot be put into periods" in row["error"] for row in found if "error" in row] == [True]
    worst = found[0]
    assert (worst["value"], worst["usual"]) == (pytest.approx(4, rel=0.25), pytest.approx(0.8, rel=0.1))
    assert (worst["since"], worst["cause"], worst["n"]) == (str(week(20)), "other", 2800)
    assert lite.get("/models", metric="r2")["models"][0]["name"] == "e-worst"
    table = csv.DictReader(io.StringIO(lite.get("/models", metric="mae", format="csv").decode()))
    assert [row["name"] for row in table] == [row["name"] for row in found]
    assert "e-worst" in lite.get("/models", format="markdown").decode()
    lite.get("/models", metric="nope", expect=422)


def test_a_drifted_column_puts_a_model_first(lite):
    for name, factor in (("a", 1), ("b", 1000)):
        pairs, km = rows(range(20)), np.random.default_rng(0).gamma(2, 2, 2000)
        km[-200:] *= factor
        lite.table(name, pairs | {"km": km})
    assert [(row["name"], row["drifted"]) for row in lite.get("/models")["models"]] == [
        ("b", ["km"]),
        ("a", []),
    ]


def test_a_baseline_accepts_a_new_normal_and_null_undoes_it(api):
    worsens(api, "eta", 4)
    assert state(api) == "degraded"
    day = str(week(20))
    assert edit(api, baseline_from=day) == {"name": "eta", "baseline_from": day, "retired": False}
    assert state(api) == "ok"
    (series,) = api.get("/history", every="week")["series"]
    assert [point["decides"] for point in series["points"]] == [False] * 20 + [True] * 8
    assert edit(api, retired=False)["baseline_from"] == day
    edit(api, baseline_from=None)
    assert state(api) == "degraded"


def test_a_baseline_holds_for_a_history_of_runs(lite):
    for each in range(3):
        lite.table("eta", rows([each]), evaluated_at=f"{week(each)}T12:00:00Z")
    lite.get("/history")
    edit(lite, baseline_from=str(week(1)))
    assert [point["decides"] for point in lite.get("/history")["series"][0]["points"]] == [False, True, True]


def test_a_model_is_retired_until_it_logs_again(api):
    weekly(api, until=100)
    assert edit(api, retired=True)["retired"]
    assert state(api) == api.get("/history")["series"][0]["state"] == "retired"
    edit(api, retired=False)
    assert state(api) == "stale"
    edit(api, retired=True)
    api.table("eta", rows([6]))
    assert state(api) == "ok"


def test_bad_settings_are_refused(lite):
    assert "has no model" in edit(lite, retired=True, expect=404)["detail"]
    lite.log("eta")
    assert "2026-01-31" in edit(lite, baseline_from="soon", expect=422)["detail"]
    assert "days ahead" in edit(lite, baseline_from="2999-01-01", expect=422)["detail"]


@pytest.mark.parametrize(("exported_days_ago", "expected"), [(95, "ok"), (50, "stale")])
def test_a_model_that_was_live_at_its_export_is_live_after_the_import(lite, exported_days_ago, expected):
    weekly(lite, until=100)
    edit(lite, exported_at=times.timestamp(times.now() - exported_days_ago * DAY))
    assert state(lite) == expected


def test_the_command_sets_what_an_export_carries(client, tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(main, arguments)
        assert result.exit_code == 0, result.output
        return result.output

    for each in range(5):
        client.log("eta", actual=[1, 2], predicted=[2, each])
    assert "retired" in run("models", "eta", "--retired", "--baseline-from", "2026-01-01")
    assert "eta is retired.\neta is judged from 2026-01-01 on." in run("history", "eta")
    copy = f"{client.project}-copy"
    run("export", str(tmp_path / "out"))
    run("import", str(tmp_path / "out"), "--project", copy)
    (row,) = Client(project=copy).models().models
    assert (row["state"], row["baseline_from"]) == ("retired", "2026-01-01")
    run("models", "eta", "--no-retired", "--baseline-from", "none")
    assert client.get("/models/settings") == {"models": []}


def test_a_table_that_was_asked_for_is_judged_again_before_the_next_question(api, monkeypatch):
    for name in "ab":
        api.table(name, rows(range(20)))
    api.get("/models", metric="mae")
    judged, judge = [], overview._of_name
    monkeypatch.setattr(overview, "_STRETCH_SECONDS", 0)
    monkeypatch.setattr("evalbook.services.jobs._LOOK_SECONDS", 0.05)
    monkeypatch.setattr(overview, "_of_name", lambda *given: judged.append(given[1]) or judge(*given))
    for name in "ab":
        api.table(name, rows(range(20, 24), error=3))
    wait_until(lambda: len(judged) == 2)
    api.wait_for_jobs()
    assert [row["state"] for row in api.get("/models", metric="mae")["models"]] == ["degraded"] * 2
    assert judged == ["a", "b"]
    api.call("DELETE", "/runs/a@2")
    assert [row["state"] for row in api.get("/models", metric="mae")["models"]] == ["degraded", "ok"]


def test_a_name_that_keeps_changing_does_not_keep_later_ones_from_being_judged(api, monkeypatch):
    for name in "ab":
        api.table(name, rows(range(20)))
    api.get("/models")
    judged, judge = [], overview._of_name

    def judge_and_log(caller, name, *others):
        judged.append(name)
        if len(judged) == 1:
            api.table("a", rows(range(24, 28)))
        return judge(caller, name, *others)

    monkeypatch.setattr(overview, "_STRETCH_SECONDS", 0)
    monkeypatch.setattr("evalbook.services.jobs._LOOK_SECONDS", 0.05)
    monkeypatch.setattr(overview, "_of_name", judge_and_log)
    for name in "ab":
        api.table(name, rows(range(20, 24)))
    wait_until(lambda: len(judged) >= 2)
    assert judged[:2] == ["a", "b"]
