"""`name@all` is every row that a name has predicted, each with its latest prediction."""

import io
import re

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from sqlalchemy import event

from evalbook.cli import main
from evalbook.services import recent


def day(number, n=40, error=1.0, first=0):
    rng = np.random.default_rng(number)
    actual = rng.gamma(4, 5, n).round(2)
    return pl.DataFrame(
        {
            "id": [f"{number}-{row}" for row in range(n)],
            "at": np.datetime64("2026-01-01T00:00", "us")
            + (number * 1440 + np.arange(n) % 1440).astype("m8[m]"),
            "region": rng.choice(["north", "south"], n),
            "actual": actual,
            "predicted": actual + error * np.random.default_rng([number, 1]).normal(0, 1, n),
        }
    )[first:]


def log(api, frame, name="eta", **labels):
    frame = frame.with_columns(pl.col(pl.Datetime).dt.to_string("iso:strict"))
    return api.table(name, frame.to_dict(as_series=False), **{"dataset": "trips", **labels})


def mae(frame):
    return pytest.approx((frame["predicted"] - frame["actual"]).abs().mean())


def metrics(api, run="eta@all", **query):
    return api.get(f"/runs/{run}/metrics", **query)


def week(api):
    """Four days, of which the second was broken and run again without three of its rows."""
    for number in range(4):
        log(
            api, day(number, error=50 if number == 1 else 1), params={"model": "old" if number < 2 else "new"}
        )
    log(api, day(1, first=3), params={"model": "fixed"})
    return pl.concat([day(0), day(1, error=50)[:3], day(2), day(3), day(1, first=3)])


def test_each_row_has_its_latest_prediction_on_every_route(api):
    rows = week(api)
    found = api.get("/runs/eta@all")
    assert (found["runs"], found["n"], found["pending"], found["replaced_rows"]) == (5, 160, 0, 37)
    assert found == api.get("/resolve", run="eta@all") == api.get(f"/runs/{found['id']}", project="other")
    scored = metrics(api)
    assert scored["metrics"]["mae"] == api.get("/runs/eta@all/explain")["metrics"]["mae"] == mae(rows)
    assert found["metrics"] == pytest.approx({name: scored["metrics"][name] for name in found["metrics"]})
    assert "median_ae" in found["metrics"]
    assert "luck" not in scored["method"]
    file = pl.read_parquet(io.BytesIO(api.get("/runs/eta@all/file", format="parquet")))
    assert file.select(rows.columns).equals(rows)
    worst = api.get("/runs/eta@all/pairs", sort="-abs_error", limit=1)["pairs"][0]
    assert (worst["version"], worst["params.model"]) == (2, "old")
    for plot in ("scatter", "histogram", "trend"):
        assert api.get(f"/runs/eta@all/plots/{plot}", where="version > 2 and region = 'north'")


def test_conditions_on_runs_come_before_replacement_and_a_slice_selects_its_rows(lite):
    week(lite)
    assert metrics(lite, where="version <= 2")["metrics"]["mae"] == mae(pl.concat([day(0), day(1, error=50)]))
    for by, sizes in {"version": [40, 3, 40, 40, 37], "params.model": [37, 80, 43]}.items():
        slices = metrics(lite, by=by)["slices"]
        assert [each["n"] for each in slices] == sizes
        for each in slices:
            alone = metrics(lite, where=each["where"])
            assert (alone["n"], alone["metrics"]["mae"]) == (each["n"], pytest.approx(each["metrics"]["mae"]))
    assert metrics(lite, where="id = '0-1'")["n"] == 1
    assert metrics(lite, where="version = 9", expect=404)["code"] == "run_not_found"
    assert metrics(lite, where="version = 1 or region = 'north'", expect=422)["code"] == "invalid_where"


@pytest.mark.parametrize(
    ("where", "n"),
    [
        ("time >= '2026-01-03'", 80),
        ("at > '2026-01-02T00:01' and not time > '2026-01-03T00:09'", 48),
        ("time = '2026-01-02T00:05'", 1),
        ("time < '2026-01-02' or time >= '2026-01-04'", 80),
        ("time >= '2027-01-01'", 0),
    ],
)
def test_where_on_time(lite, where, n):
    week(lite)
    assert metrics(lite, where=where)["n"] == n
    assert len(lite.get("/runs/eta@all/pairs", where=where)["pairs"]) == n


def test_answers_follow_edits_and_deletions(lite):
    week(lite)
    assert metrics(lite, by="tags.team", expect=422)["code"] == "unknown_column"
    for team in "xy":
        lite.call("PATCH", "/runs/eta@1", {"tags": {"team": team}})
        assert [each["value"] for each in metrics(lite, by="tags.team")["slices"]] == [team, None]
    lite.get("/runs/eta@all/pairs", sort="actual")
    lite.call("DELETE", "/runs/eta@3")
    assert lite.sql("SELECT count(*) FROM results WHERE length(value) > 2000") == [(0,)]
    lite.call("DELETE", "/runs/eta@5")
    assert metrics(lite)["metrics"]["mae"] == mae(pl.concat([day(0), day(1, error=50), day(3)]))


def test_it_cannot_be_changed_and_a_run_of_that_name_comes_first(lite):
    log(lite, day(0))
    for method, path, body in [
        ("PATCH", "/runs/eta@all", {"note": "x"}),
        ("DELETE", "/runs/eta@all", None),
        ("PUT", "/aliases/champion", {"run": "eta@all"}),
    ]:
        assert lite.call(method, path, body, expect=409)["code"] == "not_one_run"
    assert lite.get("/runs/eta@all", revision=1, expect=404)["code"] == "revision_not_found"
    named = log(lite, day(1), "eta@all")
    assert lite.get("/runs/eta@all")["id"] == named["id"]


def test_split_and_dataset_narrow_it(lite):
    log(lite, day(0), split="train")
    log(lite, day(1), split="test")
    log(lite, day(2, n=10), split="test", dataset="other")
    assert lite.get("/runs/eta@all", expect=409)["code"] == "ambiguous_split"
    assert lite.get("/runs/eta@all", split="test")["n"] == 50
    narrow = lite.get("/runs/eta@all", split="test", dataset="other")
    assert metrics(lite, narrow["id"])["n"] == 10


def test_rows_without_times_have_the_day_of_their_run(lite):
    for number in range(3):
        log(lite, day(number).drop("at"), evaluated_at=f"2026-01-0{number + 1}T09:00Z")
    log(lite, day(3))
    assert [each["n"] for each in metrics(lite, by="time", where="time < '2026-01-04'")["slices"]] == [40] * 3
    assert metrics(lite, where="time >= '2026-01-03'")["metrics"]["mae"] == mae(pl.concat([day(2), day(3)]))


@pytest.mark.parametrize("run", ["eta@all", "eta"])
def test_pending_counts_the_rows_within_where(lite, run):
    log(lite, pl.concat([day(0), day(1)]).drop("actual"), actuals="dataset")
    known = pl.concat([day(0), day(1)[:10]])
    post = lite.call(
        "POST", "/actuals", {"dataset": "trips", "pairs": known["id", "actual"].to_dict(as_series=False)}
    )
    pending = {None: 30, "at < '2026-01-02'": 0, "at < '2026-01-02T00:15'": 5, "abs_error > 1": 30}
    for where, count in pending.items():
        assert metrics(lite, run, where=where)["pending"] == count
        assert lite.get(f"/runs/{run}/explain", where=where)["pending"] == count
        rules = [{"metric": "mae", "max": 5, **({"where": where} if where else {})}]
        gate = lite.call("POST", "/gate", {"candidate": run, "rules": rules})
        assert (gate["pending"], gate["outcome"]) == (count, "inconclusive" if count else "pass")
    lite.call("DELETE", f"/actuals/{post['id']}")
    assert (metrics(lite, run)["n"], lite.get(f"/runs/{run}")["pending"]) == (0, 80)


def test_columns_are_matched_by_role_and_widened(lite):
    log(lite, day(0).rename({"actual": "y_true", "predicted": "y_pred"}).with_columns(size=1, version=7))
    log(lite, day(1).drop("region").with_columns(size=1.5))
    assert metrics(lite)["metrics"]["mae"] == mae(pl.concat([day(0), day(1)]))
    assert [each["value"] for each in metrics(lite, by="size")["slices"]] == [1, 1.5]
    assert metrics(lite, by="region")["slices"][-1]["where"] == "region is null"
    assert metrics(lite, where="columns.version = 7")["n"] == 40
    log(lite, day(2).with_columns(sample_weight=2))
    assert "'eta@3' has weights" in lite.get("/runs/eta@all")["undefined"]["mae"]
    assert metrics(lite, expect=409)["code"] == "weights_differ"
    assert lite.http.get("/runs/eta@all?where=version>2").status_code == 200
    assert metrics(lite, where="version > 2")["n"] == 40


def test_repeats_add_rows_and_no_certainty(lite):
    frame = day(0, n=400).drop("at")
    log(lite, frame)
    once = metrics(lite)
    for _ in range(3):
        log(lite, frame, replace=False)
    repeated = metrics(lite)
    assert repeated["n"] == 1600
    assert repeated["intervals"]["mae"] == pytest.approx(once["intervals"]["mae"], rel=0.01)


def test_it_is_a_side_of_comparisons_gates_and_pages(lite):
    rows = week(lite)
    log(lite, pl.concat([day(number, error=0.5) for number in range(4)]), "next")
    found = lite.compare("eta@all", "next@all", by="params.model")
    assert (found["n"], found["metrics"]["mae"]["a"], found["a"]["runs"]) == (160, mae(rows), 5)
    assert [each["n"] for each in found["slices"]] == [37, 80, 43]
    late = lite.compare("eta@all", "next@all", where="time >= '2026-01-03T00:10'")
    assert (late["n"], late["verdict"], "luck" in late["method"]) == (70, "b", False)
    assert lite.compare("eta@all", "next", where="time >= '2026-01-03T00:10'")["n"] == 70
    assert lite.get("/compare/segments", a="next@all", b="eta@all")["metric"]
    rules = [{"metric": "mae", "max_worsening": 0, "where": "time >= '2026-01-03'"}]
    gate = lite.call("POST", "/gate", {"candidate": "next@all", "baseline": "eta@all", "rules": rules})
    assert (gate["outcome"], "**next**@all" in gate["markdown"]) == ("pass", True)
    for page in ("/runs/eta@all?by=version", "/compare?a=eta@all&b=next@all"):
        for ending in ("", "&format=html", "&where=version>0 and region='north'"):
            reply = lite.http.get(page + ending)
            assert (reply.status_code, "@all" in reply.text) == (200, True)
            assert not any(part in reply.text for part in ("Edit labels", "Pin an alias"))
            assert not re.search(r'class="error"[^>]*>[^<]', reply.text)  # A dialog's is empty.


def test_small_runs_are_read_together_and_those_outside_the_time_not_at_all(lite):
    for number in range(30):
        log(lite, day(number))
    log(lite, day(40, n=20_000))
    lite.get("/runs/eta@all/columns")
    recent._recent.clear()
    reads = []

    @event.listens_for(lite.database.engine, "before_cursor_execute")
    def count(connection, cursor, statement, values, *_):
        if "FROM chunks" in statement:
            reads.append(len(values))

    assert metrics(lite, by="region", where="time >= '2026-01-11' and time < '2026-01-31'")["n"] == 800
    assert len(reads) <= 8
    assert sum(reads) <= 5 * 20
    assert metrics(lite, by="region")["slice_count"] == 2
    expected = pl.concat([*map(day, range(30)), day(40, n=20_000)])
    assert metrics(lite)["metrics"]["mae"] == mae(expected)


def test_quantiles_need_the_same_levels_in_every_run(lite):
    for number, level in enumerate(["0.9", "0.9", "0.8"]):
        log(
            lite,
            day(number).with_columns(high=pl.col("predicted") + 1),
            columns={"quantiles": {level: "high"}},
        )
    assert metrics(lite, where="version < 3")["quantiles"][0]["level"] == 0.9
    found = metrics(lite, metrics="pinball")
    assert (found["metrics"]["pinball"], "quantile" in found["undefined"]["pinball"]) == (None, True)


def test_the_client_and_the_command_line(client):
    for number in range(2):
        rows = day(number)
        client.log("a/b", actual=rows["actual"], predicted=rows["predicted"], id=rows["id"], dataset="trips")
    run = client.run("a/b@all")
    assert run.title().startswith("a/b@all in ")
    assert client.metrics("a/b@all", by=["version"])["n"] == client.metrics(run)["n"] == 80
    shown = CliRunner().invoke(main, ["show", "a/b@all", "--by", "version"])
    assert (shown.exit_code, "80 pairs, dataset trips, from 2 runs" in shown.output) == (0, True)


def test_ids_that_recur_each_day_pair_by_their_time(lite):
    days = [day(number).with_columns(id=pl.int_range(40)) for number in range(3)]
    for rows in days:
        log(lite, rows, params={"model": "old"})
    log(lite, days[0].with_columns(pl.col("predicted") + 1), replace=False)
    for rows in days[::-1]:
        log(lite, rows.with_columns(predicted="actual"), "shadow")
    found = lite.compare("eta@all", "shadow@all", by="params.model", where="time >= '2026-01-02'")
    assert (found["metrics"]["mae"]["a"], found["metrics"]["mae"]["b"]) == (mae(pl.concat(days[1:])), 0)
    assert lite.compare("eta@all", "shadow@all", where=found["slices"][0]["where"])["n"] == 120
    assert lite.compare("eta@all", "shadow@all")["n"] == 120
    pairs = lite.get("/compare/pairs", a="eta@all", b="shadow@all", where="time >= '2026-01-02'")["pairs"]
    assert [each["error_b"] for each in pairs] == [0] * 80
