"""Who moved an alias, and when."""

from evalbook.services.admin import access
from evalbook.services.caller import Caller
from tests.support.api import Api


def test_moves_name_who_and_when_and_outlive_the_alias_and_its_runs(api):
    first, second = api.log("ridge"), api.log("ridge")
    api.call("PUT", "/aliases/eu/champion", {"run": "ridge@1"})
    ci = Api(api.app, access.create_token(Caller(api.database), "ci", "write").secret)
    for _ in range(2):  # A retry is no move.
        ci.call("PUT", "/aliases/eu/champion", {"run": "ridge"})
    ci.call("DELETE", "/aliases/eu/champion")
    ci.call("DELETE", "/runs/ridge@1")
    moves = ci.get("/aliases/@eu/champion/moves")["moves"]
    assert [(move["run"], move["reference"], move["by"]) for move in moves] == [
        (None, None, "ci"),
        (second["id"], "ridge@2", "ci"),
        (first["id"], "ridge@1", None),
    ]
    assert moves[0]["at"] > moves[1]["at"] > moves[2]["at"] > second["created_at"]
    assert ci.get("/aliases/eu/champion/moves", project="other", expect=404)["code"] == "alias_not_found"


def test_an_alias_from_before_moves_were_kept_has_none(lite):
    lite.log("ridge")
    lite.call("PUT", "/aliases/champion", {"run": "ridge"})
    lite.sql("DELETE FROM alias_moves")
    assert lite.get("/aliases/champion/moves") == {"moves": []}
