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
