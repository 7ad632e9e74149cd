"""A project's own metrics from Python and the command line, and in exports."""

import re
from contextlib import closing
from pathlib import Path

import polars as pl
from click.testing import CliRunner

from evalbook.cli import main
from evalbook.server.app import create_app
from tests.support.api import Api


def evalbook(*arguments):
    done = CliRunner().invoke(main, [str(each) for each in arguments])
    assert done.exit_code == 0, done.output
    return done.output


def test_the_example_in_the_docs_prints_what_it_says(client, capsys):
    page = (Path(__file__).parents[2] / "docs/formulas.md").read_text(encoding="utf-8")
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    exec(example, {})
    assert example.splitlines()[-1] == "# " + capsys.readouterr().out.strip()


def test_commands_define_list_and_delete(client):
    client.log("a", actual=[1, 2], predicted=[3, 4])
    evalbook("metric", "define", "gain", "-mean(abs_error)", "--better", "higher", "--unit", "EUR")
    assert client.run("a").metrics["gain"] == -2
    assert re.search(r"gain +-mean\(abs_error\) +higher +EUR", evalbook("metric", "list"))
    assert "gain" not in evalbook("metric", "delete", "gain")


def test_an_export_with_more_aggregates_than_a_project_may_define_is_imported_whole(client, tmp_path):
    client.log("a", actual=[1, 2], predicted=[3, 4])
    formula = "+".join(f"percentile(error, {level / 100})" for level in range(1, 50))
    for name in "vwxyz":
        client.define_metric(name, formula, restore=True)
    evalbook("export", tmp_path / "out")
    evalbook("import", tmp_path / "out", "--project", f"{client.project}-copy")
    assert client.run("a", project=f"{client.project}-copy").metrics["z"] == 98


def test_definitions_and_values_travel_in_an_export(client, tmp_path):
    client.log("a", actual=[1, 2], predicted=[3, 4])
    client.define_metric("cost", "mean(3 * abs_error)", unit="EUR")
    client.define_metric("bias", "mean(error)", "nearer zero")
    target = f"{client.project}-copy"
    client.define_metric("bias", "median(-error)", project=target)
    evalbook("export", tmp_path / "out")
    assert pl.read_parquet(tmp_path / "out/runs.parquet")["cost"].to_list() == [6]
    assert "keeps its own definition of" in evalbook("import", tmp_path / "out", "--project", target)
    copied = client.run("a", project=target).metrics
    assert (copied["cost"], copied["bias"]) == (6, -2)
    client.delete_metric("bias", project=target)
    assert [each["unit"] for each in client.own_metrics(project=target).metrics] == ["EUR"]


def test_metrics_that_name_each_other_survive_an_import_and_a_copy(client, lite, tmp_path):
    client.log("a", actual=[1, 2], predicted=[3, 4])
    lite.log("a", [1, 2], [3, 4])
    for name, formula in (("m", "mae + 1"), ("z", "2 * m"), ("a", "z + m")):
        client.define_metric(name, formula)
        lite.call("PUT", f"/metrics/{name}", {"formula": formula})
    evalbook("export", tmp_path / "out")
    evalbook("import", tmp_path / "out", "--project", f"{client.project}-copy")
    assert client.run("a", project=f"{client.project}-copy").metrics["a"] == 9
    evalbook("copy", tmp_path / "copy.db", "--database", tmp_path / "lite.db")
    copy = Api(create_app(str(tmp_path / "copy.db"), tokenless=True))
    with closing(copy.database):
        assert copy.get("/runs/a")["metrics"]["a"] == 9
