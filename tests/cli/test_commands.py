import duckdb
import orjson
import polars as pl
import pytest
from click.testing import CliRunner

from evalbook import Client
from evalbook.cli import main
from evalbook.client.inputs import frames
from tests.files.test_files import SAME
from tests.support.server import Server, evalbook, free_port


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wide.csv").write_text("id,kind,y,one,two\n1,a,4,5,5\n2,a,8,7,6\n3,b,9,9,7\n")

    def invoke(*arguments, code=0):
        result = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return orjson.loads(result.stdout) if "--json" in arguments else result.output

    return invoke


def test_log_and_look(run, client):
    logged = run(
        "log", "wide.csv", "--predicted", "one", "--predicted", "two", "--param", "depth=3", "--json"
    )["runs"]
    assert [(each["name"], each["params"]) for each in logged] == [
        ("one", {"depth": 3}),
        ("two", {"depth": 3}),
    ]
    assert "two" not in client.pairs("one").pairs[0]
    assert "cannot rule out chance" in run("compare", "one", "two")
    assert run("runs", "--where", "mae > 1", "--json")["runs"][0]["name"] == "two"
    assert "off by 0.667" in run("show", "one", "--explain")
    assert [each["n"] for each in run("show", "one", "--by", "kind", "--json")["slices"]] == [2, 1]
    assert all("one" in run(command) for command in ("runs", "leaderboard", "history", "summary"))
    assert "@champion" in run("alias", "champion", "one")
    run("delete", "one", "--yes", code=2)
    assert "Did you mean 'one'" in run("show", "onee", code=2)
    assert "evalbook serve" in run("runs", "--url", f"127.0.0.1:{free_port()}", code=4)


def test_gate_exits_zero_only_on_a_pass(run, client, tmp_path):
    run("log", "wide.csv", "--predicted", "one", "--predicted", "two")
    unsure = ("gate", "two", "--baseline", "one", "--max-worsening", "rmse=0.02")
    run(*unsure, code=3)
    run(*unsure, "--allow-inconclusive")
    assert run(*unsure[:-1], "rmse=2%", code=3) == run(*unsure, code=3)
    assert "Write 2%, or 200%" in run(*unsure[:-1], "rmse=2", code=2)
    run("alias", "champion", "one", "--delete", code=2)
    assert "❌" in run(*unsure, "--max", "mae=1", "--allow-inconclusive", "--markdown", code=1)
    (tmp_path / "rules.json").write_text('[{"metric": "r2", "min": 0.3}]')
    run("gate", "two", "--rules", "rules.json")
    run("gate", "two", "--baseline", "two", "--max", "mae=9", code=2)


def test_files_need_no_server(run, tmp_path, monkeypatch):
    monkeypatch.setenv("EVALBOOK_URL", f"127.0.0.1:{free_port()}")
    (tmp_path / "a.csv").write_text("actual,predicted\n4,5\n8,7\n9,9\n")
    (tmp_path / "b.csv").write_text("actual,predicted\n4,5\n8,6\n9,7\n")
    assert "\na has the lower MAE (0.667 against 1.67)" in run("compare", "a.csv", "b.csv")
    assert (
        run("compare", "wide.csv", "--predicted", "one", "--predicted", "two", "--json")["metrics"]["mae"][
            "delta"
        ]
        == 1
    )
    assert run("show", "a.csv", "--json")["metrics"]["mse"] == 2 / 3
    assert "no file c.csv" in run("compare", "a.csv", "c.csv", code=2)
    assert "wide.csv: No column looks like `predicted`" in run("show", "wide.csv", code=2)


def test_every_form_of_file_logs_alike(run, client, tmp_path):
    for content in SAME.values():
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        run("log", "file")
    assert len({(each.fingerprint, each.metrics["mae"]) for each in client.runs()}) == 1


def test_a_large_file_goes_in_batches(run, client, monkeypatch):
    monkeypatch.setattr(frames, "_BATCH_BYTES", 10_000)
    frame = pl.select(id=pl.int_range(2000).cast(pl.String) + "x", actual=pl.int_range(2000), predicted=0.0)
    frame.vstack(pl.DataFrame([("last", None, 0.0)], frame.schema, orient="row")).write_csv("large.csv")
    logged = run("log", "large.csv", "--missing", "drop", "--json")
    assert (logged["n"], logged["dropped"], logged["metrics"]["mae"]) == (2000, 1, 999.5)


def test_export_and_import_lose_nothing_and_can_be_repeated(run, server, database_url, tmp_path):
    def everything(client):
        files = [
            pl.read_parquet(client.download(each, tmp_path / "run.parquet")).to_dicts()
            for each in client.runs()
        ]
        return client.runs(), client.aliases(), files

    source = Client(server.url, project="demo")
    export = ("export", "out", "--url", server.url, "--project", "demo", "--json")
    assert [run(*export)["fetched"] for _ in range(2)] == [len(source.runs()), 0]
    query = """SELECT avg(abs(predicted - actual)), any_value(mae)
        FROM read_parquet('out/pairs/*/*.parquet', union_by_name = true)
        JOIN 'out/runs.parquet' runs ON runs.id = run_id
        WHERE name = 'houses'"""
    assert duckdb.sql(query).fetchall() == [(14, 14)]
    with Server(database_url) as target:
        for project in ("demo", "copy"):
            added = [
                run("import", "out", "--url", target.url, "--project", project, "--json")["added"]
                for _ in range(2)
            ]
            assert added == [len(source.runs()), 0]
        assert everything(Client(target.url, project="demo")) == everything(source)


def test_export_keeps_runs_that_have_since_been_deleted(run, client):
    run("log", "wide.csv", "--predicted", "one", "--predicted", "two")
    run("export", "out")
    client.delete("two")
    run("export", "out")
    assert pl.read_parquet("out/runs.parquet")["name"].to_list() == ["one"]
    run("import", "out/removed")
    assert client.run("two").version == 1


def test_one_models_quantile_is_not_given_to_another(run, client):
    both = ("--predicted", "one", "--predicted", "two")
    assert "one --predicted" in run("log", "wide.csv", *both, "--quantile", "0.1=id", code=2)
    assert client.runs() == []


def test_export_and_import_keep_a_split_that_was_given_or_switched_off(run, client, tmp_path):
    for split in ([], ["--split", "test"], ["--split", ""]):
        run("log", "wide.csv", "--predicted", "one", "--dataset", "houses/train", *split)
    run("export", "out")

    def imported(project):
        run("import", "out", "--project", project)
        return [each["split"] for each in client.runs(sort="version", project=project)]

    assert imported(f"{client.project}-copy") == ["train", "test", None]
    index = tmp_path / "out/runs.parquet"
    pl.read_parquet(index.read_bytes()).drop("split").write_parquet(index)
    assert imported(f"{client.project}-old") == ["train"] * 3


def test_a_comparison_of_two_files_says_what_it_took_from_each(tmp_path):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for path in paths:
        path.write_text("actual,predicted\n1,2\n2,2\n4,3\n")
    said = evalbook("compare", *paths).stderr
    assert [f"Taken from {path}: header" in said for path in paths] == [True, True]
