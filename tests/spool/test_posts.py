"""Posts of actuals wait in the spool as runs do."""

import pytest

from evalbook import Refused, Unreachable
from tests.support.flaky import Network

RULES = [{"metric": "mae", "max": 5}]


@pytest.fixture
def network(lite):
    return Network(lite.app)


@pytest.fixture
def job(network, tmp_path):
    client = network.client(tmp_path / "spool", network.token("a"))
    client.log("net", actual=[0], predicted=[0], id=[1], dataset="d")
    return client


def correct(client, value, **more):
    return client.actuals("d", id=[1], actual=[value], correct=True, **more)


def correct_in_an_outage(network, client, value):
    network.down = True
    assert correct(client, value).status == "spooled"
    network.down = False


def test_posts_arrive_once_and_in_order(network, job):
    correct_in_an_outage(network, job, 1)
    correct_in_an_outage(network, job, 2)
    assert [row["name"] for row in job.spooled().runs] == ["actuals:d"] * 2
    network.faults = ["ok", "reply lost"]
    job.sync()
    assert correct(job, 3).status == "stored"
    assert [job.run("net", revision=at).metrics["mae"] for at in (1, 2, 3, 4)] == [0, 1, 2, 3]
    assert len(job.posts("d").posts) == 3


def test_a_post_reaches_only_its_own_project(network, job):
    other = network.client(job.spool, network.token("b"))
    correct_in_an_outage(network, job, 9)
    other.log("net", actual=[0], predicted=[0], id=[1], dataset="d")
    assert other.sync().waiting == 1
    assert other.gate("net", rules=RULES)
    assert network.client(job.spool, network.token(), "c").sync().delivered == 1
    assert [each.run("net").metrics["mae"] for each in (job, other)] == [9, 0]


def test_no_verdict_rests_on_numbers_that_a_waiting_post_would_change(network, job, caplog):
    job.log("rival", actual=[0], predicted=[1], id=[1], dataset="d")
    job.log("elsewhere", actual=[0], predicted=[1], id=[1], dataset="e")
    correct_in_an_outage(network, job, 9)
    for ask in (
        lambda: job.gate("net@1", rules=RULES),
        lambda: job.gate(candidate_runs="name = 'net'", rules=RULES),
        lambda: job.compare("net", "rival"),
        lambda: job.segments("net", "rival"),
    ):
        with pytest.raises(Refused) as refusal:
            ask()
        assert refusal.value.code == "actuals_spooled"
    assert job.gate("elsewhere", rules=RULES)
    assert job.gate(candidate_runs="name = 'elsewhere'", rules=RULES)
    for read in (
        job.history,
        job.leaderboard,
        job.summary,
        lambda: job.run("net"),
        lambda: job.metrics("net"),
    ):
        caplog.clear()
        read()
        assert "still waits in the spool" in caplog.text
    job.sync()
    assert job.gate("net", rules=RULES).outcome == "fail"


def test_a_refused_post_stops_gates_until_another_follows_and_warns_until_it_is_settled(job, caplog):
    assert job.actuals("d", id=[1], actual=[9]).status == "refused"
    with pytest.raises(Refused, match="was refused") as refusal:
        job.gate("net", rules=RULES)
    assert refusal.value.code == "actuals_refused"
    job.actuals("d", id=[2], actual=[1])
    assert job.gate("net", rules=RULES)
    assert "An earlier post of actuals for 'd' was refused" in caplog.text
    job.discard("actuals:d")
    caplog.clear()
    assert job.gate("net", rules=RULES)
    assert caplog.text == ""


@pytest.mark.parametrize("option", ["strict", "dry_run"])
def test_strict_posts_and_dry_runs_are_never_spooled(network, job, option):
    network.down = True
    with pytest.raises(Unreachable):
        correct(job, 1, **{option: True})
    assert job.spooled().runs == []
