"""Times a log, a post and an undo after 50 daily runs and after 5,000, each followed by a post.

Each run has 100 random text ids. The two stores are timed in turns, so that other load falls on both alike.

python -m benchmarks.daily [--days 5000] [--database URL --other-database URL]
"""

import argparse
import statistics
import tempfile
from collections import defaultdict

import numpy as np

from benchmarks.measure import Connection, milliseconds, table
from tests.support.server import Server

FEW, ROWS, REPEATS = 50, 100, 40


def requests_of(connection, day):
    """A day's log, its post, and the undoing of that post."""
    rng = np.random.default_rng(day)
    ids = [f"order-{each:x}" for each in rng.integers(0, 2**63, ROWS)]
    run = {"name": "eta", "dataset": "d", "actuals": "dataset"}
    run["evaluated_at"] = f"{np.datetime64('2010-01-01') + day}T12:00:00Z"
    run["pairs"] = {"id": ids, "predicted": rng.normal(size=ROWS)}
    actuals, posted = {"dataset": "d", "pairs": {"id": ids, "actual": rng.normal(size=ROWS)}}, {}
    return {
        "log": lambda: connection.post("/api/v1/runs", run),
        "post": lambda: posted.update(connection.post("/api/v1/actuals", actuals)),
        "undo": lambda: connection.send("DELETE", f"/api/v1/actuals/{posted['id']}"),
    }


def measure(stores):
    for days, connection in stores.items():
        for day in range(days):
            requests = requests_of(connection, day)
            requests["log"]()
            requests["post"]()
    times = defaultdict(list)
    for repeat in range(REPEATS):
        for days, connection in stores.items():
            for name, request in requests_of(connection, days + repeat).items():
                times[name, days].append(milliseconds(request))
    rows = [["", *(f"after {days:,} days" for days in stores), "ratio"]]
    for name in ("log", "post", "undo"):
        few, many = (statistics.median(times[name, days]) for days in stores)
        rows.append([name, f"{few:.1f} ms", f"{many:.1f} ms", f"{many / few:.2f}"])
    print(table(rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=5000)
    parser.add_argument("--database")
    parser.add_argument("--other-database")
    given = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(given.database or f"{folder}/few.db", workers=1) as few,
        Server(given.other_database or f"{folder}/many.db", workers=1) as many,
    ):
        measure({FEW: Connection(few.port), given.days: Connection(many.port)})


if __name__ == "__main__":
    main()
