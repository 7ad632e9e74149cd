"""Histories and watches, in Python and on the command line."""

import pytest

from evalbook import Refused
from tests.support.production import WORSE_SINCE, log_weeks
from tests.support.server import evalbook, wait_until


def test_a_history_says_since_when_and_where_a_series_is_degraded(client):
    log_weeks(client)
    log_weeks(client, "steady", worsens=False)
    log_weeks(client, "young", weeks=2)
    printed = repr(client.history(["eta", "steady", "young"], every="week", zone="Europe/Berlin"))
    assert f"eta is degraded since {WORSE_SINCE}: rmse went from" in printed
    assert "Where region = 'north'" in printed
    assert "steady shows no lasting worsening in its" in printed
    assert "young is not tested" in printed
    sliced = client.history("eta", every="week", by="region")
    assert set(sliced.to_pandas()["slice"]) == {"north", "south"}
    assert "eta where region = 'south' shows no lasting worsening in its" in repr(sliced)
    printed = evalbook("history", "eta", "young", "--every", "week", "--where", "region = 'north'").stdout
    assert ("eta is degraded" in printed, "young" in printed, "steady" in printed) == (True, True, False)


def test_a_learning_curve_is_in_the_order_of_its_steps(client):
    for step in (20, 10):
        client.log("net", actual=[step], predicted=[0], step=step)
    assert [row["step"] for row in client.history("net", x="step").rows()] == [10, 20]
    assert evalbook("history", "net", "--x", "step").stdout.count("not tested") == 2


def test_a_watch_is_set_read_listed_and_deleted(client):
    made = client.watch("eta/drift", name=["eta"], every="week", min_worsening=0.1, min=0)
    assert made.secret in repr(made)
    log_weeks(client)
    wait_until(lambda: client.watch("eta/drift").state == "firing")
    assert f"eta/drift: eta is degraded since {WORSE_SINCE}" in repr(client.watches())
    assert "min" in client.watches().table()[0]
    assert [alert["type"] for alert in client.alerts("eta/drift").alerts] == ["watch.firing"]
    client.delete_watch("eta/drift")
    with pytest.raises(Refused):
        client.watch("eta/drift")


def test_the_watch_and_alerts_commands(client):
    assert "whsec_" in evalbook("watch", "cap", "--name", "eta", "--every", "week", "--max", "0").stdout
    log_weeks(client, worsens=False)
    wait_until(lambda: client.alerts().alerts)
    assert "which is above 0" in evalbook("watch", "cap").stdout
    assert "watch.firing" in evalbook("alerts").stdout
    assert evalbook("watch", "--max", "1").returncode == 2
    assert evalbook("watch", "cap", "--max", "1", "--delete").returncode == 2
    assert evalbook("watch", "cap", "--delete").stdout == "(none)\n"
