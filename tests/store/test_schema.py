import lzma
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import orjson
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from evalbook.api.schemas.replies import schema_of
from evalbook.domain.access import Token
from evalbook.server.app import create_app
from evalbook.services.admin import access, checkup
from evalbook.services.caller import Caller
from evalbook.store import copying, schema
from evalbook.store.models import Base
from tests.fixtures.make import contents
from tests.support.api import Api
from tests.support.server import evalbook

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_the_migrations_make_exactly_the_models(api):
    with api.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_temporary_store_has_the_migrated_tables_without_alembic(lite, tmp_path):
    script = "import sys; from evalbook.store import schema; schema.create_temporary(sys.argv[1])"
    script += "; schema.open_database(sys.argv[1]); assert 'alembic' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, tmp_path / "temporary.db"], check=True)
    names = "SELECT name FROM sqlite_schema WHERE sql IS NOT NULL"
    with closing(sqlite3.connect(tmp_path / "temporary.db")) as temporary, lite.database.read() as migrated:
        assert set(temporary.execute(names)) == set(map(tuple, migrated.exec_driver_sql(names)))


def test_the_newest_revision_is_known_and_has_a_fixture():
    assert ScriptDirectory(str(schema.migrations_folder())).get_current_head() == schema.REVISION
    assert (FIXTURES / f"{schema.REVISION}.db.xz").exists()


def test_many_processes_can_migrate_at_once(database_url):
    script = "from evalbook.store.schema import open_database; import alembic.command"
    script += f"; input(); open_database({database_url!r})"
    processes = [subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) for _ in range(4)]
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.close()
    assert [process.wait(60) for process in processes] == [0] * 4


def test_a_newer_schema_is_refused(api, database_url):
    api.sql("UPDATE alembic_version SET version_num = '9999'")
    result = evalbook("serve", "--database", database_url, "--port", "0")
    assert (result.returncode, "Upgrade evalbook" in result.stderr, "Traceback" in result.stderr) == (
        2,
        True,
        False,
    )


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("*.db.xz")), ids=lambda path: path.name)
def test_every_earlier_format_opens_whole_and_can_be_copied(fixture, database_url, tmp_path):
    (tmp_path / "old.db").write_bytes(lzma.decompress(fixture.read_bytes()))
    expected = orjson.loads((FIXTURES / fixture.name.replace(".db.xz", ".json")).read_bytes())
    with (
        closing(schema.open_database(str(tmp_path / "old.db"))) as old,
        closing(schema.open_database(database_url)) as new,
    ):
        copying.copy(old, new)
        # This takes every fingerprint again, so it also holds the fingerprint to its first definition.
        assert checkup.check(old).problems == checkup.check(new).problems == []
        assert schema_of(Token)(many=True).dump(access.list_tokens(Caller(new))) == expected["tokens"]
        token = access.create_token(Caller(new), "test", "write").secret
    api = Api(create_app(database_url, tokenless=True), token)
    found = contents(api)
    assert {id: {name: found[id][name] for name in run} for id, run in expected["runs"].items()} == expected[
        "runs"
    ]
    assert (api.get("/runs/@champion")["version"], api.log("line")["version"]) == (1, 4)
    assert api.names(where="params.opt.name = 'adam' and tags.a = 'b'") == ["模型"]
    assert (
        api.log("outputs", [[0, 0], [1, 1]], [[1, 7], [1, 7]], headers={"Idempotency-Key": "once"})["version"]
        == 1
    )
    (unfinished,) = api.get("/runs", where="status = 'open'")["runs"]
    assert api.call("POST", f"/runs/{unfinished['id']}/finish")["metrics"]["mae"] == 2
    api.database.close()


def test_commands_that_only_read_leave_an_old_database_as_it_is(tmp_path):
    content = lzma.decompress((FIXTURES / "0001.db.xz").read_bytes())
    (tmp_path / "old.db").write_bytes(content)
    for command in (["check"], ["token", "list"], ["copy", tmp_path / "new.db"]):
        assert evalbook(*command, "--database", tmp_path / "old.db").returncode == 0
    assert (tmp_path / "old.db").read_bytes() == content
    assert (
        "migrated from schema 0001" in evalbook("check", "--repair", "--database", tmp_path / "old.db").stderr
    )


def test_old_runs_get_their_split_and_join_new_runs_without_ids(tmp_path):
    path = tmp_path / "old.db"
    path.write_bytes(lzma.decompress((FIXTURES / "0001.db.xz").read_bytes()))
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE runs SET dataset = 'houses-val' WHERE name = 'line'")
        connection.execute("DELETE FROM tokens")
    api = Api(create_app(str(path), tokenless=True))
    assert api.names(split="validation") == ["line", "line"]
    api.log("new")
    assert len(api.sql("SELECT DISTINCT in_order FROM runs WHERE name IN ('line', 'new')")) == 1
    assert api.sql("SELECT name FROM runs WHERE has_ids") == [("模型",)]
    api.database.close()
