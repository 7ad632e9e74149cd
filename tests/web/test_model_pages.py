"""The table of models, and a model's page."""

import re

import numpy as np
from playwright.sync_api import expect

from tests.api.test_models import weekly
from tests.support.browser import settle
from tests.support.production import WORSE_SINCE, log_weeks
from tests.web.test_browser import page  # noqa: F401
from tests.web.test_lists import click_point, tab  # noqa: F401

# ruff: noqa: F811

ODD_NAME = "eu/<b>eta"


def log_two_versions(client, name="parcels", **labels):
    """Ten weeks of version 1, then two of version 2, which gets its distances in metres."""
    rng = np.random.default_rng(0)
    for version, start, days, scale in ((1, 0, 70, 1), (2, 70, 14, 1000)):
        rows = np.arange(20 * start, 20 * (start + days))
        client.log(
            name,
            actual=np.full(len(rows), 30.0),
            predicted=30 + rng.normal(size=len(rows)),
            id=rows,
            time=np.datetime64("2026-01-05") + rows // 20,
            features={"km": scale * rng.uniform(3, 5, len(rows))},
            params={"model_version": version},
            **labels,
        )


def test_a_project_opens_on_its_models_once_one_has_periods(page, server, client):
    def first_page():
        page.goto(server.url)
        page.get_by_role("heading", name=client.project, exact=True).click()
        return page.locator("nav [aria-current]")

    for day in ("2026-01-01", "2026-02-01"):
        client.log("ridge", actual=[1, 2], predicted=[1, 3], evaluated_at=day)
    expect(first_page()).to_have_text("Runs")
    log_weeks(client, weeks=2)
    expect(first_page()).to_have_text("Models")
    expect(page.locator("#summary")).to_have_text("No model can be judged by week yet.")


def test_the_table_has_the_apis_rows_and_each_opens_its_model(tab, client):
    log_weeks(client)
    log_weeks(client, ODD_NAME, worsens=False)
    log_two_versions(client)
    client.log("parcels", actual=[1, 2], predicted=[1, 3], split="test")
    opened, worst = tab("/models?metric=mae"), client.models(metric="mae").models[0]
    expect(opened.locator("#summary")).to_have_text("2 of 4 models need attention.")
    eta, parcels = opened.locator(".troubled tbody tr").all()
    for text in ("degraded", f"Worse since {WORSE_SINCE}", "region = 'north'", "Rows just now"):
        expect(eta).to_contain_text(text)
    expect(eta).to_contain_text(f"▲ {worst['value'] / worst['usual'] - 1:.0%} {worst['value']:.3g}")
    expect(eta).to_contain_text(f"usually {worst['usual']:.3g}")
    early, late = (each.get_attribute("points").split() for each in eta.locator("polyline").all())
    assert (len(early), len(late), early[-1]) == (11, 8, late[0])
    assert float(late[1].split(",")[1]) < float(late[0].split(",")[1])  # Worse is drawn higher.
    expect(parcels).to_contain_text("Drift in km.")
    parcels.click()
    expect(opened.locator(".facts")).to_contain_text("1,680 pairs")
    opened.go_back()
    opened.get_by_role("link", name=ODD_NAME).click()
    expect(opened.locator("h1")).to_have_text(f"{ODD_NAME}@all")
    assert "metric=mae" in opened.url
    expect(tab("/models?metric=nope").get_by_role("alert")).to_contain_text("nope")


def test_dates_narrow_what_is_below_them_and_keep_the_filter(tab, client):
    log_weeks(client)
    opened = tab("/runs/eta@all?where=region = 'north'")
    main, first, last = opened.locator("main"), opened.locator("[name=first]"), opened.locator("[name=last]")
    expect(opened.locator("#dates")).to_be_in_viewport()
    expect(opened.locator("#state")).to_contain_text(f"degraded since {WORSE_SINCE}")

    def choose(start, end):
        first.fill(start)
        last.fill(end)
        opened.locator("#dates button").click()

    choose("2026-02-01", "2026-02-03")
    expect(main).to_contain_text("Showing 30 of 2,520 pairs")
    choose("2026-03-05", "2026-03-01")  # The wrong way round.
    expect(main).to_contain_text("Showing 50 of")
    expect(first).to_have_value("2026-03-01")
    expect(opened.locator("#state")).to_contain_text(f"degraded since {WORSE_SINCE}")
    opened.go_back()
    expect(last).to_have_value("2026-02-03")
    opened.get_by_role("link", name="Newest 7 days").click()
    expect(main).to_contain_text("Showing 70 of")
    opened.get_by_role("link", name="All dates").click()
    expect(main).to_contain_text("Showing 1,260 of")
    opened.locator("#cause").get_by_role("link", name="region = 'north'").click()
    expect(main).to_contain_text("Showing 490 of")
    settle(opened)
    click_point(opened, 1)
    expect(main).to_contain_text("Showing 140 of")
    expect(last).to_have_value("2026-01-18")
    choose("2030-01-01", "")
    expect(main).to_contain_text("No row matches")


def test_a_models_page_shows_drift_versions_a_shadow_and_pruning(tab, client):
    log_two_versions(client, dataset="parcels")
    log_two_versions(client, "shadow", dataset="parcels")
    client.log("elsewhere", actual=[1, 2], predicted=[1, 3], dataset="other")
    opened = tab("/runs/parcels@all")
    before, now = opened.locator("#drift tbody tr").all()
    expect(before).to_contain_text(re.compile(r"Before 2026-03-09\s+[34]\.\d"))
    expect(now).to_contain_text(re.compile(r"Now 2026-03-23\s+[34],\d{3}"))
    expect(opened.locator("#changes tbody")).to_have_text("2026-03-16model_version1 → 2")
    expect(opened.get_by_label("Another model")).to_have_text("shadow")
    opened.get_by_role("button", name="Compare on shared rows").click()
    expect(opened.locator(".verdict")).to_contain_text("make the same predictions")

    client.prune("parcels", "2026-03-16")
    expect(tab("/runs/parcels@all").locator("main")).to_contain_text("rest of this page lacks their rows")
    expect(opened.locator("#history")).not_to_contain_text("this history lacks")
    expect(tab("/runs/parcels@all?metric=median_ae").locator("#history")).to_contain_text(
        "this history lacks"
    )
    expect(tab("/models?metric=median_ae").locator("main")).to_contain_text("before 2026-03-16 were pruned")


def test_a_model_is_given_a_baseline_and_retired_and_both_are_undone(tab, client):
    log_weeks(client)
    opened = tab("/runs/eta@all")
    state, day = opened.locator("#state"), opened.get_by_label("First day")

    def press(*names):
        settle(opened)
        for name in names:
            opened.get_by_role("button", name=name, exact=True).click()

    expect(state).to_contain_text("RMSE for the week of 2026-05-04")
    press("New baseline")
    day.fill("2026-01-01")
    press("Cancel", "New baseline")
    expect(day).to_have_value(WORSE_SINCE)
    press("Save")
    expect(state).to_contain_text("within its usual scatter")
    expect(state).to_contain_text(f"judged from {WORSE_SINCE}")
    press("Change the baseline", "Clear the baseline")
    expect(state).to_contain_text("degraded since")
    press("Retire", "Retire it")
    expect(state).to_contain_text("is retired")
    assert client.models().models[0]["state"] == "retired"
    press("Bring back", "Bring it back")
    expect(state).to_contain_text("degraded since")


def test_silent_unreadable_and_mixed_models_say_so_and_still_have_a_page(lite):
    weekly(lite, until=30)
    lite.table("steps", {"actual": [1, 2], "predicted": [1, 3], "t": [1, 2]}, columns={"time": "t"})
    lite.table("mixed", {"actual": [1, 2], "predicted": [1, 3]})
    lite.table("mixed", {"actual": [4, 5], "predicted": [1, 3], "w": [1, 2]}, columns={"weight": "w"})
    for path in ("/models", "/runs/eta@all"):
        text = lite.http.get(path).text
        assert "has had no new rows since" in text
        assert ">30 days ago<" in text
    for path in ("/models", "/runs/steps@all"):
        text = lite.http.get(path).text
        assert "cannot be put into periods" in text
        assert "under Every" not in text
    text = lite.http.get("/runs/mixed@all").text
    assert "cannot be scored together" in text
    assert 'data-open="retire"' in text
    assert "A date cannot be read" in lite.http.get("/runs/eta@all/dates?first=soon").text


def log_waiting(client):
    """Two days of one order each. Only the first has its actual."""
    for order, day in enumerate(np.arange("2026-01-05", "2026-01-07", dtype="datetime64[D]")):
        labels = {"dataset": "d", "params": {"release": order}}
        client.log("eta", predicted=[30], id=[order], time=np.array([day]), **labels)
    client.actuals("d", id=[0], actual=[28])


def test_dates_whose_actuals_are_pending_are_not_said_to_be_empty(tab, client):
    log_waiting(client)
    main = tab("/runs/eta@all?where=time >= '2026-01-06'").locator("main")
    expect(main).to_contain_text("The actuals are still pending where")
    expect(main).not_to_contain_text("No row matches")


def test_actuals_are_uploaded_and_listed_from_a_models_page(tab, client):
    log_waiting(client)
    opened = tab("/runs/eta@all")
    opened.get_by_role("button", name="Upload actuals").click()
    dialog = opened.get_by_role("dialog")
    file = {"name": "late.csv", "mimeType": "text/csv", "buffer": b"id;actual\r\n1;31,5\r\n"}
    dialog.locator("[type=file]").set_input_files(file)
    expect(dialog).to_contain_text("1 added")
    dialog.get_by_role("button", name="Save the actuals").click()
    expect(opened.locator(".facts")).to_contain_text("2 pairs")
    assert client.run("eta@all")["metrics"]["mae"] == 1.75
    opened.get_by_role("link", name="Posts of actuals").click()
    expect(opened.locator("main tbody tr")).to_have_count(2)


def test_a_models_pages_say_what_a_baseline_and_a_comparison_leave_out(tab, client):
    log_two_versions(client, dataset="d")
    log_two_versions(client, "shadow", dataset="d")
    opened = tab("/runs/parcels@all")
    expect(opened.locator("#drift thead")).to_contain_text("Distinct")
    expect(opened.locator("dialog#baseline")).to_contain_text("ends any alarm about a drifted input")
    opened.get_by_role("button", name="Compare on shared rows").click()
    expect(opened.locator("main")).to_contain_text("A param that varies among a side's runs")


def test_a_watch_and_pending_rows_are_described_in_whole_sentences(tab, client):
    log_waiting(client)
    client.watch("eta", name="eta", every="week", drift=True)
    expect(tab("/watches").locator("main")).to_contain_text("usual. It fires for each column that drifts. It")
    printed = str(client.metrics("eta@all", where="time >= '2026-01-06'"))
    assert printed.splitlines()[0] == "0 pairs, 1 pending."
