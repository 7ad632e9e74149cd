"""Pruning through a real server: the client, the command, exports, and kill -9."""

import threading
from contextlib import closing, suppress
from datetime import date

import pytest

from evalbook import Client
from evalbook.client import Refused, Unreachable
from evalbook.server.app import create_app
from evalbook.services.admin import checkup
from evalbook.store import copying
from evalbook.store.schema import open_database
from tests.api.test_pruning import FIRST, counts, day, log, points, post, prune, rows_of, versions
from tests.support.api import Api
from tests.support.server import Server, evalbook, wait_until


def send(client, number):
    rows = rows_of([number])
    actual, predicted = ([row[name] for row in rows] for name in ("actual", "predicted"))
    return client.log("eta", actual=actual, predicted=predicted, dataset="live", evaluated_at=day(number))


def values(client):
    (series,) = client.history("eta", metric="rmse", every="day").series
    return {(point["period"], point["n"]): point["value"] for point in series["points"]}


def test_the_command_shows_what_would_go_and_asks(client):
    for number in range(3):
        send(client, number)
    age = f"{(date.today() - FIRST).days - 10}d"
    declined = evalbook("prune", "eta", "--before", age, input="n\n")
    assert (declined.returncode, "Would delete 3 runs" in declined.stderr, len(client.runs())) == (1, True, 3)
    agreed = evalbook("prune", "eta", "--before", day(2), input="y\n")
    assert ("Deleted 2 runs" in agreed.stdout, len(client.runs())) == (True, 1)
    assert "400d" in evalbook("prune", "eta", "--before", "a year").stderr
    with pytest.raises(Refused, match=day(2)):
        send(client, 1)


def test_a_spooled_run_of_old_rows_is_refused_and_not_lost(client):
    send(client, 0)
    client.prune("eta", day(2))
    patient = Client()
    run = send(patient, 1)
    assert (run.status, day(2) in run.reason) == ("refused", True)
    assert len(patient.spooled().runs) == 1


def test_an_export_carries_the_totals_and_the_day(client, tmp_path):
    for number in range(3):
        send(client, number)
    before = values(client)
    earlier, fresh = (Client(project=client.project + end, strict=True) for end in ("-earlier", "-fresh"))
    assert evalbook("export", tmp_path / "out").returncode == 0
    assert evalbook("import", tmp_path / "out", "--project", earlier.project).returncode == 0
    assert client.prune("eta", FIRST.replace(day=20)) == counts(3, 18)
    assert evalbook("export", tmp_path / "out").returncode == 0
    for target in (earlier, fresh, fresh):
        assert evalbook("import", tmp_path / "out", "--project", target.project).returncode == 0
        assert values(target) == pytest.approx(before)
    assert (len(earlier.runs()), len(fresh.runs())) == (3, 0)
    with pytest.raises(Refused, match="2025-01-20"):
        send(fresh, 5)
    assert send(fresh, 20).version == 4


def test_an_import_brings_no_replaced_row_back(client, tmp_path):
    send(client, 0)
    client.set_alias("champion", "eta@1")
    send(client, 0)
    assert client.prune("eta", day(1)) == counts(1, 6, kept=1)
    target = Client(project=client.project + "-copy", strict=True)
    assert evalbook("export", tmp_path / "out").returncode == 0
    assert evalbook("import", tmp_path / "out", "--project", target.project).returncode == 0
    assert list(values(target)) == list(values(client)) == [(day(0), 6)]


def test_a_copy_has_the_totals_and_the_day(lite, database_url):
    log(lite, 0)
    before = points(lite)
    prune(lite, 1)
    with closing(open_database(database_url)) as target:
        copying.copy(lite.database, target)
    copy = Api(create_app(database_url, tokenless=True))
    with closing(copy.database):
        assert points(copy) == pytest.approx(before)
        log(copy, 0, expect=409)


def test_check_finds_damaged_totals(lite):
    log(lite, 0)
    prune(lite, 1)
    lite.sql("UPDATE pruned_runs SET totals = replace(totals, '2025-01-06', '2025-01-05')")
    (problem,) = checkup.check(lite.database).problems
    assert "'eta@1'" in problem


def test_a_killed_server_leaves_each_run_whole_or_gone(api, database_url):
    for number in range(20):
        log(api, number, waits=True, off=50)
        log(api, number, waits=True)
        post(api, number)
    before = points(api, every="day")
    assert len(versions(api)) == 40

    def ask(url):
        with suppress(Unreachable):
            Client(url, timeout=10).prune("eta", day(20))

    with Server(database_url, workers=1) as server:
        asking = threading.Thread(target=ask, args=[server.url])
        asking.start()
        with api.database.read() as connection:
            wait_until(lambda: connection.exec_driver_sql("SELECT count(*) FROM pruned_runs").scalar())
        server.kill()
        asking.join()
    api.sql("UPDATE jobs SET due_at = 0")  # Ends the dead server's leases, which would last a minute.
    left = len(versions(api))
    assert left == 40 - api.sql("SELECT count(*) FROM pruned_runs")[0][0]
    assert points(api, every="day") == pytest.approx(before)
    assert checkup.check(api.database).problems == []
    assert prune(api, 20)["runs"] == left
    assert (points(api, every="day"), api.get("/actuals")["posts"]) == (pytest.approx(before), [])
