import re

from playwright.sync_api import expect

PAIRS = {"actual": [4, 8, 9], "predicted": [5, 6, 9]}


def open_dialog(page, server, run, button):
    page.goto(f"{server.url}/runs/{run.id}")
    page.locator("#acting").get_by_role("button", name=button).click()
    return page.get_by_role("dialog")


def test_editing_changes_only_what_was_typed(page, server, client):
    params = {"depth": 3, "code": "007", "layers": ['a"b', 2]}
    run = client.log("a", **PAIRS, params=params, tags={"old": "x"}, unit="m")
    dialog = open_dialog(page, server, run, "Edit labels")
    expect(dialog.get_by_label("Value of layers")).to_have_value('["a\\"b", 2]')
    client.edit(run, unit="km")
    dialog.get_by_label("Name").fill("b")
    dialog.get_by_label("Value of depth").fill(str(2**53 + 1))
    dialog.get_by_label("Key of a tag").first.fill("")
    dialog.get_by_label("Key of a tag").last.fill("team")
    dialog.get_by_label("Value of a tag").first.fill("search")
    dialog.get_by_role("button", name="Save").click()
    expect(page.locator("h1")).to_have_text("b@1")
    edited = client.run("b")
    assert (edited["params"], edited["tags"]) == (params | {"depth": 2**53 + 1}, {"team": "search"})
    assert edited["unit"] == "km"


def test_a_pinned_run_is_deleted_only_once_unpinned_and_confirmed(page, server, client):
    client.set_alias("champion", client.log("old", **PAIRS))
    run = client.log("a", **PAIRS)
    dialog = open_dialog(page, server, run, "Pin an alias")
    page.wait_for_load_state("networkidle")
    dialog.get_by_label("Alias", exact=True).fill("champion")
    expect(dialog).to_contain_text("@champion now pins old@1")
    page.keyboard.press("Enter")
    expect(dialog).to_contain_text("@champion pins this run")
    open_dialog(page, server, run, "Delete").get_by_role("button", name="Delete for good").click()
    expect(dialog.get_by_role("alert")).to_contain_text("@champion")
    open_dialog(page, server, run, "Pin an alias").get_by_role("button", name="Unpin").click()
    expect(dialog).to_contain_text("is unpinned")
    open_dialog(page, server, run, "Delete")
    page.keyboard.press("Enter")
    expect(dialog).to_be_hidden()
    assert len(client.runs()) == 2
    open_dialog(page, server, run, "Delete").get_by_role("button", name="Delete for good").click()
    expect(page.locator("h1")).to_contain_text("Runs")
    assert [each.name for each in client.runs()] == ["old"]


def test_actuals_are_counted_before_they_are_saved(page, server, client):
    run = client.log("eta", predicted=[30, 12, 45], id=[1, 2, 3], dataset="deliveries")
    dialog = open_dialog(page, server, run, "Upload actuals")
    file = {"name": "late.csv", "mimeType": "text/csv", "buffer": b"id,actual\n1,28\n2,15\n"}
    dialog.locator("[type=file]").set_input_files(file)
    expect(dialog).to_contain_text("2 added")
    assert client.run("eta")["pending"] == 3
    dialog.get_by_role("button", name="Save the actuals").click()
    expect(page.locator(".facts")).to_contain_text("1 pending")


def test_a_metric_is_previewed_as_it_is_typed(page, server, client):
    dialog = open_dialog(page, server, client.log("a", **PAIRS), "Define a metric")
    dialog.get_by_label("Formula").fill("mean(abs_eror)")
    expect(dialog.get_by_role("status")).to_contain_text("abs_eror")
    dialog.get_by_label("Formula").fill("abs_error")
    expect(dialog.get_by_role("alert")).to_contain_text("within mean")
    for factor in (2, 7):
        dialog.get_by_label("Formula").fill(f"mean({factor} * abs_error)")
        expect(dialog.get_by_role("status")).to_contain_text(f"On this run it is {factor}")
    assert "cost" not in client.run("a").metrics
    dialog.get_by_label("Name").fill("cost")
    dialog.get_by_role("button", name="Define").click()
    expect(dialog).to_be_hidden()
    assert client.run("a").metrics["cost"] == 7


def test_a_deleted_run_loses_its_tick(page, server, client):
    kept, gone = client.log("kept", **PAIRS), client.log("gone", **PAIRS)
    page.goto(f"{server.url}/runs?project={client.project}")
    for run in (kept, gone):
        page.locator(f"[name=run][value='{run.id}']").check()
    open_dialog(page, server, gone, "Delete").get_by_role("button", name="Delete for good").click()
    expect(page.locator("[data-ticks] span").first).to_have_text("1 ticked")


def test_cancel_and_escape_discard_edits(page, server, client):
    dialog = open_dialog(page, server, client.log("a", **PAIRS), "Edit labels")
    for discard in (dialog.get_by_role("button", name="Cancel").click, lambda: page.keyboard.press("Escape")):
        dialog.get_by_label("Name").fill("b")
        dialog.get_by_label("Key of a tag").fill("team")
        discard()
        page.get_by_role("button", name="Edit labels").click()
    dialog.get_by_label("Unit").fill("km")
    dialog.get_by_role("button", name="Save").click()
    expect(dialog).to_be_hidden()
    assert [(run.name, run["tags"], run["unit"]) for run in client.runs()] == [("a", {}, "km")]


def choose(dialog, text, name="late.csv"):
    dialog.locator("[type=file]").set_input_files(
        {"name": name, "mimeType": "text/csv", "buffer": text.encode()}
    )


def test_labels_are_kept_as_typed_or_the_dialog_says_why_not(page, server, client):
    typed = {
        "python": ("3.10", "3.10"),
        "commit": ("12e4567", "12e4567"),
        "short": ("12e45", "12e45"),
        "none": ("null", "null"),
        "rate": ("1e-3", 0.001),
        "whole": ("1.0", 1.0),
        "pi": ("3.14159265358979323846", "3.14159265358979323846"),
        "huge": (str(2**70), str(2**70)),
        "list": (f"[3.10, {2**63 + 1}, null]", ["3.10", 2**63 + 1, None]),
    }
    params = dict.fromkeys(typed, 0) | {"text": "7", "lines": "a\nb"}
    dialog = open_dialog(page, server, client.log("a", **PAIRS, params=params), "Edit labels")
    save, alert = dialog.get_by_role("button", name="Save"), dialog.get_by_role("alert")
    for key, (text, _) in typed.items():
        dialog.get_by_label(f"Value of {key}").fill(text)
    expect(dialog.get_by_role("status")).to_contain_text("“3.10” will be saved as text")
    dialog.get_by_label("Value of a tag").fill("search")
    save.click()
    expect(alert).to_contain_text("The tag “search” has no key")
    expect(alert).to_be_in_viewport(ratio=1)
    dialog.get_by_label("Key of a tag").first.fill("team ")
    dialog.locator("[data-key=text] input").first.fill("rate")
    save.click()
    expect(alert).to_contain_text("Two params have the key “rate”")
    dialog.locator("[data-key=text] input").first.fill("code")
    dialog.get_by_label("Name").fill(" ")
    save.click()
    expect(alert).to_have_text("The run needs a name.")
    dialog.get_by_label("Name").fill("a\tb")
    save.click()
    expect(alert).to_contain_text("Name: Must be printable")
    dialog.get_by_label("Name").fill("a ")
    save.click()
    expect(dialog).to_be_hidden()
    stored = client.run("a@1")
    kept = {key: value for key, (_, value) in typed.items()} | {"code": "7", "lines": "a\nb"}
    assert (stored["params"], stored["tags"]) == (kept, {"team": "search"})
    assert isinstance(stored["params"]["whole"], float)


def test_actuals_that_fail_say_which_field_helps_and_a_second_file_starts_afresh(page, server, client):
    run = client.log("eta", predicted=[30, 12], id=[1, 2], features={"van": ["x", "y"]}, dataset="d")
    dialog = open_dialog(page, server, run, "Upload actuals")
    save, alert = dialog.get_by_role("button", name="Save"), dialog.get_by_role("alert")
    save.click()
    expect(alert).to_have_text("Choose a file first.")
    choose(dialog, "id,actual\n1,28\n2,11\nTotal,39\n")
    expect(alert).to_contain_text("“Rows of totals”")
    expect(dialog.get_by_label("Rows of totals")).to_be_visible()
    choose(dialog, "van,actual\nx,28\n")
    expect(alert).to_contain_text("other columns of the runs with “Match on”")
    dialog.get_by_label("Match on").fill("van")
    page.keyboard.press("Tab")
    expect(dialog.get_by_role("status")).to_contain_text("1 added")
    choose(dialog, "id,actual\n8,28\n", "other.csv")
    expect(dialog.get_by_label("Match on")).to_have_value("")
    save.click()
    expect(alert).to_contain_text("No row of other.csv matches")
    assert client.posts()["posts"] == []
    dialog.get_by_label("Save even if nothing matches").check()
    save.click()
    expect(dialog).to_be_hidden()
    assert [post["unmatched"] for post in client.posts()["posts"]] == [1]


def test_a_click_on_save_counts_once_while_a_preview_arrives(page, server, client):
    run = client.log("eta", predicted=[30, 12], id=[1, 2], dataset="d")
    dialog = open_dialog(page, server, run, "Upload actuals")
    choose(dialog, "order,actual\n1,28\n")
    expect(dialog.get_by_role("alert")).to_contain_text("“Id columns”")
    dialog.get_by_label("Id columns").fill("order")
    saves = []
    page.route(re.compile(r"/api/v1/actuals(?!.*dry_run)"), lambda route: saves.append(route))
    dialog.get_by_role("button", name="Save").hover(position={"x": 20, "y": 30})
    with page.expect_request_finished():
        page.mouse.down()
    page.evaluate("new Promise((done) => setTimeout(done, 100))")
    with page.expect_request(lambda request: "dry_run" not in request.url):
        page.mouse.up()
    dialog.get_by_role("button", name="Save").click()
    dialog.get_by_role("button", name="Cancel").click()
    expect(dialog).to_be_visible()
    (only,) = saves
    only.continue_()
    expect(page.locator(".facts")).to_contain_text("1 pending")


def test_only_the_latest_post_is_undone(page, server, client):
    run = client.log("eta", predicted=[30, 12, 45], id=[1, 2, 3], dataset="d")
    for id in (1, 2):
        client.actuals("d", id=[id], actual=[28])
    page.goto(run.url)
    page.get_by_role("link", name="Posts of actuals").click()
    expect(page.locator("tbody tr")).to_have_count(2)
    client.actuals("d", id=[3], actual=[28])
    page.get_by_role("button", name="Undo", exact=True).click()
    page.get_by_role("button", name="Undo the post").click()
    expect(page.get_by_role("alert")).to_have_text(
        "Only the latest post to 'd' can be undone. Reload the page to see the later ones."
    )
    page.reload()
    page.get_by_role("button", name="Undo", exact=True).click()
    page.get_by_role("button", name="Undo the post").click()
    expect(page.locator("tbody tr")).to_have_count(2)
    assert client.run("eta")["pending"] == 1
    page.goto(f"{page.url}&limit=1")
    page.get_by_role("link", name="Earlier posts").click()
    expect(page.get_by_role("link", name="Latest posts")).to_be_visible()
    expect(page.locator("tbody button")).to_have_count(0)


def test_an_own_metric_is_deleted_unless_another_uses_it(page, server, client):
    client.define_metric("cost", "mean(abs_error)")
    client.define_metric("twice", "2 * cost")
    open_dialog(page, server, client.log("a", **PAIRS), "Own metrics")
    page.get_by_role("button", name="Delete cost").click()
    page.get_by_role("button", name="Delete the metric").click()
    expect(page.get_by_role("alert")).to_contain_text("'cost' is used by 'twice'")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Delete twice").click()
    expect(page.get_by_role("alert")).to_be_hidden()
    page.get_by_role("button", name="Delete the metric").click()
    expect(page.locator(".own-metric strong")).to_have_text(["cost"])
