"""Making, changing and deleting watches on their page."""

import re

import pytest
from playwright.sync_api import expect

from evalbook.protocol import parameters
from evalbook.store import watches

PAIRS = {
    "actual": [4, 8],
    "predicted": [5, 6],
    "region": ["n", "s"],
    "a, b": [1, 2],
    "day": ["2026-01-05"] * 2,
}


@pytest.fixture
def site(monkeypatch, request):
    monkeypatch.setenv("EVALBOOK_WEBHOOK_HOSTS", "127.0.0.1")
    api = request.getfixturevalue("lite")
    api.table("eta", PAIRS)
    api.app.extensions["job_runner"].stop()  # No alert is sent.
    return api


def save(api, watch="w", is_new=True, **changed):
    body = {"watch": watch, "is_new": is_new, "changed": changed}
    return api.http.post("/watches", json=body).json


def stored(api):
    with api.database.session() as session:
        watch = watches.find(session, "default", "w")
        return vars(watch.rule) | {"webhook": watch.webhook, "secret": watch.secret}


def test_the_form_has_every_setting(site):
    fields = re.findall(r'name="(\w+)"', site.http.get("/watches").text)
    assert {*parameters.names(parameters.WATCH)} <= {*fields}


def test_a_change_keeps_the_webhook_and_all_else(site):
    settings = {"name": ["eta", "b"], "split": "", "every": "day", "zone": "Asia/Tokyo", "by": "region"}
    settings |= {
        "sum_by": ["a, b", "region"],
        "where": "actual > 0\nand predicted > 0",
        "min": 0,
        "drift": True,
    }
    settings |= {"min_worsening": 0.07, "stale_after": "36h", "format": "text"}
    site.call("PUT", "/watches/w", settings | {"webhook": "http://127.0.0.1/hidden"})
    before, page = stored(site), site.http.get("/watches").text
    assert "/hidden" not in page
    assert before["secret"] not in page
    assert '"min_worsening": "7"' in page
    assert save(site, is_new=False, max="9") == {"secret": None}
    assert stored(site) == before | {"max": 9}
    save(site, is_new=False, webhook="", split="", dataset="(none)", drift="", min_worsening="12.5%")
    changed = {"webhook": None, "split": None, "dataset": "", "drift": False, "min_worsening": 0.125}
    assert stored(site) == before | {"max": 9} | changed


def test_each_mistake_is_told_at_its_field_in_the_pages_words(site):
    weekly = {"every": "week"}
    for field, changed in [
        ("watch", {"watch": ""}),
        ("watch", {"watch": "x" * 5000}),
        ("name", {"name": "x" * 5000}),
        ("metric", {"metric": "gone"}),
        ("where", {"where": "region =="}),
        ("where", {"where": "regoin = 'n'", **weekly}),
        ("zone", {"zone": "Mars"}),
        ("by", {"by": "region"}),
        ("by", {"by": "regoin", **weekly}),
        ("average_by", {"average_by": "regoin", **weekly}),
        ("sum_by", {"sum_by": "actual", **weekly}),
        ("min_worsening", {"min_worsening": "ten"}),
        ("min_worsening", {"min_worsening": "-1"}),
        ("max", {"max": "1,5"}),
        ("min", {"min": "2", "max": "1"}),
        ("stale_after", {"stale_after": "2d"}),
        ("stale_after", {"stale_after": "soon", **weekly}),
        ("webhook", {"webhook": "nowhere"}),
        ("webhook", {"webhook": "https://hooks.example.com/unlisted"}),
    ]:
        answer = save(site, **changed)
        assert list(answer.get("faults", ())) == [field], answer
        assert not re.search(r"`\w+`", answer["faults"][field])
    assert site.get("/watches")["watches"] == []
    assert "deleted" in save(site, is_new=False)["detail"]
    save(site, max="1")
    assert list(save(site, max="2")["faults"]) == ["watch"]
    assert stored(site)["max"] == 1


def test_a_watch_is_made_changed_and_deleted(page, server, client):
    client.log("<b>eta", actual=[4, 8], predicted=[5, 6])
    page.goto(f"{server.url}/watches?project={client.project}&name=<b>eta&metric=mae")
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_label("Models")).to_have_value("<b>eta")
    dialog.get_by_label("Degraded by").fill("ten")
    dialog.get_by_role("button", name="Save").click()
    expect(dialog.get_by_label("Degraded by")).to_have_accessible_description(re.compile("percentage"))
    expect(dialog.get_by_label("Degraded by")).to_be_focused()
    dialog.get_by_label("Degraded by").fill("10")
    dialog.get_by_role("button", name="Save").click()
    expect(dialog).to_contain_text("whsec_")
    dialog.get_by_role("button", name="Done").click()
    expect(page.locator("main")).to_contain_text("MAE of <b>eta by week")
    expect(dialog).to_have_count(0)

    page.get_by_role("button", name="Change").click()
    dialog.get_by_label("Below").fill("1")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="New watch").click()
    expect(dialog.get_by_label("Models")).to_have_value("")
    dialog.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Change").click()
    client.watch("<b>eta", name="<b>eta", metric="mae", every="day", min_worsening=0.1)
    dialog.get_by_label("Above").fill("99")
    dialog.get_by_role("button", name="Save").click()
    expect(page.locator("main")).to_contain_text("above 99")
    watch = client.watch("<b>eta")
    assert [watch[name] for name in ("min", "every", "min_worsening")] == [None, "day", 0.1]

    page.get_by_role("button", name="Delete").click()
    dialog.get_by_role("button", name="Delete").click()
    expect(page.locator("main")).to_contain_text("Be told when")
