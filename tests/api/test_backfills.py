"""Older rows that are logged later, and without a column that the newer ones have."""


def log(api, ids, day, **columns):
    api.table("m", {"id": ids, "ds": [day] * 2, "actual": [1, 2], "predicted": [2, 4], **columns})


def test_a_history_needs_the_column_in_the_latest_rows_and_not_in_the_last_upload(lite):
    log(lite, [1, 2], "2026-09-02", rain=[0, 1])
    log(lite, [3, 4], "2026-09-01")
    query = {"name": "m", "every": "day", "by": "rain"}
    assert [each["slice"] for each in lite.get("/history", **query)["series"]] == [0, 1]
    log(lite, [5, 6], "2026-09-03")
    log(lite, [7, 8], "2026-08-31", rain=[0, 1])
    assert "m@3" in lite.get("/history", **query, expect=422)["detail"]


def test_a_filter_on_time_leaves_every_column_known(lite):
    log(lite, [1, 2], "2026-09-02", rain=[0, 1])
    log(lite, [3, 4], "2026-09-01")
    lite.table("m", {"id": [5], "ds": ["2026-09-03"], "actual": [1], "predicted": [1]}, params={"k": 1})
    path, early = "/runs/m@all/metrics", "time < '2026-09-02'"
    for by in ("rain", "params.k"):
        (only,) = lite.get(path, by=by, where=early)["slices"]
        assert (only["value"], only["n"]) == (None, 2)
        assert lite.get(path, where=f"{early} and {only['where']}")["n"] == 2
    for when in (early, "time < '2020-01-01'"):
        assert lite.get(path, where=f"{when} and rain = 1")["n"] == 0


def test_a_forecast_that_is_issued_each_day_is_sliced_by_its_implied_cutoff(lite):
    pairs = {"id": [1, 2], "ds": ["2026-09-02", "2026-09-03"], "actual": [1, 2], "predicted": [2, 4]}
    for day in ("2026-09-01", "2026-09-02"):
        lite.table("m", pairs, evaluated_at=f"{day}T08:00:00Z")
    slices = lite.get("/runs/m@all/metrics", by="cutoff")["slices"]
    assert {each["value"]: each["n"] for each in slices} == {"2026-09-01": 2, "2026-09-02": 1, None: 1}
    for each in slices:
        assert lite.get("/runs/m@all/metrics", where=each["where"])["n"] == each["n"]


def test_deleting_a_later_run_brings_no_pruned_row_back(lite):
    log(lite, [1, 2], "2026-09-01")
    lite.table("m", {"id": [1, 3], "ds": ["2026-09-01", "2026-09-10"], "actual": [1, 2], "predicted": [1, 2]})
    lite.call("POST", "/prune", {"name": "m", "before": "2026-09-05"})
    lite.call("DELETE", "/runs/m@2")
    assert [each["n"] for each in lite.get("/history", name="m", every="day")["series"][0]["points"]] == [1]
