"""The comparison page names its sides, says what is true, and always has a way on."""

import html
import re

import numpy as np
from playwright.sync_api import expect

from tests.web.test_browser import page  # noqa: F401
from tests.web.test_results import ACTUAL, NOISE, visit

# ruff: noqa: F811


def text_of(lite, address):
    return html.unescape(lite.http.get(address).text)


def follow(lite, text, label):
    return text_of(lite, re.search(rf'href="([^"]*)">{re.escape(label)}</a>', text)[1])


def logged(lite, name, error=1, more=None, **labels):
    pairs = {"actual": ACTUAL.tolist(), "predicted": (ACTUAL + error * NOISE).tolist(), **(more or {})}
    reply = lite.http.post("/api/v1/runs", json={"name": name, "pairs": pairs, **labels})
    assert reply.status_code == 201, reply.text
    return reply.json["id"]


def test_sets_of_ids_are_named_by_what_sets_them_apart(lite):
    ids = [
        logged(lite, "net", 1 + depth + seed / 9, params={"depth": depth, "seed": seed, "lr": 0.1})
        for depth, seed in np.ndindex(2, 2)
    ]

    def heading(a, b):
        a_runs, b_runs = (f"id in {tuple(ids[each] for each in side)}" for side in (a, b))
        text = text_of(lite, f"/compare?a_runs={a_runs}&b_runs={b_runs}")
        assert "id in" not in re.search(r'class="sentence">.*', text)[0]
        return re.search("<title>(.*) ·", text)[1]

    assert heading((0, 1), (2, 3)) == "net with depth 0 against net with depth 1"
    assert heading((0, 3), (1, 2)) == "net@1, net@4 against net@2, net@3"


def test_a_run_that_is_worse_everywhere_is_not_said_to_be_worse_nowhere(lite):
    for name, error in (("a", 1), ("b", 3)):
        logged(lite, name, error, more={"sky": ["rain", "sun"] * 48})
    assert "b is worse overall" in text_of(lite, "/compare?a=a&b=b")
    assert "b is worse overall" not in text_of(lite, "/compare?a=b&b=a")
    assert "No segment stands out from the other rows" in text_of(lite, "/compare/segments?a=a&b=b")


def test_missing_weights_are_not_blamed_on_the_rows(lite):
    logged(lite, "a")
    logged(lite, "b", 2, more={"weight": (ACTUAL + 1).tolist()}, columns={"weight": "weight"})
    for sides in ("a=a&b=b", "a=b&b=a"):
        text = text_of(lite, f"/compare?{sides}")
        assert "'b@1' is weighted by 'weight' and 'a@1' has no weights" in text
        assert "The challenger" in follow(lite, text, "Choose other runs")


def test_mixed_splits_and_steps_and_a_run_on_both_sides_have_a_link_that_works(lite):
    for index, (name, split, step) in enumerate(np.ndindex(2, 2, 2)):
        logged(lite, "ab"[name], 1 + index, split=("test", "validation")[split], step=step)
    text = text_of(lite, "/compare?a_runs=name = 'a'&b_runs=name = 'b'")
    for label in ("Only the split test", "Only step 1 of a", "Only step 1 of b"):
        assert "split=test." not in text
        text = follow(lite, text, label)
    assert 'class="sentence"' in text
    overlap = text_of(lite, "/compare?split=test&a_runs=step = 1&b=b")
    assert 'class="sentence"' in follow(lite, overlap, "Leave 1 run out of a")
    assert "That did not work" not in follow(lite, text_of(lite, "/runs/a@all"), "Only the split test")


def test_the_runs_without_a_split_can_be_chosen_too(lite):
    for name in "ab":
        logged(lite, name)
        logged(lite, name, 2, split="test")
    for address in ("/compare?a_runs=name = 'a'&b_runs=name = 'b'", "/runs/a@all"):
        text = text_of(lite, address)
        assert "on the splits (none), 'test'" in text
        text = follow(lite, text, "Only the runs without a split")
        assert "on the splits" not in text
        assert ">no split ×<" in text


def test_uneven_totals_lead_to_single_rows(lite):
    for name in "ab":
        for first in (0, 200, 210):
            ids = list(range(first, first + 96))
            rows = {"id": ids, "actual": ids, "shop": ["x", "y"] * 48}
            logged(lite, name, more=rows, columns={"id": "id"}, replace=False)
    text = text_of(lite, "/compare?a_runs=name = 'a'&b_runs=name = 'b'&sum_by=shop")
    assert 'class="sentence"' in follow(lite, text, "Compare single rows, not totals")


def test_the_repeats_of_a_whole_model_are_counted(lite):
    for name, error in (("a", 1), ("a", 1.1), ("b", 2), ("b", 2.1), ("b", 2.2)):
        logged(lite, name, error, {"id": list(range(96))}, columns={"id": "id"}, replace=False)
    assert "scatter of a's 2 runs and of b's 3 runs" in text_of(lite, "/compare?a=a@all&b=b@all")


def test_a_model_is_compared_with_its_shadow_and_then_on_totals(page, server, client):
    for name, days, error in (("eta", (1, 2, 3), 3), ("shadow", (2, 3, 4), 1)):
        for day in days:
            rows = {"id": (ACTUAL + 100 * day).astype(int), "time": [f"2026-01-0{day}"] * 96}
            features = {"shop": [f"s{index % 8}" for index in range(96)]}
            client.log(name, actual=ACTUAL, predicted=ACTUAL + error * NOISE, features=features, **rows)
    page.set_viewport_size({"width": 390, "height": 600})
    main = visit(page, f"{server.url}/compare?a=eta&b=shadow&project={client.project}")
    page.get_by_role("link", name="Compare eta@all with shadow@all").click()
    expect(main).to_contain_text("192 pairs")
    page.get_by_role("link", name="Change").click()
    expect(page.get_by_label("The baseline")).to_have_value("eta@all")
    page.get_by_role("button", name="Compare").click()

    page.select_option("#pick-metric", "mae")
    page.wait_for_url(re.compile("metric=mae"))
    expect(page.locator("h1")).to_be_in_viewport()

    totals = page.locator("[name=sum_by][value=shop]")
    page.locator(".aggregation summary").click()
    totals.check()
    page.keyboard.press("Escape")
    expect(totals).to_be_hidden()
    expect(totals).not_to_be_checked()
    page.locator(".aggregation summary").click()
    totals.check()
    page.get_by_role("button", name="Apply").click()
    expect(main).to_contain_text("8 totals")

    visit(page, page.url + "&by=shop&sort=gone")
    expect(page.locator("#slices .error")).to_be_in_viewport()


def test_dependence_is_switched_off_and_on_by_links(lite):
    shops = [f"s{index // 4}" for index in range(96)]
    for name, error in (("a", 1), ("b", np.repeat(np.arange(24) * 7 % 5, 4))):
        predicted = ACTUAL + error
        logged(lite, name, more={"predicted": predicted.tolist(), "store_id": shops})
    for address in ("/compare?a=a&b=b", "/runs/b"):
        text = text_of(lite, address)
        assert "(group=&time=)" not in text
        independent = follow(lite, text, "Treat the rows as independent")
        assert "on independent rows" in independent
        assert "groups" in follow(lite, independent, "Allow for rows that depend on each other")


def test_long_labels_keep_the_part_where_they_differ_and_a_late_error_comes_into_view(page, client):
    names = [f"warehouse-number-{each}-in-the-north-east" for each in "ab"]
    a, b = (client.log(name, actual=ACTUAL, predicted=ACTUAL + NOISE) for name in names)
    page.set_viewport_size({"width": 390, "height": 600})
    visit(page, client.compare(a, b).url)
    assert len({*page.evaluate("names => names.map((name) => shortened(name, 16, names))", names)}) == 2
    page.evaluate("document.body.append(Object.assign(element('p', 'Refused.'), {role: 'alert'}))")
    expect(page.get_by_role("alert")).to_be_in_viewport()
