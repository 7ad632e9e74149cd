"""PostgreSQL as teams run it: behind a pooler, with other defaults, as a standby, and with few rights."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from evalbook.errors import Problem
from evalbook.server.app import create_app
from evalbook.services.admin import access, checkup
from evalbook.services.caller import Caller
from evalbook.store.schema import open_database
from tests.support import pgbouncer, postgres
from tests.support.api import Api
from tests.support.server import evalbook, wait_until


@contextmanager
def served(url, like=None):
    """With a new token, or with that of the server which it is `like`."""
    api = Api(create_app(url))
    with closing(api.database):
        token = None if like else access.create_token(Caller(api.database), "test", "write").secret
        api.headers = like.headers if like else {"Authorization": f"Bearer {token}"}
        yield api


def pooler(cluster, **settings):
    if not pgbouncer.program():
        pytest.skip(pgbouncer.MISSING)
    return closing(pgbouncer.PgBouncer(cluster, **settings))


def set_default(url, setting):
    postgres.execute(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET {setting}")


def work_at_once(api, rounds=24):
    """Every kind of lock is taken: a name's, a dataset's, a run's and a chunk's."""

    def work(index):
        own = Api(api.app)
        own.headers = api.headers
        ids = [2 * index, 2 * index + 1]
        version = own.log("kept")["version"]
        waiting = own.table("live", {"id": ids, "predicted": [1, 2]}, dataset="d", actuals="dataset")
        own.call("POST", "/actuals", {"dataset": "d", "pairs": {"id": ids, "actual": [3, 4]}})
        assert own.get(f"/runs/{waiting['id']}/metrics")["metrics"]["mae"] == 2
        own.call("DELETE", f"/runs/{waiting['id']}")
        return version

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(work, range(rounds))) == list(range(1, rounds + 1))
    api.wait_for_jobs()
    assert checkup.check(api.database).problems == []


# With one session, a request that held two connections would wait for itself.
@pytest.mark.parametrize("settings", [{}, {"default_pool_size": 1, "query_wait_timeout": 10}], ids=str)
def test_everything_works_behind_pgbouncer_and_leaves_its_sessions_as_they_were(cluster, settings):
    direct = cluster.new_database()
    set_default(direct, "default_transaction_isolation = 'repeatable read'")
    with pooler(cluster, **settings) as bouncer, served(bouncer.before(direct)) as api:
        work_at_once(api)
        state = (
            "SELECT current_setting('default_transaction_isolation'), count(*) FROM pg_prepared_statements"
        )
        assert postgres.execute(bouncer.before(direct), state) == [("repeatable read", 0)]
        bouncer.kill()
        api.log("kept", expect=503)
        bouncer.start()
        assert api.log("kept")["version"] == 25


def test_many_servers_can_migrate_at_once_behind_pgbouncer(cluster):
    direct = cluster.new_database()
    set_default(direct, "default_transaction_isolation = 'serializable'")
    with pooler(cluster) as bouncer, ThreadPoolExecutor(3) as pool:
        options = ("--role", "read", "--database", bouncer.before(direct))
        results = pool.map(lambda name: evalbook("token", "create", name, *options), "abc")
        assert [(each.returncode, each.stderr) for each in results] == [(0, "")] * 3


def test_a_direct_connection_prepares_its_statements(cluster):
    with closing(open_database(cluster.new_database())) as database, database.read() as connection:
        counts = [connection.exec_driver_sql("SELECT count(*) FROM pg_prepared_statements") for _ in range(9)]
        assert counts[-1].scalar() == 1


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_the_servers_default_isolation_does_not_matter(cluster, level):
    url = cluster.new_database()
    set_default(url, f"default_transaction_isolation = '{level}'")
    with served(url) as api:
        work_at_once(api)


@pytest.mark.usefixtures("cluster")
def test_a_standby_answers_reads_and_gives_503_for_writes_until_it_is_promoted(caplog):
    reads = ["/runs", "/runs/a", "/runs/a/metrics", "/runs/a/pairs", "/runs/a/explain", "/leaderboard"]
    with closing(postgres.Cluster()) as primary:
        url = primary.new_database()
        set_default(url, "default_transaction_isolation = 'serializable'")
        with served(url) as writer, closing(postgres.Cluster(standby_of=primary)) as standby:
            writer.log("a")
            writer.log("b", predicted=[4, 8, 8])
            with served(standby.url(url.rpartition("/")[2]), like=writer) as api:
                wait_until(lambda: len(api.names()) == 2)
                assert [api.get(path) for path in reads] == [writer.get(path) for path in reads]
                assert api.compare() == writer.compare()
                assert api.log("c", expect=503)["code"] == "database_read_only"
                assert api.call("DELETE", "/runs/a@1", expect=503)["code"] == "database_read_only"
                assert caplog.messages == []
                standby.run("pg_ctl", "promote", "-w")
                assert api.log("c")["version"] == 1


@pytest.mark.parametrize("right", ["CREATE", "ALL"])
def test_a_role_without_rights_gets_one_line(cluster, right):
    url = cluster.new_database()
    role = url.rpartition("/")[2]
    postgres.execute(url, f"CREATE ROLE {role} LOGIN; REVOKE {right} ON SCHEMA public FROM PUBLIC")
    result = evalbook("serve", "--port", "0", "--database", url.replace("postgres@", f"{role}@"))
    (line,) = result.stderr.splitlines()
    assert (result.returncode, "USAGE and CREATE on the schema" in line) == (2, True)


@pytest.mark.parametrize(
    ("option", "says"),
    [
        ("sslmod=require", "Did you mean 'sslmode'?"),
        ("pgbouncer=true", "unknown option 'pgbouncer'"),
        ("prepare_threshold=0", "unknown option 'prepare_threshold'"),
        ("sslmode=yes", "invalid sslmode value"),
        ("sslmode=allow&sslmode=prefer", "'sslmode' twice"),
        ("connect_timeout=soon", "connect_timeout"),
        ("options=-cnothing%3D1", "unrecognized configuration parameter"),
        ("dbname=absent", "does not exist"),
    ],
)
def test_a_bad_option_is_one_problem_that_names_it(cluster, caplog, option, says):
    with pytest.raises(Problem) as raised:
        open_database(f"{cluster.url('postgres').replace('@', ':secret@')}?{option}")
    assert says in raised.value.detail
    assert ("\n" in raised.value.detail, "secret" in raised.value.detail, caplog.messages) == (
        False,
        False,
        [],
    )
