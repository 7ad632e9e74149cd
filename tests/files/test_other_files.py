"""Workbooks, JSON, archives and Parquet as other programs write them, and layouts that mislead."""

import io
import uuid
import zipfile
from datetime import datetime
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

ANY = "application/octet-stream"
PAIR = {"y": [1.0], "yhat": [3.0]}


def written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def book(build):
    def write(file):
        with xlsxwriter.Workbook(file) as workbook:
            build(workbook)

    return written(write)


def add_sheet(workbook, name, header, rows):
    sheet = workbook.add_worksheet(name)
    for index, row in enumerate([header, *[[1, 3]] * rows]):
        sheet.write_row(index, 0, row)
    return sheet


def test_a_hidden_sheet_is_read_only_by_name(lite):
    def build(workbook):
        add_sheet(workbook, "Shown", ["y", "estimate"], 2)
        add_sheet(workbook, "Old", ["actual", "predicted"], 3).hide()

    run = lite.file(book(build), ANY)
    assert (run["n"], run["file"]) == (2, {"header": 1, "sheet": "Shown", "other_sheets": ["Old"]})
    assert lite.file(book(build), ANY, sheet="Old")["n"] == 3


def test_a_short_sheet_of_totals_does_not_win_by_its_names(lite):
    def build(workbook):
        add_sheet(workbook, "Totals", ["Actual", "Forecast"], 4)
        add_sheet(workbook, "Rows", ["Sold", "Model"], 40)

    assert "'Totals', 'Rows'" in lite.file(book(build), ANY, expect=422)["detail"]
    assert lite.file(book(build), ANY, actual="Sold", predicted="Model")["n"] == 40


def test_formatting_far_from_the_table_takes_no_room(lite):
    def build(workbook):
        sheet, bold = add_sheet(workbook, "A", ["y", "yhat"], 600), workbook.add_format({"bold": True})
        sheet.write_blank("XFD1", None, bold)
        sheet.write_blank("XFD1000000", None, bold)

    assert lite.file(book(build), ANY)["n"] == 600


@pytest.mark.parametrize(("number", "style"), [(-1e12, "yyyy-mm-dd"), (1.7e9, "[h]:mm:ss"), (1e15, "hh:mm")])
def test_a_number_too_large_for_its_format_is_read_or_named(lite, number, style):
    def build(workbook):
        sheet = add_sheet(workbook, "A", ["y", "yhat", "at"], 1)
        sheet.write_number("C2", number, workbook.add_format({"num_format": style}))

    reply = lite.http.post("/api/v1/runs?name=a", data=book(build), content_type=ANY)
    assert reply.status_code == 201 or (reply.status_code, "formatted" in reply.text) == (422, True)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("index", [[5, 9], ["north", "south"]])
@pytest.mark.parametrize("orient", ["columns", "index", "split", "records", "table", "values"])
def test_every_layout_of_pandas_json(lite, orient, index, indent):
    content = pd.DataFrame({"y": [1.0, 2], "yhat": [2.0, 4]}, index).to_json(orient=orient, indent=indent)
    options = {}
    if orient == "values":
        assert "header=none" in lite.file(content, ANY, expect=422)["detail"]
        options = {"header": "none", "actual": "column_1", "predicted": "column_2"}
    assert lite.file(content, ANY, **options)["metrics"]["mae"] == 1.5
    if orient not in ("records", "values"):
        assert str(lite.get("/runs/file/pairs")["pairs"][0]["index"]) == str(index[0])


def zipped(*names):
    def write(file):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name in names:
                archive.writestr(name, "y,yhat\n1,3\n")

    return written(write)


def test_archives_are_read_and_other_formats_are_named(lite):
    assert (
        lite.file(zipped("a.csv", "__MACOSX/._a.csv", ".DS_Store"), "application/zip")["metrics"]["mae"] == 2
    )
    assert "2 files" in lite.file(zipped("a.csv", "b.csv"), ANY, expect=422)["detail"]
    assert "npy" in lite.file(written(lambda file: np.save(file, np.ones(3))), ANY, expect=415)["detail"]
    assert "npz" in lite.file(written(lambda file: np.savez(file, y=np.ones(3))), ANY, expect=415)["detail"]


def parquet(columns, **options):
    return written(lambda file: pq.write_table(pa.table(PAIR | columns), file, **options))


ID = uuid.UUID(int=2**100 + 7)
SPARK = {"use_deprecated_int96_timestamps": True, "store_schema": False}


@pytest.mark.parametrize(
    ("cell", "kind", "options", "expected"),
    [
        (datetime(9999, 12, 31), pa.timestamp("us"), SPARK, "9999-12-31T00:00:00"),
        (datetime(1, 1, 1), pa.timestamp("us"), SPARK, "0001-01-01T00:00:00"),
        (0, pa.timestamp("us", "+05:30"), {}, "1970-01-01T00:00:00Z"),
        (ID.bytes, pa.uuid(), {}, str(ID)),
    ],
)
def test_parquet_types_of_other_programs(lite, cell, kind, options, expected):
    lite.file(parquet({"x": pa.array([cell], kind)}, **options), ANY, id="x")
    assert lite.get("/runs/file/pairs")["pairs"][0]["x"] == expected
    assert lite.get("/runs/file/metrics", by="x")["slices"][0]["value"] == expected


def test_a_parquet_column_that_cannot_be_read_is_named_and_can_be_ignored(lite, tmp_path):
    duckdb.sql(f"COPY (SELECT 1 AS y, 3 AS yhat, INTERVAL 1 MONTH AS x) TO '{tmp_path}/i.parquet'")
    wide = parquet({"x": pa.array([Decimal(1)], pa.decimal256(50, 2))})
    for content in (wide, (tmp_path / "i.parquet").read_bytes()):
        assert "Column 'x'" in lite.file(content, ANY, expect=422)["detail"]
        assert lite.file(content, ANY, ignore="x")["metrics"]["mae"] == 2


def test_a_parquet_page_must_match_its_checksum(lite):
    content = parquet({}, write_page_checksum=True, compression="none", write_statistics=False)
    assert lite.file(content, ANY)["n"] == 1
    damaged = content.replace(np.float64(3).tobytes(), np.float64(4).tobytes())
    assert "checksum" in lite.file(damaged, ANY, expect=400)["detail"]


def test_y_beside_x_may_be_a_coordinate(lite):
    assert "'depth'" in lite.file("x,y,depth,pred\n5,90,12,11\n", expect=422)["detail"]
    assert lite.file("x,y,depth,pred\n5,90,12,11\n", actual="depth")["metrics"]["mae"] == 1
    for clear in ("x,y,pred\n5,12,11\n", "x,y,depth,y_pred\n5,12,90,11\n", "x,y,town,pred\n5,12,a,11\n"):
        assert lite.file(clear)["metrics"]["mae"] == 1


def test_a_row_for_each_quantile_is_not_scored_as_points(lite):
    long = "observed,level,predicted\n100,0.05,60\n100,0.5,98\n120,0.05,70\n120,0.5,124\n"
    assert lite.file(long, expect=422)["code"] == "ambiguous_layout"
    assert lite.file(long, ignore="level")["n"] == 4
    assert lite.file("observed,quantile,predicted\n1,0.1,1\n2,0.1,2\n8,0.9,7\n9,0.9,9\n")["n"] == 4


def in_batches(api, header, rows, **opening):
    run = "/runs/" + api.call("POST", "/runs", {"name": "parts", "status": "open", **opening})["id"]
    for number, row in enumerate(rows):
        reply = api.http.put(
            f"/api/v1{run}/batches/{number}", data=f"{header}\n{row}\n", content_type="text/csv"
        )
        if reply.status_code != 200:
            return reply.json["code"]
    api.call("POST", f"{run}/finish")
    return api.get(f"{run}/pairs")["pairs"]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "cells",
    [
        ("3.10", "3.1"),
        ("25/01/2026", "01/02/2026"),
        ("1.50", "large"),
        ("n/a", "2.5"),
        ("TRUE", "maybe"),
        ("1.200.000", "1.200"),
        ("7", "007"),
        ("", "2026-01-31"),
    ],
)
def test_a_feature_in_batches_reads_as_in_the_whole_file(lite, cells, step):
    rows = [f"{cell},1,2" for cell in cells[::step]]
    lite.file("x,y,yhat\n" + "\n".join(rows))
    assert in_batches(lite, "x,y,yhat", rows) == lite.get("/runs/file/pairs")["pairs"]
    lite.call("DELETE", "/runs/file")
    lite.wait_for_jobs()
    assert lite.sql("SELECT count(*) FROM chunks") == [(3,)]


@pytest.mark.parametrize("step", [1, -1])
def test_batches_that_disagree_on_the_pairs_decimal_mark_are_refused(lite, step):
    rows = ["1.200.000,1", "1.200,1"][::step]
    assert in_batches(lite, "y,yhat", rows) == "batch_mismatch"
    assert {row["y"] for row in in_batches(lite, "y,yhat", rows, decimal="comma")} == {1_200_000, 1200}


@pytest.mark.parametrize("footer", ["mean,3,3\nstd,2.6,1", "Total,9,9\nmean,3,3\nmax,6,4", "All,3,3"])
def test_rows_of_statistics_are_not_scored(lite, footer):
    content = f"id,y,yhat\na,1,2\nb,2,4\nc,6,3\n{footer}\n"
    assert lite.file(content, expect=422)["code"] == "ambiguous_row"
    assert lite.file(content, totals="drop")["n"] == 3


def test_a_row_of_totals_is_noticed_alone_in_a_batch(lite):
    assert in_batches(lite, "shop,y,yhat", ["a,1,2", "Total,1,2"]) == "ambiguous_row"


@pytest.mark.parametrize(
    "cells",
    [
        ["2024.09", "2024.10"],
        ["+4912345678", "+4912345679"],
        ["2024-01-01T00:00:00.123456789", "2024-01-01T00:00:00.123456790"],
    ],
)
def test_months_telephone_numbers_and_nanoseconds_keep_their_digits(lite, cells):
    lite.file("x,y,yhat\n" + "".join(f"{cell},1,2\n" for cell in cells))
    assert [row["x"] for row in lite.get("/runs/file/pairs")["pairs"]] == cells


def test_a_pair_in_two_currencies_is_refused(lite):
    assert "one currency" in lite.file("y,yhat\n$1,€2\n", expect=422)["detail"]
