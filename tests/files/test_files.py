"""Files as people save them, through the upload route."""

import gzip
import io
from datetime import date

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

CLEAN = (
    "id,city,day,actual,predicted\n007,Köln,2026-01-15,1200.5,1210.25\n7,São Paulo,2026-02-20,-980,960.5\n"
)
GERMAN = (
    "id;city;day;actual;predicted\n007;Köln;15.01.2026;1.200,5;1.210,25\n7;São Paulo;20.02.2026;-980;960,5\n"
)
ROWS = [("007", "Köln", "2026-01-15", 1200.5, 1210.25), ("7", "São Paulo", "2026-02-20", -980, 960.5)]


def workbook(**sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 1, row)
    return file.getvalue()


def cells(**replacements):
    text = CLEAN
    for old, new in zip(("1200.5", "1210.25", "-980"), replacements.values(), strict=False):
        text = text.replace(old, new)
    return text


SHEET = [
    ["Results"],
    [],
    ["id", "city", "day", "actual", "predicted"],
    *([a, b, date.fromisoformat(c), d, e] for a, b, c, d, e in ROWS),
]
SAME = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1).rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "padded": CLEAN.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("ö", "o\u0308"),
    "german": GERMAN,
    "french": GERMAN.replace(";1.2", ";1\u202f2").replace(",25", ",25 €"),
    "swiss": cells(a="1'200.5", b="CHF 1'210.25"),
    "dollars": cells(a='"$1,200.50"', b='"$1,210.25"', c="($980)"),
    "printed arrays": cells(a="[1200.5]", b="[[1210.25]]", c="array([-980.])"),
    "printed tensors": cells(
        a="tensor(1200.5)", b="\"tensor([1210.25], device='cuda:0')\"", c="np.float32(-980)"
    ),
    "exponents": cells(a="1.2005E+3", b="1.21025e3", c="−980"),
    "title rows": "Actual against predicted, March\nExported,2026-03-01\n\n" + CLEAN,
    "a title like a header": "Actual vs predicted,Forecast run 3,,,\n" + CLEAN,
    "separator hint": "sep=;\n" + GERMAN,
    "empty rows": CLEAN.replace("\n7", "\n\n,,,,\n  \n7") + ",,,,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("5\n", "5,\n"),
    "us dates": CLEAN.replace("2026-01-15", "1/15/2026").replace("2026-02-20", "2/20/2026"),
    "short years": CLEAN.replace("2026-01-15", "15/01/26").replace("2026-02-20", "20/02/26"),
    "month names": CLEAN.replace("2026-01-15", "15 Jan 2026").replace("2026-02-20", "20 February 2026"),
    "gzip": gzip.compress(CLEAN.encode()),
    "json lines": "\ufeff"
    + pl.read_csv(CLEAN.encode(), schema_overrides={"id": pl.String}).write_ndjson()
    + "\n",
    "xlsx": workbook(Notes=[["Read me"]], Data=SHEET),
}


@pytest.mark.parametrize("form", SAME)
def test_a_file_as_people_save_it_reads_as_the_clean_one(lite, form):
    lite.file(SAME[form], "application/octet-stream")
    rows = lite.get("/runs/file/pairs")["pairs"]
    assert [tuple(row.values())[:-2] for row in rows] == ROWS


@pytest.mark.parametrize(
    ("header", "taken"),
    [
        (" Y_True ,Y PRED,x", {"actual": "Y_True", "predicted": "Y PRED"}),
        ("y,yhat,yhat_lower", {"actual": "y", "predicted": "yhat"}),
        ("Price Actual,pricePredicted,weight", {"actual": "Price Actual", "predicted": "pricePredicted"}),
        (",obs,pred", {"actual": "obs", "predicted": "pred"}),
        ("y,actual,predicted", {"actual": "actual", "predicted": "predicted"}),
        (
            "y,AutoARIMA,AutoARIMA-lo-90,unique_id,ds",
            {"actual": "y", "predicted": "AutoARIMA", "group": "unique_id", "time": "ds"},
        ),
        (
            "ID,target,forecast,Sample Weight",
            {"actual": "target", "predicted": "forecast", "id": ["ID"], "weight": "Sample Weight"},
        ),
    ],
)
def test_usual_names_are_taken_and_reported(lite, header, taken):
    assert lite.file(f"{header}\n{','.join('1' for _ in header.split(','))}\n")["columns"] == taken


PAIR = "actual,predicted\n"


@pytest.mark.parametrize(
    ("content", "fragments", "option", "mae"),
    [
        (PAIR + "1,2\n3,4\n5,6,7\n", ["line 4", "3 cells"], None, None),
        ("actual,predicted,x\n1,2,a\n3,4\n", ["line 3", "2 cells"], None, None),
        ('actual,predicted,x\n1,2,"a\n3,4,b\n', ["line 2", "quote"], None, None),
        (PAIR + "1,2\n\nabout 3,4\n", ["line 4", "'actual'", "about 3"], {"missing": "drop"}, None),
        (PAIR + "1,2\n3%,4\n", ["line 3", "fraction"], None, None),
        ("actual;predicted\n1,5;2\n2.5;3\n", ["line 3", "decimal mark"], None, None),
        ("actual,predicted,actual\n1,2,3\n", ["2 columns", "'actual'"], None, None),
        ("1,2\n3,4\n", ["header"], None, None),
        ("", ["empty"], None, None),
        (PAIR, ["empty"], None, None),
        *(
            (PAIR + f"1,2\n3,{blank}\n", ["line 3", "'predicted'", "missing=drop"], {"missing": "drop"}, 1)
            for blank in ("", "NA", "#N/A", "null", "nan", "inf", "-")
        ),
        ("actual;predicted\n1.200;980\n", ["line 2", "1.200", "`decimal`"], {"decimal": "comma"}, 220),
        ("actual\tpredicted\n1,200\t1\n", ["line 2", "`decimal`"], {"decimal": "point"}, 1199),
        (
            "actual,pred_ridge,pred_forest\n1,2,3\n",
            ["pred_ridge", "pred_forest", "`predicted`"],
            {"predicted": "Pred Forest"},
            2,
        ),
        ("ds,y,yhat\n01/02/2026,1,2\n", ["line 2", "'ds'", "`dates`"], {"dates": "dmy"}, 1),
        ("ds,y,yhat\nsoon,1,2\n", ["line 2", "`time`"], {"time": ""}, 1),
        ("id,y,yhat\n1,1,2\n1,1,2\n", ["'1'", "`id`"], {"id": ""}, 1),
        ("shop,y,yhat\na,1,2\nb,1,2\nTotal,2,4\n", ["line 4", "`totals`"], {"totals": "drop"}, 1),
        ("shop,y,yhat\na,1,2\nb,1,2\nTotal (all),2,4\nAverage,1,3\n", ["line 4"], {"totals": "drop"}, 1),
        ("y,shop,yhat\n1,a,2\n1,a,2\n2,Subtotal,4\n1,b,2\n", ["line 4", "`totals`"], {"totals": "drop"}, 1),
        ("shop,y,yhat\na,1,2\na,1,2\na Total,2,4\nGrand Total,2,4\n", ["line 4"], {"totals": "drop"}, 1),
        (PAIR + "1,2\n2,3\n3,4\n4,5\n10,14\n", ["line 6", "sum", "`totals`"], {"totals": "keep"}, 1.6),
        ('y\tyhat\td\n1\t2\t"Great\n3\t7\tok\n5\t6\t5"\n', ["line 2", "`quoting`"], {"quoting": "off"}, 2),
        ('y\tyhat\td\n1\t2\t"Great" film\n', ["line 2", "`quoting=off`"], {"quoting": "off"}, 1),
        ("y\tyhat\tlayers\n1.125\t2.125\t64,32\n", ["line 2", "`decimal`"], {"decimal": "point"}, 1),
        ('y,yhat,x\n"1,200",1,"3,5"\n', ["line 2", "`decimal`"], {"decimal": "point"}, 1199),
        (PAIR + "log(3),exp(2)\n", ["line 2", "log(3)"], None, None),
        (workbook(A=[["y", "yhat"], [1, "=B2*2"]]), ["row 2", "not calculated"], None, None),
        (
            workbook(A=[["y", "yhat"], [1, 2]], B=[["y", "yhat"], [1, 1.125]]),
            ["'A'", "`sheet`"],
            {"sheet": "B"},
            0.125,
        ),
    ],
)
def test_what_is_ambiguous_or_ragged_is_named_with_its_option(lite, content, fragments, option, mae):
    detail = lite.file(content, expect=422)["detail"]
    assert all(fragment in detail for fragment in fragments), detail
    assert lite.names() == []
    if mae is not None:
        assert lite.file(content, **option)["metrics"]["mae"] == mae
    elif option:
        lite.file(content, expect=422, **option)


def test_a_late_decimal_or_letter_is_not_missed(lite):
    assert lite.file("code,actual,predicted\n" + "1,1,1\n" * 1999 + "A1,1.5,3.5\n")["metrics"]["mae"] == 0.001
    assert lite.get("/runs/file/pairs", limit=1)["pairs"][0]["code"] == "1"


def test_features_get_their_kinds(lite):
    lite.file(
        "zip,version,land,flag,at,when,price,big,y,yhat\n"
        "01234,1.10,NA,TRUE,2026-01-01T01:00:00+01:00,1/2/2026,n/a,123456789012345678901,1,1\n"
        "98765,1.1,DE,false,2026-06-01 12:30Z,3/4/2026,$3.50,2,1,1\n",
        id="version",
    )
    first, second = (list(row.values())[:8] for row in lite.get("/runs/file/pairs")["pairs"])
    assert first == [
        "01234",
        "1.10",
        "NA",
        True,
        "2026-01-01T00:00:00Z",
        "1/2/2026",
        None,
        "123456789012345678901",
    ]
    assert second == ["98765", "1.1", "DE", False, "2026-06-01T12:30:00Z", "3/4/2026", 3.5, "2"]


@pytest.mark.parametrize(
    "cells",
    [["64,32", "128,64"], ["USD", "EUR"], ["$", "$$"], ["NA", "None"], ["AR(1)", "MA(1)"], ["3.1", "3.10"]],
)
def test_a_feature_that_only_looks_numeric_stays_text_and_leaves_the_pair_alone(lite, cells):
    lite.file("y,yhat,x\n" + "".join(f'1.234,1.345,"{cell}"\n' for cell in cells) * 30)
    rows = lite.get("/runs/file/pairs", limit=2)["pairs"]
    assert [(row["actual"], row["x"]) for row in rows] == [(1.234, cell) for cell in cells]


@pytest.mark.parametrize(
    "content",
    [
        "# actual predicted\n1.0e+00 2.0e+00\n3.0e+00 4.0e+00\n",
        '"actual" "predicted"\n"1" 1 2\n"2" 3 4\n',
        "level,y,yhat\nTotal,1,2\nTotal,3,4\n",
    ],
)
def test_headers_of_numpy_and_r_and_totals_that_are_a_level(lite, content):
    lite.file(content)
    assert [row["actual"] for row in lite.get("/runs/file/pairs")["pairs"]] == [1, 3]


@pytest.mark.parametrize(("order", "day"), [(None, "2026-02-01"), ("mdy", "2026-01-02")])
def test_dotted_dates_have_the_day_first_unless_told(lite, order, day):
    lite.file("ds,y,yhat\n01.02.2026,1,2\n", dates=order)
    assert lite.get("/runs/file/pairs")["pairs"][0]["ds"] == day


def test_the_preview_shows_cells_as_they_would_be_stored(lite):
    content = b"y;yhat\n1.200;3,5\n"
    assert lite.call("POST", "/preview", data=content, content_type="text/csv")["rows"] == [
        {"y": "1200.0", "yhat": "3.5"}
    ]


def test_inch_marks_do_not_join_rows(lite):
    assert lite.file('pipe,y,yhat\n5" wide,1,2\n7" wide,3,4\n"a\nb",5,6\n')["n"] == 3
    assert [row["pipe"] for row in lite.get("/runs/file/pairs")["pairs"]] == ['5" wide', '7" wide', "a\nb"]


@pytest.mark.parametrize("compression", ["snappy", "zstd", "gzip", "none"])
def test_files_written_by_pandas_and_pyarrow(lite, compression):
    frame = pd.DataFrame(
        {
            "y": [1.0, 2],
            "yhat": [[2.0], [4.0]],
            "kind": pd.Categorical(["a", "b"]),
            "vector": [[1, 2], [3, 4]],
        },
        index=[5, 9],
    )
    table, file, stream = pa.Table.from_pandas(frame), io.BytesIO(), io.BytesIO()
    pq.write_table(table, file, compression=compression, row_group_size=1, data_page_version="2.0")
    with pa.ipc.new_stream(stream, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_table(table, max_chunksize=1)
    for content in (file.getvalue(), stream.getvalue()):
        assert "`ignore`" in lite.file(content, "application/octet-stream", expect=422)["detail"]
        assert lite.file(content, "application/octet-stream", ignore="vector")["metrics"]["mae"] == 1.5
        lite.file(content[:-8], "application/octet-stream", ignore="vector", expect=400)


@pytest.mark.parametrize("header", ["unique_id,ds,y", "UNIQUE_ID,DS,Y", "Unique Id,Ds,Y"])
def test_the_preview_finds_the_models_of_a_forecast(lite, header):
    content = f"{header},A,B,B-q-10,fold,shop\na,2024-01-01,1,2,3,0,1,7 Hills\nb,2024-01-01,1,2,3,0,1,east\n"
    shown = lite.call("POST", "/preview", data=content.encode(), content_type="text/csv")
    assert (shown["predictions"], shown["quantiles"]) == (["A", "B"], {"B": {"0.1": "B-q-10"}})
