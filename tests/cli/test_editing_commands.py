from click.testing import CliRunner

from evalbook.cli import main
from tests.support.server import evalbook

PAIRS = {"actual": [1, 2], "predicted": [2, 3]}


def call(*arguments, answer=None):
    return CliRunner().invoke(main, arguments, input=answer)


def test_edit_sets_and_removes_labels(client):
    client.log("a", **PAIRS, tags={"old": "x", "kept": "y"}, note="draft", dataset="houses")
    changes = ["--param", "depth=3", "--remove-tag", "old", "--note", "", "--step", "0"]
    assert call("edit", "a", "--dataset", "houses", "--set-dataset", "flats", *changes).exit_code == 0
    run = client.run("a")
    assert (run["params"], run["tags"], run["note"]) == ({"depth": 3}, {"kept": "y"}, None)
    assert (run["dataset"], run["step"]) == ("flats", 0)
    assert "--set-dataset" in call("edit", "a", "--dataset", "flats").output


def test_delete_where_lists_first_and_deletes_nothing_if_one_is_pinned(client):
    for name in ("trial", "trial", "keeper"):
        client.log(name, **PAIRS)
    trials = ("delete", "--where", "name = 'trial'")
    declined = call(*trials, answer="n\n")
    assert "trial@2" in declined.output
    assert "keeper" not in declined.output
    client.set_alias("champion", "trial@1")
    assert "@champion" in call(*trials, "--yes").output
    for unclear in (["--where", " "], [], ["keeper", "--where", "n > 0"]):
        assert call("delete", *unclear, "--yes").exit_code == 2
    assert len(client.runs()) == 3
    client.delete_alias("champion")
    assert call(*trials, answer="y\n").exit_code == 0
    assert [run.name for run in client.runs()] == ["keeper"]


def test_a_param_past_64_bits_keeps_every_digit(client):
    seed = str(2**70 + 1)
    evalbook("log", "-", "--name", "seeded", "--param", f"a={seed}", input="actual,predicted\n1,2\n")
    evalbook("edit", "seeded", "--param", f"b=[{seed}, 1]", "--param", "c=NaN")
    assert client.run("seeded")["params"] == {"a": seed, "b": [seed, 1], "c": "NaN"}
