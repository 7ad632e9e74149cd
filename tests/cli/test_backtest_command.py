"""evalbook log --backtest."""

from datetime import date

import polars as pl
import pytest
from click.testing import CliRunner

from evalbook.cli import main

DAYS = [date(2026, 1, day) for day in range(1, 6)]
TRAIN = pl.DataFrame({"store": ["01"] * 5 + ["1"] * 5, "ds": DAYS * 2, "y": [1, 3, 5, 9, 9, 4, 4, 4, 5, 6]})
CV = TRAIN.filter(pl.col("ds") > DAYS[2]).with_columns(cutoff=DAYS[2], A=8.5, B=4.5)


def log(*arguments):
    return CliRunner().invoke(main, ["log", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize("kind", ["csv", "parquet", "ndjson"])
def test_a_backtest_is_logged_from_files(client, tmp_path, kind):
    cv, train = tmp_path / f"cv.{kind}", tmp_path / f"train.{kind}"
    getattr(CV, f"write_{kind}")(cv)
    getattr(TRAIN, f"write_{kind}")(train)
    options = "--backtest --season 1 --series store --unscaled drop --dataset d --tag by=me"
    result = log(cv, "--train", train, *options.split())
    assert result.exit_code == 0, result.output
    found = {run.name: (run.metrics["mase"], run.dropped, run.dataset, run.tags) for run in client.runs()}
    assert found == {"A": (0.25, 2, "d", {"by": "me"}), "B": (2.25, 2, "d", {"by": "me"})}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--season 4", "Add --backtest"),
        ("--backtest --id ds", "--id does not go"),
        ("--backtest", "two rows"),
    ],
)
def test_a_mistake_is_bad_input(client, tmp_path, options, message):
    CV.write_parquet(tmp_path / "cv.parquet")
    result = log(tmp_path / "cv.parquet", *options.split())
    assert (result.exit_code, len(client.runs())) == (2, 0)
    assert message in result.output


@pytest.mark.parametrize("ids", [pl.String, pl.Categorical, pl.Enum(["1", "01"])])
def test_polars_tables_may_be_lazy_interleaved_and_in_other_time_units(client, ids):
    train = TRAIN.sort("ds").cast({"store": ids, "ds": pl.Datetime("ns")}).lazy()
    a, b = client.log_backtest(
        CV.cast({"store": ids}), train=train, season=1, series="store", unscaled="drop"
    )
    assert (a.metrics["rmsse"], b.metrics["rmsse"], a.dropped) == (0.25, 2.25, 2)


def test_folds_of_series_in_two_columns_may_wait_for_their_actuals(client, tmp_path):
    CV.drop("y", "cutoff", "B").with_columns(item=7, k=0).write_csv(tmp_path / "cv.csv")
    options = "--backtest --series store --series item --fold k --dataset d --actuals dataset"
    result = log(tmp_path / "cv.csv", *options.split())
    assert result.exit_code == 0, result.output
    run = client.run("A")
    assert (run.pending, run["columns"]["id"]) == (4, ["store", "item", "k", "ds"])
