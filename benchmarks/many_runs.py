"""Lists, searches, boards and history, by the number of runs in the project. Median times in ms.

python -m benchmarks.many_runs [sqlite | postgresql] [COUNT ...]
"""

import secrets
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from statistics import median
from urllib.parse import urlencode

import numpy as np

from benchmarks.measure import Connection, figure, median_ms, milliseconds, table
from benchmarks.sizes import served
from evalbook import Client
from evalbook.domain import cursors
from evalbook.domain.run import RunSums
from evalbook.metrics import registry
from evalbook.store import chunks, names, runs
from evalbook.store.schema import open_database

SEARCHES = {
    "newest 50": {},
    "sort on a param": {"sort": "-params.rate"},
    "sort on a text param": {"sort": "params.optimizer"},
    "sort on name": {"sort": "name"},
    "sort on step": {"sort": "-step"},
    "sort on two fields": {"sort": "params.depth,rmse"},
    "metric and param, sorted": {"where": "rmse < 5 and params.depth = 3", "sort": "rmse"},
    "a rare param value": {"where": "params.seed = 77"},
    "the same, sorted on a metric": {"where": "params.seed = 77", "sort": "rmse"},
    "a rare step, sorted on a metric": {"where": "step = 77", "sort": "rmse"},
    "or, and not": {"where": "(mae > 9.9 or tags.team = 'b') and not params.depth in (1, 2)", "sort": "-r2"},
    "like, with no match": {"where": "name like '%zz%'"},
    "two common tests, no match": {"where": "params.depth < 5 and params.depth > 5"},
    "three common tests, few matches": {
        "where": "params.depth = 3 and params.rate < 0.05 and params.optimizer = 'kind-2'"
    },
    "a deep page": {"sort": "rmse", "cursor": cursors.encode("rmse", 0, [9.5, "", 0])},
}
STANDINGS = {
    "history of one name": ("/api/v1/history", {"name": "model-1"}),
    "history, 1,000 points": ("/api/v1/history", {}),
    "leaderboard, up to 1,000 entries": ("/api/v1/leaderboard", {}),
    "summary of all runs": ("/api/v1/summary", {"group_by": "params.depth"}),
    "leaderboard of every run": ("/api/v1/leaderboard", {"entries": "all"}),
    "leaderboard of sets": ("/api/v1/leaderboard", {"group_by": "params.rate", "where": "step < 50"}),
    "page: history": ("/history", {}),
    "page: leaderboard": ("/leaderboard", {}),
}


def fill(server, project, count):
    """Copies of real runs with other labels and values, written straight to the store to save minutes."""
    rng, client = np.random.default_rng(0), Client(server.url, project=project, strict=True)
    actual = rng.normal(size=100)
    real = [client.log("real", actual=actual, predicted=actual + rng.normal(size=100)).id for _ in range(10)]
    with closing(open_database(server.database)) as database:
        with database.read() as connection:
            models = [(run := runs.by_id(connection, id), runs.layout(connection, run.seq)) for id in real]
        for start in range(10, count, 1000):
            with database.write() as session:
                for index in range(start, min(count, start + 1000)):
                    model, layout = models[index % 10]
                    params = {
                        "depth": int(rng.integers(10)),
                        "rate": rng.random(),
                        "seed": index,
                        "optimizer": f"kind-{index % 7}",
                    }
                    values = {
                        name: value and rng.uniform(0, 10) for name, value in model.scores.metrics.items()
                    }
                    run = replace(
                        model,
                        id=secrets.token_hex(16),
                        name=f"model-{index % max(10, count // 100)}",
                    )
                    run.labels = replace(
                        model.labels, params=params, tags={"team": "ab"[index % 2]}, step=index % 5000
                    )
                    run.scores, run.created_at = (
                        replace(model.scores, metrics=values),
                        model.created_at + index,
                    )
                    run.content = run.id
                    run.sums = RunSums([100.0], {"rmse": [[values["rmse"] ** 2]]})
                    run.version = names.next_version(session, project, run.name)
                    runs.add(session, run, layout)
                    listed = layout.hashes()
                    chunks.add(session, run.seq, dict.fromkeys(listed), chunks.Staged(listed))
        with database.read() as connection:
            if database.engine.name == "postgresql":
                connection.exec_driver_sql(
                    "VACUUM ANALYZE"
                )  # What autovacuum would have done while they arrived.


def timings(server, project):
    http = Connection(server.port)

    def get(path, _repeat=None, **query):
        return http.send("GET", f"{path}?{urlencode({'project': project, **query})}")

    for name, query in SEARCHES.items():
        yield name, median_ms(partial(get, "/api/v1/runs", **query), 5)
    stored = registry.BUILT_IN.available(quantiles=True, stored_only=True)
    yield (
        "sort on a metric, the slowest of 17",
        max(median_ms(partial(get, "/api/v1/runs", sort=f"-{m.name}"), 3) for m in stored),
    )
    yield "projects", median_ms(partial(get, "/api/v1/projects"), 5)
    client = Client(server.url, project=project, strict=True)

    def after_a_new_run(ask):
        client.log("new", actual=[1, 2, 4], predicted=[2, 2, 3])
        return milliseconds(ask)

    for name, (path, query) in STANDINGS.items():
        ask = partial(get, path, **query)
        yield f"{name}: first time", milliseconds(ask)
        yield f"{name}: after a new run", median(after_a_new_run(ask) for _ in range(3))
        yield f"{name}: again", median_ms(ask, 5)
    yield "page: runs", median_ms(partial(get, "/runs"), 5)


def main(kind="sqlite", *counts):
    counts, times = [*map(int, counts)] or [100, 100_000], {}
    with served(kind) as (server, _):
        for count in counts:
            fill(server, f"p{count}", count)
            for name, took in timings(server, f"p{count}"):
                times.setdefault(name, []).append(figure(took))
    print(
        table(
            [
                [f"{kind}, runs:", *(f"{count:,}" for count in counts)],
                *([name, *row] for name, row in times.items()),
            ]
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
