"""The run and comparison pages, and their reports."""

import pickle
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.browser import settle
from tests.support.server import evalbook
from tests.web.test_browser import page  # noqa: F401

# ruff: noqa: F811

ACTUAL = np.arange(96.0)
NOISE = np.sin(ACTUAL)
NASTY = "</script><img src=x onerror=alert(1)>'\"{{7*7}}"


def visit(page, url):
    page.goto(url)
    settle(page)
    return page.locator("main")


def test_features_of_either_run_are_offered_and_links_and_back_keep_the_state(page, client):
    ridge, forest = ACTUAL + NOISE, ACTUAL + 2 * NOISE
    client.log("ridge", actual=ACTUAL, predicted=ridge, features={"pred_forest": forest})
    client.log("forest", actual=ACTUAL, predicted=forest, features={"sky": ["rain", "sun"] * 48})
    main = visit(page, client.compare("ridge", "forest", average_by="sky").url)
    expect(page.locator("#pick-over")).to_have_value("actual")
    page.locator("#slices").get_by_role("link", name="rain").click()
    expect(page.locator(".verdict h2")).to_have_text("Only where sky = 'rain'")
    page.select_option("#pick-metric", "mae")
    page.wait_for_url(re.compile("metric=mae"))
    page.go_back()
    expect(page.locator("#pick-metric")).to_have_value("rmse")
    page.locator("h1 a").last.click()
    expect(main).to_contain_text("averaged by sky")
    expect(main).to_contain_text("48 of 96 pairs")
    page.get_by_role("searchbox").fill("actual < 0")
    page.keyboard.press("Enter")
    expect(main).to_contain_text("No row matches")
    expect(main).not_to_contain_text("undefined")


def test_different_test_sets_are_named_and_only_what_works_is_offered(page, server, client):
    client.log("m", actual=[1, 2, 3], predicted=[1, 2, 4], id=[1, 2, 3], dataset="may")
    client.log("m", actual=[1, 2, 3], predicted=[1, 2, 5], id=[1, 2, 3], dataset="may")
    client.log("m", actual=[7, 8, 9], predicted=[7, 8, 8], id=[2, 3, 4], dataset="june")
    main = visit(page, f"{server.url}/compare?a=m@2&b=m@3&project={client.project}")
    expect(main).to_contain_text(re.compile("different test sets.*may.*june", re.DOTALL))
    expect(main).not_to_contain_text(re.compile("rows=shared|rows they share"))
    page.get_by_role("link", name="Compare m@2 with m@1").click()
    expect(page.locator(".sentence")).to_contain_text("m@1 has the lower")


def test_sets_are_compared_and_swapped(page, client):
    for depth, seed in np.ndindex(2, 3):
        predicted = ACTUAL + (1 + depth) * np.sin(ACTUAL + seed)
        client.log("net", actual=ACTUAL, predicted=predicted, params={"depth": depth, "seed": seed})
    main = visit(page, client.compare(a_runs="params.depth = 0", b_runs="params.depth = 1").url)
    expect(main).to_contain_text("3 runs on 1 test set")
    page.get_by_role("link", name="Swap").click()
    expect(page.locator(".verdict.b")).to_contain_text("net with depth 0 (3 runs) is better")


def test_a_forecast_shows_one_series_with_its_bands_and_every_month(page, server, client):
    months = [f"{2022 + index // 12}-{index % 12 + 1:02}" for index in range(48)] * 2
    quantiles = {0.1: ACTUAL - 9, 0.9: ACTUAL + 9}
    shops = ["east"] * 48 + ["west"] * 48
    run = client.log("f", actual=ACTUAL, predicted=ACTUAL + 1, time=months, group=shops, quantiles=quantiles)
    main = visit(page, run.url)
    page.select_option("#pick-series", "west")
    page.wait_for_url(re.compile("series=west"))
    expect(main).to_contain_text("Bands lie between the quantiles 0.1, 0.9.")
    plot = page.request.get(server.url + page.locator("[data-chart=trend]").get_attribute("data-url")).json()
    assert (plot["x_axis"]["kind"], plot["actual"]) == ("time", ACTUAL[48:].tolist())
    assert plot["quantiles"]["predicted"]["0.9"] == (ACTUAL[48:] + 9).tolist()


def test_rows_show_their_number_weight_and_error_and_a_failing_panel_stands_alone(page, client):
    actual = np.full(96, 101_325.75)
    features = {"address": [f"street {index}" for index in range(96)], "sky": ["rain", "sun"] * 48}
    predicted = actual + 0.62 * (ACTUAL == 6)
    run = client.log("p", actual=actual, predicted=predicted, weight=ACTUAL + 0.5, features=features)
    main = visit(page, run.url)
    expect(page.locator("#pick-by")).to_have_value("sky")
    expect(main).to_contain_text(re.compile(r"7\s*101,325.75\s*101,326.37\s*0.62\s*6.5"))
    visit(page, run.url + "?by=gone")
    expect(page.locator("#slices .error")).to_contain_text("gone")
    expect(page.locator(".tile")).to_have_count(4)


def test_reports_open_from_disk_and_in_a_notebook_and_keep_text_as_text(page, client, tmp_path):
    a, b = (
        client.log(NASTY, actual=ACTUAL, predicted=ACTUAL + error, features={NASTY: [NASTY, "b"] * 48})
        for error in (NOISE, np.tile([9, 0], 48))
    )
    offline = page.context.browser.new_context(offline=True).new_page()
    for result, charts in ((a, 4), (client.compare(a, b), 1)):
        main = visit(offline, result.save(tmp_path / "report.html").as_uri())
        expect(main).to_contain_text(NASTY)
        expect(offline.locator("[data-drawn] canvas")).to_have_count(charts)
        expect(offline.locator("img, [href], [src], form")).to_have_count(0)
        offline.goto("about:blank")
        offline.set_content(result._repr_html_())
        expect(offline.frame_locator("iframe").locator("[data-drawn]")).to_have_count(charts)
    offline.context.close()
    copy = pickle.loads(pickle.dumps(a))
    assert (copy.url, "iframe" in copy._repr_html_()) == (a.url, False)
    with pytest.raises(ValueError, match="no connection"):
        copy.save(tmp_path / "copy.html")


def test_the_command_line_saves_a_report_of_two_columns_of_a_file(tmp_path):
    table, report = tmp_path / "pairs.csv", tmp_path / "report.html"
    table.write_text("actual,pred_ridge,pred_forest\n1,2,3\n2,2,5\n4,3,4\n")
    evalbook("compare", table, "--predicted", "pred_ridge", "--predicted", "pred_forest", "--html", report)
    assert "pred_ridge has the lower" in report.read_text()
    assert "Unknown column" not in report.read_text()
    evalbook("show", table, "--predicted", "pred_ridge", "--where", "actual > 1", "--html", report)
    assert "2 of 3 pairs" in report.read_text()


def test_a_narrow_win_says_why_a_board_may_call_it_a_tie(page, client):
    for name, extra in (("a", 0), ("b", 0.14)):
        client.log(name, actual=ACTUAL, predicted=ACTUAL + 2 + extra + (extra > 0) * 0.9 * NOISE)
    main = visit(page, client.compare("a", "b", time="").url)
    expect(page.locator(".sentence")).to_contain_text("a is better than b")
    expect(main).to_contain_text("may still call them tied")
