"""A name means the version before, even if the latest is deleted while a question about it is answered."""

import pytest

from evalbook.services import references, stored_columns
from tests.support.api import Api

READS = [
    *(f"/runs/b/{part}" for part in ("metrics", "explain", "pairs", "columns", "plots/scatter")),
    "/runs/b/pairs?format=csv",
    "/compare?a=a&b=b",
    "/compare/pairs?a=a&b=b",
    "/leaderboard",
]


@pytest.fixture
def doomed(lite, monkeypatch):
    """The id of b@2, which is deleted when it has been found and its pairs are about to be read."""
    lite.log("a", predicted=[1, 1, 1])
    lite.log("b")
    run, layout_of, deleted = lite.log("b", predicted=[0, 0, 0]), stored_columns._layout_of, []

    def delete_first(database, found):
        if found.id == run["id"] and not deleted:
            deleted.append(run)
            Api(lite.app).call("DELETE", f"/runs/{run['id']}")
        return layout_of(database, found)

    monkeypatch.setattr(stored_columns, "_layout_of", delete_first)
    yield run["id"]
    assert deleted


@pytest.mark.usefixtures("doomed")
@pytest.mark.parametrize("path", READS)
def test_a_read_by_name_gives_the_version_before(lite, path):
    during = lite.http.get(f"/api/v1{path}")
    assert (during.status_code, during.text) == (200, lite.http.get(f"/api/v1{path}").text)


def test_a_page_shows_the_version_before(lite, doomed):
    page = lite.http.get("/compare?a=a&b=b")
    assert (page.status_code, doomed in page.text, lite.get("/runs/b")["id"] in page.text) == (
        200,
        False,
        True,
    )


def test_a_page_that_goes_on_by_id_shows_the_version_before(lite, monkeypatch):
    kept, doomed, resolve = lite.log("b"), [lite.log("b")["id"]], references.resolve

    def delete_first(caller, reference, *rest):
        if reference in doomed:
            Api(lite.app).call("DELETE", f"/runs/{doomed.pop()}")
        return resolve(caller, reference, *rest)

    monkeypatch.setattr(references, "resolve", delete_first)
    page = lite.http.get("/runs/b")
    assert (doomed, page.status_code, kept["id"] in page.text) == ([], 200, True)


@pytest.mark.usefixtures("doomed")
def test_a_gate_judges_the_version_before(lite):
    body = {"candidate": "b", "baseline": "a", "rules": [{"metric": "mae", "max_worsening": 0}]}
    assert lite.call("POST", "/gate", body)["candidate"]["version"] == 1


def test_a_read_by_id_finds_nothing(lite, doomed):
    assert lite.get(f"/runs/{doomed}/metrics", expect=404)["code"] == "run_not_found"
