"""One bad cell turns a column of dates into text, so the sender is told which it is."""

from datetime import date, timedelta

import pytest

DAYS = [date(2026, 1, 5) + timedelta(days=day) for day in range(70)]


@pytest.mark.parametrize("row", [0, 40, 69])
@pytest.mark.parametrize(
    ("form", "bad"), [("%d.%m.%Y", "31.02.2026"), ("%Y-%m-%d", "soon"), ("%m/%d/%Y", "02/31/2026")]
)
def test_the_cell_is_named(lite, row, form, bad):
    cells = [day.strftime(form) for day in DAYS]
    cells[row] = bad
    content = "sold_on,actual,predicted\n" + "".join(f"{cell},1,2\n" for cell in cells)
    assert f"line {row + 2}, '{bad}'" in lite.file(content)["notes"][0]
    assert f"'{bad}'" in lite.file(content, time="sold_on", expect=422)["detail"]


def test_the_cell_is_named_in_json(lite):
    pairs = {"on": [*map(str, DAYS), "2026-02-31"], "actual": [1] * 71, "predicted": [2] * 71}
    assert "row 71 (index 70), '2026-02-31'" in lite.table("eta", pairs)["notes"][0]


def test_codes_that_are_shaped_like_dates_get_no_note(lite):
    assert "notes" not in lite.file("sku,actual,predicted\nSKU-1234,1,2\nBOX-2026,1,2\nMAR-2026,1,2\n")
