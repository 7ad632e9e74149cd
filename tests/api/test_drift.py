"""Drift in a model's inputs and predictions."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from evalbook.cli import main
from evalbook.pair_queries import profiles
from evalbook.services.history import drift
from tests.api.test_history import MONDAY

KM, CITY = pl.col("km"), pl.col("city")


def days(first, count, each=48):
    """Rows that all wait for their actuals."""
    rows, rng = np.arange(first * each, (first + count) * each), np.random.default_rng(first)
    return pl.DataFrame(
        {
            "id": rows,
            "at": pl.Series(MONDAY.timestamp() * 1e6 + rows * (86400e6 / each)).cast(pl.Int64),
            "km": rng.lognormal(1.4, 0.4, len(rows)),
            "city": rng.choice(["Oslo", "Bergen", "Bodø"], len(rows), p=[0.6, 0.3, 0.1]),
            "actual": pl.Series([None] * len(rows), dtype=pl.Float64),
            "predicted": rng.normal(30, 5, len(rows)),
        }
    ).with_columns(pl.col("at").cast(pl.Datetime("us", "UTC")))


def log(api, *frames, name="eta"):
    for frame in frames:
        api.frame(name, frame, dataset=name, actuals="dataset")


def week(number):
    return str((MONDAY + timedelta(weeks=number)).date())


def test_the_table_of_models_gets_the_drifted_columns_and_reads_only_what_is_new(lite, monkeypatch):
    log(lite, *(days(7 * number, 7) for number in range(8)))
    read, profile = [], profiles.profile
    assert in_table(lite) == []
    monkeypatch.setattr(profiles, "profile", lambda *given: read.append(given[0]) or profile(*given))
    log(lite, days(56, 7).with_columns(KM * 1000))
    assert in_table(lite) == ["km"]
    assert {*map(str, read)} == {week(8)}


def test_the_table_of_models_agrees_with_drift_on_replaced_rows(lite):
    log(lite, days(0, 56), days(56, 7).with_columns(KM * 1000))
    assert in_table(lite) == [name for name, each in columns(lite).items() if each["drifted"]] == ["km"]
    log(lite, days(56, 7))
    assert in_table(lite) == drifted(lite) == []


def in_table(api):
    return api.get("/models", name="eta")["models"][0]["drifted"]


def columns(api, **query):
    return {each["column"]: each for each in api.get("/drift", **query)["columns"]}


def drifted(api, **query):
    return [
        (each["column"], each["kind"], each["since"])
        for each in columns(api, **query).values()
        if each["drifted"]
    ]


FAULTS = [
    (lambda rows: rows.with_columns(KM * 1000), "km", "shift", "The median of km went from 3.94 to"),
    (lambda rows: rows.with_columns(KM / 1.609), "km", "shift", "The median of km went from 3.94 to"),
    (
        lambda rows: rows.with_columns(pl.col("predicted") + 5),
        "predicted",
        "shift",
        "The median of predicted",
    ),
    (lambda rows: rows.with_columns(pl.col("predicted") * 4 - 90), "predicted", "shift", "The middle 90% of"),
    (
        lambda rows: rows.with_columns(km=pl.when(pl.col("id") % 2 == 0).then(KM)),
        "km",
        "missing",
        "0% to 50%.",
    ),
    (lambda rows: rows.with_columns(city=None), "city", "missing", "from 0% to 100%."),
    (lambda rows: rows.with_columns(km=4.0), "km", "constant", "km is now always 4, where it had 336"),
    (lambda rows: rows.with_columns(city=pl.lit("Oslo")), "city", "constant", "now always 'Oslo'"),
    (lambda rows: rows.with_columns(CITY.str.to_uppercase()), "city", "new_values", "100% of the values"),
    (
        lambda rows: rows.with_columns(CITY.replace("Bodø", "Oslo").replace("Oslo", "Bodø")),
        "city",
        "shift",
        "'Bodø' in city",
    ),
    (lambda rows: rows.drop("km"), "km", "absent", "The column km is no longer in the runs."),
]


@pytest.mark.parametrize(("fault", "column", "kind", "words"), FAULTS)
def test_a_broken_input_is_found_in_its_first_week_and_until_it_is_mended(lite, fault, column, kind, words):
    log(lite, days(0, 56), fault(days(56, 7)))
    assert drifted(lite) == [(column, kind, week(8))]
    first = lite.get("/drift")["columns"][0]
    assert words in first["text"]
    assert [point["n"] for point in first["points"]] == [336] * 9
    log(lite, fault(days(63, 84)))
    assert drifted(lite) == [(column, kind, week(8))]
    log(lite, days(147, 7))
    assert drifted(lite) == []
    log(lite, fault(days(154, 7)))
    assert drifted(lite) == [(column, "shift" if kind == "new_values" else kind, week(22))]


def test_points_describe_the_rows_that_are_not_replaced(api):
    log(api, days(0, 14).with_columns(KM * 1000), days(7, 7))
    point, km = columns(api, name="eta", limit=1)["km"]["points"][0], days(7, 7)["km"]
    expected = [km.mean(), *(km.quantile(level, "linear") for level in (0.05, 0.5, 0.95))]
    assert [point[name] for name in ("mean", "p5", "median", "p95")] == pytest.approx(expected)
    assert columns(api)["km"]["learning"]


def test_what_always_moves_on_is_left_out_and_seasons_do_not_alarm(lite):
    at, rows = pl.col("at"), days(0, 420, each=200)
    day, rng = pl.col("id") / 200, np.random.default_rng(0)
    rows = rows.with_columns(
        counter=pl.col("id") * 3,
        order=pl.format("o-{}", "id"),
        batch=at.dt.strftime("batch of %d %b %Y"),
        m=at.dt.month(),
        month=at.dt.strftime("%B"),
        temperature=10 - 12 * (day / 58).cos() + rng.normal(0, 3, len(rows)),
        level=100 + day / 4 + rng.normal(0, 5, len(rows)),
        kind=rng.choice(["usual", "rare"], len(rows), p=[0.999, 0.001]),
        workday=at.dt.weekday() < 6,
    )
    log(lite, rows)
    assert {*columns(lite)} == {"predicted", "km", "city", "temperature", "level", "kind", "workday"}
    for end in range(33, 420, 30):
        assert drifted(lite, where=f"at < '{(MONDAY + timedelta(end)).date()}'") == []


def test_a_part_of_a_week_does_not_decide(lite):
    log(lite, days(0, 61).with_columns(workday=pl.col("at").dt.weekday() < 6))
    assert drifted(lite) == []
    assert [point["decides"] for point in columns(lite)["workday"]["points"]] == [True] * 8 + [False]


def test_a_week_that_a_feed_has_yet_to_fill_does_not_decide_though_it_has_the_usual_number_of_days(lite):
    every_other_day = days(0, 56).filter(pl.col("at").dt.ordinal_day() % 2 == 0)
    log(lite, pl.concat([every_other_day, days(56, 4)]).with_columns(workday=pl.col("at").dt.weekday() < 6))
    assert drifted(lite) == []
    assert not columns(lite)["workday"]["points"][-1]["decides"]


def test_where_by_and_every_choose_the_rows(lite):
    log(
        lite,
        days(0, 56),
        days(56, 7).with_columns(km=pl.when(CITY == "Bergen").then(KM * 1000).otherwise(KM)),
    )
    assert drifted(lite, where="city = 'Oslo'", metric="mae") == []
    assert drifted(lite, every="day") == [("km", "shift", week(8))]
    found = [each for each in lite.get("/drift", by="city")["columns"] if each["drifted"]]
    assert [(each["slice"], each["column"]) for each in found] == [("Bergen", "km")]
    assert "nothing" in lite.get("/drift", where="nothing = 1", expect=422)["detail"]
    assert "other" in lite.get("/drift", name="other", expect=404)["detail"]


def test_large_and_wide_runs_are_sampled(lite, monkeypatch):
    monkeypatch.setattr(drift, "_SAMPLED_ROWS", 100)
    monkeypatch.setattr(profiles, "MOST_FEATURES", 1)
    log(lite, days(0, 56), days(56, 7).with_columns(KM * 1000))
    assert drifted(lite) == [("km", "shift", week(8))]
    assert [*columns(lite)] == ["km", "predicted"]
    assert all(p["n"] == 336 and 90 < p["distinct"] < 110 for p in columns(lite)["km"]["points"])
    chosen = drift._spread(10**8, 5000, 8)
    assert len({*chosen // 131_072}) <= 16
    assert 0.99e8 < chosen.max() < 1e8


def test_the_client_and_the_command_tell_of_drift(client):
    for rows in (days(0, 56), days(56, 7).with_columns(km=4.0)):
        client.log(
            "eta", predicted=rows["predicted"], id=rows["id"], features=rows["at", "km"], dataset="eta"
        )
    assert client.drift("eta", every="week").rows()[0]["kind"] == "constant"
    for options in ([], ["--format", "csv"], ["--format", "markdown"]):
        assert "km is now always 4" in CliRunner().invoke(main, ["drift", "eta", *options]).output


def test_a_new_baseline_accepts_the_new_unit(lite):
    log(lite, days(0, 56), days(56, 42).with_columns(KM * 1000))
    assert in_table(lite) == ["km"]
    lite.call("PATCH", "/models", {"name": "eta", "baseline_from": week(8)})
    assert drifted(lite) == in_table(lite) == []
    assert [point["decides"] for point in columns(lite)["km"]["points"]] == [False] * 8 + [True] * 6


def test_a_fault_that_was_mended_in_midweek_does_not_hide_the_next(lite):
    is_broken = (pl.col("id") // 48).is_between(59, 71) | (pl.col("id") // 48 >= 98)
    log(lite, days(0, 105).with_columns(km=pl.when(~is_broken).then(KM)))
    assert drifted(lite) == [("km", "missing", week(14))]


def test_what_happens_every_few_weeks_becomes_usual(lite):
    is_sale = pl.col("id") // 336 % 6 == 5
    log(lite, days(0, 126).with_columns(km=pl.when(is_sale).then(KM * 3).otherwise(KM)))
    assert drifted(lite) == []


def test_many_rows_do_not_make_a_slight_change_a_drift(lite):
    log(lite, days(0, 84, 700), days(84, 28, 700).with_columns(pl.col("predicted") + 1))
    assert drifted(lite) == []
