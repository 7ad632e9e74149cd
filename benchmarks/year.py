"""The weekly history of a year of daily runs, asked again after each new day.

python -m benchmarks.year [DAYS] [PAIRS A DAY]
"""

import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path
from statistics import median

import numpy as np

from evalbook import Client
from tests.support.server import Server

START = datetime(2026, 1, 5)


def log_day(client, day, size):
    rng = np.random.default_rng(day)
    actual = rng.gamma(5, 6, size)
    seconds = np.sort(rng.integers(0, 86_400, size)).astype("timedelta64[s]")
    client.log(
        "eta",
        actual=actual,
        predicted=actual + rng.normal(0, 3, size),
        id=np.arange(day * size, (day + 1) * size),
        features={"at": np.datetime64(START + timedelta(days=day)) + seconds},
    )


def timed_history(client):
    start = time.perf_counter()
    client.get("/history", name="eta", every="week")
    return 1000 * (time.perf_counter() - start)


def main(days=365, size=100_000):
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder) / "year.db") as server:
        client = Client(server.url, strict=True)
        for day in range(days - 14):
            log_day(client, day, size)
        print(f"first history of {days - 14} days: {timed_history(client):.0f} ms")
        after_a_day = []
        for day in range(days - 14, days):
            log_day(client, day, size)
            after_a_day.append(timed_history(client))
        print(f"after each new day: median {median(after_a_day):.0f} ms, most {max(after_a_day):.0f} ms")
        print(f"with nothing new: {timed_history(client):.0f} ms")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
