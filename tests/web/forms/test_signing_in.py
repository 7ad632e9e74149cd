"""Behind a proxy that ends TLS."""

from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from evalbook.client import Client
from tests.support.server import Server, evalbook
from tests.support.tls_proxy import tls_proxy


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    tokens = {
        role: evalbook("token", "create", role, "--role", role, "--database", folder / "db").stdout.strip()
        for role in ("read", "write")
    }
    with Server(folder / "db", workers=1) as server, tls_proxy(server.port, folder) as url:
        client = Client(server.url, tokens["write"], project="default", strict=True)
        client.log("my model 5%?", actual=[1, 2], predicted=[2, 3])
        yield SimpleNamespace(url=url, client=client, run=f"{url}/runs/my%20model%205%25%3F", **tokens)


def sign_in(page, url, token):
    page.goto(url)
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def test_a_deep_link_survives_and_a_writer_can_act(page, site):
    sign_in(page, site.run + "?where=actual%20%3E%201", site.write)
    assert page.url == site.run + "?where=actual%20%3E%201"
    assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
    page.get_by_role("button", name="Edit labels").click()
    page.get_by_label("Note").fill("Seen")
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.locator(".note")).to_have_text("Seen")


def test_readers_are_offered_no_changes(page, site):
    sign_in(page, site.run, site.read)
    expect(page.locator("h1")).to_contain_text("my model")
    expect(page.locator("#acting, dialog, a[href*='/upload']")).to_have_count(0)
    page.goto(site.run + "@all")
    expect(page.locator("#state")).to_be_visible()
    expect(page.locator("[data-open], dialog, main a[href*='/watches']")).to_have_count(0)
    assert page.goto(site.url + "/upload").status == 403
    site.client.watch("silent", max=99)
    page.goto(site.url + "/watches?name=eta")
    expect(page.locator("h2").first).to_have_text("silent")
    expect(page.locator("main button, dialog")).to_have_count(0)


def test_previews_and_signing_out_refuse_other_sites(page, site):
    sign_in(page, site.url, site.write)
    for path in ("/upload/sheets", "/runs/any/formula", "/sign-out"):
        assert page.request.post(site.url + path, headers={"Sec-Fetch-Site": "cross-site"}).status == 403
    assert page.request.get(site.url + "/api/v1/runs").ok


def test_the_example_in_the_docs_logs_a_run_when_signed_in(page, site):
    sign_in(page, site.url, site.write)
    page.goto(site.url + "/docs#/runs/log_run")
    page.get_by_role("button", name="Try it out").click()
    with page.expect_response("**/api/v1/runs*") as reply:
        page.get_by_role("button", name="Execute").click()
    assert reply.value.status == 201, reply.value.text()
    assert site.client.run("ridge")["n"] == 3


def test_signing_out_from_an_old_tab_ends_every_session_of_the_browser(page, site):
    sign_in(page, site.url, site.write)
    first = page.context.cookies()
    sign_in(page.context.new_page(), site.url + "/sign-in", site.write)
    second = page.context.cookies()
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("h1")).to_have_text("Sign in")
    for cookies in (first, second):
        page.context.add_cookies(cookies)
        assert page.request.get(site.url + "/api/v1/runs").status == 401


def test_a_failed_sign_out_and_an_ended_session_are_told(page, site):
    sign_in(page, site.url + "/upload", site.write)
    page.context.set_offline(True)
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("alert")).to_contain_text("You are still signed in")
    page.context.set_offline(False)
    page.context.clear_cookies()
    page.set_input_files("#file", {"name": "a.csv", "mimeType": "text/csv", "buffer": b"y,pred\n1,2\n"})
    expect(page.locator("#problem")).to_contain_text("You are signed out")
