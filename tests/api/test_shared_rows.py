"""`rows=shared` means the rows that all sides have, however each has cut them into runs."""

import io

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013

from evalbook.out_of_core import spill

SETS = {"a_runs": "name = 'a'", "b_runs": "name = 'b'"}
TABLES = {"a": "a@all", "b": "b@all"}
either = pytest.mark.parametrize("sides", [SETS, TABLES], ids=["sets", "tables"])
START = pd.Timestamp("2026-03-02", tz="UTC")


def rows(name, noise=1.0, days=14, size=40):
    """Each model has the same actuals, and errors of its own. `k` numbers the days."""
    count = days * size
    found = pd.DataFrame({"id": np.arange(count), "k": np.arange(count) // size})
    found["actual"] = np.random.default_rng(0).normal(20, 4, 5000)[:count]
    found["predicted"] = found.actual + np.random.default_rng([*name.encode()]).normal(0, noise, count)
    found["ds"] = (START + pd.to_timedelta(found.k, "D")).dt.strftime("%Y-%m-%d")
    return found.assign(zone=found.id % 2)


def log(api, name, frame, day=0, hour=12, **labels):
    at = START + pd.Timedelta(days=int(day), hours=hour)
    return api.table(name, frame.drop(columns="k").to_dict("list"), evaluated_at=at.isoformat(), **labels)


def daily(api, name, frame, days=1, hour=12, **labels):
    for _, own in frame.groupby(frame.k // days):
        log(api, name, own, own.k.max(), hour, **labels)


def mae(frame):
    return (frame.predicted - frame.actual).abs().mean()


def check(found, a, b):
    both = a[["id", "k"]].merge(b[["id", "k"]])
    assert (found["n"], found["only_a"], found["only_b"]) == (
        len(both),
        len(a) - len(both),
        len(b) - len(both),
    )
    values = found["metrics"]["mae"]
    assert (values["a"], values["b"]) == approx((mae(a.merge(both)), mae(b.merge(both))))


@either
def test_a_shadow_that_lacks_a_row_on_most_days_wins_on_all_shared_rows(api, sides):
    a, b = rows("a", days=28), rows("b", 0.7, days=28)
    b = b[(b.k > 0) & ((b.id % 40 != 7) | (b.k % 5 == 0))]
    for name, frame in (("a", a), ("b", b)):
        for day, own in frame.groupby("k"):
            log(api, name, own, day, dataset="early" if day == 0 else "late")
    assert "rows=shared" in api.get("/compare", **sides, expect=409)["detail"]
    found = api.get("/compare", **sides, rows="shared")
    check(found, a, b)
    assert (found["verdict"], found["dataset"]) == ("b", "late")
    assert "luck" not in found["method"]
    assert "early" not in found["summary"]
    gate = {role + key[1:]: sides[key] for role, key in zip(("baseline", "candidate"), sides, strict=True)}
    gate = api.call(
        "POST", "/gate", gate | {"rows": "shared", "rules": [{"metric": "mae", "max_worsening": 0}]}
    )
    assert (gate["outcome"], gate["n"], gate["dataset"]) == ("pass", len(b), "late")


@either
@pytest.mark.parametrize("timed", [True, False])
def test_a_weekly_shadow_meets_daily_runs(lite, sides, timed, monkeypatch):
    a, b = (frame if timed else frame.drop(columns="ds") for frame in (rows("a"), rows("b")[5:]))
    daily(lite, "a", a[:-3])
    daily(lite, "b", b.sample(frac=1, random_state=0), days=7)
    monkeypatch.setattr(spill, "count_for", lambda count: 3 if timed and count > 2000 else 1)
    found = lite.get("/compare", **sides, rows="shared", by="zone")
    check(found, a[:-3], b)
    assert sum(each["n"] for each in found["slices"]) == found["n"]
    assert "luck" not in found["method"]
    assert lite.get("/compare/segments", **sides, rows="shared")["segments"] == []


@either
def test_ids_that_recur_each_day_match_across_midnight(lite, sides):
    a, b = (rows(name, days=6).drop(columns="ds").assign(id=lambda own: own.id % 40) for name in "ab")
    a, b = (own.assign(actual=own.actual.where(own.id > 9, 0)) for own in (a, b))
    b = b[(b.id != 20) & (b.k != 2)]
    daily(lite, "a", a, hour=23.5)
    for day, own in b.groupby("k"):
        log(lite, "b", own, day, hour=24.5 if day < 4 else 23.9)
    check(lite.get("/compare", **sides, rows="shared"), a, b)


@either
def test_a_forecast_that_is_issued_each_day_keeps_its_horizons(lite, sides):
    frames = []
    for name, hour in (("a", 23.5), ("b", 24.5)):
        every = rows(name, days=9, size=5)
        issues = [every[every.k.between(day + 2, day + 4)].assign(k=day) for day in range(name == "b", 5)]
        frames.append(pd.concat(own.assign(predicted=own.predicted + own.k) for own in issues))
        daily(lite, name, frames[-1], hour=hour)
    check(lite.get("/compare", **sides, rows="shared"), *frames)


def test_a_rerun_is_a_repeat_in_a_set_and_replaces_in_a_table(lite):
    a, b = rows("a", days=4), rows("b", days=4)
    daily(lite, "a", a)
    daily(lite, "b", b)
    again = rows("again", days=4).query("k == 2")[3:]
    log(lite, "a", again, 2)
    found = lite.get("/compare", **SETS, rows="shared")
    both = pd.concat([a, again])
    assert (found["n"], found["only_a"]) == (160, 0)
    assert found["metrics"]["mae"]["a"] == approx(both.groupby("id").apply(mae).mean())
    check(lite.get("/compare", **TABLES), both.drop_duplicates("id", keep="last"), b)


def test_seeds_stay_repeats_and_folds_keep_their_luck(lite):
    of_b = []
    for seed in range(2):
        a, b = (rows(f"{name}{seed}", days=5).drop(columns="ds") for name in "ab")
        for fold in range(5):
            log(lite, "a", a[a.k == fold], params={"seed": seed})
            log(lite, "b", b[b.k == fold][1 + seed :], params={"seed": seed})
        of_b.append(b[b.id % 40 > seed])
    found = lite.get("/compare", **SETS, rows="shared")
    assert (found["n"], found["only_a"], found["only_b"]) == (195, 5, 0)
    assert found["metrics"]["mae"]["b"] == approx(pd.concat(of_b).groupby("id").apply(mae).mean())
    assert "a's 10 runs and of b's 10 runs and of the 5 test sets" in found["method"]


def test_periods_get_no_luck_of_training_without_the_option_either(lite):
    for name in "ab":
        daily(lite, name, rows(name, days=5))
    found = lite.get("/compare", **SETS)
    assert "luck" not in found["method"]
    assert found["metrics"]["mae"] == lite.get("/compare", **SETS, rows="shared")["metrics"]["mae"]


@either
def test_the_dataset_counts_only_if_a_side_has_several(lite, sides):
    a, b = rows("a", days=2), rows("b", days=2)
    daily(lite, "a", a, dataset="north")
    log(lite, "b", b[1:], 1, dataset="south")
    check(lite.get("/compare", **sides, rows="shared"), a, b[1:])
    log(lite, "a", a[:50], 1, dataset="south")
    found = lite.get("/compare", **sides, rows="shared")
    assert (found["n"], found["only_a"], found["dataset"]) == (49, 81, "south")


@either
def test_pending_rows_are_left_out(lite, sides):
    a, b = rows("a", days=3), rows("b", days=3)[4:]
    for name, frame, days in (("a", a, 1), ("b", b, 2)):
        daily(lite, name, frame.drop(columns="actual"), days, dataset="d", actuals="dataset")
    known = a[:70][["id", "actual"]].to_csv(index=False)
    lite.call("POST", "/actuals", data=known, content_type="text/csv", dataset="d")
    found = lite.get("/compare", **sides, rows="shared")
    check(found, a[:70], b[:66])
    assert found["pending"] == 50


def test_pairs_and_plots_of_tables_are_those_of_the_comparison(lite):
    a, b = (rows(name, days=4).assign(id=lambda own: own.id % 40) for name in "ab")
    daily(lite, "a", a)
    daily(lite, "b", b[9:])
    lite.get("/compare/pairs", **TABLES, expect=409)
    pairs = pd.DataFrame(lite.get("/compare/pairs", **TABLES, rows="shared", limit=1000)["pairs"])
    assert len(pairs) == 151
    assert (pairs.error_a.abs().mean(), pairs.error_b.abs().mean()) == approx((mae(a[9:]), mae(b[9:])))
    lite.get("/compare/plots/trend", **TABLES, rows="shared")
    found = lite.get("/compare", **TABLES, rows="shared", by="version", where="time >= '2026-03-03'")
    assert [each["n"] for each in found["slices"]] == [40, 40, 40]


@pytest.mark.parametrize("entries", ["latest", "models", "sets"])
def test_a_board_ranks_on_the_rows_that_all_its_entries_have(api, entries):
    frames = {"a": rows("a", 1, 4)[:150], "b": rows("b", 3, 4)[10:], "c": rows("c", 1, 4)[::2]}
    for name, frame in frames.items():
        daily(api, name, frame, 4 if entries == "latest" else 1 + (name == "b"), dataset="d")
    log(api, "a", frames["a"], dataset="other")
    how = {"group_by": "name"} if entries == "sets" else {"entries": entries}
    found = api.get("/leaderboard", rows="shared", metric="mae", baseline="b", by="ds", bins=0, **how)
    board, other = found["boards"]
    assert (board["dataset"], board["n"], other["n"]) == ("d", 70, 150)
    shared = {name: own[own.id.isin(range(10, 150, 2))] for name, own in frames.items()}
    assert [each["run"]["name"] for each in board["entries"]] == sorted(shared, key=lambda k: mae(shared[k]))
    for each in board["entries"]:
        name = each["run"]["name"]
        assert (each["value"], each["lost"]) == (approx(mae(shared[name])), len(frames[name]) - 70)
        assert each["skill"] == approx(1 - mae(shared[name]) / mae(shared["b"]))
        assert [s["metrics"]["mae"] for s in each["slices"]] == approx(
            [*shared[name].groupby("k").apply(mae)]
        )
        assert each["rank"] == 1 or each["p_value"] is not None
    assert other["entries"][0]["skill"] is None


def test_a_baseline_beside_the_board_must_have_its_rows(lite):
    for name, start in (("a", 5), ("b", 9), ("naive", 0), ("short", 20)):
        log(lite, name, rows(name, days=1)[start:])

    def best(baseline):
        asked = {"rows": "shared", "where": "name in ('a', 'b')", "metric": "mae", "baseline": baseline}
        return lite.get("/leaderboard", **asked)["boards"][0]["entries"][0]

    assert best("naive")["skill"] == approx(1 - best("naive")["value"] / mae(rows("naive", days=1)[9:]))
    assert "lacks" in best("short")["skill_reason"]


def test_entries_with_other_actuals_or_no_common_row_are_not_ranked_together(lite):
    a = rows("a", days=1)
    log(lite, "a", a[:30])
    log(lite, "b", rows("b", 3, days=1)[5:])
    log(lite, "c", a.assign(actual=a.actual + 50)[8:])
    boards = lite.get("/leaderboard", rows="shared")["boards"]
    assert [(each["n"], each["entry_count"]) for each in boards] == [(25, 2), (32, 1)]
    log(lite, "c", a[30:])
    (board,) = lite.get("/leaderboard", rows="shared", by="zone", baseline="a")["boards"]
    assert (board["n"], {each["rank"] for each in board["entries"]}) == (0, {None})


def test_models_share_a_board_unasked_only_if_they_have_the_same_rows(lite):
    for name, days, start in (("a", 1, 0), ("b", 2, 0), ("c", 1, 1)):
        daily(lite, name, rows(name, days=4)[start:], days)
    boards = lite.get("/leaderboard", entries="models")["boards"]
    assert [sorted(each["runs"] for each in board["entries"]) for board in boards] == [[2, 4], [4]]
    lite.get("/leaderboard", entries="models", group_by="name", expect=422)


@pytest.mark.parametrize("entries", ["latest", "models"])
def test_quantile_forecasts_are_ranked_on_shared_rows_in_files_and_pages_too(lite, entries):
    losses = {}
    for name, start in (("a", 0), ("b", 9)):
        own = rows(name, days=2)[start:].assign(high=lambda own: own.predicted + 1)
        roles = {"quantiles": {"0.5": "predicted", "0.9": "high"}}
        daily(lite, name, own, 1 if entries == "models" else 2, columns=roles)
        gaps = own.query("id >= 9").pipe(lambda own: own[["predicted", "high"]].rsub(own.actual, axis=0))
        losses[name] = np.maximum(gaps * [0.5, 0.9], gaps * [-0.5, -0.1]).to_numpy().mean()
    asked = {"rows": "shared", "metric": "pinball", "entries": entries}
    table = pd.read_csv(io.BytesIO(lite.get("/leaderboard", **asked, format="csv"))).set_index("name")
    assert table.value.to_dict() == approx(losses)
    assert table.lost.to_dict() == {"a": 9, "b": 0}
    assert "without 9 rows" in lite.http.get("/leaderboard", query_string=asked).text
