"""evalbook beside its peers: runs the same jobs on each, and prints the ratios.

    python -m benchmarks.peers [evalbook] [mlflow] [trackio]

It installs MLflow and Trackio. With no names, it also runs `by_hand` and `backtest`, which have Polars,
DuckDB and utilsforecast.
"""

import itertools
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import backtest, by_hand
from benchmarks.measure import figure, median_ms, table, throughput
from benchmarks.trackers import Evalbook, Mlflow, Trackio

TRACKERS = {"evalbook": Evalbook, "mlflow": Mlflow, "trackio": Trackio}
SECONDS, REPEATS, LARGE = 10, 11, 1_000_000


def small_jobs(tracker):
    rng = np.random.default_rng(0)
    actual = rng.normal(100, 20, 1000)
    predicted, numbers = actual + rng.normal(0, 5, 1000), itertools.count()

    def log(http):
        return tracker.log(http, actual, predicted + 1e-6 * next(numbers), 3)

    yield from zip(
        ("log 1,000 pairs, 4 clients (a second)", "the same, p99 (ms)"),
        throughput(tracker.connect, log, SECONDS),
        strict=True,
    )
    run = log(tracker.connect())
    yield (
        "read a run, 4 clients (a second)",
        throughput(tracker.connect, lambda http: tracker.read(http, run), SECONDS)[0],
    )


def search_job(tracker):
    def fill(seed):
        http, rng, actual = tracker.connect(), np.random.default_rng(seed), np.arange(20.0)
        for _ in range(2500):
            tracker.log(
                http, actual, actual + rng.normal(0, rng.uniform(1, 12), 20), int(rng.integers(10)), "search"
            )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fill, range(4)))
    http = tracker.connect()
    assert len(tracker.search(http)) == 50
    yield "top 50 of 10,000 runs, filtered (ms)", median_ms(lambda _: tracker.search(http), REPEATS)


def large_jobs(tracker):
    rng, http, runs = np.random.default_rng(0), tracker.connect(), []

    def frame(ids, actual):
        return pl.DataFrame({"id": ids, "actual": actual, "predicted": actual + rng.normal(0, 5, LARGE)})

    ids, actual = np.arange(LARGE), rng.normal(100, 20, LARGE)
    seen = [frame(ids, actual) for _ in range(REPEATS + 2)]
    yield (
        "log 1M pairs, known test set (ms)",
        median_ms(lambda index: runs.append(tracker.log_large(http, seen[index + 1])), REPEATS),
    )
    runs.append(tracker.log_large(http, seen[0]))
    new = [frame(ids + LARGE * index, rng.normal(100, 20, LARGE)) for index in range(1, REPEATS + 2)]
    yield (
        "log 1M pairs, new test set (ms)",
        median_ms(lambda index: tracker.log_large(http, new[index]), REPEATS),
    )
    time.sleep(1)

    def compare(index, **query):
        return tracker.compare(http, runs[index], runs[index + 1], **query)

    yield (
        "compare two such runs on MSE, uncached (ms)",
        median_ms(lambda index: compare(index, metric="mse", metrics="mse"), REPEATS),
    )
    yield "compare them on all 14 metrics, uncached (ms)", median_ms(compare, REPEATS)
    yield (
        "the comparison on MSE again (ms)",
        median_ms(lambda _: compare(0, metric="mse", metrics="mse"), REPEATS),
    )
    yield "Python client, 1,000 pairs (ms)", tracker.client_ms(1000)
    yield "Python client, 1M pairs (ms)", tracker.client_ms(LARGE)


def measure(name):
    with tempfile.TemporaryDirectory() as folder:
        tracker = TRACKERS[name](Path(folder))
        with tracker.service as service:
            starts = []
            for _ in range(3):
                service.stop()
                service.start()
                starts.append(service.start_seconds)
            time.sleep(5)
            found = {
                "idle memory, PSS (MiB)": service.memory("Pss"),
                "idle memory, summed RSS (MiB)": service.memory("Rss"),
            }
            found["start to first healthy reply (ms)"] = 1000 * statistics.median(starts)
            jobs = [small_jobs, *([] if name == "trackio" else [search_job, large_jobs])]
            return {label: value for job in jobs for label, value in job(tracker)} | found


def main(names):
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or every start would compile its source again.
    results = {name: measure(name) for name in names}
    ours, peers = results.get("evalbook", {}), [name for name in names if name != "evalbook"]
    rows = [["job", *names, *(f"against {name}" for name in peers)]]
    for job in results[names[0]]:
        ratios = [
            (results[name][job] / ours[job]) ** (-1 if "a second" in job else 1)
            if job in results[name] and ours
            else None
            for name in peers
        ]
        rows.append(
            [
                job,
                *(figure(results[name].get(job)) for name in names),
                *(f"{figure(r)}×" if r else "" for r in ratios),
            ]
        )
    print(table(rows))


if __name__ == "__main__":
    main(sys.argv[1:] or list(TRACKERS))
    if not sys.argv[1:]:
        by_hand.main(list(by_hand.JOBS))
        backtest.main()
