"""Very large runs: time, the peak memory of the whole server, disk, and small reads beside them.

python -m benchmarks.large [sqlite | postgresql] [SIZE ...]
"""

import math
import sys
import threading
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.measure import Connection, figure, milliseconds, percentile, table
from benchmarks.sizes import served
from evalbook import Client
from evalbook.store.schema import open_database

BATCH_ROWS = 1 << 20


def resident(pids):
    return sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids) / 256


def watched(server, job):
    """A job's time, the server's peak memory, and the times of reads made meanwhile."""
    done, peaks, reads, pids = threading.Event(), [], [], server.pids()

    def watch():
        connections = [Connection(server.port) for _ in range(4)]
        while not done.wait(0.02):
            peaks.append(resident(pids))
            reads.append(milliseconds(lambda: connections[len(reads) % 4].get("/api/v1/runs/small")))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        return milliseconds(job), max(peaks, default=0), reads
    finally:
        done.set()
        watcher.join()


def disk(server):
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    with closing(open_database(server.database)) as database, database.read() as connection:
        return connection.exec_driver_sql(
            query if database.engine.name == "sqlite" else "SELECT pg_database_size(current_database())"
        ).scalar()


def batches(size, model, shuffled=False):
    """Every model gets the same ids, actuals and shops, a batch at a time."""
    starts = np.arange(0, size, BATCH_ROWS)
    noise = np.random.default_rng([model, 1])
    for start in noise.permutation(starts) if shuffled else starts:
        rng, rows = np.random.default_rng(start), min(BATCH_ROWS, size - start)
        actual, shop = rng.uniform(50, 150, rows), rng.integers(0, 50, rows)
        order = noise.permutation(rows) if shuffled else slice(None)
        yield {
            "id": np.arange(start, start + rows)[order],
            "actual": actual[order],
            "predicted": actual[order] + noise.normal(0, 5 + model / 10, rows),
            "features": {"shop": shop[order]},
        }


def measure(kind, size):
    with served(kind) as (server, folder):
        client, sizes, squares = Client(server.url, strict=True), [], {}
        client.log("small", actual=[1], predicted=[2])

        def log(name, model, shuffled=False):
            with client.open_run(name) as run:
                for batch in batches(size, model, shuffled):
                    errors = batch["predicted"] - batch["actual"]
                    squares[name] = squares.get(name, 0) + errors @ errors
                    run.add(**batch)

        def compare(b, **asked):
            delta = client.compare("a", b, **asked)["metrics"]["mse"]["delta"]
            assert math.isclose(delta, (squares[b] - squares["a"]) / size, rel_tol=1e-9)

        jobs = {
            "log in batches, and finish": lambda: log("a", 0),
            "log the next model": lambda: log("b", 1),
            "MAE and RMSE by 50 slices": lambda: client.metrics("a", metrics=["mae", "rmse"], by="shop"),
            "compare on all 14 metrics": lambda: compare("b"),
            "then by 50 slices": lambda: compare("b", by="shop"),
            "the 100 worst pairs": lambda: client.pairs("a", sort="-abs_error", limit=100),
            "every metric, with Spearman's": lambda: client.metrics("a"),
            "log with shuffled ids": lambda: log("c", 2, shuffled=True),
            "compare with shuffled ids": lambda: compare("c"),
            "download Parquet": lambda: client.download("a", folder / "a.parquet"),
        }
        found, reads = {}, []
        for name, job in jobs.items():
            took, peak, times = watched(server, job)
            found[name], reads = f"{took / 1000:.1f} s, {peak:,.0f} MiB", reads + times
            print(f"{size:,}: {name}: {found[name]}", file=sys.stderr)
            sizes.append(disk(server))
        return found | {
            "small reads meanwhile, p99": f"{figure(percentile(reads, 0.99))} ms",
            "disk for the next model": f"{(sizes[1] - sizes[0]) / size:.2f} bytes a pair",
        }


def main(kind="sqlite", *sizes):
    results = {int(size): measure(kind, int(size)) for size in sizes or (20_000_000, 250_000_000)}
    rows = [[name, *(found[name] for found in results.values())] for name in next(iter(results.values()))]
    print(table([[f"{kind}, pairs:", *(f"{size:,}" for size in results)], *rows]))


if __name__ == "__main__":
    main(*sys.argv[1:])
