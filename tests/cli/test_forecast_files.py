"""Files of forecasts on the command line, which only the full package can read."""

import json

import pytest
from click.testing import CliRunner

from evalbook.cli import main
from tests.client.test_backtest_layouts import SALES, SKFORECAST


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_skforecast_has_times_in_its_index_and_actuals_in_train(client, tmp_path, kind):
    getattr(SKFORECAST, f"to_{kind}")(tmp_path / f"cv.{kind}")
    SALES.to_csv(tmp_path / "sales.csv", index=False)
    files = [str(tmp_path / f"cv.{kind}"), "--train", str(tmp_path / "sales.csv")]
    result = CliRunner().invoke(main, ["log", *files, "--backtest", "--season", "1"])
    assert result.exit_code == 0, result.output
    run = client.run("pred")
    assert (run.metrics["mae"], run.metrics["mase"], run["columns"]["group"]) == (2, 1, "unique_id")


def test_show_scores_the_totals_of_a_file(tmp_path):
    path = tmp_path / "sales.csv"
    path.write_text("store,actual,predicted\na,1,3\na,4,3\nb,5,2\n", encoding="utf-8")
    found = json.loads(CliRunner().invoke(main, ["show", str(path), "--sum-by", "store", "--json"]).stdout)
    assert (found["n"], found["metrics"]["mae"]) == (2, 2)
