"""Every route, client call, command and page that touches pairs, by the size of the run. Times in ms.

    python -m benchmarks.sizes [sqlite | postgresql | objects] [SIZE ...]

Each question is timed once, on runs that it has not been asked of, so no answer comes from the cache.
"""

import os
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import orjson
import polars as pl

from benchmarks.measure import PARQUET, Connection, figure, milliseconds, parquet, table
from evalbook import Client
from tests.support.minio import Minio
from tests.support.postgres import Cluster
from tests.support.server import Server, evalbook

ONE_REQUEST = 1_000_000  # Larger runs are sent only by the client and the command line, in batches.


@contextmanager
def served(kind):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        database = (
            stack.enter_context(closing(Cluster())).new_database() if kind == "postgresql" else folder / "db"
        )
        options = []
        if kind == "objects":
            minio = stack.enter_context(Minio(folder))
            os.environ.update(minio.environment)
            options = ["--chunks", minio.new_url(), "--chunks-cache", folder / "cache"]
        yield stack.enter_context(Server(database, *map(str, options))), folder


def jobs(server, folder, size, project):
    """Yields each job's name and what does it. What lies between them is not timed."""
    rng, http = np.random.default_rng(size), Connection(server.port)
    client = Client(server.url, project=project, strict=True)
    ids, actual = np.arange(size), rng.gamma(4, 25, size)
    features = {f"x{index}": rng.normal(size=size) for index in range(7)}
    features |= {
        "shop": rng.integers(0, 50, size),
        "item": rng.integers(0, 5000, size),
        "kind": rng.integers(0, 5, size),
    }

    def model():
        return actual + rng.normal(0, 5, size) * (1 + (features["shop"] == 7) * rng.uniform(0, 1))

    def log(name, rows=slice(None), **more):
        arrays = {"actual": actual, "predicted": model(), "id": ids, **more}
        arrays = {
            key: value[rows] if isinstance(value, np.ndarray) else value for key, value in arrays.items()
        }
        return lambda: client.log(name, **arrays)

    def get(path):
        return lambda: http.send("GET", f"{path}{'&' if '?' in path else '?'}project={project}")

    def post(content, media_type):
        return lambda: http.send(
            "POST", f"/api/v1/runs?name=upload&project={project}-uploads", content, media_type
        )

    def command(*arguments):
        return lambda: evalbook(*arguments, "--url", server.url, "--project", project).check_returncode()

    yield "client: log, new test set", log("plain")
    yield "client: log, known test set", log("plain")
    yield "client: log with 10 features", log("a", features=features)
    yield "client: the next model on them", log("b", features=features)
    frame = pl.DataFrame({"id": ids, "actual": actual, "predicted": model()})
    if size <= ONE_REQUEST:
        yield "log Parquet", post(parquet(frame), PARQUET)
        yield "log CSV", post(frame.with_columns(predicted=model()).write_csv().encode(), "text/csv")
        yield (
            "log CSV with decimal commas",
            post(frame.write_csv(separator=";", decimal_comma=True).encode(), "text/csv"),
        )
        arrays = orjson.dumps({"actual": actual, "predicted": model()}, option=orjson.OPT_SERIALIZE_NUMPY)
        yield "log JSON arrays", post(arrays, "application/json")
        yield (
            "client: log with 50 features",
            log("wide", features={f"f{i}": rng.normal(size=size) for i in range(50)}),
        )
        texts = np.array([f"order-{each}" for each in range(size)], dtype=object)
        yield "client: log with text ids", log("text", id=texts)
        log("text", rng.permutation(size), id=texts)()
        yield "compare, shuffled text ids", get("/api/v1/compare?a=text@1&b=text@2")
    log("shuffled", rng.permutation(size))()
    weight = rng.uniform(0.5, 2, size)
    yield "client: log with weights", log("weighted", weight=weight)
    log("weighted", weight=weight)()
    time.sleep(1)
    yield "read a run", get("/api/v1/runs/a")
    yield "every metric, with intervals", get("/api/v1/runs/a/metrics")
    yield "then 50 slices", get("/api/v1/runs/a/metrics?by=shop")
    yield "50 slices, MAE and RMSE only", get("/api/v1/runs/b/metrics?by=shop&metrics=mae,rmse")
    yield "then 1,000 of 5,000 slices", get("/api/v1/runs/a/metrics?by=item&bins=0")
    yield "explain", get("/api/v1/runs/a/explain")
    yield "a page of pairs", get("/api/v1/runs/a/pairs")
    yield "the 100 worst pairs", get("/api/v1/runs/a/pairs?sort=-abs_error")
    yield "download Parquet", get("/api/v1/runs/plain/pairs?format=parquet")
    yield "download CSV", get("/api/v1/runs/plain/pairs?format=csv")
    for plot in ("scatter", "histogram", "trend"):
        yield f"plot: {plot}", get(f"/api/v1/runs/plain/plots/{plot}")
    yield "compare", get("/api/v1/compare?a=a&b=b")
    yield "then by 50 slices", get("/api/v1/compare?a=a&b=b&by=shop")
    yield "compare, shuffled ids", get("/api/v1/compare?a=a&b=shuffled")
    yield "compare, weighted", get("/api/v1/compare?a=weighted@1&b=weighted@2")
    yield "compare, 5,000 groups", get("/api/v1/compare?a=a&b=b&group=item")
    yield "compare, groups and time", get("/api/v1/compare?a=a&b=b&group=item&time=shop")
    if size <= ONE_REQUEST:
        yield (
            "compare, horizon 1,000 by 1,000 slices",
            get("/api/v1/compare?a=a&b=b&metrics=mse&horizon=1000&by=item&bins=0"),
        )
    for seed in range(3):
        log("seed-a", params={"seed": seed})(), log("seed-b", params={"seed": seed})()
    yield (
        "compare three seeds a side",
        get("/api/v1/compare?" + urlencode({f"{x}_runs": f"name = 'seed-{x}'" for x in "ab"})),
    )
    yield "compare, the rows that got worse", get("/api/v1/compare/pairs?a=a&b=b")
    yield "segments over 10 features", get("/api/v1/compare/segments?a=a&b=b")
    yield (
        "gate, by 50 slices",
        lambda: client.gate("b", "a", rules=[{"metric": "mae", "max_worsening": 0.02, "by": "shop"}]),
    )
    for index in range(20 if size <= ONE_REQUEST else 0):
        log(f"entry-{index}")()
    if size <= ONE_REQUEST:
        yield "a board of 20", lambda: client.leaderboard(where="name like 'entry%'")
    yield "page: a run", get("/runs/b")
    yield "page: a comparison", get("/compare?a=b&b=a")
    yield "report of a comparison", get("/api/v1/compare?a=b&b=a&format=html")
    yield "slices as CSV", get("/api/v1/runs/b/metrics?by=kind&format=csv")
    client.define_metric("cost", "mean(if(error > 0, 2 * error, -error))", better="lower")
    yield "a metric of your own", get("/api/v1/runs/b/metrics?metrics=cost")
    client.delete_metric("cost")
    days = np.datetime64("2026-01-01") + ids * 365 // size
    waiting = {"predicted": model(), "id": ids, "features": {"day": days}, "dataset": "late"}
    yield "client: log, to wait for actuals", lambda: client.log("late", **waiting)
    yield "client: post those actuals", lambda: client.actuals("late", id=ids, actual=actual)
    yield "their history by week", lambda: client.history("late", every="week")
    frame.write_csv(folder / "pairs.csv")
    yield "command: log CSV", command("log", folder / "pairs.csv")
    yield "command: show FILE", command("show", folder / "pairs.csv")
    yield "command: compare", command("compare", "plain@1", "plain@2")
    yield "delete", lambda: client.delete("b")


def main(kind="sqlite", *sizes):
    sizes, times = [*map(int, sizes)] or [10, 10_000, 1_000_000, 10_000_000], {}
    with served(kind) as (server, folder):
        for index, size in enumerate(
            [20, 30, 40, *sizes]
        ):  # The first rounds load each worker's lazy imports.
            for name, job in jobs(server, folder, size, f"p{index}"):
                if index > 2 or not name.startswith("command"):
                    times.setdefault(name, {})[index - 3] = milliseconds(job)
    rows = [
        [name, *(figure(found.get(index)) for index in range(len(sizes)))] for name, found in times.items()
    ]
    print(table([[f"{kind}, pairs:", *(f"{size:,}" for size in sizes)], *rows]))


if __name__ == "__main__":
    main(*sys.argv[1:])
