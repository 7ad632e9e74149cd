"""Options of the commands that work on the database itself."""

from tests.support.server import Server, evalbook


def test_an_expiry_without_a_zone_is_in_utc(tmp_path, monkeypatch):
    monkeypatch.setenv("TZ", "JST-9")
    database = ["--database", tmp_path / "tokens.db"]
    evalbook("token", "create", "ci", "--role", "admin", "--expires", "2099-01-01T12:00", *database)
    assert "2099-01-01 12:00" in evalbook("token", "list", *database).stdout


def test_a_prefix_that_cannot_work_is_refused(tmp_path):
    done = evalbook("serve", "--prefix", "/a+b", "--port", "0", "--database", tmp_path / "a.db")
    assert (done.returncode, "--prefix must be a path" in done.stderr) == (2, True)


def test_a_prefix_is_announced_with_its_slash(tmp_path):
    with Server(tmp_path / "a.db", "--prefix", "evalbook", workers=1) as server:
        assert f"{server.url}/evalbook\n" in server.log()
