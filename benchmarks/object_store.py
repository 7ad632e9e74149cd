"""Logging and reading with pairs in a local MinIO, beside the same with pairs in SQLite.

python -m benchmarks.object_store
"""

import os
import shutil
import statistics
import tempfile
import time
from collections import defaultdict

import numpy as np

from evalbook import Client
from tests.support.minio import Minio
from tests.support.server import Server


def timings(client, cache, actual, first, second):
    jobs = {
        "log": lambda: client.log("a", actual=actual, predicted=first),
        "log on the same test set": lambda: client.log("b", actual=actual, predicted=second),
        "read, cached": lambda: client.metrics("a", where="actual > 0"),
        "read, not cached": lambda: client.metrics("a", where="actual > 0.1"),
    }
    for name, job in jobs.items():
        if name == "read, not cached":
            shutil.rmtree(cache, ignore_errors=True)
        started = time.perf_counter()
        job()
        yield name, 1000 * (time.perf_counter() - started)


def main():
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder, Minio(folder) as minio:
        os.environ.update(minio.environment)
        with (
            Server(f"{folder}/database.db", workers=1) as database,
            Server(f"{folder}/objects.db", "--chunks", minio.new_url(), workers=1) as objects,
        ):
            for rows, repeats in ((1000, 15), (10**6, 5), (10**7, 3)):
                taken = defaultdict(lambda: ([], []))
                for _ in range(repeats):
                    columns = rng.normal(size=(3, rows))
                    for side, server in enumerate((database, objects)):
                        client = Client(server.url, strict=True)
                        for name, ms in timings(client, f"{folder}/cache", *columns):
                            taken[name][side].append(ms)
                for name, sides in taken.items():
                    medians = " | ".join(f"{statistics.median(side):,.0f} ms" for side in sides)
                    print(f"| {rows:,} | {name} | {medians} |", flush=True)


if __name__ == "__main__":
    main()
