"""Times `/models` for 40 models that each have a year of daily runs, after a new day.

One model's year is logged, and its rows are copied to the other names. Each new day is logged for itself.

With `--history`, it times one model's first weekly history instead, over large runs with categories.

python -m benchmarks.models [--models 40] [--days 365] [--history]
"""

import argparse
import os
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import Connection, milliseconds, table
from evalbook import Client
from tests.support.server import Server

ROWS, LARGE_ROWS, REPEATS, PAUSE_SECONDS = 200, 30_000, 3, 10


def log(connection, model, day, **labels):
    rng = np.random.default_rng([model, day + 10**6])
    km = rng.gamma(2, 2, ROWS)
    pairs = {"actual": 3 * km + rng.normal(size=ROWS), "predicted": 3 * km, "km": km}
    pairs["weather"] = rng.choice(["dry", "rain"], ROWS).tolist()
    pairs["day"] = [str(np.datetime64("today") + day)] * ROWS
    connection.post("/api/v1/runs", {"name": f"m{model}", "pairs": pairs, **labels})


def copy_first_model(path, models, days):
    """Logging them all would take minutes."""
    with closing(sqlite3.connect(path)) as database, database:
        for name in ("names", "change_marks", "runs", "run_details", "run_values", "run_chunks"):
            columns = [row[1] for row in database.execute(f"PRAGMA table_info({name})")]
            first = "name = 'm0'" if "name" in columns else f"run_seq <= {days}"
            for model in range(1, models):
                own = {"name": f"'m{model}'", "id": "substr(lower(hex(randomblob(32))), 1, length(id))"}
                own |= {key: f"{key} + {model * days}" for key in ("seq", "run_seq")}
                values = ", ".join(own.get(column, f'"{column}"') for column in columns)
                database.execute(f"INSERT INTO {name} SELECT {values} FROM {name} WHERE {first}")


def cost(server, job):
    """The time that it takes, and the CPU time of the server's processes meanwhile."""

    def cpu():
        stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in server.pids())
        return 1000 * sum(int(each[11]) + int(each[12]) for each in stats) / os.sysconf("SC_CLK_TCK")

    before = cpu()
    return milliseconds(job), cpu() - before


def all_models(server, path, models, days):
    connection, coming = Connection(server.port), iter(range(-days - 3 * REPEATS, 1))
    for _ in range(days):
        log(connection, 0, next(coming))
    copy_first_model(path, models, days)

    def ask():
        assert len(connection.get("/api/v1/models", metric="mae")["models"]) == models

    def new_day(count):
        day = next(coming)
        for model in range(count):
            log(connection, model, day)

    def log_elsewhere():
        """Another project keeps logging while the worker catches up."""
        times, end = [], time.monotonic() + PAUSE_SECONDS
        while time.monotonic() < end:
            times.append(milliseconds(lambda: log(connection, 0, -len(times), project="other")))
            time.sleep(0.1)
        print(f"Logging took {statistics.median(times):.0f} ms a run, and at most {max(times):.0f} ms.")

    yield "for the first time", cost(server, ask)
    for _ in range(REPEATS):
        yield "with nothing changed", cost(server, ask)
    for _ in range(REPEATS):
        new_day(1)
        yield "straight after a new day of one", cost(server, ask)
    for _ in range(REPEATS - 1):
        new_day(models)
        yield "straight after a new day of all", cost(server, ask)
    log_elsewhere()
    for wait in (lambda: time.sleep(PAUSE_SECONDS), log_elsewhere):
        new_day(models)
        yield "the pause after a new day of all", cost(server, wait)
        yield "after that pause", cost(server, ask)


def first_history(server, days):
    client, connection = Client(server.url, strict=True), Connection(server.port)
    cities = pl.Series([f"c{each}" for each in range(40)])
    for day in range(-days, 0):
        rng = np.random.default_rng(day + days)
        km, seconds = rng.gamma(2, 2, LARGE_ROWS), np.sort(rng.integers(0, 86_400, LARGE_ROWS))
        at = (np.datetime64("today") + day + seconds.astype("timedelta64[s]")).astype("datetime64[us]")
        city = cities[rng.integers(0, len(cities), LARGE_ROWS)]
        features = pl.DataFrame({"at": at, "km": km, "hour": seconds // 3600, "city": city})
        client.log("eta", actual=3 * km + rng.normal(size=LARGE_ROWS), predicted=3 * km, features=features)
    for name in ("the first weekly history", "again"):
        yield name, cost(server, lambda: connection.get("/api/v1/history", every="week", metric="mae"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=40)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--history", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Server(path := f"{folder}/models.db", workers=1) as server:
        days = given.days
        costs = first_history(server, days) if given.history else all_models(server, path, given.models, days)
        rows = [[name, *(f"{each:,.0f} ms" for each in times)] for name, times in costs]
    print(table([["request", "time", "the server's CPU time"], *rows]))


if __name__ == "__main__":
    main()
