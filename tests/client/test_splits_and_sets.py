"""Splits and sets of runs, through the methods and the commands."""

import numpy as np
import pytest
from click.testing import CliRunner

from evalbook import Refused
from evalbook.cli import main

RULES = [{"metric": "rmse", "max_worsening": 0.02}]


def command(*arguments, code=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


@pytest.fixture
def splits(client):
    """`big/net` overfits, and its training run is logged last."""
    for name, errors in {"small": (1, 1), "big/net": (3, 0.1)}.items():
        for split, error in zip(("test", "train"), errors, strict=True):
            actual = np.arange(50.0) + len(split)
            client.log(name, actual=actual, predicted=actual + error, split=split, dataset="houses")


@pytest.fixture
def seeds(client):
    """Depth 9 is the better setting, and its first seed is its best."""
    rng, actual = np.random.default_rng(0), np.arange(200.0)
    for depth, noises in {3: (2, 2, 2), 9: (0.8, 1, 1)}.items():
        for seed, noise in enumerate(noises):
            client.log(
                "net",
                actual=actual,
                predicted=actual + rng.normal(0, noise, 200),
                features={"region": ["north", "south"] * 100},
                params={"depth": depth, "seed": seed},
            )


def test_every_method_that_takes_a_name_takes_a_split(client, splits, tmp_path):
    for name, error in (("small", 1), ("big/net", 3)):
        assert client.run(name, split="test").version == 1
        assert client.metrics(name, split="test").metrics["mae"] == error
        assert client.pairs(name, split="test").pairs[0]["actual"] == 4
        assert client.explain(name, split="test") == client.explain(f"{name}@1")
        assert client.set_alias("best", name, split="test").version == 1
        both = (
            client.download(name, tmp_path / "a.csv", split="test"),
            client.download("@best", tmp_path / "b.csv"),
        )
        assert both[0].read_text() == both[1].read_text()
    assert client.compare("small", "big/net", split="test").metrics["mae"]["b"] == 3
    assert client.compare_pairs("small", "big/net", split="test").pairs[0]["actual"] == 4
    with pytest.raises(Refused, match="training data"):
        client.gate("big/net", "small", rules=RULES)
    assert not client.gate("big/net", "small", rules=RULES, split="test", dataset=None)
    client.delete("small", split="test")
    assert [len(client.runs(**among)) for among in ({"split": "test"}, {"dataset": "flats"})] == [1, 0]


@pytest.mark.parametrize(
    "arguments",
    [
        "runs",
        "show small",
        "compare small big/net",
        "leaderboard",
        "summary",
        "history",
        "gate small --max mae=2",
    ],
)
def test_every_command_takes_a_split_and_names_it(splits, arguments):
    printed = command(*arguments.split(), "--split", "test", "--dataset", "houses")
    assert " test" in printed
    assert "train" not in printed


def test_sets_are_compared_and_gated(client, seeds):
    shallow, deep = "params.depth = 3", "params.depth = 9"
    assert client.compare(a_runs=shallow, b_runs=deep).verdict == "b"
    printed = command("compare", "net@4", "--a-runs", shallow, "--segments")
    assert "a is params.depth = 3 (3 runs, 1 test set) and b is net@4" in printed
    rule = ("--max-worsening", "rmse=0.02", "--veto-by", "region")
    assert "3 runs" in command("gate", "--candidate-runs", deep, "--baseline-runs", shallow, *rule)
    assert "north" in command("gate", "--candidate-runs", shallow, "--baseline-runs", deep, *rule, code=1)


def test_a_side_is_a_run_or_a_set(client):
    with pytest.raises(TypeError, match="either `a` or `a_runs`"):
        client.compare("net", "net", a_runs="step = 1")
    assert "--a-runs" in command("compare", "one", "two", "--a-runs", "step = 1", code=2)
    assert "--candidate-runs" in command("gate", "--max", "mae=1", code=2)


def test_an_open_question_says_how_many_rows_would_settle_it(client, seeds):
    assert "rows would settle" in command("compare", "net@5", "net@6")


def test_boards_show_sets_better_versions_and_pinned_runs(client, seeds):
    client.set_alias("champion", "net@1")
    printed = command("leaderboard")
    assert "@4: " in printed
    assert "@champion" in printed
    assert len(client.leaderboard(entries="all").rows()) == 6
    header, *lines = command("leaderboard", "--group-by", "params.depth").splitlines()
    assert "key" in header
    assert len(lines) >= 2
    assert "not tested" in command("history").splitlines()[1]
    assert "comparable" in command("summary")


def test_the_moves_of_an_alias(client, seeds):
    for version in (1, 4):
        command("alias", "champion", f"net@{version}")
    assert [line.split()[0] for line in command("alias", "champion", "--moves").splitlines()] == [
        "run",
        "net@4",
        "net@1",
    ]
