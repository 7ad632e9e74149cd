"""The table of models, and a model's page."""

import numpy as np
from playwright.sync_api import expect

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
