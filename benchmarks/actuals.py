"""Joins a day's actuals, a week late, as a year of daily runs builds up.

python -m benchmarks.actuals [--days 365] [--rows 100000] [--ids random|text|ordered] [--database URL]
"""

import argparse
import io
import statistics
import tempfile
import time

import numpy as np
import polars as pl

from benchmarks.measure import PARQUET, Connection
from tests.support.server import Server

DELAY = 7


def day_of(day, rows, kind):
    rng = np.random.default_rng(day)
    ids = np.arange(day * rows, (day + 1) * rows) if kind == "ordered" else rng.integers(0, 2**63, rows)
    table = pl.DataFrame({"id": ids, "actual": rng.normal(size=rows), "predicted": rng.normal(size=rows)})
    return table.with_columns(id="order-" + pl.col("id").cast(pl.String)) if kind == "text" else table


def timed(connection, path, table):
    file = io.BytesIO()
    table.write_parquet(file, compression="lz4")
    started = time.perf_counter()
    connection.send("POST", f"/api/v1{path}", file.getvalue(), PARQUET)
    return (time.perf_counter() - started) * 1000


def measure(connection, days, rows, kind):
    print("| days stored | log, waiting | post the whole day | post 90% of it | log with its own actuals |")
    print("| --- | --- | --- | --- | --- |")
    logs, whole, most = [], [], []
    for day in range(days):
        table = day_of(day, rows, kind)
        logs.append(timed(connection, "/runs?name=eta&dataset=d&actuals=dataset", table.drop("actual")))
        if day >= DELAY:
            late = (
                day_of(day - DELAY, rows, kind).drop("predicted").sample(fraction=1, shuffle=True, seed=day)
            )
            # The last tenth of some days never comes.
            times, late = (most, late.head(rows * 9 // 10)) if day % 5 == 0 else (whole, late)
            times.append(timed(connection, "/actuals?dataset=d", late))
        if day + 1 in (30, 120, days):
            own = [
                timed(connection, "/runs?name=own&dataset=other", day_of(days + day + n, rows, kind))
                for n in range(3)
            ]
            medians = [statistics.median(times[-5:]) for times in (logs, whole, most, own)]
            print(f"| {day + 1} | " + " | ".join(f"{ms:.0f} ms" for ms in medians) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--ids", choices=["random", "text", "ordered"], default="random")
    parser.add_argument("--database")
    given = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(given.database or f"{folder}/e.db", workers=1) as server,
    ):
        measure(Connection(server.port), given.days, given.rows, given.ids)


if __name__ == "__main__":
    main()
