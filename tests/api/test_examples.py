"""The examples in /docs run as they are."""

from evalbook.services.admin import access
from evalbook.services.caller import Caller


def test_every_route_with_a_body_has_an_example_that_runs(lite):
    document = lite.http.get("/openapi.json").json
    secret = access.create_token(Caller(lite.database), "root", "admin").secret
    lite.headers = {"Authorization": f"Bearer {secret}"}
    opened = lite.call("POST", "/runs", {"name": "long", "status": "open"})
    operations = [
        (path.removeprefix("/api/v1"), method.upper(), operation)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
        if "requestBody" in operation
    ]
    replies = {}
    for path, method, operation in operations:  # From top to bottom, as a reader would try them.
        media_type, content = next(iter(operation["requestBody"]["content"].items()))
        assert media_type == "application/json"  # The one that is shown first.
        (body,) = document["components"]["schemas"][content["schema"]["$ref"].rpartition("/")[2]]["examples"]
        given = {each["name"]: each["example"] for each in operation["parameters"] if "example" in each}
        if "batches" in operation["tags"]:
            given["run"] = opened["id"]
        replies[operation["operationId"]] = lite.call(method, path.format(**given), body)
    assert replies["set_watch"]["name"] == "ridge"
    assert replies["run_gate"]["outcome"] == "pass"
    assert replies["finish_run"]["n"] == 3
