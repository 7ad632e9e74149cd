"""Times `/models` for 40 models that each have a year of daily runs, after a new day.

One model's year is logged, and its rows are copied to the other names. Each new day is logged for itself.

python -m benchmarks.models [--models 40] [--days 365]
"""

import argparse
import sqlite3
import statistics
import tempfile
from contextlib import closing

import numpy as np

from benchmarks.measure import Connection, milliseconds, table
from tests.support.server import Server

ROWS, REPEATS = 200, 3


def log(connection, model, day):
    rng = np.random.default_rng([model, day + 10**6])
    km = rng.gamma(2, 2, ROWS)
    pairs = {"actual": 3 * km + rng.normal(size=ROWS), "predicted": 3 * km, "km": km}
    pairs["weather"] = rng.choice(["dry", "rain"], ROWS).tolist()
    pairs["day"] = [str(np.datetime64("today") + day)] * ROWS
    connection.post("/api/v1/runs", {"name": f"m{model}", "pairs": pairs})


def copy_first_model(path, models, days):
    """Logging them all would take minutes."""
    with closing(sqlite3.connect(path)) as database, database:
        for name in ("names", "change_marks", "runs", "run_details", "run_values", "run_chunks"):
            columns = [row[1] for row in database.execute(f"PRAGMA table_info({name})")]
            first = "name = 'm0'" if "name" in columns else f"run_seq <= {days}"
            for model in range(1, models):
                own = {"name": f"'m{model}'", "id": f"printf('%04x', {model}) || substr(id, 5)"}
                own |= {key: f"{key} + {model * days}" for key in ("seq", "run_seq")}
                values = ", ".join(own.get(column, f'"{column}"') for column in columns)
                database.execute(f"INSERT INTO {name} SELECT {values} FROM {name} WHERE {first}")


def measure(connection, models):
    def ask():
        assert len(connection.get("/api/v1/models", metric="mae")["models"]) == models

    def after_a_day_of(count, day):
        for model in range(count):
            log(connection, model, day)
        return milliseconds(ask)

    times = {"for the first time": milliseconds(ask)}
    times["again"] = statistics.median(milliseconds(ask) for _ in range(REPEATS))
    times[f"after a new day of all {models}"] = after_a_day_of(models, -REPEATS)
    one = [after_a_day_of(1, day) for day in range(1 - REPEATS, 1)]
    times["after a new day of one model"] = statistics.median(one)
    print(table([["/models", "time"], *([name, f"{each:,.0f} ms"] for name, each in times.items())]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=40)
    parser.add_argument("--days", type=int, default=365)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Server(f"{folder}/models.db", workers=1) as server:
        connection = Connection(server.port)
        for day in range(-given.days - REPEATS, -REPEATS):
            log(connection, 0, day)
        copy_first_model(f"{folder}/models.db", given.models, given.days)
        measure(connection, given.models)


if __name__ == "__main__":
    main()
