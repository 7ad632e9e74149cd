import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.browser import settle
from tests.support.production import WORSE_SINCE, log_weeks
from tests.support.server import Server, evalbook, wait_until

PAGES = ["/", "/runs?project=demo", "/leaderboard?project=demo", "/history?project=demo", "/upload"]
PAGES += ["/models?project=demo", "/runs/eta@all?project=demo"]
PAGES += ["/watches?project=demo", "/history?project=demo&every=month"]
PAGES += [
    f"/runs/{name}?project=demo"
    for name in ("houses", "boosted-trees", "quantile-forecaster", "temperatures")
]
PAGES += [
    f"/compare?project=demo&a={a}&b={b}"
    for a, b in (("line-a", "line-b"), ("@champion", "boosted-trees"), ("houses", "linear"))
]


@pytest.fixture
def page(chromium):
    """Fails the test on any console error, dialog, or request to another host."""
    context, faults = chromium.new_context(), []
    opened = context.new_page()
    opened.on("console", lambda message: message.type == "error" and faults.append(message.text))
    opened.on("pageerror", faults.append)
    opened.on("dialog", faults.append)
    opened.on(
        "request",
        lambda request: (
            re.match(r"http://127\.0\.0\.1:|data:|blob:", request.url) or faults.append(request.url)
        ),
    )
    yield opened
    context.close()
    assert faults == []


def upload(page, url, name, content, **roles):
    page.goto(url)
    page.set_input_files("#file", {"name": f"{name}.csv", "mimeType": "text/csv", "buffer": content.encode()})
    for role, column in roles.items():
        expect(page.get_by_role("alert")).to_contain_text(role)
        page.select_option(f"select[name={role}]", column)
    page.get_by_role("button", name="Save the run").click()
    expect(page.locator("h1")).to_contain_text(f"{name}@")
    settle(page)


def test_upload_run_compare_leaderboard_and_history(page, server, client):
    page.goto(f"{server.url}/runs?project=unheard-of")  # A random name could pass for a typo of another.
    expect(page.get_by_text("Log your first run")).to_be_visible()
    address = f"{server.url}/upload?project={client.project}"
    upload(page, address, "line", "x;y_true;y_pred\n2;4;5\n3;8;7,0\n4;9;9\n")
    expect(page.locator(".tiles")).to_contain_text("the errors cancel")
    upload(page, address, "line", "x,actual,pred_a,pred_b\n2,4,0,5\n3,8,0,6\n4,9,0,7\n", predicted="pred_b")
    upload(page, address, "other", "actual,predicted\n4,4\n8,8\n9,8\n")
    page.get_by_role("link", name="Runs", exact=True).click()
    page.get_by_role("searchbox").fill("nmae = 'line'")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Did you mean 'name'")
    page.get_by_role("searchbox").fill("name = 'line'")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="MAE", exact=True).click()
    expect(page.locator("tbody th").first).to_contain_text("line@1")
    for version in (1, 2):
        page.get_by_label(f"Compare line version {version}").check()
    page.get_by_role("button", name="Compare", exact=True).click()
    expect(page.locator(".sentence")).to_contain_text("line@1 has the lower MAE (0.667 against 1.67)")
    settle(page)
    page.get_by_label("Metric", exact=True).select_option("max_ae")
    expect(page.locator(".sentence")).to_contain_text("max AE")
    page.get_by_role("link", name="Leaderboard").click()
    expect(page.locator("tbody tr").nth(1)).to_contain_text("tied")
    page.get_by_role("link", name="History").click()
    settle(page)
    expect(page.locator("[data-chart] canvas")).to_have_count(1)


@pytest.mark.parametrize("width", [1280, 375])
def test_every_page_draws_fits_and_links_to_a_working_api_call(page, server, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme="dark" if width < 500 else "light")
    for path in PAGES:
        assert "unsafe" not in page.goto(server.url + path).headers["content-security-policy"]
        settle(page)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        links = [each.get_attribute("href") for each in page.locator("a.api").all()]
        assert {page.request.get(server.url + link).status for link in links} == {
            409 if "a=houses" in path else 200
        }, path


def test_the_api_docs_load_from_local_assets(page, server):
    page.goto(server.url + "/docs")
    expect(page.get_by_text("Compare two runs")).to_be_visible()


def test_users_text_stays_text_in_pages_and_tooltips(page, server, client):
    nasty = "<img src=x onerror=alert(1)>'\"{{7*7}}"
    values = np.arange(60.0)
    features = {nasty: [nasty, "b"] * 30}
    a, b = (
        client.log(
            nasty,
            actual=values,
            predicted=values + error,
            features=features,
            unit=nasty,
            note=nasty,
            tags={nasty: nasty},
            params={nasty: error.sum()},
        )
        for error in (np.sin(values), np.tile([9, 0], 30) + np.cos(values))
    )
    for path in ("/runs?", "/leaderboard?", "/history?", f"/runs/{a.id}?", f"/compare?a={a.id}&b={b.id}&"):
        page.goto(f"{server.url}{path}project={client.project}")
        settle(page)
        expect(page.locator("main")).to_contain_text(nasty)
        expect(page.locator("main img")).to_have_count(0)
    page.select_option("#pick-over", nasty)
    page.wait_for_url(re.compile("over="))
    settle(page)
    page.locator("[data-chart]").hover(position={"x": 150, "y": 120})
    expect(page.locator("[data-chart]")).to_contain_text(f"{nasty}: {nasty}")
    expect(page.locator("main img")).to_have_count(0)


def test_runs_that_cannot_be_compared_offer_their_shared_rows(page, server, client):
    client.log("a", actual=[1, 2, 3], predicted=[1.0004, 2.0004, 3.0005], id=[1, 2, 3])
    client.log("b", actual=[2, 3, 4], predicted=[2.0006, 3.0007, 4], id=[2, 3, 4])
    page.goto(f"{server.url}/compare?a=a&b=b&project={client.project}")
    page.get_by_role("link", name="Compare the rows they share").click()
    expect(page.locator("main")).to_contain_text("2 pairs, matched by id")
    expect(page.locator("tr", has_text="MSE").nth(1)).to_contain_text(re.compile(r"2.05e-7\s+4.25e-7"))


def test_signing_in_and_uploading_under_a_prefix(page, tmp_path):
    token = evalbook("token", "create", "me", "--role", "write", "--database", tmp_path / "db").stdout.strip()
    with Server(tmp_path / "db", "--prefix", "/tools/eb", workers=1) as server:
        page.goto(f"{server.url}/tools/eb/upload")
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        page.wait_for_url("**/tools/eb/upload")
        upload(page, page.url, "a", "actual,predicted\n1,2\n")
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("h1")).to_have_text("Sign in")


def test_pages_say_what_they_rest_on_and_keep_a_split_in_their_links(page, server, client):
    for name, error in (("net", 1), ("net", 3), ("line", 2)):
        for dataset, start in (("houses-test", 0), ("houses-train", 50)):
            actual = np.arange(40.0) + start
            client.log(name, actual=actual, predicted=actual + error * np.sin(actual), dataset=dataset)
    client.set_alias("champion", "net@1")
    main, project = page.locator("main"), f"project={client.project}"
    assert page.request.get(f"{server.url}/compare?a=net&b=line&{project}").status == 409
    page.goto(f"{server.url}/leaderboard?{project}&group_by=name")
    expect(page.locator("tbody th").nth(1)).to_contain_text("net 2 runs")
    expect(main).to_contain_text("split: train")
    page.goto(f"{server.url}/leaderboard?{project}&split=test")
    expect(main).not_to_contain_text("split: train")
    expect(page.locator(".pinned")).to_contain_text("@champion net@1")
    page.get_by_role("link", name="@1 was better").click()
    expect(page.locator(".facts")).to_contain_text("dataset: houses-test")
    page.locator("h1 a").first.click()
    expect(page.locator(".facts")).to_contain_text("split: test")
    page.get_by_role("navigation").get_by_role("link", name="History").click()
    settle(page)
    expect(page.locator("[data-chart] canvas")).to_have_count(1)
    expect(page.locator("tbody tr")).to_contain_text(["regression", "not tested"])
    page.get_by_title("Show every split").click()
    expect(page.locator("[data-chart] canvas")).to_have_count(3)


def test_pages_count_pending_rows_and_name_the_revision(page, server, client):
    for name in ("eta", "rival"):
        client.log(name, predicted=[30, 12, 45], id=[1, 2, 3], dataset="deliveries")
    main, project = page.locator("main"), f"project={client.project}"
    page.goto(f"{server.url}/runs/eta?{project}")
    expect(main).to_contain_text("This run waits for its actuals")
    page.goto(f"{server.url}/runs?{project}")
    expect(main).to_contain_text("3 pending")
    client.actuals("deliveries", id=[1, 2], actual=[28, 15])
    for path in ("/runs?", "/leaderboard?", "/compare?a=eta&b=rival&", "/runs/eta?"):
        page.goto(server.url + path + project)
        settle(page)
        expect(main).to_contain_text(re.compile(r"1 pending\s+revision 2"))
    client.actuals("deliveries", id=[1], actual=[20], correct=True)
    page.reload()
    expect(page.locator(".figure").first).to_contain_text("6.5")
    page.get_by_role("link", name="As it was in revision 2").click()
    expect(page.locator(".figure").first).to_contain_text("2.5")
    expect(page.locator("[data-chart]")).to_have_count(0)


@pytest.mark.parametrize("width", [1280, 375])
def test_a_firing_watch_leads_to_a_history_that_says_since_when_and_where(page, server, client, width):
    page.set_viewport_size({"width": width, "height": 800})
    log_weeks(client)
    log_weeks(client, "young", weeks=2)
    client.watch("eta-drift", name="eta", every="week")
    wait_until(lambda: client.alerts().alerts)
    main = page.locator("main")
    page.goto(f"{server.url}/watches?project={client.project}")
    expect(page.locator("#alerts tbody")).to_contain_text("firing")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    main.get_by_role("link", name="History").click()
    settle(page)
    expect(page.locator(".degraded")).to_contain_text(f"eta is degraded since {WORSE_SINCE}")
    expect(page.locator(".degraded")).to_contain_text("Where region = 'north'")
    expect(main).to_contain_text("The shaded stretch is degraded.")
    page.get_by_label("Add a name").fill("young")
    page.get_by_label("Slice by a column").fill("region")
    page.get_by_label("Time zone").fill("Europe/Berlin")
    page.keyboard.press("Enter")
    expect(page.locator("[data-drawn] canvas")).to_have_count(5)
    expect(main).to_contain_text("The trend is not tested")
    expect(page.locator(".degraded")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.request.get(server.url + page.locator("a.api").get_attribute("href")).ok
    page.get_by_label("Time zone").fill("Berlin")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Not a time zone")


def test_predictions_are_uploaded_before_their_actuals(page, server, client):
    page.goto(f"{server.url}/upload?project={client.project}")
    page.set_input_files(
        "#file", {"name": "eta.csv", "mimeType": "text/csv", "buffer": b"id,predicted\n1,30\n"}
    )
    expect(page.get_by_role("alert")).to_contain_text("actual")
    page.get_by_label("Actuals come").select_option("dataset")
    expect(page.get_by_role("alert")).to_be_hidden()
    page.fill("input[name=dataset]", "deliveries")
    page.get_by_role("button", name="Save the run").click()
    expect(page.locator(".facts")).to_contain_text("1 pending")


def test_a_learning_curve_is_drawn_over_its_steps(page, server, client):
    for step in (20, 10):
        client.log("net", actual=[1, 2], predicted=[step, 0], step=step)
    page.goto(f"{server.url}/history?project={client.project}")
    page.get_by_label("Order").select_option("step")
    expect(page.locator("tbody tr")).to_contain_text([re.compile(r"@1\s+20"), re.compile(r"@2\s+10")])
    settle(page)
