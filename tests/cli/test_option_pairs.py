"""An option of `compare` that the search for segments lacks does not cost the comparison."""

import json

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from evalbook.cli import questions


@pytest.fixture
def compare(tmp_path):
    rng, rows = np.random.default_rng(0), np.arange(120)
    files = [str(tmp_path / f"{name}.csv") for name in "ab"]
    for file in files:
        pl.DataFrame({"actual": rows, "predicted": rng.normal(rows), "g": rows % 7}).write_csv(file)
    return lambda options: CliRunner().invoke(questions.compare, [*files, *options.split()])


@pytest.mark.parametrize(
    "options",
    ["--average-by g", "--average-by g --by g --zone UTC", "--metric median_ae", "--where g>0 --horizon 2"],
)
def test_segments_leave_the_comparison_as_it_is(compare, options):
    alone, both = (json.loads(compare(f"{options} --json {more}").stdout) for more in ("", "--segments"))
    assert both["metrics"] == alone["metrics"]
    assert ("segments" in both) == ("median" not in options)


def test_csv_does_not_drop_the_segments_in_silence(compare):
    done = compare("--segments --by g --format csv")
    assert (done.exit_code, "--json" in done.output) == (2, True)
