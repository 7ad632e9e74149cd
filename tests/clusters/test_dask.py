import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

dask = pytest.importorskip("dask", reason="Dask is not installed: pip install dask")
dd = pytest.importorskip("dask.dataframe")

PAGE = (Path(__file__).parents[2] / "docs/spark.md").read_text(encoding="utf-8")
RECIPE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
TRIPS = pd.DataFrame({"trip": range(1000), "y": np.sin(np.arange(1000)), "p": 0.5, "region": "north"})


@pytest.mark.parametrize("scheduler", ["threads", "processes"])
def test_the_recipe_gives_what_log_gives(client, scheduler):
    df = dd.from_pandas(TRIPS, npartitions=5)
    with dask.config.set(scheduler=scheduler, num_workers=2):
        exec(RECIPE, {"df": df[df.trip >= 200]})  # The first partition is empty.
    run = client.run("eta")
    whole = client.log("whole", actual="y", predicted="p", id="trip", features=TRIPS[200:])
    assert (run.n, run.fingerprint, run.metrics) == (800, whole.fingerprint, whole.metrics)
    assert client.pairs(run, limit=None) == client.pairs(whole, limit=None)


def test_a_failed_task_leaves_no_run(client):
    df = dd.from_pandas(TRIPS.assign(y=TRIPS.y.where(TRIPS.trip < 999)), npartitions=5)
    with pytest.raises(ValueError, match="`y` is missing"):
        exec(RECIPE, {"df": df})
    assert client.runs() == []
