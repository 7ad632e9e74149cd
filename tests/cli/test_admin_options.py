"""Options of the commands that work on the database itself."""

from tests.support.server import evalbook


def test_an_expiry_without_a_zone_is_in_utc(tmp_path, monkeypatch):
    monkeypatch.setenv("TZ", "JST-9")
    database = ["--database", tmp_path / "tokens.db"]
    evalbook("token", "create", "ci", "--role", "admin", "--expires", "2099-01-01T12:00", *database)
    assert "2099-01-01 12:00" in evalbook("token", "list", *database).stdout
