"""The spool's four rules, one case at a time."""

import os
import time
from dataclasses import replace
from itertools import count

import pytest

from evalbook import Refused, Unreachable
from evalbook.services.admin import access
from evalbook.services.runs import finishing
from tests.support.flaky import Network

RULES = [{"metric": "mae", "max": 5}]


@pytest.fixture
def network(lite):
    return Network(lite.app)


@pytest.fixture
def spool(tmp_path):
    return tmp_path / "spool"


def log(client, name="net", error=1, **labels):
    return client.log(name, actual=[0], predicted=[error], **labels)


def log_in_an_outage(network, client, *arguments, **labels):
    network.down = True
    assert log(client, *arguments, **labels).status == "spooled"
    network.down = False


@pytest.mark.parametrize("named", [None, "a"])
def test_a_run_waits_for_a_caller_that_may_deliver_it_to_its_own_project(network, spool, named):
    token = network.token("a")
    first, second = network.client(spool, token, named), network.client(spool, network.token("b"))
    log_in_an_outage(network, first)
    assert not any(token.secret.encode() in path.read_bytes() for path in spool.rglob("*") if path.is_file())
    assert log(second, error=2).version == 1
    report = second.sync(adopt=True)
    assert (report.waiting, report.refused, "another project" in report.held[0]) == (1, [], True)
    assert second.gate("net", rules=RULES)
    assert network.client(spool, network.token("a", "read")).sync().waiting == 1
    assert network.client(spool, network.token(), "c").sync().delivered == 1
    assert [[run.metrics["mae"] for run in each.runs()] for each in (first, second)] == [[1], [2]]


def test_a_new_token_delivers_what_its_revoked_forerunner_logged(network, spool):
    old, _ = network.token("a"), network.token("b")
    access.revoke_token(network.caller, old.id)
    assert log(network.client(spool, old)).status == "spooled"
    assert log(network.client(spool, network.token("a"))).version == 2


def test_a_run_whose_project_cannot_be_told_waits_to_be_adopted(network, spool):
    token = network.token("a")
    mistyped = network.client(spool, replace(token, secret="evb_mistyped"))
    assert log(mistyped).status == "spooled"
    assert network.client(spool, token).sync().delivered == 1  # There is only one project to mean.
    other = network.client(spool, network.token("b"))
    log(mistyped)
    assert "--adopt" in other.sync().held[0]
    with pytest.raises(Refused, match="still waits"):
        other.gate("net", rules=RULES)
    assert other.sync(adopt=True).delivered == 1
    assert other.run("net").project == "b"


def test_a_backlog_is_not_overtaken_and_its_name_is_not_judged(network, spool):
    client = network.client(spool)
    log(client)
    for _ in range(600):
        log_in_an_outage(network, client)
    for ask in (
        lambda: client.gate("net", rules=RULES),
        lambda: client.compare("net@1", "net@previous"),
        lambda: client.set_alias("champion", "net"),
        lambda: client.run("net"),
    ):
        with pytest.raises(Refused, match="still waits in the spool"):
            ask()
    assert client.gate("net@1", rules=RULES)
    assert log(client, error=100).version == 602
    assert not client.gate("net", rules=RULES)


@pytest.mark.parametrize("lost", [False, True])
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_run_is_whole_or_still_open(network, tmp_path, ranks, lost):
    clients = [network.client(tmp_path / f"spool-{rank}") for rank in range(ranks)]
    runs = [each.open_run("net", key="k", rank=rank, world_size=ranks) for rank, each in enumerate(clients)]
    for batch in range(10):
        for run in runs:
            network.down = run is runs[0] and batch == 3
            run.add(actual=[batch], predicted=[0])
    if lost:
        min(tmp_path.glob("spool-0/**/*.request")).unlink()
    for run in runs:
        run.finish()
    (stored,) = clients[0].runs()
    assert (stored.status, stored.n) == (("open", 10 * ranks - 1) if lost else ("finished", 10 * ranks))


@pytest.mark.parametrize("step", [0, -(10**9)])
def test_order_does_not_come_from_the_clock(network, spool, monkeypatch, step):
    client, network.down = network.client(spool), True
    clock = count(time.time_ns(), step)
    monkeypatch.setattr(time, "time_ns", lambda: next(clock))
    for serial in range(20):
        with client.open_run("net", step=serial) as run:
            for batch in range(3):
                run.add(actual=[batch], predicted=[0])
    monkeypatch.undo()
    network.down = False
    assert client.sync().delivered == 20
    assert {(run.version - run.step, run.n) for run in client.runs()} == {(1, 3)}


def test_a_replay_is_not_scored_again(network, spool, monkeypatch):
    scored, score = [], finishing.stored_scores
    monkeypatch.setattr(finishing, "stored_scores", lambda *given: scored.append(1) or score(*given))
    client, network.faults = network.client(spool), ["reply lost"]
    assert log(client).status == "spooled"
    assert (client.sync().delivered, len(client.runs()), len(scored)) == (1, 1, 1)


def test_a_run_that_always_fails_holds_up_only_its_own_name(network, spool, caplog):
    client, network.poisoned = network.client(spool), b"poison"
    assert log(client, note="poison").status == log(client).status == "spooled"
    log_in_an_outage(network, client, "earlier")
    assert log(client, "later").status == "finished"
    assert "could not deliver net" in caplog.text
    with pytest.raises(Unreachable, match="500"):
        log(client, strict=True)
    log_in_an_outage(network, client, "last")
    report = client.sync()
    assert (report.delivered, report.waiting, report.trouble) == (1, 2, None)
    assert {run.name for run in client.runs()} == {"earlier", "later", "last"}
    # The report names the file, and without it the name moves again.
    (culprit,) = (path for path in spool.rglob("*.request") if str(path) in report.held[0])
    culprit.unlink()
    assert log(client).version == 2


def test_a_damaged_file_is_set_aside(network, spool):
    client = network.client(spool)
    log_in_an_outage(network, client)
    next(spool.rglob("*.request")).write_bytes(b"\0\0")
    assert log(client).version == 1
    assert "damaged" in next(spool.glob("*/refused/*.reason")).read_text()


@pytest.mark.parametrize("one_name", [True, False])
@pytest.mark.parametrize("outage", [True, False])
def test_a_backlog_that_cannot_move_is_not_listed(network, spool, monkeypatch, one_name, outage):
    theirs, ours = (network.client(spool, network.token(project)) for project in "ab")
    for serial in range(100):
        log_in_an_outage(network, theirs, "net" if one_name else f"net-{serial}")
    seen, scandir, listdir = [], os.scandir, os.listdir

    class Counting:
        def __init__(self, folder):
            self.entries = scandir(folder)

        def __enter__(self):
            return (seen.append(entry) or entry for entry in self.entries)

        def __exit__(self, *_):
            self.entries.close()

    monkeypatch.setattr(os, "scandir", Counting)
    monkeypatch.setattr(os, "listdir", lambda folder: seen.extend(listdir(folder)) or listdir(folder))
    network.down = outage
    assert log(theirs if outage else ours).status == ("spooled" if outage else "finished")
    assert 0 < len(seen) < 40


@pytest.mark.parametrize("outage", [False, True])
@pytest.mark.parametrize("labels", [{}, {"step": 2}])
def test_a_key_that_was_used_before_is_reported_once(network, spool, caplog, labels, outage):
    client = network.client(spool)
    with client.open_run("net", key="k") as run:
        run.add(actual=[0], predicted=[1])
    network.down = outage
    with client.open_run("net", key="k", **labels) as run:
        for batch in range(3):
            run.add(actual=[batch], predicted=[50])
    network.down = False
    (said,) = client.sync().refused if outage else caplog.messages
    assert "`key` was used before" in said
    assert "own number" not in said


@pytest.mark.parametrize("outage", [False, True])
@pytest.mark.parametrize("way_out", ["log", "spool", "discard"])
def test_a_name_is_not_judged_while_its_newest_run_is_refused(network, spool, outage, way_out):
    client, other = (network.client(spool, network.token(project)) for project in "ab")
    log(client)
    network.down = outage
    log(client, time=["soon"])
    network.down = False
    client.sync(retry_refused=True)
    log(other)
    assert other.gate("net", rules=RULES)
    assert other.discard("net").runs == []
    with pytest.raises(Refused, match=r"newest run of 'net' was refused.*time order"):
        client.gate("net", rules=RULES)
    if way_out == "discard":
        assert [run["state"] for run in client.discard("net").runs] == ["refused"]
    else:
        log(client) if way_out == "log" else log_in_an_outage(network, client)
        client.sync()
        client.sync(retry_refused=True)
    assert f"net@{1 if way_out == 'discard' else 2}" in client.gate("net", rules=RULES).title()


def test_held_runs_are_listed_and_adopted_or_discarded_by_name(network, spool):
    token, _ = network.token("a"), network.token("b")
    client, stray = network.client(spool, token), network.client(spool, replace(token, secret="evb_typo"))
    log(client)
    for name in ("net", "ours", "theirs"):
        log(stray, name)
    log_in_an_outage(network, network.client(spool, network.token(), "b"))
    assert [(run["name"], run["state"], run["project"]) for run in client.spooled().runs] == [
        ("net", "held", None),
        ("ours", "held", None),
        ("theirs", "held", None),
        ("net", "held", "b"),
    ]
    assert "another project, 'b'" in client.spooled("net").runs[1]["reason"]
    assert client.sync(adopt=True, name="ours").delivered == 1
    with pytest.raises(Refused, match="--discard"):
        client.gate("net", rules=RULES)
    client.discard("net")
    assert client.gate("net", rules=RULES)
    assert [(run["name"], run["project"]) for run in client.spooled().runs] == [
        ("theirs", None),
        ("net", "b"),
    ]


def test_a_job_without_a_token_is_told_where_to_put_one(network, spool):
    network.token("a")
    assert "EVALBOOK_TOKEN" in log(network.client(spool)).reason
