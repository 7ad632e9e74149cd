"""What a run's page shows, read from its HTML."""

import html
import json
import re
from urllib.parse import urlencode, urljoin
from urllib.request import urlopen

import numpy as np
import pytest

from evalbook import EvalbookError

ACTUAL = np.arange(1.0, 49)
SHOPS = ["east", "", "west"] * 16
PREDICTED = ACTUAL + np.tile([1, 2, 5], 16)
DAYS = [f"2024-01-{day:02}" for day in range(1, 17) for _ in range(3)]


def read(url, **query):
    with urlopen(f"{url}?{urlencode(query)}" if query else url) as reply:
        return reply.read().decode()


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


def slices(page):
    return page.split('id="slices"')[1].split("</section>")[0]


def follow(run, page, title):
    (address,) = re.findall(rf'href="([^"]+)">{re.escape(title)}</a>', slices(page))
    return read(urljoin(run.url, html.unescape(address)))


def slice_names(page):
    return [words(each) for each in re.findall(r'<th scope="row".*?>(.*?)</th>', slices(page))]


@pytest.fixture
def run(client):
    return client.log("m", actual=ACTUAL, predicted=PREDICTED, features={"shop": SHOPS, "day": DAYS})


def test_only_the_aliases_of_this_run_are_shown(client, run):
    other = client.log("other", actual=[1], predicted=[2])
    client.set_alias("champion", run)
    client.set_alias("shadow", other)
    shown = words(read(run.url))
    assert ("@champion" in shown, "@shadow" in shown) == (True, False)


def test_every_own_metric_is_shown_and_none_differs_only_in_capitals(client, run):
    for name in ("cost", "fee", "loss", "waste", "cost"):
        client.define_metric(name, "mean(abs(error))")
    assert "cost fee loss waste" in words(slices(read(run.url)))
    with pytest.raises(EvalbookError, match="has a metric 'cost'"):
        client.define_metric("Cost", "mean(error)")


def test_an_empty_slice_has_a_name_that_opens_its_rows(run):
    assert "16 of 48 pairs" in words(follow(run, read(run.url), "(empty)"))


@pytest.mark.parametrize("title", ["MAE", "R²", "mean error"])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_first_click_puts_the_worst_slice_first_and_the_second_the_best(client, title, sign):
    predicted = ACTUAL + sign * (PREDICTED - ACTUAL)
    run = client.log("m", actual=ACTUAL, predicted=predicted, features={"shop": SHOPS})
    first = follow(run, read(run.url), title)
    assert slice_names(first) == ["west", "(empty)", "east"]
    assert slice_names(follow(run, first, title)) == ["east", "(empty)", "west"]


@pytest.mark.parametrize(
    ("ids", "names"),
    [
        ({"sku": ["a", "b", "c"] * 16}, ["a", "b", "c"]),
        ({"sku": ["a", "b", "a"] * 16, "shop": [1, 1, 2] * 16}, ["a, 1", "a, 2", "b, 1"]),
    ],
)
def test_ids_with_a_date_give_series(client, ids, names):
    run = client.log("m", actual=ACTUAL, predicted=PREDICTED, id={**ids, "date": DAYS})
    page = read(run.url, series=names[1])
    picker = page.split('id="pick-series"')[1].split("</select>")[0]
    assert re.findall(r">([^<]+)</option>", picker) == [*names, "mean of all"]
    (address,) = re.findall(r'data-chart="trend" data-url="([^"]+)"', page)
    assert len(json.loads(read(urljoin(run.url, html.unescape(address))))["actual"]) == 16


def test_totals_and_averages_say_what_they_rest_on(run):
    totals = read(run.url, sum_by="day", by="shop")
    assert "MAE 8 " in words(totals)
    assert "of 16 totals by day. The plots of actuals and errors" in words(totals)
    assert "sum_by" not in words(totals)
    assert "the mean of its values for each shop" in words(read(run.url, average_by="shop"))


def test_quantiles_bring_the_interval_score_and_each_coverage(client):
    offsets = {0.1: -4, 0.25: -1.5, 0.5: 0, 0.75: 1.5, 0.9: 4}
    quantiles = {level: PREDICTED + offset for level, offset in offsets.items()}
    run = client.log("m", actual=ACTUAL, predicted=PREDICTED, quantiles=quantiles, features={"shop": SHOPS})
    page = read(run.url)
    assert "weighted interval score" in words(page.split('class="tiles"')[1].split("</section>")[0])
    assert "weighted interval score coverage" in words(slices(page))
    for sentence in (
        "50% coverage 0.3333",
        "80% coverage 0.6667",
        "holds 67% of the actuals, and should hold 80%",
    ):
        assert sentence in words(page)
    assert "coverage" not in words(read(run.url, sum_by="shop"))
