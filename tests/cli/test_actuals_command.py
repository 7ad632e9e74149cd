"""Predictions and actuals from separate files."""

import json

import pytest

from tests.support.server import evalbook


def test_a_file_of_actuals_is_tried_posted_corrected_listed_and_undone(client, tmp_path):
    (tmp_path / "eta.csv").write_text("id,predicted\n1,30\n2,12\n3,45\n")
    logged = evalbook("log", tmp_path / "eta.csv", "--dataset", "d", "--actuals", "dataset")
    assert "0 pairs, 3 pending" in logged.stdout, logged.stderr
    assert "3 pending" in evalbook("show", "eta").stdout
    post = ["actuals", "-", "--dataset", "d", "--actual", "minutes", "--decimal", "comma"]
    first, second = "id;minutes\n1;28,0\n2;15,0\n", "id;minutes\n2;12,0\n"
    assert "nothing is stored" in evalbook(*post, "--dry-run", input=first).stdout
    assert json.loads(evalbook(*post, "--json", input=first).stdout)["added"] == 2
    gate = ["gate", "eta", "--max", "mae=5"]
    assert [evalbook(*gate, *more).returncode for more in ([], ["--allow-pending"])] == [3, 0]
    assert evalbook(*post, input=second).returncode == 2
    fixed = json.loads(evalbook(*post, "--correct", "--on", "id", "--json", input=second).stdout)
    assert json.loads(evalbook("show", "eta", "--revision", "2", "--json").stdout)["metrics"]["mae"] == 2.5
    assert fixed["id"] in evalbook("actuals", "--dataset", "d", "--list").stdout
    assert client.run("eta").metrics["mae"] == 1
    assert evalbook("actuals", "--undo", fixed["id"]).returncode == 0
    assert client.run("eta").metrics["mae"] == 2.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["actuals", "--dataset", "d"], "Give one of a FILE"),
        (["actuals", "-"], "Give the --dataset"),
        (["actuals", "--undo", "x", "--dry-run"], "--dry-run goes with a FILE"),
        (["log", "-", "--name", "a", "--actuals", "dataset"], "needs the --dataset"),
    ],
)
def test_options_that_do_not_fit_say_so(client, arguments, message):
    done = evalbook(*arguments, input="")
    assert (done.returncode, message in done.stderr) == (2, True)
