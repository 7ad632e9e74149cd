import pytest
import xlsxwriter
from playwright.sync_api import expect


@pytest.fixture
def choose(page, server, client, tmp_path):
    page.goto(f"{server.url}/upload?project={client.project}")

    def choose(content, name="pairs"):
        (tmp_path / f"{name}.csv").write_text(content)
        page.set_input_files("#file", tmp_path / f"{name}.csv")

    return choose


def enter(page, label, text):
    page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Tab")


def save(page, title):
    page.locator("#save").click()
    expect(page.locator("h1")).to_contain_text(title)


def test_a_mistyped_quantile_keeps_the_chosen_roles(page, client, choose):
    choose("actual,predicted,better,q10\n1,5,1,0\n2,6,2,1\n")
    page.select_option("select[name=predicted]", "better")
    page.locator("#reading summary").click()
    for mistake in ("q10", "0.1:q1O"):
        enter(page, "Quantiles", mistake)
        expect(page.get_by_role("alert")).to_contain_text("q1O" if ":" in mistake else "key:value")
    enter(page, "Quantiles", "0.1:q10")
    save(page, "pairs@1")
    assert client.run("pairs")["columns"]["predicted"] == "better"


def test_choosing_a_mended_file_again_keeps_what_was_typed(page, client, choose):
    choose("actual,guess\n1,oops\n2,3\n")
    page.select_option("select[name=predicted]", "guess")
    expect(page.get_by_role("alert")).to_contain_text("oops")
    enter(page, "Name", "mine")
    enter(page, "Unit", "kWh")
    choose("actual,guess\n1,2\n2,3\n")
    save(page, "mine@1")
    assert (client.run("mine")["unit"], client.run("mine").metrics["mae"]) == ("kWh", 1)


def test_repeated_ids_stop_at_the_preview(page, client, choose):
    choose("id,actual,predicted\n1,1,2\n2,2,3\n1,1,2\n")
    expect(page.get_by_role("alert")).to_contain_text("“Rows that repeat exactly” set to “drop”")
    expect(page.locator("#save")).to_be_disabled()
    page.select_option("select[name=repeats]", "drop")
    expect(page.locator("#found")).to_contain_text("2 rows")
    save(page, "pairs@1")


def test_back_after_an_upload_gives_a_working_page(page, choose):
    for version in (1, 2):
        choose("actual,predicted\n1,2\n")
        save(page, f"pairs@{version}")
        page.go_back()


def test_several_prediction_columns_become_runs_without_each_other(page, client, choose):
    choose("actual,pred_ridge,pred_forest,region\n1,2,oops,n\n2,3,4,s\n")
    page.get_by_role("button", name="Make a run of each").click()
    expect(page.get_by_role("alert")).to_contain_text("oops")
    expect(page.locator("#save")).to_be_disabled()
    choose("actual,pred_ridge,pred_forest,region\n1,2,3,n\n2,3,4,s\n")
    save(page, "Runs")
    assert {run.name: run.metrics["mae"] for run in client.runs()} == {"pred_ridge": 1, "pred_forest": 2}
    stored = str(client.pairs("pred_ridge"))
    assert ("region" in stored, "pred_forest" in stored) == (True, False)


def test_the_sheet_and_header_are_shown_and_picked(page, client, choose, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        for name, error in (("Spring", 1), ("Autumn", 3)):
            sheet = book.add_worksheet(name)
            for line, row in enumerate([["Report"], ["actual", "predicted"], [1, 1 + error], [2, 2 + error]]):
                sheet.write_row(line, 0, row)
    page.set_input_files("#file", tmp_path / "book.xlsx")
    expect(page.get_by_role("alert")).to_contain_text("Name one with “Sheet”")
    page.select_option("select[name=sheet]", "Autumn")
    expect(page.locator("#found")).to_contain_text("header on line 2 of the sheet “Autumn”")
    enter(page, "Line of the header", "3")
    expect(page.get_by_role("alert")).to_be_visible()
    enter(page, "Line of the header", "2")
    save(page, "book@1")
    assert client.run("book").metrics["mae"] == 3


def test_a_lost_connection_is_told_in_plain_words(page, choose):
    page.context.set_offline(True)
    choose("actual,predicted\n1,2\n")
    expect(page.get_by_role("alert")).to_contain_text("The server cannot be reached")


@pytest.mark.parametrize("name", ["pairs", "other"])
def test_a_decimal_comma_is_for_one_file(page, client, choose, name):
    choose("actual;predicted\n1,250;1,500\n")
    expect(page.get_by_role("alert")).to_contain_text("Decimal mark")
    page.select_option("select[name=decimal]", "comma")
    expect(page.locator("#preview")).to_contain_text("1.25")
    choose("actual;predicted\n2.250;2.500\n0.5;0.75\n", name)
    expect(page.locator("select[name=decimal]")).to_have_value("")
    save(page, f"{name}@1")
    assert client.run(name).metrics["mae"] == 0.25


def test_another_file_forgets_the_columns_that_were_chosen(page, client, choose):
    choose("actual,predicted,old\n1,2,9\n")
    page.select_option("select[name=predicted]", "old")
    choose("actual,predicted,old\n1,3,9\n", "other")
    save(page, "other@1")
    assert client.run("other").metrics["mae"] == 2


def test_models_with_blanks_in_different_rows_get_a_warning_first(page, choose):
    choose("key,actual,pred_a,pred_b\nk,1,,2\nl,2,3,\nm,3,4,5\nn,4,5,7\n")
    page.get_by_role("button", name="Make a run of each").click()
    page.select_option("select[name=missing]", "drop")
    expect(page.locator("#uneven")).to_contain_text("pred_a loses 1 and pred_b loses 1. Without ids")
    expect(page.locator("#save")).to_have_text("Save 2 runs anyway")
    page.select_option("select[name=id]", "key")
    expect(page.locator("#uneven")).to_contain_text("only on the rows that they share")
    choose("key,actual,pred_a,pred_b\nk,1,,\nl,2,3,4\nm,3,4,5\n")
    page.select_option("select[name=missing]", "drop")
    expect(page.locator("#found")).to_contain_text("2 rows, and 1 to drop")
    expect(page.locator("#uneven")).to_be_hidden()


def test_a_forecasting_table_is_offered_as_a_run_for_each_model(page, client, choose):
    choose(
        "unique_id,ds,y,AutoARIMA,ETS,ETS-lo-80,ETS-hi-80,region\n"
        "a,2024-01-01,1,2,3,0,4,north\na,2024-01-02,2,3,4,3,5,north\n"
    )
    page.set_viewport_size({"width": 390, "height": 700})
    offer = page.get_by_role("button", name="Make a run of each of AutoARIMA and ETS")
    expect(offer).to_be_in_viewport()
    offer.click()
    save(page, "Runs")
    arima, ets = client.run("AutoARIMA"), client.run("ETS")
    assert (arima.metrics["mae"], ets.metrics["mae"], ets.metrics["coverage_80"]) == (1, 2, 0.5)
    assert (arima["fingerprint"], arima["columns"]["id"]) == (ets["fingerprint"], ["unique_id", "ds"])
    assert "ETS" not in str(client.pairs("AutoARIMA"))
