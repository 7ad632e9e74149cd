"""An export reads as one table in DuckDB and Spark, and its import gives each run's own columns back."""

import itertools
import os
import shutil
import subprocess
import sys
from datetime import UTC, date, datetime
from importlib.util import find_spec

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from evalbook import Client
from evalbook.cli import pair_files
from evalbook.cli.export import files, folder, restoring
from evalbook.cli.export.columns import align, as_stored
from evalbook.errors import Invalid
from tests.project.test_docs import blocks

NANOSECONDS = pl.Series([1, 10**18 + 1]).cast(pl.Datetime("ns"))
KINDS = {
    "int": [1, None],
    "large": [2**53 + 1, -(2**63)],
    "float": [0.1 + 0.2, 1e300],
    "bool": [False, None],
    "text": ["007", None],
    "empty": pl.Series([None, None], dtype=pl.String),
    "date": [date(1, 1, 1), date(9999, 12, 31)],
    "datetime": [datetime(1, 1, 1), datetime(2026, 3, 1, 2, 3, 4, 5)],
    "datetime_utc": [datetime(2026, 3, 1, 2, 3, 4, 5, UTC), None],
    "nanotime": NANOSECONDS,
    "nanotime_utc": NANOSECONDS.dt.replace_time_zone("UTC"),
}
# By name: the pair's columns, all columns, and the MAE.
RUNS = {
    "plain": (("actual", "predicted"), {"id": [1, 2], "actual": [1, 2], "predicted": [2, 3], "x": [1, 2]}, 1),
    "short": (("y", "yhat"), {"id": ["a", "b"], "y": [1, 2], "yhat": [3, 4], "x": [0.5, 1]}, 2),
    "cased": (
        ("Actual", "p"),
        {"id": [3, 4], "Actual": [1, 2], "p": [4, 5], "X": [1, 2], "P": ["a", "b"]},
        3,
    ),
    "clashing": (
        ("y", "actual"),
        {
            "id": [5, 6],
            "y": [1, 2],
            "actual": [5, 6],
            "run_id": [7, 8],
            "name": ["a", "b"],
            "at": NANOSECONDS,
        },
        4,
    ),
}
SPARK = """
from pyspark.sql import SparkSession
builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", False)
spark = builder.config("spark.sql.shuffle.partitions", 1).getOrCreate()
{docs}
print(sorted(row[1] for row in mae.collect()), sorted(row.id for row in pairs.collect()))
"""


@pytest.fixture
def exported(client, tmp_path, monkeypatch):
    """After each run, so that files of earlier exports have to follow."""
    monkeypatch.chdir(tmp_path)
    for name, ((actual, predicted), columns, _) in RUNS.items():
        roles = {"actual": actual, "predicted": predicted, "id": ["id"]}
        pair_files.send(
            client, {"name": name, "project": client.project}, pl.LazyFrame(columns, strict=False), 2, roles
        )
        folder.write(client, tmp_path / "out")
    return tmp_path / "out"


@pytest.mark.usefixtures("exported")
def test_the_docs_query_gives_each_runs_mae_in_duckdb():
    found = duckdb.sql(blocks("docs/cli.md", "sql")[0]).fetchall()
    assert sorted(found) == sorted((name, 1, mae) for name, (*_, mae) in RUNS.items())


@pytest.mark.usefixtures("exported")
def test_the_docs_query_gives_each_runs_mae_in_spark():
    if not (find_spec("pyspark") and shutil.which("java")):
        pytest.skip("Spark is absent. Install pyspark and a Java runtime.")
    script = SPARK.format(docs=blocks("docs/cli.md", "python")[0])
    environment = {**os.environ, "SPARK_LOCAL_IP": "127.0.0.1"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == [f"[1.0, 2.0, 3.0, 4.0] {list('123456ab')}"], done.stderr


def test_an_import_has_the_columns_as_they_were_logged(exported, client, tmp_path):
    def pairs(source, name):
        return pl.read_parquet(source.download(name, tmp_path / "run.parquet"))

    target = Client(project=f"{client.project}-copy", strict=True)
    restoring.read(target, exported)
    for name in RUNS:
        assert_frame_equal(pairs(target, name), pairs(client, name), check_exact=True)


def test_a_repeated_export_rewrites_no_file_and_names_a_damaged_one(exported, client):
    files = {path: path.stat().st_ino for path in exported.glob("pairs/*/*")}
    folder.write(client, exported)
    assert {path: path.stat().st_ino for path in exported.glob("pairs/*/*")} == files
    min(files).write_bytes(b"PAR1")
    with pytest.raises(Invalid, match=f"{min(files)} is damaged"):
        folder.write(client, exported)


def test_any_two_kinds_share_a_type_and_come_back_exactly(tmp_path):
    both = list(itertools.combinations(KINDS, 2))
    frames = {
        tmp_path / f"{side}.parquet": pl.DataFrame(
            {"actual": [1.0, 2], "predicted": [1.0, 2], **{"+".join(two): KINDS[two[side]] for two in both}}
        )
        for side in (0, 1)
    }
    for path, frame in frames.items():
        frame.write_parquet(path)
    align({path: {"actual": "actual", "predicted": "predicted"} for path in frames})
    first, second = map(pl.read_parquet_schema, frames)
    assert first == second
    shared = [first[name] for name in ("int+float", "large+float", "float+empty", "date+datetime")]
    assert shared == [pl.Float64, pl.String, pl.Float64, pl.Datetime("us")]
    for path, frame in frames.items():
        assert_frame_equal(as_stored(path).collect(), frame, check_exact=True)


def test_a_write_that_fails_leaves_no_partial_file(tmp_path):
    (tmp_path / "posts.json").mkdir()
    with pytest.raises(IsADirectoryError):
        files.write_json(tmp_path / "posts.json", [1])
    assert [path.name for path in tmp_path.iterdir()] == ["posts.json"]
