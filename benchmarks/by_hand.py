"""evalbook beside Polars and DuckDB on Parquet files, as an engineer who keeps pairs would use them.

    python -m benchmarks.by_hand [JOB ...]

Every question is new to evalbook, and each answer is checked against the peer's.
"""

import math
import statistics
import sys
import time
from datetime import datetime, timedelta
from functools import partial

import duckdb
import numpy as np
import polars as pl

from benchmarks.measure import Connection, figure, milliseconds, table
from benchmarks.sizes import served
from evalbook import Client

PAIRS, REPEATS = 10_000_000, 5
DAYS, DAY_PAIRS = 365, 100_000


def timed(job):
    """The time of one call, and its answer."""
    answers = []
    return milliseconds(lambda: answers.append(job())), answers[0]


def medians(trials):
    """Each trial has a (time, answer) for evalbook and for each peer."""
    for trial in trials:
        expected = trial["evalbook"][1]
        assert all(math.isclose(answer, expected, rel_tol=1e-9) for _, answer in trial.values()), trial
    return {name: statistics.median(trial[name][0] for trial in trials) for name in trials[0]}


class LargeRuns:
    """Models on one test set, both logged and saved as Parquet files."""

    def __init__(self, server, folder):
        self.server, self.files, rng = server, [], np.random.default_rng(0)
        client, actual = Client(server.url, strict=True), rng.gamma(4, 25, PAIRS)
        features = {"shop": rng.integers(0, 50, PAIRS), "region": rng.integers(0, 8, PAIRS)}
        client.log("small", actual=[1, 2, 4], predicted=[2, 2, 3], features={"shop": [1, 1, 2]})
        for model in range(2 * REPEATS):
            pairs = {"id": np.arange(PAIRS), "actual": actual, "predicted": actual + rng.normal(0, 5, PAIRS)}
            client.log(f"m{model}", **pairs, features=features)
            self.files.append(folder / f"m{model}.parquet")
            pl.DataFrame(pairs | features).write_parquet(self.files[-1], compression="uncompressed")

    def restarted(self):
        """A connection to a server that has read no large run. Both sides have the system's file cache."""
        self.server.stop()
        self.server.start()
        time.sleep(1)
        http = Connection(self.server.port)
        http.get("/api/v1/runs/small/metrics", by="shop")
        return http

    def sliced(self, http, model, by="shop"):
        found = http.get(f"/api/v1/runs/m{model}/metrics", metrics=["mae", "rmse"], by=by)
        return sum(each["metrics"]["mae"] + each["metrics"]["rmse"] for each in found["slices"])

    def slices(self, model, just_used):
        file, error = self.files[model], pl.col("predicted") - pl.col("actual")
        query = (
            pl.scan_parquet(file).group_by("shop").agg(sum=error.abs().mean() + (error * error).mean().sqrt())
        )
        sql = f"""SELECT avg(abs(e)) + sqrt(avg(e * e))
            FROM (SELECT shop, predicted - actual AS e FROM '{file}') GROUP BY shop"""
        found = {
            "Polars": timed(lambda: query.collect(engine="streaming")["sum"].sum()),
            "DuckDB": timed(lambda: sum(value for (value,) in duckdb.sql(sql).fetchall())),
        }
        http = self.restarted()
        if just_used:
            self.sliced(http, model, by="region")
        return found | {"evalbook": timed(lambda: self.sliced(http, model))}

    def compare(self, model):
        a, b = self.files[model], self.files[model + 1]
        sql = f"""SELECT avg(d), stddev(d) / sqrt(count(*)) FROM (
            SELECT a.shop, (b.predicted - a.actual) ^ 2 - (a.predicted - a.actual) ^ 2 AS d
            FROM '{a}' a POSITIONAL JOIN '{b}' b) GROUP BY shop"""
        found = {"DuckDB": timed(lambda: sum(abs(delta) for delta, _ in duckdb.sql(sql).fetchall()))}
        http = self.restarted()

        def ours():
            asked = {"a": f"m{model}", "b": f"m{model + 1}", "metric": "mse", "metrics": "mse", "by": "shop"}
            return sum(
                abs(each["metrics"]["mse"]["delta"])
                for each in http.get("/api/v1/compare", **asked)["slices"]
            )

        for each in (model, model + 1):
            self.sliced(http, each, by="region")
        return found | {"evalbook": timed(ours)}

    def worst(self, model, just_used):
        sql = f"SELECT *, abs(predicted - actual) AS e FROM '{self.files[model]}' ORDER BY e DESC LIMIT 100"
        found = {"DuckDB": timed(lambda: sum(row[0] for row in duckdb.sql(sql).fetchall()))}
        http = self.restarted()
        if just_used:
            self.sliced(http, model, by="region")

        def ours():
            pairs = http.get(f"/api/v1/runs/m{model}/pairs", sort="-abs_error", limit=100)["pairs"]
            return sum(pair["id"] for pair in pairs)

        return found | {"evalbook": timed(ours)}


def large_runs():
    with served("sqlite") as (server, folder):
        runs, first, second = LargeRuns(server, folder), range(REPEATS), range(REPEATS, 2 * REPEATS)
        yield "MAE and RMSE by 50 slices, from disk", medians([runs.slices(each, False) for each in first])
        yield "the same, on a run just used", medians([runs.slices(each, True) for each in second])
        yield "the 100 worst pairs, from disk", medians([runs.worst(each, False) for each in first])
        yield "the same, on a run just used", medians([runs.worst(each, True) for each in second])
        yield (
            "compare on MSE by 50 slices, on runs just used",
            medians([runs.compare(each) for each in first]),
        )


def year(pause):
    """A real year arrives a day at a time, which leaves the server a `pause` for its jobs."""
    with served("sqlite") as (server, folder):
        client, http = Client(server.url, strict=True), Connection(server.port)

        def log(day):
            rng = np.random.default_rng(day)
            actual, seconds = rng.gamma(5, 6, DAY_PAIRS), np.sort(rng.integers(0, 86_400, DAY_PAIRS))
            at = np.datetime64(datetime(2026, 1, 5) + timedelta(days=day)) + seconds.astype("timedelta64[s]")
            pairs = {"id": np.arange(DAY_PAIRS) + day * DAY_PAIRS, "actual": actual}
            pairs["predicted"] = actual + rng.normal(0, 3, DAY_PAIRS)
            client.log("eta", **pairs, features={"at": at})
            pl.DataFrame(pairs | {"at": at}).write_parquet(
                folder / f"{day}.parquet", compression="uncompressed"
            )

        def ours():
            (series,) = http.get("/api/v1/history", name="eta", every="week", metric="rmse")["series"]
            return sum(point["value"] for point in series["points"])

        def trial():
            sql = f"""SELECT sqrt(avg((predicted - actual) ^ 2)) FROM '{folder}/*.parquet'
                GROUP BY date_trunc('week', "at")"""
            theirs = timed(lambda: sum(value for (value,) in duckdb.sql(sql).fetchall()))
            return {"DuckDB": theirs, "evalbook": timed(ours)}

        for day in range(DAYS - 7):
            log(day)
        time.sleep(pause)
        yield f"weekly RMSE of a year, the first time, {pause} s after logging it", medians([trial()])
        yield "the same, after each new day", medians([log(day) or trial() for day in range(DAYS - 7, DAYS)])


JOBS = {"large": large_runs, "year": partial(year, 15), "backfill": partial(year, 0)}


def main(names):
    rows = [["job (ms)", "evalbook", "Polars", "DuckDB", "against the faster"]]
    for label, times in (found for name in names for found in JOBS[name]()):
        ratio = min(took for name, took in times.items() if name != "evalbook") / times["evalbook"]
        rows.append([label, *(figure(times.get(name)) for name in rows[0][1:4]), f"{figure(ratio)}×"])
    print(table(rows))


if __name__ == "__main__":
    main(sys.argv[1:] or list(JOBS))
