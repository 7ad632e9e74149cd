"""Very large runs: time, the server's memory above idle, disk, and reads beside them.

python -m benchmarks.large [sqlite | postgresql] [SIZE ...]
"""

import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.measure import Connection, figure, milliseconds, percentile, table
from benchmarks.sizes import served
from evalbook import Client
from evalbook.store.schema import open_database


def resident(pids):
    return sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids) / 256


def watched(server, job):
    """A job's time, the server's peak memory, and the times of reads made meanwhile."""
    done, peaks, reads, pids = threading.Event(), [], [], server.pids()

    def watch():
        connections = [Connection(server.port) for _ in range(4)]
        while not done.wait(0.005):
            peaks.append(resident(pids))
            reads.append(milliseconds(lambda: connections[len(reads) % 4].get("/api/v1/runs/small")))

    watcher = threading.Thread(target=watch)
    watcher.start()
    took = milliseconds(job)
    done.set()
    watcher.join()
    return took, max(peaks, default=0), reads


def disk(server):
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    with closing(open_database(server.database)) as database, database.read() as connection:
        return connection.exec_driver_sql(
            query if database.engine.name == "sqlite" else "SELECT pg_database_size(current_database())"
        ).scalar()


def measure(kind, size):
    rng = np.random.default_rng(0)
    ids, actual, shop = np.arange(size), rng.gamma(4, 25, size), rng.integers(0, 50, size)
    a, b = (actual + rng.normal(0, 5, size) for _ in range(2))
    with served(kind) as (server, folder):
        client, sizes = Client(server.url, strict=True), []
        client.log("small", actual=[1], predicted=[2])
        time.sleep(2)
        idle = resident(server.pids())

        def in_batches():
            with client.open_run("b") as run:
                for rows in (slice(low, low + 500_000) for low in range(0, size, 500_000)):
                    run.add(
                        actual=actual[rows], predicted=b[rows], id=ids[rows], features={"shop": shop[rows]}
                    )

        def log(name, predicted):
            return lambda: client.log(
                name, actual=actual, predicted=predicted, id=ids, features={"shop": shop}
            )

        jobs = {
            "log and finish": log("a", a),
            "the next model": log("c", a + 1),
            "in batches of 500,000": in_batches,
            "every metric, 50 slices": lambda: client.metrics("a", by="shop"),
            "compare": lambda: client.compare("a", "b"),
            "compare by 50 slices": lambda: client.compare("a", "c", by="shop"),
            "export one run": lambda: client.download("a", folder / "a.parquet"),
        }
        found, reads = {}, []
        for name, job in jobs.items():
            took, peak, times = watched(server, job)
            found[name], reads = f"{took / 1000:.1f} s, {peak - idle:+,.0f} MiB", reads + times
            sizes.append(disk(server))
            time.sleep(3)
        time.sleep(10)
        return found | {
            "reads meanwhile, p99": f"{figure(percentile(reads, 0.99))} ms",
            "memory afterwards": f"{resident(server.pids()) - idle:+,.0f} MiB",
            "disk for the next model": f"{(sizes[1] - sizes[0]) / size:.2f} bytes a pair",
        }


def main(kind="sqlite", *sizes):
    results = {int(size): measure(kind, int(size)) for size in sizes or (5_000_000, 20_000_000)}
    rows = [[name, *(found[name] for found in results.values())] for name in next(iter(results.values()))]
    print(table([[f"{kind}, pairs:", *(f"{size:,}" for size in results)], *rows]))


if __name__ == "__main__":
    main(*sys.argv[1:])
