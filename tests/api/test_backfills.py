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
