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
