"""The header comes from the shape of the rows, whatever the columns are called."""

import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalbook.errors import Invalid
from evalbook.formats import files
from evalbook.formats.sheet import ReadOptions
from tests.files.test_files import workbook
from tests.support.server import evalbook

GERMAN = "S0;1.700,50;1.710,50\nS1;2.800,25;2.780,25\nS2;860,00;864,50\n"
PLAIN = "S0,1700.5,1710.5,{}\nS1,2800.25,2780.25,{}\nS2,860,864.5,False\n"
LOG = "TABLE NO.  {}\n shop   sold   guess\n"
# Each file, and the line of its header.
FILES = {
    "true in the first row": ("shop,sold,guess,promo\n" + PLAIN.format(True, False), 1),
    "true in the second row": ("shop,sold,guess,promo\n" + PLAIN.format(False, True), 1),
    "forecast in a row": ("shop,sold,guess,kind\n" + PLAIN.format("actual", "forecast"), 1),
    "spaced thousands": ("shop;sold;guess\n" + GERMAN.replace(".", "\xa0"), 1),
    "plain spaces": ("shop;sold;guess\n" + GERMAN.replace(".", " "), 1),
    "euros": ("shop;sold;guess\n" + GERMAN.replace("0;1.7", "0;€ 1.7").replace("\n", " €\n"), 1),
    "a title of two cells": ("Sales forecast;March 2026;\nshop;sold;guess\n" + GERMAN, 2),
    "a title that names a role": ("Sales forecast March 2026;;\nshop;sold;guess\n" + GERMAN, 2),
    "a title as wide as the table": ("Report;Sales;March\n\nshop;sold;guess\n" + GERMAN, 3),
    "settings above": ("seed;1\nfolds;5\nrate;0,1\nyear;2026\nshop;sold;guess\n" + GERMAN, 5),
    "a repeated header": ("shop;sold;guess\n" + GERMAN.replace("S2", "\ufeffshop;sold;guess\nS2"), 1),
    "appended tables": (
        LOG.format(1) + " 1 1700.5 1710.5\n 2 2800.25 2780.25\n" + LOG.format(2) + " 3 860 864.5\n",
        2,
    ),
}


def preview(api, content, **options):
    data = content.encode() if isinstance(content, str) else content
    return api.call("POST", "/preview", data=data, content_type="application/octet-stream", **options)


@pytest.mark.parametrize("form", FILES)
def test_the_header_is_found_with_no_role_given(lite, form):
    content, line = FILES[form]
    shown = preview(lite, content)
    assert (shown["names"][:3], shown["n"], shown["file"]["header"]) == (["shop", "sold", "guess"], 3, line)
    run = lite.file(content, actual="sold", predicted="guess")
    assert (run["metrics"]["mae"], run["file"]["header"]) == (11.5, line)
    assert ("repeat" in str(run.get("notes"))) == (form in ("a repeated header", "appended tables"))


@pytest.mark.parametrize(
    ("content", "option"),
    [
        ("17,3.5,4.25\n22,6.5,5.75\n", "header=none"),
        ("a;3,5;4,25\nb;6,5;5,75\n", "header=none"),
        ("a,,4.25\nb,6.5,5.75\n", "header=none"),
        ("Results\n1,3.5,4.25\n2,6.5,5.75\n", "header=none"),
        ("1,2,3\nid,y,yhat\n1,3.5,4.25\n", "header=2"),
        (workbook(A=[[17, 3.5, 4.25], [22, 6.5, 5.75]]), "header=none"),
    ],
)
def test_a_row_of_numbers_is_never_dropped(lite, content, option):
    assert option in preview(lite, content, expect=422)["detail"]


def test_a_first_row_of_placeholders_is_no_header(lite):
    assert preview(lite, "sold,guess\ntbd,tbd\n1,2\n")["names"] == ["sold", "guess"]


def test_the_option_settles_it(lite, tmp_path):
    roles = {"actual": "column_2", "predicted": "column_3"}
    run = lite.file("17,3.5,4.25\n22,6.5,5.75\n", header="none", **roles)
    assert (run["n"], run["metrics"]["mae"], run["file"]["header"]) == (2, 0.75, None)
    assert lite.file("1,2\n" * 99 + "y,yhat\n3,5\n", header=100)["metrics"]["mae"] == 2
    assert preview(lite, "id,2025,2026\na,1,2\n", header=1)["names"] == ["id", "2025", "2026"]
    assert lite.file(",0,1\n0,3,5\n", actual="0", predicted="1")["n"] == 1
    for wrong in (0, 9, "first"):
        lite.file("y,yhat\n3,5\n", header=wrong, expect=422)
    (tmp_path / "bare.csv").write_text("3,5\n4,6\n")
    shown = evalbook(
        "show", tmp_path / "bare.csv", "--header=none", "--actual=column_1", "--predicted=column_2"
    )
    assert (shown.returncode, "no header, actual=column_1" in shown.stderr) == (0, True)


words = st.sampled_from(["shop", "Réel", "true", "forecast", "model a", "q0.9", "x_1", "Ist", "actual"])
cells = st.sampled_from(["1", "-2.5", "3e4", "12000", "0.001"])


@given(
    st.lists(words, min_size=3, max_size=3, unique=True),
    st.lists(st.tuples(words, cells, cells), min_size=1, max_size=5),
    st.lists(st.lists(words, min_size=1, max_size=2), max_size=2),
    st.sampled_from(",;\t|"),
    st.booleans(),
)
def test_every_row_of_data_is_read_or_the_file_is_refused(names, rows, titles, separator, has_header):
    lines = [*titles, names, *rows] if has_header else rows
    data = "".join(separator.join(line) + "\n" for line in lines).encode()
    if has_header:
        sheet = files.read(data, None, ReadOptions())
        assert (sheet.frame.columns, sheet.frame.rows()) == (names, rows)
    else:
        with pytest.raises(Invalid, match="header=none"):
            files.read(data, None, ReadOptions())


def test_two_neighbouring_rows_that_could_each_be_the_header_are_ambiguous(lite):
    content = "name,ist,soll\nx,k.A.,n.v.\na,1,2\n"
    assert "line 1 or 2" in preview(lite, content, expect=422)["detail"]
    assert "line 2" in lite.file(content, actual="ist", predicted="soll", expect=422)["detail"]


@pytest.mark.parametrize("unit", ["Kč", "CZK", "Ft", "kg", "ks"])
@pytest.mark.parametrize("space", [" ", "\xa0"])
def test_the_header_is_found_above_numbers_with_a_unit(lite, unit, space):
    rows = f"A;1 010,5 {unit};1 011,5 {unit}\nB;2 010,5 {unit};2 013,5 {unit}\n".replace(" ", space)
    content, roles = "Obec;Skutečnost;Model\n" + rows, {"actual": "Skutečnost", "predicted": "Model"}
    assert preview(lite, content)["names"] == ["Obec", "Skutečnost", "Model"]
    if unit in ("kg", "ks"):
        assert "line 2, column 'Skutečnost'" in lite.file(content, expect=422, **roles)["detail"]
    else:
        assert lite.file(content, **roles)["metrics"]["mae"] == 2


@pytest.mark.parametrize(("first", "second"), [("EUR", "USD"), ("Kč", "zł"), ("€", "kr")])
def test_currencies_in_words_cannot_be_mixed(lite, first, second):
    content = f"actual;predicted\n10 {first};11 {first}\n12 {second};13 {second}\n"
    assert "one currency" in lite.file(content, expect=422)["detail"]


@pytest.mark.parametrize("kind", ["csv", "csv without its index", "xlsx"])
@pytest.mark.parametrize("index", [pd.RangeIndex(2), pd.Index(["a", "b"], name="shop")], ids=str)
@pytest.mark.parametrize(
    "levels",
    [
        [("sold", "mean"), ("sold", "max"), ("guess", "mean"), ("guess", "max")],
        [("sold", ""), ("guess", "a"), ("guess", "b"), ("guess", "c")],
        [("sold", "mean"), ("sold", "max"), ("guess", "mean"), ("other", "mean")],
    ],
)
def test_two_rows_of_names_are_joined(lite, kind, index, levels):
    table = pd.DataFrame([[1, 2, 3, 4], [5, 6, 9, 8]], index, pd.MultiIndex.from_tuples(levels))
    file = io.BytesIO()
    if kind == "xlsx":
        table.to_excel(file)
    else:
        table.to_csv(file, index=kind == "csv")
    names = ["_".join(filter(None, each)) for each in levels]
    shown = preview(lite, file.getvalue(), actual=names[0], predicted=names[2])
    first = [] if kind == "csv without its index" else [index.name or "index"]
    assert (shown["names"], shown["n"]) == ([*first, *names], 2)
    assert "Joined the names" in shown["notes"][0]


def test_a_lower_row_that_will_do_alone_keeps_its_names(lite):
    assert preview(lite, ",y,pred,pred\n,true,a,b\n0,1,2,3\n")["names"] == ["index", "true", "a", "b"]


SALES = pd.DataFrame({"store": ["a", "b"], "year": 2025, "actual": [1, 3], "predicted": [2, 5]})


@pytest.mark.parametrize("years", [[2025], [1], [2024, 2025]])
def test_a_second_row_of_names_that_are_numbers_is_ambiguous(lite, years):
    table = pd.concat(SALES.assign(year=year) for year in years).pivot_table(index="store", columns="year")
    for content in (table.to_csv(), table.reset_index().to_csv(index=False)):
        assert "header as one row" in lite.file(content, expect=422)["detail"]


def test_a_first_row_without_a_label_can_be_data(lite):
    assert lite.file("store,actual,predicted\n,7,7\na,1,2\n", header=1)["n"] == 2
    assert lite.file("store,actual,predicted\n,7,8\na,1,2\n")["n"] == 2


@pytest.mark.parametrize("lower", ["mean", "kg"])
def test_two_rows_are_joined_beside_a_column_of_labels(lite, lower):
    content = f"store,actual,predicted\n,{lower},{lower}\na,1,2\nb,3,5\n"
    assert (
        lite.file(content, actual=f"actual_{lower}", predicted=f"predicted_{lower}")["metrics"]["mae"] == 1.5
    )


@pytest.mark.parametrize("form", ["{} €", "{} ₫", "${}", "Rp {}", "Rp{}", "Rp. {}"])
def test_money_with_three_decimals_is_ambiguous(lite, form):
    content = "actual,predicted\n{},{}\n{},{}\n".format(*map(form.format, ["1.200", "1.100", "50", "40"]))
    assert "`decimal`" in lite.file(content, expect=422)["detail"]
    assert lite.file(content, decimal="comma")["metrics"]["mae"] == 55


def test_dollars_of_two_countries_cannot_be_mixed(lite):
    assert "one currency" in lite.file("actual,predicted\nA$10,US$9\n", expect=422)["detail"]
