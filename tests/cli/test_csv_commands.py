from click.testing import CliRunner

from evalbook.cli import monitoring, questions


def test_commands_print_csv(client):
    for name in ("a", "b"):
        client.log(name, actual=[1, 2], predicted=[2, 4], features={"shop": ["x", "y"]})
    for command, arguments in (
        (questions.runs, []),
        (questions.leaderboard, []),
        (questions.summary, []),
        (monitoring.history, []),
        (questions.show, ["a", "--by", "shop"]),
        (questions.compare, ["a", "b", "--by", "shop"]),
    ):
        done = CliRunner().invoke(command, [*arguments, "--format", "csv"], catch_exceptions=False)
        assert [line.count(",") > 3 for line in done.stdout.splitlines()] == [True] * 3
    assert "Add --by" in CliRunner().invoke(questions.show, ["a", "--format", "csv"]).output
