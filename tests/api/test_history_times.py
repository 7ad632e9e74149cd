"""A history uses the times that rows have, or says why it cannot."""

from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

DAYS = [date(2026, 1, 5) + timedelta(days=day) for day in range(70)]
SECONDS = [int(datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()) for day in DAYS]
MONTHS = {"2026-01-01": 27, "2026-02-01": 28, "2026-03-01": 15}
WEEKS = {str(day): 7 for day in DAYS[::7]}


def log(api, columns, **options):
    rows = pl.DataFrame({**columns, "actual": 1, "predicted": 2})
    return api.file(rows.write_csv(), name="eta", **options)


def history(api, every="week", **query):
    return api.get("/history", name="eta", every=every, **query)


def spelled(form):
    return [day.strftime(form) for day in DAYS]


@pytest.mark.parametrize(("name", "role"), [("when", "when"), ("time", None)])
@pytest.mark.parametrize(
    ("cells", "every", "expected"),
    [
        (SECONDS, "week", WEEKS),
        ([each + 0.5 for each in SECONDS], "week", WEEKS),
        ([each * 10**3 for each in SECONDS], "week", WEEKS),
        ([each * 10**9 for each in SECONDS], "week", WEEKS),
        (spelled("%Y%m%d"), "week", WEEKS),
        (spelled("%G-W%V"), "week", WEEKS),
        (spelled("%Y-%m"), "month", MONTHS),
        (spelled("%YM%m"), "month", MONTHS),
        (spelled("%Y%m"), "month", MONTHS),
        (["2025Q4", "2026-Q2"], "quarter", {"2025-10-01": 1, "2026-04-01": 1}),
    ],
)
def test_epoch_times_and_periods_are_used(lite, name, role, cells, every, expected):
    log(lite, {name: cells}, time=role)
    (series,) = history(lite, every)["series"]
    assert (series["time"], {each["period"]: each["n"] for each in series["points"]}) == (name, expected)
    assert {each["value"] for each in series["points"]} == {1}


def test_epoch_times_follow_the_zone_and_months_do_not(lite):
    log(lite, {"ds": SECONDS})
    assert history(lite, "day", zone="America/Lima")["series"][0]["points"][0]["period"] == "2026-01-04"
    lite.call("DELETE", "/runs/eta@1")
    log(lite, {"ds": spelled("%Y-%m")})
    assert history(lite, "day", zone="America/Lima")["series"][0]["points"][0]["period"] == "2026-01-01"


@pytest.mark.parametrize(
    ("columns", "named"),
    [
        ({"ds": range(70)}, "'ds'"),
        ({"ds": ["2026-12", "2026-13"]}, "'ds'"),
        ({"sold_on": ["01/02/2026", "03/04/2026"]}, "'sold_on'"),
        ({"sold_on": [*spelled("%d.%m.%Y"), "31.02.2026"]}, "'31.02.2026'"),
        ({"season": spelled("%Y-%m")}, "'season'"),
        ({"ordered": DAYS, "delivered": DAYS}, "'ordered'"),
    ],
)
def test_other_times_are_refused_until_the_run_is_given_a_time(lite, columns, named):
    log(lite, columns)
    detail = history(lite, expect=422)["detail"]
    assert all(part in detail for part in (named, "`time`", "`evaluated_at`"))
    lite.call("PATCH", "/runs/eta", {"evaluated_at": "2026-01-06"})
    assert [each["period"] for each in history(lite)["series"][0]["points"]] == ["2026-01-05"]


@pytest.mark.parametrize(
    "columns",
    [
        {"sku": ["SKU-1234", "SKU-2026"], "time": [12.5, 30]},
        {"ordered": DAYS[:2], "delivered": [DAYS[0], DAYS[50]]},
    ],
)
def test_a_run_without_times_or_of_one_period_goes_by_its_own_time(lite, columns):
    assert "notes" not in log(lite, columns)
    assert history(lite)["series"][0]["time"] == "evaluated_at"


def test_rows_that_lack_a_date_in_a_long_run_are_refused(lite):
    log(lite, {"sold_on": [*DAYS, None]})
    assert "'sold_on' is empty in 1 row" in history(lite, expect=422)["detail"]
    assert len(history(lite, where="sold_on is not null")["series"][0]["points"]) == 10


def test_a_point_of_epoch_times_does_not_link_to_a_filter_by_date(lite):
    log(lite, {"ds": SECONDS})
    page = lite.http.get("/history?name=eta&every=week").text
    assert ("2026-01-05" in page, "where=ds" in page) == (True, False)


@pytest.mark.parametrize("cells", [SECONDS, spelled("%G-W%V")])
def test_a_run_of_several_chunks_with_pending_rows(lite, cells):
    rows = pl.DataFrame({"ds": cells * 2000, "actual": [1] * 70_000 + [None] * 70_000, "predicted": 2})
    lite.frame("eta", rows.with_row_index("id"), dataset="d", actuals="dataset")
    points = history(lite)["series"][0]["points"]
    assert [(each["n"], each["pending"], each["value"]) for each in points] == [(7000, 7000, 1)] * 10


@pytest.mark.parametrize(
    ("name", "cells"),
    [("year_month", spelled("%Y%m")), ("sales_month", spelled("%Y-%m")), ("event_time", SECONDS)],
)
def test_longer_names_of_times_are_recognised(lite, name, cells):
    log(lite, {name: cells})
    assert {each["period"]: each["n"] for each in history(lite, "month")["series"][0]["points"]} == MONTHS


@pytest.mark.parametrize(
    ("columns", "role", "named"),
    [
        ({"time": [*SECONDS, 0]}, None, "row 71"),
        ({"when": [*SECONDS, 0]}, "when", "row 71"),
        ({"month": [*spelled("%Y-%m"), "soon"]}, None, "row 71"),
        ({"month": [*spelled("%Y-%m-%d"), "soon"]}, None, "row 71"),
        ({"date": range(46027, 46097)}, None, "day numbers"),
        ({"start_time": SECONDS, "end_time": SECONDS}, None, "each of"),
    ],
)
def test_a_refusal_says_what_is_wrong_with_the_times(lite, columns, role, named):
    log(lite, columns, time=role)
    assert named in history(lite, expect=422)["detail"]
