"""A result has all its rows unless a limit was given."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from evalbook import Client
from evalbook.cli import questions
from evalbook.client.results import Leaderboard, Summary


def test_pairs(client):
    actual = np.arange(10_500.0)
    for name in "ab":
        client.log(name, actual=actual, predicted=actual + 1)
    assert list(client.pairs("a").to_pandas()["actual"]) == list(actual)
    assert len(client.compare_pairs("a", "b").to_polars()) == len(actual)
    assert len(client.pairs("a", limit=7).pairs) == 7


def test_a_history_of_several_pages(client):
    days = np.datetime64("2020-01-01") + np.arange(1100)
    client.log("long", actual=np.ones(1100), predicted=np.arange(1100.0), time=days)
    client.log("early", actual=[1, 2], predicted=[1, 3], time=days[:2])
    table = client.history(every="day").to_pandas()
    assert list(table["name"]) == ["early"] * 2 + ["long"] * 1100
    assert list(table["period"][2:]) == list(map(str, days))
    assert len(client.history(every="day", limit=5).to_pandas()) == 5


def test_many_boards_and_runs(client):
    for number in range(51):
        client.log("a", actual=[0, number], predicted=[1, 1], dataset=f"d{number}")
    assert len(client.leaderboard().to_pandas()) == 51
    assert len(json.loads(CliRunner().invoke(questions.runs, ["--json"]).output)["runs"]) == 51
    assert "first 50" in CliRunner().invoke(questions.runs).output
    assert "first 50" not in CliRunner().invoke(questions.runs, ["--limit", "0"]).output


def test_alerts(monkeypatch):
    pages = {None: {"alerts": [{}] * 100, "next": "more"}, "more": {"alerts": [{}], "next": None}}
    monkeypatch.setattr(Client, "get", lambda self, path, cursor, **_: pages[cursor])
    assert len(Client().alerts().alerts) == 101


@pytest.mark.parametrize("kind", [Leaderboard, Summary])
def test_standings_that_a_reply_cuts_short_make_no_data_frame(client, kind):
    for name in "ab":
        client.log(name, actual=[1, 2], predicted=[1, 3])
    limited = getattr(client, kind.__name__.lower())(limit=1)
    assert len(limited.to_pandas()) == 1
    unasked = kind(limited)
    assert "there are more" in unasked.text()
    for convert in (unasked.to_pandas, unasked.to_polars):
        with pytest.raises(ValueError, match="CSV"):
            convert()
