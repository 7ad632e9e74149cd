"""Users' names in pages and in the names of files."""

from tests.watches.conftest import Driven


def test_an_alert_sets_names_as_code(lite):
    api = Driven(lite)
    api.put(name="<b>", max=0.1)
    api.log("<b>")
    api.work()
    page = lite.app.test_client().get("/watches").text
    alert = page.rpartition('<td class="wrap">')[2].partition("</td>")[0]
    assert ("<code>" in alert, "`" in alert, "<b>" in page) == (True, False, False)


def test_a_report_is_named_after_its_runs(lite):
    a, b = lite.log('../a"; b')["id"], lite.log("ridge")["id"]
    for path, name in ((f"/runs/{b}?", "ridge%401"), (f"/compare?a={a}&b={b}&", "a-b%401-vs-ridge%401")):
        reply = lite.app.test_client().get(f"{path}format=html")
        assert reply.headers["Content-Disposition"] == f"attachment; filename*=UTF-8''{name}.html"
