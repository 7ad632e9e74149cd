"""Every route and page takes the same time zones, and reads their rules from the tzdata package."""

import html
import re
import tomllib
import zoneinfo
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone
from importlib.resources import files
from pathlib import Path
from urllib.parse import parse_qs

import numpy as np
import polars as pl
import pytest

from evalbook.pair_queries import clocks


def rules(name):
    with files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as file:
        return zoneinfo.ZoneInfo.from_file(file)


def log(api, name, times):
    pairs = {"id": list(range(len(times))), "at": [each.isoformat() for each in times]}
    api.table(name, pairs | {"actual": pairs["id"], "predicted": [1] * len(times)})


def every(hours, *start, count=96):
    return [datetime(*start, tzinfo=UTC) + timedelta(hours=hours * index) for index in range(count)]


def test_the_clocks_agree_with_the_standard_library():
    seconds = np.random.default_rng(0).integers(-(10**8), 2 * 10**9, 300).tolist()
    times = [datetime.fromtimestamp(each, UTC) for each in seconds] + every(0.25, 2018, 11, 4)
    names = files("tzdata").joinpath("zones").read_text().split()
    for name in {*names[::25], "America/Sao_Paulo", "Cuba"} - {"UTC"}:
        expected = [each.astimezone(rules(name)).replace(tzinfo=None) for each in times]
        assert clocks.local(pl.Series([*times, None]), name).to_list() == [*expected, None], name


@pytest.mark.parametrize(
    ("zone", "clock", "times"),
    [
        ("US/Eastern", rules("US/Eastern"), every(2, 2026, 3, 5)),
        ("+01:00", timezone(timedelta(hours=1)), every(2, 2026, 3, 5)),
        (" 05:30", timezone(timedelta(hours=5.5)), every(2, 2026, 3, 5)),
        ("-0800", timezone(timedelta(hours=-8)), every(2, 2026, 3, 5)),
        ("utc", UTC, every(2, 2026, 3, 5)),
        # Polars has an older rule for this winter.
        ("America/Vancouver", rules("America/Vancouver"), every(1, 2026, 12, 5)),
        # A midnight that is skipped, one that comes twice, and a whole day that is skipped.
        ("America/Sao_Paulo", rules("America/Sao_Paulo"), every(1, 2018, 11, 2)),
        ("America/Havana", rules("America/Havana"), every(1, 2018, 11, 2)),
        ("Pacific/Apia", rules("Pacific/Apia"), every(1, 2011, 12, 28)),
    ],
)
def test_a_day_has_the_same_rows_in_a_history_in_its_link_and_in_a_slice(lite, zone, clock, times):
    log(lite, "m", times)
    days = Counter(each.astimezone(clock).date().isoformat() for each in times)
    (series,) = lite.get("/history", every="day", zone=zone)["series"]
    assert {point["period"]: point["n"] for point in series["points"]} == days

    def rows(where):
        return lite.get("/runs/m/metrics", where=where, metrics="mae")["n"]

    slices = lite.get("/runs/m/metrics", by="at", zone=zone, metrics="mae")["slices"]
    assert {each["value"][1:11]: each["n"] for each in slices} == days
    assert [rows(each["where"]) for each in slices] == list(days.values())

    page = lite.http.get("/history", query_string={"every": "day", "zone": zone})
    assert page.status_code == 200
    links = dict.fromkeys(
        re.findall(r"where=at\+[^\"&\\]+", html.unescape(page.text).replace("\\u0027", "'"))
    )
    assert sorted(rows(parse_qs(link)["where"][0]) for link in links) == sorted(days.values())


def test_an_hour_that_the_clocks_repeat_is_two_slices(lite):
    log(lite, "m", every(1 / 16, 2026, 11, 1, 4, count=64))
    slices = lite.get("/runs/m/metrics", by="at", zone="US/Eastern", metrics="mae")["slices"]
    assert [(each["value"][12:26], each["n"]) for each in slices] == [
        (start, 16) for start in ("00:00:00-04:00", "01:00:00-04:00", "01:00:00-05:00", "02:00:00-05:00")
    ]


@pytest.mark.parametrize("zone", ["US/Eastern", "+01:00", "Pacific/Kiritimati"])
@pytest.mark.parametrize("times", [every(2, 1, 1, 1), every(-2, 9999, 12, 31, 23), every(0.1, 1, 1, 1)])
def test_the_ends_of_the_calendar_are_in_every_zone(lite, zone, times):
    log(lite, "m", times)
    for bins in (None, 0, 3):
        slices = lite.get("/runs/m/metrics", by="at", zone=zone, bins=bins, metrics="mae")["slices"]
        assert lite.get("/runs/m/metrics", where=slices[0]["where"])["n"] == slices[0]["n"]
    (series,) = lite.get("/history", every="week", zone=zone)["series"]
    assert sum(point["n"] for point in series["points"]) == len(times)
    assert lite.http.get("/history", query_string={"every": "day", "zone": zone}).status_code == 200


@pytest.mark.parametrize("zone", ["Berlin", "Europe", "../zones", "localtime", "+15:00", "a\0"])
def test_anything_else_is_refused(lite, zone):
    log(lite, "m", every(1, 2026, 1, 1))
    for path in ("/history", "/leaderboard", "/runs/m/metrics"):
        assert "Not a time zone" in lite.get(path, zone=zone, expect=422)["detail"]
    assert "Not a time zone" in lite.http.get("/history", query_string={"zone": zone}).text


def test_the_rules_are_a_dependency():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert [each for each in project["dependencies"] if each.startswith("tzdata")]
