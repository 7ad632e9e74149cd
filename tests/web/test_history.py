"""The history page."""

import html
import json
import re
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np
import pytest

from evalbook import wording
from tests.support.browser import settle
from tests.web.test_browser import page  # noqa: F401

HOURS = np.datetime64("2026-03-06T00") + np.arange(0, 96, 3)  # New York's clocks change on the 8th.
TIMES = {
    "clock": lambda hours: [f"{each}:00:00Z" for each in hours],
    "date": lambda hours: [str(each)[:10] for each in hours],
    "midnight": lambda hours: [str(each)[:10] + "T00:00:00" for each in hours],
    "epoch": lambda hours: hours.astype("datetime64[s]").astype(int),
    "gaps": lambda hours: [None, *TIMES["clock"](hours[1:])],
    "none": None,
}


def log_days(api, name, kinds, **labels):
    """A run a day, each of which logs two rows of the day before again."""
    rng = np.random.default_rng(len(labels))
    for day, kind in enumerate(kinds):
        rows = np.arange(max(8 * day - 2, 0), 8 * day + 8)
        pairs = {"id": rows, "actual": rows % 5 + 1, "predicted": rng.normal(3, 2, len(rows))}
        pairs |= {"region": np.where(rows % 2, "north", "south"), "shop": rows % 3}
        if TIMES[kind]:
            pairs["ts"] = TIMES[kind](HOURS[rows])
        said = {"dataset": "live", "params": {"depth": day % 2}, **labels}
        api.table(name, pairs, evaluated_at=f"{HOURS[8 * day + 1]}:00:00Z", **said)


def drawn_points(api, **query):
    text = api.http.get("/history", query_string=query).text
    drawings = [json.loads(each) for each in re.findall("data-drawing='(.*?)'", text)]
    return [p for each in drawings if len(each["lines"]) == 1 for p in each["lines"][0]["points"]]


def assert_points_open_their_rows(api, **query):
    points = drawn_points(api, metric="mape", **query)
    assert points, query
    for point in points:
        address = urlsplit(point["href"])
        asked = dict(parse_qsl(address.query))
        opened = api.get(unquote(address.path) + "/metrics", metrics=asked.pop("metric"), **asked)
        assert opened["metrics"]["mape"] == pytest.approx(point["y"]), (query, point)


@pytest.mark.parametrize(
    "kinds",
    [*([kind] * 3 for kind in TIMES if kind != "gaps"), ["gaps"], ["date", "clock", "none", "midnight"]],
)
def test_a_period_opens_its_rows_in_every_zone(lite, kinds):
    log_days(lite, "eta", kinds)
    for zone in ("UTC", "America/New_York", "Asia/Tokyo"):
        assert_points_open_their_rows(lite, name="eta", every="day", zone=zone)


def test_a_point_keeps_the_whole_question(lite):
    log_days(lite, "a/b", ["clock"] * 4, split="val")
    log_days(lite, "a/b", ["clock"] * 2, split="validation", dataset="other")
    log_days(lite, "a/b", ["clock"] * 2, split="test", dataset="other", note="")
    log_days(lite, "a/b", ["date"] * 2, split="test", note="", unit="min")
    for query in (
        {"where": "region = 'north' or shop = 0"},
        {"where": "params.depth = 1 and shop > 0", "by": "region"},
        {"by": "params.depth", "split": "test"},
        {"dataset": "other", "average_by": "shop"},
        {"sum_by": "shop", "split": "test"},
    ):
        assert_points_open_their_rows(lite, name="a/b", every="week", **query)
    assert_points_open_their_rows(lite, sum_by="shop", dataset="other")


def test_the_opened_page_shows_the_points_number(lite):
    log_days(lite, "eta", ["clock"] * 2)
    for query in ({"metric": "p90_ae"}, {"every": "day", "where": "shop = 1", "zone": "Asia/Tokyo"}):
        point = drawn_points(lite, **query)[-1]
        assert f'class="figure">{wording.number(point["y"], 4)} ' in lite.http.get(point["href"]).text
    for metric in ("pinball", "mase", "unknown"):  # The run has no such value, and its page stands.
        assert 'class="figure"' in lite.http.get(f"/runs/eta?metric={metric}").text


def test_a_pruned_period_has_no_link_and_a_later_start_is_told(lite):
    log_days(lite, "eta", ["date"] * 4, replace=False)
    lite.call("POST", "/prune", {"name": "eta", "before": "2026-03-08"})
    assert [bool(point["href"]) for point in drawn_points(lite, every="day")] == [False, False, True, True]
    assert "from before 2026-03-08 were pruned" in lite.http.get("/history?every=day&by=region").text
    lite.call("POST", "/prune", {"name": "eta", "before": "2026-04-01"})
    assert [point["href"] for point in drawn_points(lite, every="day")] == [None] * 4


def test_a_name_without_a_series_gets_a_message(lite):
    log_days(lite, "forecast", ["date"] * 2)
    lite.log("ridge", split="test")
    text = html.unescape(lite.http.get("/history?name=forecast&name=ridge&name=forcast&dataset=live").text)
    assert "“ridge” has runs, but none" in text
    assert re.search(r"No run is called “forcast”\.\s*Did you mean <a[^>]*>forecast<", text)
    assert "“forecast”" not in text


@pytest.mark.parametrize("label", ["split", "dataset"])
def test_a_watch_on_runs_without_a_label_opens_only_their_history(lite, label):
    lite.log("eta", [1, 2], [2, 3])
    lite.log("eta", [3, 4], [8, 9], **{label: "other"})
    lite.call("PUT", "/watches/live", {"name": "eta", "metric": "mae", label: ""})
    text = html.unescape(lite.http.get("/watches").text)
    assert f">no {label}<" in text
    address = re.search(r'class="button" href="([^"]*)">History', text)[1]
    query = dict(parse_qsl(urlsplit(address).query, keep_blank_values=True))
    assert [point["y"] for point in drawn_points(lite, **query)] == [1]
    text = html.unescape(lite.http.get(address).text)
    assert f">no {label} ×<" in text
    (series,) = lite.http.get(re.search(r'href="(/api/v1/history[^"]*)"', text)[1]).json["series"]
    assert [point["value"] for point in series["points"]] == [1]


def test_the_page_heeds_confidence_and_shows_states_and_totals(lite):
    log_days(lite, "eta", ["clock"] * 3)
    for query in ({}, {"every": "day"}):
        usual, narrow = (drawn_points(lite, confidence=each, **query)[-1] for each in (0.95, 0.8))
        assert usual["interval"][0] < narrow["interval"][0] < narrow["interval"][1] < usual["interval"][1]
        assert "confidence=0.8" in narrow["href"]
    lite.call("PATCH", "/models", {"name": "eta", "retired": True})
    text = lite.http.get("/history?every=day&confidence=0.8").text
    assert "80% interval" in text
    assert "95% interval" not in text
    assert ">retired</span>" in text
    assert all(f'name="{name}" value="shop"' in text for name in ("sum_by", "average_by"))


def test_hollow_points_and_colours_suit_the_dark_theme(page, server, client):  # noqa: F811
    rows = np.arange(72)  # The last day has only begun.
    day = np.datetime64("2026-01-05") + rows // 32
    client.log("eta", actual=rows, predicted=rows + np.sin(rows), time=day, features={"city": rows % 8})
    page.emulate_media(color_scheme="dark")
    page.goto(f"{server.url}/history?project={client.project}&every=day&by=city")
    settle(page)
    lines = page.locator("#together .chart").evaluate(
        "holder => echarts.getInstanceByDom(holder).getOption().series.filter(each => !each.silent)"
    )
    colours = [bytes.fromhex(line["color"][1:]) for line in lines]
    assert len(set(colours)) == 8
    assert sum(blue > green > red + 40 for red, green, blue in colours) == 1
    hollow = [each for line in lines for each in line["data"] if each["point"]["hollow"]]
    card = page.evaluate("tint('card')")
    assert {(each["symbol"], each["itemStyle"]["color"]) for each in hollow} == {("circle", card)}
