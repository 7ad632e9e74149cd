"""The commands that evalbook-client holds. They are here so that they also run on the oldest click."""

import pytest
from click.testing import CliRunner

from evalbook.cli import main


@pytest.mark.parametrize(
    ("command", "code", "printed"),
    [
        ("--help", 0, "leaderboard"),
        ("runs --sort -mae", 0, "ridge@1"),
        ("show ridge --by kind", 0, "north"),
        ("compare ridge lasso --segments", 0, "cannot rule out chance"),
        ("leaderboard", 0, "lasso"),
        ("leaderboard --by kind --baseline lasso --average-by kind", 0, "kind=north"),
        ("history ridge --json", 0, '"points"'),
        ("summary", 0, "lasso@1"),
        ("gate lasso --max mae=1", 1, "fail"),
        ("alias champion ridge", 0, "@champion"),
        ("delete ridge", 1, "Delete ridge@1"),
    ],
)
def test_a_command_that_only_speaks_http(client, command, code, printed):
    for name, predicted in (("ridge", [5, 7, 9]), ("lasso", [5, 6, 7])):
        client.log(
            name, actual=[4, 8, 9], predicted=predicted, features={"kind": ["north", "north", "south"]}
        )
    result = CliRunner().invoke(main, command.split(), input="n\n", catch_exceptions=False)
    assert result.exit_code == code, result.output
    assert printed in result.output
