"""The list of posts of actuals, read from its HTML."""

from evalbook.services.admin import access
from evalbook.services.caller import Caller


def test_each_dataset_has_one_post_to_undo_and_a_reader_has_none(lite):
    browser = lite.app.test_client()
    assert "No actuals have been posted" in browser.get("/actuals").text
    posts = [
        browser.post("/api/v1/actuals", json={"dataset": dataset, "pairs": {"id": [id], "actual": [1]}}).json
        for id, dataset in enumerate(["<b>", "<b>", "other"])
    ]
    page = browser.get("/actuals").text
    assert [f'data-route="/api/v1/actuals/{post["id"]}' in page for post in posts] == [False, True, True]
    assert "<b>" not in page
    token = access.create_token(Caller(lite.database), "reader", "read", None).secret
    page = browser.get("/actuals?dataset=other", headers={"Authorization": f"Bearer {token}"}).text
    assert (page.count(">CSV<"), "Undo" in page) == (1, False)
