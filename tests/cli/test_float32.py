"""Columns that came as float32 stay known as such, by every way in."""

import polars as pl

from tests.support.server import evalbook

ACTUALS = "id,actual\n1,0.1\n2,0.7\n"


def log_file(path, dtype=pl.Float32):
    columns = {"id": [1, 2], "actual": [0.1, 0.7], "predicted": [0.2, 0.5], "lr": [0.1, 0.3]}
    pl.DataFrame(columns).cast({pl.Float64: dtype}).write_parquet(path)
    done = evalbook("log", path, "--dataset", path.stem)
    assert done.returncode == 0, done.stderr


def check(client, project):
    assert client.get("/runs/a/metrics", where="lr = 0.1", project=project)["n"] == 1
    done = evalbook("actuals", "-", "--dataset", "a", "--project", project, "--json", input=ACTUALS)
    assert '"unchanged":2' in done.stdout.replace(" ", ""), done.stderr


def test_a_logged_file_keeps_its_precision(client, tmp_path):
    log_file(tmp_path / "a.parquet")
    check(client, client.project)


def test_an_export_keeps_the_precision_of_each_run(client, tmp_path):
    log_file(tmp_path / "a.parquet")
    log_file(tmp_path / "b.parquet", pl.Float64)
    copy = f"{client.project}-copy"
    for command in (["export", tmp_path / "out"], ["import", tmp_path / "out", "--project", copy]):
        done = evalbook(*command)
        assert done.returncode == 0, done.stderr
    check(client, copy)
    assert client.get("/runs/b/pairs", project=copy)["pairs"][0]["actual"] == 0.1
