import re
from datetime import UTC, datetime

import pytest

from evalbook.server.app import create_app
from evalbook.services.admin import access
from evalbook.services.caller import Caller
from tests.support.api import Api

PUBLIC = {
    "health",
    "ready",
    "openapi",
    "docs",
    "docs_asset",
    "assets.asset",
    "sessions.sign_in",
    "sessions.sign_out",
    "sessions.start_session",
}


def with_token(api, role, project=None, name="test", **more):
    return Api(api.app, access.create_token(Caller(api.database), name, role, project, **more).secret)


def every_route(app):
    for rule in app.url_map.iter_rules():
        path = re.sub(r"<any.*>", "swagger-ui.css", rule.rule)
        for method in rule.methods:
            yield rule.endpoint, method, re.sub(r"<[^>]+>", "1", path)


@pytest.mark.parametrize(
    "how",
    [
        {"environ_base": {"REMOTE_ADDR": "192.0.2.1"}},
        {"headers": {"Host": "evil.example"}},
        {"headers": {"Host": "localhost.evil.example"}},
        {"headers": {"Host": "evil.example", "X-Forwarded-Host": "localhost"}},
        {"headers": {"Origin": "https://evil.example"}},
        {"headers": {"Origin": "http://localhost:9999"}},
        {"headers": {"Origin": "null"}},
        *({"headers": {name: "127.0.0.1"}} for name in ("X-Forwarded-For", "Forwarded", "X-Real-IP", "Via")),
    ],
)
def test_without_tokens_only_direct_callers_are_served(lite, how):
    assert {
        lite.http.open(path, method=method, **how).status_code for _, method, path in every_route(lite.app)
    } == {403}
    assert (
        lite.http.get(
            "/api/v1/runs", headers={"Host": "[::1]:8000", "Origin": "http://[::1]:8000"}
        ).status_code
        == 200
    )


def test_every_route_is_guarded_even_after_the_last_token_is_revoked(api):
    api.get("/runs")
    revoked = with_token(api, "admin")
    access.revoke_token(Caller(api.database), "test")
    for endpoint, method, path in every_route(api.app):
        for headers in ({}, revoked.headers, {"Cookie": "evalbook_session=x"}):
            status = api.http.open(path, method=method, headers=headers).status_code
            assert status == 401 or endpoint in PUBLIC, (method, path)
    assert api.http.get("/health", headers={"Host": "evalbook.example"}).status_code == 200


def test_roles(api):
    reader, writer = with_token(api, "read"), with_token(api, "write")
    for endpoint, method, path in every_route(api.app):
        if path.startswith("/api/"):
            statuses = [
                api.http.open(path, method=method, headers=each.headers).status_code
                for each in (reader, writer)
            ]
            writes = method not in ("GET", "HEAD", "OPTIONS") and not endpoint.endswith("gate")
            assert [status == 403 for status in statuses] == [writes or "token" in path, "token" in path], (
                method,
                path,
            )


def test_tokens_are_hashed_listed_expired_and_revoked(api):
    api.call("POST", "/tokens", {"name": "first", "role": "admin"}, expect=403)
    admin = with_token(api, "admin")
    secret = admin.call("POST", "/tokens", {"name": "ci", "role": "read"})["token"]
    assert secret[4:] not in str(api.sql("SELECT * FROM tokens")) + str(admin.get("/tokens"))
    Api(api.app, secret).get("/runs")
    assert admin.call("PATCH", "/tokens/ci", {"expires_at": "2020-01-01"})["status"] == "expired"
    Api(api.app, secret).get("/runs", expect=401)
    with_token(api, "read", expires_at=datetime(2999, 1, 1, tzinfo=UTC)).get("/runs")
    admin.call("DELETE", "/tokens/test", expect=409)


def test_a_projects_token_learns_nothing_of_other_projects(api):
    secret = api.log("secret-model", project="secret")
    api.call("PUT", "/aliases/best", {"run": "secret-model"}, project="secret")
    with_token(api, "read", "secret", name="secret-token")
    mine = with_token(api, "admin", "mine")
    assert mine.log("own")["project"] == "mine"

    def probes(id, project):
        duo = {"a": "own", "b": id}
        gate = {"candidate": "own", "baseline": id, "rules": [{"metric": "mae", "max": 1}]}
        parts = ("", "/pairs", "/metrics", "/explain", "/columns", "/plots/scatter")
        calls = [("GET", f"/api/v1/runs/{id}{part}", {}, None) for part in parts]
        calls += [
            ("GET", f"/api/v1/compare{part}", duo, None)
            for part in ("", "/pairs", "/segments", "/plots/trend")
        ]
        calls += [
            ("GET", f"/api/v1/{part}", {"project": project}, None)
            for part in ("runs", "leaderboard", "history", "summary", "aliases", "fields")
        ]
        calls += [
            ("GET", f"/runs/{id}", {}, None),
            ("GET", "/compare", duo, None),
            ("GET", "/runs", {"project": project}, None),
        ]
        calls += [
            ("DELETE", f"/api/v1/runs/{id}", {}, None),
            ("PATCH", f"/api/v1/runs/{id}", {}, {}),
            ("POST", "/api/v1/gate", {}, gate),
        ]
        calls += [
            ("PUT", "/api/v1/aliases/x", {}, {"run": id}),
            ("PATCH", "/api/v1/runs/own", {}, {"project": project}),
        ]
        calls += [
            ("POST", "/api/v1/tokens", {}, {"name": "x", "role": "read", "project": project}),
            ("GET", "/prometheus", {}, None),
        ]
        responses = [
            api.http.open(path, method=method, query_string=query, json=body, headers=mine.headers)
            for method, path, query, body in calls
        ]
        return [(each.status_code, each.text.replace(id, "ID")) for each in responses]

    real = probes(secret["id"], "secret")
    assert real == probes("0" * 32, "nowhere")
    assert {status for status, _ in real} == {403, 404}
    assert "secret" not in str([mine.get(path) for path in ("/projects", "/tokens")]) + mine.get(
        "/runs/secret-modl", expect=404
    )["detail"].replace("secret-modl", "")
    assert mine.get("/runs", where="project = 'secret' or n > 0")["runs"][0]["name"] == "own"
    assert mine.call("POST", "/tokens", {"name": "x", "role": "read"})["project"] == "mine"


def test_sign_in_cookie_and_csrf(lite):
    secret = access.create_token(Caller(lite.database), "me", "write").secret
    http = lite.http
    assert http.get("/runs?a=1", headers={"Accept": "text/html"}).location == "/sign-in?next=/runs?a%3D1"
    assert http.post("/sign-in", data={"token": "wrong"}).status_code == 401
    assert (
        http.post("/sign-in", data={"token": secret}, headers={"Origin": "https://evil.example"}).status_code
        == 403
    )
    response = http.post(
        "/sign-in?next=//evil.example", data={"token": secret}, headers={"X-Forwarded-Proto": "https"}
    )
    cookie = response.headers["Set-Cookie"]
    assert (response.location, secret in cookie) == ("/", False)
    assert all(flag in cookie for flag in ("HttpOnly", "SameSite=Lax", "Secure"))
    csrf = {"X-CSRF-Token": re.search(r'csrf-token" content="(\w+)', http.get("/").text)[1]}
    lite.log("a", expect=403)
    lite.log("a", headers={**csrf, "Sec-Fetch-Site": "same-site"}, expect=403)
    lite.log("a", headers=csrf)
    assert http.post("/sign-out", headers=csrf).status_code == 204
    http.set_cookie(*cookie.partition(";")[0].split("="))
    lite.get("/runs", expect=401)


@pytest.mark.parametrize(
    ("prefix", "path", "headers"),
    [("/tools/eb", "/tools/eb", {}), ("/tools/eb", "", {}), ("", "", {"X-Forwarded-Prefix": "/tools/eb"})],
)
def test_under_a_path_prefix(lite, prefix, path, headers):
    headers = {**headers, **with_token(lite, "write").headers, "Host": "evalbook.example"}
    http = create_app(str(lite.database.backend.path), prefix, tokenless=True).test_client()
    logged = http.post(
        f"{path}/api/v1/runs", json={"name": "a", "actual": [1], "predicted": [2]}, headers=headers
    )
    assert logged.location.startswith("/tools/eb/api/v1/runs/")
    assert http.get(f"{path}/openapi.json", headers=headers).json["servers"] == [{"url": "/tools/eb"}]
    for page in ("/", "/runs", "/runs/a", "/compare?a=a&b=a", "/leaderboard", "/history", "/upload", "/docs"):
        links = re.findall(
            r'(?:href|src|action|data-url|data-fragment)="(/[^"]*)',
            http.get(path + page, headers=headers).text,
        )
        assert {link.startswith("/tools/eb/") for link in links} == {True}


def test_a_session_ends_when_it_expires(api):
    secret = access.create_token(Caller(api.database), "me", "read").secret
    api.http.post("/sign-in", data={"token": secret})
    api.get("/runs")
    api.sql("UPDATE sessions SET expires_at = 1")
    api.get("/runs", expect=401)
