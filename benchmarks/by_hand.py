"""evalbook beside Polars and DuckDB on Parquet files, as an engineer who keeps pairs would use them.

    python -m benchmarks.by_hand [JOB ...]

Every question is new to evalbook, and each answer is checked against the peer's.
"""

import itertools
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
FORMS = ("zstd", "uncompressed")
DAYS, DAY_PAIRS = 365, 100_000


def timed(job):
    """The time of one call, and its answer."""
    answers = []
    return milliseconds(lambda: answers.append(job())), answers[0]


def save(frame, folder, name):
    """As Polars writes by default, with zstd, and uncompressed, which is larger but quicker to read."""
    for form in FORMS:
        (folder / form).mkdir(exist_ok=True)
        frame.write_parquet(folder / form / f"{name}.parquet", compression=form)


def by_peers(folder, **peers):
    """Each peer's time and answer on each form of the files. It gets the folder that they are in."""
    return {(name, form): timed(partial(job, folder / form)) for name, job in peers.items() for form in FORMS}


def summed(sql):
    """The sum of the sizes in the first column of a query on the files in {files}."""
    return lambda files: sum(abs(row[0]) for row in duckdb.sql(sql.replace("{files}", str(files))).fetchall())


def medians(trials):
    """Each trial has a (time, answer) for evalbook and for each peer."""
    for trial in trials:
        expected = trial["evalbook"][1]
        assert all(math.isclose(answer, expected, rel_tol=1e-9) for _, answer in trial.values()), trial
    return {name: statistics.median(trial[name][0] for trial in trials) for name in trials[0]}


class LargeRuns:
    """Models on one test set, both logged and saved as Parquet files."""

    def __init__(self, server, folder):
        self.server, self.folder, rng = server, folder, np.random.default_rng(0)
        client, actual = Client(server.url, strict=True), rng.gamma(4, 25, PAIRS)
        features = {"shop": rng.integers(0, 50, PAIRS), "region": rng.integers(0, 8, PAIRS)}
        self.limits = itertools.count(100)
        client.log("small", actual=[1, 2, 4], predicted=[2, 2, 3], features={"shop": [1, 1, 2]})
        for model in range(2 * REPEATS):
            pairs = {"id": np.arange(PAIRS), "actual": actual, "predicted": actual + rng.normal(0, 5, PAIRS)}
            client.log(f"m{model}", **pairs, features=features)
            save(pl.DataFrame(pairs | features), folder, model)

    def restarted(self):
        """A connection to a server that has read no large run. Both sides have the system's file cache."""
        self.server.stop()
        self.server.start()
        time.sleep(1)
        http = Connection(self.server.port)
        http.get("/api/v1/runs/small/metrics", by="shop", where=f"actual < {time.time()}")
        http.get("/api/v1/runs/small/pairs", sort="-abs_error", where=f"actual < {time.time()}")
        return http

    def use(self, http, model):
        """Slices the run by another column. A new `limit` keeps the answer from coming out of the cache."""
        http.get(
            f"/api/v1/runs/m{model}/metrics", metrics=["mae", "rmse"], by="region", limit=next(self.limits)
        )

    def sliced(self, http, model):
        found = http.get(f"/api/v1/runs/m{model}/metrics", metrics=["mae", "rmse"], by="shop")
        return sum(each["metrics"]["mae"] + each["metrics"]["rmse"] for each in found["slices"])

    def slices(self, model, just_used):
        def polars(files):
            error = pl.col("predicted") - pl.col("actual")
            query = pl.scan_parquet(files / f"{model}.parquet").group_by("shop")
            return (
                query.agg(sum=error.abs().mean() + (error * error).mean().sqrt())
                .collect(engine="streaming")["sum"]
                .sum()
            )

        sql = f"""SELECT avg(abs(e)) + sqrt(avg(e * e))
            FROM (SELECT shop, predicted - actual AS e FROM '{{files}}/{model}.parquet') GROUP BY shop"""
        found = by_peers(self.folder, Polars=polars, DuckDB=summed(sql))
        http = self.restarted()
        if just_used:
            self.use(http, model)
        return found | {"evalbook": timed(lambda: self.sliced(http, model))}

    def compare(self, model):
        sql = f"""SELECT avg(d), stddev(d) / sqrt(count(*)) FROM (
            SELECT a.shop, (b.predicted - a.actual) ^ 2 - (a.predicted - a.actual) ^ 2 AS d
            FROM '{{files}}/{model}.parquet' a
            POSITIONAL JOIN '{{files}}/{model + 1}.parquet' b) GROUP BY shop"""
        found = by_peers(self.folder, DuckDB=summed(sql))
        http = self.restarted()

        def ours():
            asked = {"a": f"m{model}", "b": f"m{model + 1}", "metric": "mse", "metrics": "mse", "by": "shop"}
            return sum(
                abs(each["metrics"]["mse"]["delta"])
                for each in http.get("/api/v1/compare", **asked)["slices"]
            )

        for each in (model, model + 1):
            self.use(http, each)
        return found | {"evalbook": timed(ours)}

    def worst(self, model, just_used):
        sql = f"FROM '{{files}}/{model}.parquet' ORDER BY abs(predicted - actual) DESC LIMIT 100"
        found = by_peers(self.folder, DuckDB=summed(sql))
        http = self.restarted()
        if just_used:
            self.use(http, model)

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
            features = {"at": at, "region": rng.choice(["north", "east", "south", "west"], DAY_PAIRS)}
            client.log("eta", **pairs, features=features)
            save(pl.DataFrame(pairs | features), folder, day)

        def ours():
            (series,) = http.get("/api/v1/history", name="eta", every="week", metric="rmse")["series"]
            return sum(point["value"] for point in series["points"])

        def trial():
            sql = """SELECT sqrt(avg((predicted - actual) ^ 2)) FROM '{files}/*.parquet'
                GROUP BY date_trunc('week', "at")"""
            return by_peers(folder, DuckDB=summed(sql)) | {"evalbook": timed(ours)}

        def month(number):
            within = f"""`at` >= '2026-{number:02}-01' and `at` < '2026-{number + 1:02}-01'"""
            sql = f"""SELECT avg(abs(predicted - actual)) FROM '{{files}}/*.parquet'
                WHERE {within.replace("`", '"')} GROUP BY region"""

            def sliced():
                found = http.get("/api/v1/runs/eta@all/metrics", metrics="mae", by="region", where=within)
                return sum(each["metrics"]["mae"] for each in found["slices"])

            return by_peers(folder, DuckDB=summed(sql)) | {"evalbook": timed(sliced)}

        for day in range(DAYS - 7):
            log(day)
        time.sleep(pause)
        yield f"weekly RMSE of a year, the first time, {pause} s after logging it", medians([trial()])
        yield "the same, after each new day", medians([log(day) or trial() for day in range(DAYS - 7, DAYS)])
        yield "one month's MAE by region, through eta@all", medians([*map(month, range(2, 2 + REPEATS))])


JOBS = {"large": large_runs, "year": partial(year, 15), "backfill": partial(year, 0)}


def main(names):
    rows = [["job (ms)", "evalbook", "Polars", "DuckDB", "ratio", "the faster, uncompressed", "ratio"]]
    for label, times in (found for name in names for found in JOBS[name]()):
        ours = times.pop("evalbook")
        usual, plain = (min(took for (_, own), took in times.items() if own == form) for form in FORMS)
        peers = [figure(times.get((name, FORMS[0]))) for name in ("Polars", "DuckDB")]
        rows.append(
            [
                label,
                figure(ours),
                *peers,
                f"{figure(usual / ours)}×",
                figure(plain),
                f"{figure(plain / ours)}×",
            ]
        )
    print(table(rows))


if __name__ == "__main__":
    main(sys.argv[1:] or list(JOBS))
