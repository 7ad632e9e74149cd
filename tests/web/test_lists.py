"""The runs table, history, leaderboard and sweep."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.browser import settle
from tests.support.production import log_weeks
from tests.web.test_browser import page  # noqa: F401

ACTUAL = np.arange(40.0)


@pytest.fixture
def tab(page, server, client):  # noqa: F811
    def visit(path):
        page.goto(f"{server.url}{path}{'&' if '?' in path else '?'}project={client.project}")
        settle(page)
        return page

    return visit


def log(client, name, error, **labels):
    return client.log(name, actual=ACTUAL, predicted=ACTUAL + error * np.sin(ACTUAL), **labels)


def click_point(opened, index):
    chart = opened.locator("[data-chart]").first
    x, y = chart.evaluate(
        """(holder, index) => {
            const chart = echarts.getInstanceByDom(holder);
            return chart.convertToPixel("grid", chart.getOption().series[0].data[index].value);
        }""",
        index,
    )
    chart.click(position={"x": x, "y": y})


def test_the_runs_table_counts_pages_both_ways_and_keeps_its_ticks(tab, client):
    log(client, "Old_one", 1)
    for _ in range(51):
        log(client, "net", 2)
    opened = tab("/runs")
    opened.get_by_label("Compare net version 51").check()
    opened.get_by_role("link", name="Next page").click()
    expect(opened.locator(".pager")).to_contain_text("51 to 52 of 52")
    opened.get_by_label("Compare Old_one version 1").check()
    opened.get_by_role("link", name="Previous page").click()
    expect(opened.get_by_label("Compare net version 51")).to_be_checked()
    opened.get_by_role("button", name="Compare", exact=True).click()
    expect(opened.locator(".sentence")).to_contain_text("Old_one is better")
    opened.go_back()
    opened.get_by_role("button", name="Keep as set a").click()
    opened.get_by_label("Compare net version 50").check()
    address = opened.get_by_role("link", name="Compare the sets").get_attribute("href")
    assert opened.request.get(f"{client.transport.url}/api/v1{address}").json()["a"]["runs"] == 2
    opened = tab("/runs?where=old_")
    expect(opened.locator("#count")).to_have_text("1 run")
    with opened.expect_download() as download:
        opened.get_by_role("link", name="CSV").click()
    assert len(download.value.path().read_text().splitlines()) == 2


def test_empty_pages_give_the_true_cause(lite):
    def text(path):
        return lite.http.get(path).text

    lite.log("net", project="houses")
    for path in ("/runs", "/leaderboard", "/history", "/sweep"):
        assert "Did you mean" in text(f"{path}?project=huoses")
        assert "matches this search" in text(f"{path}?project=houses&where=tree")
    assert "no finished run with a step yet" in text("/history?project=houses&x=step")
    assert "choose a period under Every" in text("/history?project=houses&by=region")


def test_a_long_series_hides_no_regression_and_paging_skips_nothing(lite):
    for name in "abcdefghijklmn":
        for error in (0.1, 5):
            lite.log(name, ACTUAL, ACTUAL + error * np.sin(ACTUAL))
    for _ in range(30):
        lite.log("z")
    first = lite.get("/history", limit=20)
    assert sum(each["points"][-1]["regression"] for each in first["series"]) == 14
    lite.log("a")
    rest = lite.get("/history", cursor=first["next"])
    runs = [point["run"] for each in first["series"] + rest["series"] for point in each["points"]]
    assert len(runs) == len(set(runs)) == 58
    assert len(re.findall("▲ (1 )?regression", lite.http.get("/history").text)) == 14


def test_models_and_splits_share_a_chart_whose_points_are_links(tab, client):
    for name, split, error in [("a", "test", 1), ("a", "train", 2), ("b", "test", 3)]:
        for more in (0, 0.01):
            log(client, name, error + more, split=split)
    opened = tab("/history")
    lines = opened.locator("#together .chart").evaluate("holder => JSON.parse(holder.dataset.drawing).lines")
    assert [line["name"] for line in lines] == ["a · test", "a · train", "b · test"]
    assert all(p["interval"][0] < p["y"] < p["interval"][1] for line in lines for p in line["points"])
    click_point(opened, 0)
    expect(opened.locator("h1")).to_contain_text("a@1")
    opened.go_back()
    opened.get_by_label("Metric", exact=True).select_option("mae")
    opened.wait_for_url(re.compile("metric=mae"))
    opened.go_back()
    expect(opened.get_by_label("Metric", exact=True)).to_have_value("rmse")


def test_a_period_leads_to_its_rows(tab, client):
    log_weeks(client)
    opened = tab("/history?every=week")
    click_point(opened, 2)
    opened.wait_for_url(re.compile("/runs/.*2026-01-19.*2026-01-26"))
    expect(opened.locator("main")).to_contain_text("140")


def test_a_sweep_groups_seeds_and_compares_ticked_sets(tab, client):
    for depth in (1, 2, 3):
        for seed in (0, 1):
            log(client, "net", depth + seed / 10, params={"a_seed": seed, "depth": depth})
    opened = tab("/sweep")
    expect(opened.get_by_label("Against", exact=True)).to_have_value("params.depth")
    for label in ("1 as a", "2 as b", "3 as b"):
        opened.get_by_label(label).check()
    sides = {name: opened.locator(f"[name={name}]").input_value() for name in ("a_runs", "b_runs")}
    compared = client.compare(**sides)
    assert (compared["a"]["runs"], compared["b"]["runs"]) == (2, 4)
    click_point(opened, 1)
    expect(opened.locator("#count")).to_have_text("2 runs")
    opened = tab("/leaderboard?group_by=params.depth")
    address = opened.get_by_role("link", name="compare").first.get_attribute("href")
    assert opened.request.get(f"{client.transport.url}/api/v1{address}").json()["b"]["runs"] == 2


def test_a_board_hides_no_difference_on_a_phone(tab, client):
    long = "gradient-boosted-trees-with-a-long-name-"
    for end, error in (("a", 1), ("b", 1.00001), ("c", 40)):
        log(client, long + end, error, features={"shop": ["x", "y"] * 20})
    client.set_alias("champion", long + "a")
    opened = tab("/leaderboard?metric=r2&average_by=shop")
    assert [each.get_attribute("width") for each in opened.locator(".bar rect").all()][::2] == [
        "100.0",
        "0.0",
    ]
    assert len(set(opened.locator(".board td.number").all_inner_texts())) == 3
    assert "average_by=shop" in opened.get_by_role("link", name="compare").first.get_attribute("href")
    opened.set_viewport_size({"width": 390, "height": 800})
    expect(opened.locator(".board").get_by_text("@champion")).to_be_in_viewport(ratio=1)
    assert opened.locator(".board .name").first.evaluate("cell => cell.scrollWidth <= cell.clientWidth")


def test_averages_and_totals_are_chosen_from_the_columns(tab, client):
    features = {"shop": ["x", "y"] * 20, "week": np.repeat(np.arange(10), 4)}
    for name, error in (("a", 1), ("b", 2)):
        log(client, name, error, features=features)
    opened = tab("/leaderboard?metric=mae")
    opened.get_by_text("Average or total").click()
    for column in features:
        opened.get_by_role("group", name="Totals by").get_by_label(column).check()
    opened.get_by_role("group", name="Average by").get_by_label("shop").check()
    opened.get_by_role("button", name="Apply").click()
    expect(opened.locator(".aggregation summary")).to_have_text("Averaged by shop, totals by shop and week")
    board = client.leaderboard(metric="mae", average_by="shop", sum_by=list(features))["boards"][0]
    expect(opened.locator(".board td.number").first).to_have_text(f"{board['entries'][0]['value']:.4g}")


def test_a_narrow_sweep_labels_every_category(tab, client, page):  # noqa: F811
    for layers in ([64], [64, 64], [128, 64, 32], [256]):
        log(client, "net", len(layers), params={"layers": layers})
    page.set_viewport_size({"width": 390, "height": 800})
    chart = tab("/sweep").locator("[data-drawing]")
    drawn = chart.evaluate(
        "holder => echarts.getInstanceByDom(holder).getZr().storage.getDisplayList().map(e => e.style.text)"
    )
    assert {"[64]", "[64,64]", "[128,64,32]", "[256]"} <= {*drawn}


def listed(lite, **query):
    """The runs on a page of the list, and its link to the next."""
    text = lite.http.get("/runs", query_string=query).text
    following = re.search(r'cursor=([\w-]+)">Next page', text)
    return re.findall(r'aria-label="Compare (.*?) version (\d+)"', text), following and following[1]


def log_days(lite, name, errors):
    for day, error in enumerate(errors):
        lite.log(name, ACTUAL + day, ACTUAL + day + error)


def test_names_are_found_as_they_are_printed(lite):
    for name in ("ridge", "ridge", "ridge", "lgbm (tuned)", "lasso alpha=0.1", "me@2"):
        lite.log(name)
    lite.call("PUT", "/aliases/champion", {"run": "ridge@1"})
    for text, runs in {
        "ridge@2": ["ridge 2"],
        "@champion": ["ridge 1"],
        "ridge@1 @champion": ["ridge 1"],
        "ridge@previous": ["ridge 2"],
        "ridge@all": ["ridge 3", "ridge 2", "ridge 1"],
        "lgbm (tuned)": ["lgbm (tuned) 1"],
        "lasso alpha=0.1@1": ["lasso alpha=0.1 1"],
        "me@2": ["me@2 1"],
        "version in(3)": ["ridge 3"],
        "@nobody": [],
    }.items():
        assert list(map(" ".join, listed(lite, where=text)[0])) == runs, text


def test_the_list_shows_every_own_metric(lite):
    for factor in range(1, 6):
        lite.call("PUT", f"/metrics/cost{factor}", {"formula": f"{factor} * mean(error)"})
    lite.log("ridge", [1, 2], [102, 103])
    cells = re.findall(r'<td class="number">(\d0\d)<', lite.http.get("/runs").text)
    assert cells[-5:] == ["101", "202", "303", "404", "505"]


def test_daily_runs_fold_where_the_first_of_them_sorts_and_pages_stay_put(api):
    for error in range(1, 53):
        api.log("trial", ACTUAL, ACTUAL + error)
    log_days(api, "eta", [60, 2.5, 70, 30.5, 80, 90])
    first, cursor = listed(api)
    assert first[:2] == [("eta", "6"), ("trial", "52")]
    api.log("late")
    assert listed(api, cursor=cursor) == ([("trial", version) for version in "321"], None)
    first, cursor = listed(api, sort="mae", where="mae > 1", open="eta")
    assert first[:8] == [("trial", "2"), *(("eta", version) for version in "241356"), ("trial", "3")]
    assert len({*first, *listed(api, sort="mae", where="mae > 1", open="eta", cursor=cursor)[0]}) == 57
    assert listed(api, sort="mae", where="mae > 1")[0][:3] == [("trial", "2"), ("eta", "2"), ("trial", "3")]
    assert len(listed(api, where="eta")[0]) == 6
    assert listed(api, where="eta", cursor=cursor) == listed(api, where="eta")
    _, cursor = listed(api)
    for deleted, left in ((50, "4321"), (40, "4321"), (30, "4321"), (20, "4321"), (1, "432")):
        api.call("DELETE", f"/runs/trial@{deleted}")
        assert listed(api, cursor=cursor) == ([("trial", version) for version in left], None)


def test_a_fold_opens_keeps_its_ticks_and_outlasts_a_deletion(tab, client):
    log(client, "eta-old", 1)
    for day in range(7):
        client.log("eta", actual=ACTUAL + day, predicted=ACTUAL)
    opened = tab("/runs?where=eta")
    expect(opened.locator("tbody tr")).to_have_count(2)
    opened.get_by_role("link", name="and 6 more").click()
    opened.get_by_label("Compare eta version 3").check()
    opened.get_by_role("link", name="eta@2").click()
    opened.get_by_role("button", name="Delete", exact=True).click()
    opened.get_by_role("button", name="Delete for good").click()
    expect(opened.get_by_role("searchbox")).to_have_value("eta")
    expect(opened.get_by_label("Compare eta version 3")).to_be_checked()
    opened.get_by_role("link", name="and 5 more").click()
    expect(opened.locator(".ticks")).to_contain_text("1 ticked, 1 not on this page")


def test_daily_boards_bury_no_others(lite):
    lite.log("houses", dataset="houses")
    log_days(lite, "eta", [1] * 52)
    assert [board["dataset"] for board in lite.get("/leaderboard")["boards"][:2]] == [None, "houses"]
    text = lite.http.get("/leaderboard").text
    assert text.count('<table class="board">') == 2
    assert "the newest of 52 test sets" in text
    assert lite.http.get("/leaderboard?earlier=shown").text.count('<table class="board">') == 50
    for day in range(6):  # A shadow, which misses a row on most days.
        actual = (ACTUAL + day)[day > 1 :]
        lite.log("shadow", actual, actual + 2)
    assert re.findall(r"newest of (\d+)", lite.http.get("/leaderboard").text) == ["2", "4", "50"]


def test_a_board_heeds_the_confidence(lite):
    for name, more in (("a", 0), ("b", 0.35 + np.sin(7 * ACTUAL**2))):
        lite.log(name, ACTUAL, ACTUAL + 3 + more)
    p_value = lite.get("/leaderboard", metric="mae")["boards"][0]["entries"][1]["p_value"]
    for alpha, standing in ((p_value / 2, ">tied<"), (p_value * 2, ">worse<")):
        text = lite.http.get(f"/leaderboard?metric=mae&confidence={1 - alpha}").text
        assert standing in text
        assert f"confidence={1 - alpha}" in re.search('class="compare" href="(.*?)"', text)[1]
