"""Which rows later versions replace, for any choice of a name's runs."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from evalbook.out_of_core import chunked, spill
from evalbook.services.admin import checkup
from evalbook.services.caller import Caller
from evalbook.services.models import overlaps, replacement
from evalbook.store import runs
from tests.support.api import Api


def day(number):
    return (date(2025, 1, 1) + timedelta(int(number))).isoformat()


def log(api, ids, days=0, *, name="m", actual=None, at=100, extra=None, **labels):
    """`days` None leaves the times out, and `actual` False the actuals."""
    ids = [int(each) for each in ids]
    pairs = {"id": [f"r{each}" for each in ids], "predicted": [1.0] * len(ids), **(extra or {})}
    if actual is False:
        labels |= {"actuals": "dataset", "dataset": labels.get("dataset", "d")}
    else:
        pairs["actual"] = [each + 1.0 for each in ids] if actual is None else list(map(float, actual))
    if days is not None:
        pairs["ds"] = [day(each) for each in np.broadcast_to(days, len(ids))]
    return api.table(name, pairs, evaluated_at=f"{day(at)}T06:00:00Z", **labels)


def stored(api, logged):
    with api.database.read() as connection:
        return [runs.by_id(connection, each["id"]) for each in logged]


def current(api, *logged):
    return replacement.current_rows(Caller(api.database), stored(api, logged))


def replaced(api, *logged):
    return [each.replaced for each in current(api, *logged)]


def count(api, table):
    return api.sql(f"SELECT count(*) FROM {table}")[0][0]


def test_a_rerun_with_fewer_rows_replaces_those_and_says_so(api):
    first, second = log(api, range(10)), log(api, range(3, 10), params={"sha": "b"})
    assert "notes" not in first
    assert "replaces 7 rows of m@1." in second["notes"][0]
    assert current(api, first, second)[0].mask[:].tolist() == [True] * 3 + [False] * 7
    assert "replaces 3 rows of m@1, 7 rows of m@2." in log(api, range(10))["notes"][0]
    assert "replaces 10 rows of m@3." in log(api, range(10)[::-1])["notes"][0]


def test_only_the_chosen_runs_replace_each_other(api):
    a, b, c = log(api, range(6)), log(api, range(2, 8)), log(api, range(4, 10))
    assert (replaced(api, a, b, c), replaced(api, a, c), replaced(api, b)) == ([4, 4, 0], [2, 0], [0])
    api.call("DELETE", f"/runs/{b['id']}")
    assert (replaced(api, a, c), count(api, "key_sets"), count(api, "shared_rows")) == ([2, 0], 2, 2)


def test_an_order_of_rows_that_was_deleted_and_comes_again_knows_the_runs_between(api):
    first, shuffled = log(api, range(5)), log(api, range(5)[::-1])
    api.call("DELETE", f"/runs/{first['id']}")
    log(api, range(2))
    again, part = log(api, range(5)), log(api, range(2))
    assert (replaced(api, again, part), replaced(api, shuffled, part)) == ([2, 0], [2, 0])


def test_repeats_are_kept_if_asked_and_a_later_run_replaces_them_all(lite):
    a, b = log(lite, range(5)), log(lite, range(5), replace=False)
    assert (b["replace"], "notes" in b, "replace" in a, replaced(lite, a, b)) == (False, False, False, [0, 0])
    c = log(lite, range(4))
    assert "4 rows of m@1, 4 rows of m@2" in c["notes"][0]
    lite.call("PATCH", "/runs/m@2", {"replace": True})
    assert replaced(lite, a, b, c) == [5, 4, 0]
    assert lite.file("id,actual,predicted\n1,2,3\n", replace="false")["replace"] is False


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ([0, 0, 0, 0, 1, 2, 9], 7),
        ([0, 0, 0, 0, 1, 8, 9], 0),
        ([0, 0, 0, 0, 1, 2.0000001, 3.0000001], 7),
    ],
)
def test_ids_that_only_number_their_rows_replace_nothing(lite, actual, expected):
    a, b = log(lite, range(7), actual=[0, 0, 0, 0, 1, 2, 3]), log(lite, range(7), actual=actual)
    assert replaced(lite, a, b) == [expected, 0]


def test_runs_without_ids_replace_only_a_whole_run(lite):
    def plain(actual, days):
        return lite.table("m", {"actual": actual, "predicted": actual, "ds": [day(each) for each in days]})

    logged = [plain([1, 2], [0, 1]), plain([1], [0]), plain([1, 2], [1, 0]), plain([1, 2], [0, 1])]
    assert replaced(lite, *logged) == [2, 0, 0, 0]
    assert "2 rows of m@1." in logged[-1]["notes"][0]


def test_rows_without_times_are_of_their_day_unless_they_wait(lite):
    logged = [log(lite, range(4), None, at=at) for at in (1, 2, 2)]
    assert (replaced(lite, *logged), "notes" in logged[-1]) == ([0, 4, 0], False)
    first = log(lite, range(4), None, name="w", at=1, actual=False)
    lite.call(
        "POST", "/actuals", {"dataset": "d", "pairs": {"id": ["r0", "r1", "r2", "r3"], "actual": [1] * 4}}
    )
    second = log(lite, range(2, 6), None, name="w", at=2, actual=False)
    assert (replaced(lite, first, second), "2 rows of w@1" in second["notes"][-1]) == ([2, 0], True)


def test_a_forecast_that_is_issued_each_day_keeps_its_horizons(lite):
    logged = [log(lite, range(at + 1, at + 4), range(at + 1, at + 4), at=at) for at in (0, 1, 1)]
    assert replaced(lite, *logged) == [0, 3, 0]
    given = [
        log(lite, range(3), 5, name="c", at=at, extra={"horizon": [h] * 3})
        for at, h in ((9, 1), (9, 2), (8, 1))
    ]
    assert replaced(lite, *given) == [3, 0, 0]
    roles = {"columns": {"time": "ds"}, "name": "k"}
    cut = [
        log(lite, range(3), 5, at=at, extra={"cutoff": [day(c)] * 3}, **roles)
        for at, c in ((0, 1), (0, 2), (3, 1))
    ]
    assert replaced(lite, *cut) == [3, 0, 0]


@pytest.mark.parametrize(
    ("away", "back"),
    [
        ({"dataset": "e"}, {"dataset": None}),
        ({"split": "train"}, {"split": None}),
        ({"evaluated_at": f"{day(3)}T00:00:00Z"}, {"evaluated_at": f"{day(100)}T23:00:00Z"}),
        ({"name": "other"}, {"name": "m"}),
        ({"project": "other"}, {"project": "default"}),
    ],
)
def test_an_edit_moves_a_runs_rows(lite, away, back):
    a, b = log(lite, range(5), None), log(lite, range(3), None)
    lite.call("PATCH", f"/runs/{b['id']}", away)
    assert count(lite, "shared_rows") == 0
    lite.call("PATCH", f"/runs/{b['id']}", back)
    assert (replaced(lite, a, b), count(lite, "key_sets")) == ([3, 0], 2)


def test_the_version_decides_and_not_the_order_of_finishing(api):
    opened = api.call("POST", "/runs", {"name": "m", "status": "open"})
    later = log(api, range(3))
    pairs = {"id": ["r1", "r2", "r3"], "actual": [2, 3, 4], "predicted": [0] * 3, "ds": [day(0)] * 3}
    api.call("PUT", f"/runs/{opened['id']}/batches/0", {"pairs": pairs})
    finished = api.call("POST", f"/runs/{opened['id']}/finish", {})
    assert (count(api, "shared_rows"), "notes" in finished) == (2, False)
    assert replaced(api, opened, later) == [2, 0]


def test_concurrent_logs_miss_no_overlap(api):
    with ThreadPoolExecutor(6) as pool:
        logged = list(pool.map(lambda k: log(Api(api.app), [0, k + 1]), range(12)))
    logged.sort(key=lambda run: run["version"])
    assert (count(api, "shared_rows"), replaced(api, *logged)) == (12 * 11, [1] * 11 + [0])


def test_a_log_that_died_after_its_commit_is_settled_by_the_next_question(lite, monkeypatch):
    a = log(lite, range(5))
    with monkeypatch.context() as dying:
        dying.setattr(replacement, "record", lambda *_: [])
        b = log(lite, range(4))
    c = log(lite, range(3))
    assert (replaced(lite, a, b), replaced(lite, b, c)) == ([4, 0], [3, 0])
    lite.sql("DELETE FROM key_sets")
    lite.sql("UPDATE runs SET key_set = NULL")  # As an older release left them.
    assert replaced(lite, a, b, c) == [4, 3, 0]


def test_known_rows_other_days_and_numbered_folds_read_no_earlier_run(lite, monkeypatch):
    rng, read, original = np.random.default_rng(0), [], overlaps.joins.match
    monkeypatch.setattr(overlaps.joins, "match", lambda *keys: read.append(1) or original(*keys))
    for number in range(8):
        log(lite, range(50), None, name="fixed")
        log(lite, range(50), number, name="daily")
    assert (read, count(lite, "key_sets"), count(lite, "row_owners")) == ([], 9, 0)
    for number in range(8):
        read.clear()
        log(lite, range(50 * number, 50 * number + 50), None, name="waiting", actual=False)
        log(lite, range(200), None, name="folds", actual=rng.normal(size=200))
        log(lite, rng.permutation(50), None, name="shuffled")
    assert (len(read), count(lite, "shared_rows")) == (1, 0)


def test_rows_stay_replaced_if_that_is_asked_before_a_delete(api):
    whole, part, later = log(api, range(3, 8)), log(api, range(5)), log(api, range(3, 8))
    with api.database.write() as session:
        replacement.keep_replaced(session, stored(api, [later])[0])
    api.call("DELETE", f"/runs/{later['id']}")
    assert replaced(api, whole, part) == [5, 2]


def test_check_finds_and_mends_a_damaged_record(lite):
    a, b = log(lite, range(5)), log(lite, range(3))
    assert checkup.check(lite.database).problems == []
    lite.sql("UPDATE shared_rows SET mask = x'00'")
    assert len(checkup.check(lite.database).problems) == 2
    assert len(checkup.check(lite.database, repair=True).repaired) == 2
    assert (checkup.check(lite.database).problems, replaced(lite, a, b)) == ([], [3, 0])


def test_an_index_that_is_damaged_or_repaired_is_filled_again(lite):
    logged = [log(lite, [k], None, actual=False) for k in range(8)]
    for k in range(2):
        lite.wait_for_jobs()
        lite.sql("UPDATE row_pages SET checksum = checksum + 1")
        if k:
            checkup.check(lite.database, repair=True)
        assert replaced(lite, logged[k], log(lite, [k, 20 + k], None, actual=False)) == [1, 0]


def test_large_runs_are_compared_on_disk(lite, monkeypatch):
    monkeypatch.setattr(spill, "ROWS_IN_MEMORY", 1000)
    monkeypatch.setattr(spill, "BUCKET_ROWS", chunked.CHUNK_LENGTH)
    ids = np.arange(140_000)
    a, b = (lite.table("m", {"id": own, "actual": own, "predicted": own}) for own in (ids, ids[::-3]))
    assert np.array_equal(current(lite, a, b)[0].mask[5:], ~np.isin(ids, ids[::-3])[5:])


@pytest.mark.parametrize("seed", range(4))
def test_any_choice_of_runs_agrees_with_pandas(api, seed):
    rng, logged, frames, choices = np.random.default_rng(seed), [], {}, []
    for _ in range(22):
        if choices and rng.random() < 0.35:
            ids = choices[rng.integers(len(choices))]
            ids = rng.permutation(ids) if rng.random() < 0.6 else ids
        else:
            ids = rng.choice(20, rng.integers(1, 10), replace=False)
        choices.append(ids)
        timed, waits, keeps = rng.random(3) < [0.7, 0.2, 0.2]
        at, world = int(rng.integers(1, 3)), 0 if waits else int(rng.integers(2))
        # Rows that wait agree with any actuals, so they have a dataset of their own.
        dataset, actual = ("w", False) if waits else ("d", ids + 1 + 100 * world)
        run = log(
            api, ids, ids % 4 if timed else None, at=at, actual=actual, dataset=dataset, replace=not keeps
        )
        # A column of dates and the day of `evaluated_at` give the same time.
        times = ids % 4 if timed else np.full(len(ids), -1 if waits else at)
        key = {
            "id": ids,
            "time": times,
            "cutoff": np.where(times > at, at, -1),
            "dataset": dataset,
            "world": world,
        }
        frames[run["id"]] = pd.DataFrame(key).assign(version=run["version"], replaces=not keeps)
        logged.append(run)
        if rng.random() < 0.2:
            api.call("DELETE", f"/runs/{logged.pop(rng.integers(len(logged)))['id']}")
    for share in (1, 0.7, 0.5, 0.3, 0.3):
        chosen = [run for run in logged if rng.random() < share] or logged[:1]
        rows = pd.concat([frames[run["id"]] for run in chosen], ignore_index=True)
        latest = rows.version.where(rows.replaces, 0).groupby([rows[name] for name in key]).transform("max")
        for run, found in zip(chosen, current(api, *chosen), strict=True):
            expected = (rows.version >= latest)[rows.version == run["version"]].tolist()
            assert found.replaced == expected.count(False)
            assert found.mask is None or found.mask[:].tolist() == expected
    assert checkup.check(api.database).problems == []


@pytest.mark.parametrize("again", [{"ids": range(3, 100)}, {"ids": range(100), "params": {"sha": "b"}}])
def test_a_rerun_of_a_job_that_wrote_zeros_replaces_them(lite, again):
    log(lite, range(100, 200), 0, extra={"predicted": list(range(102, 202))})
    log(lite, range(100), 1, extra={"predicted": [0] * 100}, params={"sha": "a"})
    log(lite, days=1, extra={"predicted": [each + 2 for each in again["ids"]]}, **again)
    left = [each + 1 for each in range(100) if each not in again["ids"]]
    mae = pytest.approx((200 - len(left) + sum(left)) / 200)
    table = lite.get("/runs/m@all")
    assert (table["n"], table["replaced_rows"], table["metrics"]["mae"]) == (200, 100 - len(left), mae)
    (series,) = lite.get("/history", name="m", metric="mae", every="month")["series"]
    assert [(point["n"], point["value"]) for point in series["points"]] == [(200, mae)]


def test_a_week_that_is_backfilled_counts_once(lite):
    for number in range(7):
        log(lite, range(10 * number, 10 * number + 10), number)
    note = log(lite, range(70), np.arange(70) // 10)["notes"][0]
    assert "10 rows of m@5, 20 rows of 2 more runs." in note
    assert lite.get("/runs/m@all")["n"] == 70
    (series,) = lite.get("/history", name="m", metric="mae", every="month")["series"]
    assert [point["n"] for point in series["points"]] == [70]
