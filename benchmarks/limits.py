"""Tries each limit on a request at its edge and at ten times the usual size: python -m benchmarks.limits

Each trial gets a new server with one worker, which is killed if it passes the cap on memory or on time.
Name limits as arguments to try only those.
"""

import argparse
import gzip
import io
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import orjson
import polars as pl
import urllib3
import xlsxwriter

from evalbook.protocol import limits
from evalbook.protocol.limits import MIB
from tests.support.api import parquet
from tests.support.server import Server

PAIR = {"name": "a", "actual": [1, 2], "predicted": [1, 3]}
RULE = {"metric": "mae", "max": 1}


@dataclass
class Call:
    """One request."""

    method: str
    path: str
    query: dict = field(default_factory=dict)
    body: bytes | None = None
    media_type: str = "application/json"


@dataclass
class Trial:
    """`calls` gives the requests for a size. The last is measured, and those before prepare for it."""

    limit: str
    what: str
    usual: int
    calls: Callable[[int], list[Call]]
    edge: int | None = None  # Where another limit is met first.


def get(path, **query):
    return Call("GET", path, query)


def post(path, method="POST", **document):
    return Call(method, path, {}, orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY))


def run(**changes):
    return post("/runs", **PAIR | changes)


def file(content, name="a", **query):
    content = parquet(content) if isinstance(content, pl.DataFrame) else content
    return Call("POST", "/runs", {"name": name, **query}, content, "application/octet-stream")


def numbers(rows, columns=2, seed=0, **more):
    """Two digits each, so that many cells fit in a body."""
    names = ["actual", "predicted", *(f"x{index}" for index in range(columns - 2))]
    values = {
        name: np.random.default_rng([index, seed * (name == "predicted")]).integers(10, 99, rows, np.int8)
        for index, name in enumerate(names)
    }
    return pl.DataFrame(values).with_columns(**more)


def texts(size, chars=limits.CELL_CHARS.most, columns=1):
    """About `size` bytes of text, in cells that all differ."""
    cell = pl.int_range(pl.len()).cast(pl.String).str.pad_end(chars, "x")
    return numbers(size // chars // columns - 1, **{f"note{index}": cell for index in range(columns)})


def csv(size, columns=2):
    return numbers((size - 10 * columns) // (3 * columns), columns).write_csv().encode()


def csv_of_floats(size):
    values = np.random.default_rng(0).random((size // 40, 2))
    return pl.DataFrame(values, ["actual", "predicted"]).write_csv().encode()


def json_lines(size):
    return numbers(size // 29).write_ndjson().encode()


def json_arrays(size):
    return run(actual=np.full(size // 10 - 10, 0.25), predicted=np.full(size // 10 - 10, 0.75))


def json_rows(size):
    return Call(
        "POST", "/runs", {}, b'{"name":"a","pairs":%b}' % numbers(size // 29 - 1).write_json().encode()
    )


def workbook(rows, columns):
    content, frame = io.BytesIO(), numbers(rows - 1, columns)
    with xlsxwriter.Workbook(content, {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        for index, row in enumerate([frame.columns, *frame.rows()]):
            sheet.write_row(index, 0, row)
    return content.getvalue()


def both(rows, columns=2, **more):
    return [file(numbers(rows, columns, seed, **more), name) for seed, name in enumerate("ab")]


def cycle(count):
    return pl.int_range(pl.len()) % count


def many_runs(count, **labels):
    return [run(name=f"m{index}", predicted=[1, index], **labels) for index in range(count)]


def quantiles(count):
    levels = [f"{(index + 1) / 100}:x{index}" for index in range(count)]
    ordered = {f"x{index}": pl.col("predicted").cast(pl.Int64) + index for index in range(count)}
    return [file(numbers(100_000, **ordered), quantile=levels)]


def batches(count):
    restore = {"id": "a" * 32, "version": 1, "created_at": "2026-01-01T00:00:00Z"}
    path = "/runs/" + restore["id"]
    parts = [post(f"{path}/batches/{index}", "PUT", actual=[index], predicted=[1]) for index in range(count)]
    return [post("/runs", name="a", status="open", restore=restore), *parts, post(f"{path}/finish")]


def labels(keys, size=1):
    return {f"k{index}": "x" * size for index in range(keys)}


TRIALS = [
    Trial("BODY_BYTES", "CSV of floats", MIB, lambda n: [file(csv_of_floats(n))]),
    Trial(
        "BODY_BYTES",
        "CSV of long text",
        MIB,
        lambda n: [file(texts(n - MIB, columns=2).write_csv().encode())],
    ),
    Trial("JSON_BYTES", "arrays", MIB, lambda n: [json_arrays(n)]),
    Trial("JSON_BYTES", "rows", MIB, lambda n: [json_rows(n)]),
    Trial("JSON_BYTES", "lines", MIB, lambda n: [file(json_lines(n))]),
    Trial(
        "JSON_BYTES",
        "empty rows",
        MIB,
        lambda n: [Call("POST", "/runs", {}, b'{"pairs":[%b{}]}' % (b"{}," * (n // 3 - 9)))],
    ),
    Trial(
        "JSON_PARTS",
        "rows of one value",
        10_000,
        lambda n: [run(actual=np.ones((n // 2 - 2, 1)), predicted=np.ones((n // 2 - 2, 1)))],
    ),
    Trial(
        "CONTROL_BYTES",
        "an edit",
        1_000,
        lambda n: [run(), Call("PATCH", "/runs/a", {}, b'{"step":1}'.ljust(n))],
    ),
    Trial("EXPANDED_BYTES", "gzip of CSV", 4 * MIB, lambda n: [file(gzip.compress(csv_of_floats(n), 1))]),
    Trial(
        "EXPANDED_BYTES",
        "gzip of blank lines",
        4 * MIB,
        lambda n: [file(gzip.compress(b"y,yhat\n".ljust(n - 4, b"\n") + b"1,2\n", 1))],
    ),
    Trial("EXPANDED_BYTES", "Parquet of long text", 4 * MIB, lambda n: [file(texts(n - MIB, columns=4))]),
    Trial("WORKBOOK_CELLS", "wide", 10_000, lambda n: [file(workbook(n // 1_000, 1_000))]),
    Trial("REQUEST_CELLS", "narrow Parquet", 200_000, lambda n: [file(numbers(n // 2))]),
    Trial("REQUEST_CELLS", "wide Parquet", 200_000, lambda n: [file(numbers(n // 1_000, 1_000))]),
    Trial("REQUEST_CELLS", "narrow CSV", 200_000, lambda n: [file(csv(3 * n))]),
    Trial("REQUEST_CELLS", "wide CSV", 200_000, lambda n: [file(csv(3 * n, 1_000))]),
    Trial(
        "COLUMNS",
        "a CSV download of 64,000 rows",
        20,
        lambda n: [file(numbers(64_000, n)), get("/runs/a/file")],
    ),
    Trial(
        "COLUMNS",
        "a Parquet download",
        20,
        lambda n: [file(numbers(64_000, n)), get("/runs/a/file", format="parquet")],
    ),
    Trial("COLUMNS", "explain", 20, lambda n: [file(numbers(64_000, n)), get("/runs/a/explain")]),
    Trial("LONG_TEXT_BYTES", "a CSV download", MIB, lambda n: [file(texts(n)), get("/runs/a/file")]),
    Trial(
        "LONG_TEXT_BYTES", "slices by it", MIB, lambda n: [file(texts(n)), get("/runs/a/metrics", by="note0")]
    ),
    Trial(
        "PAIRS_PAGE",
        "1,000 columns",
        100,
        lambda n: [file(numbers(10_000, 1_000)), get("/runs/a/pairs", limit=n)],
    ),
    Trial(
        "PAIRS_PAGE",
        "long text",
        100,
        lambda n: [file(texts(250 * MIB, 13_000, 2)), get("/runs/a/pairs", limit=n)],
    ),
    Trial(
        "PAIRS_PAGE",
        "two runs of 1,000 columns",
        100,
        lambda n: [*both(10_000, 1_000), get("/compare/pairs", a="a", b="b", limit=n)],
    ),
    Trial("QUANTILES", "100,000 rows", 3, quantiles),
    Trial("BATCHES", "the finish", 100, batches, edge=10_000),
    Trial("HEADER_LINE", "titles", 3, lambda n: [file(b"title\n" * (n - 1) + b"y,yhat\n1,2\n", header=n)]),
    Trial("NAME_CHARS", "a name", 10, lambda n: [run(name="x" * n)]),
    Trial("NOTE_CHARS", "a note", 100, lambda n: [run(note="x" * n)]),
    Trial("LABEL_KEYS", "params and tags", 20, lambda n: [run(params=labels(n), tags=labels(n))]),
    Trial("LABEL_BYTES", "params", 1_000, lambda n: [run(params=labels(1, n - 20))]),
    Trial("NESTING", "brackets", 1, lambda n: [run(), get("/runs", where="(" * n + "n = 1" + ")" * n)]),
    Trial(
        "WHERE_TESTS",
        "1,000,000 rows",
        2,
        lambda n: [
            file(numbers(10**6)),
            get("/runs/a/metrics", where=" or ".join(f"error = {at}" for at in range(n))),
        ],
    ),
    Trial(
        "WHERE_CHARS",
        "a list",
        40,
        lambda n: [file(numbers(10**6)), get("/runs/a/metrics", where=f"error in ({'1,' * (n // 2 - 7)}2)")],
    ),
    Trial(
        "RUNS_PAGE",
        "1,000 params each",
        50,
        lambda n: [*many_runs(n, params=labels(1_000, 200)), get("/runs", limit=n)],
    ),
    Trial(
        "SLICES_PAGE",
        "a comparison",
        20,
        lambda n: [*both(10**6, x=cycle(n).cast(pl.String)), get("/compare", a="a", b="b", by="x", limit=n)],
    ),
    Trial(
        "SLICES",
        "a page",
        100,
        lambda n: [file(numbers(2 * 10**6, x=cycle(n).cast(pl.String))), get("/runs/a/metrics", by="x")],
    ),
    Trial(
        "SLICES",
        "all as CSV",
        100,
        lambda n: [
            file(numbers(2 * 10**6, x=cycle(n).cast(pl.String))),
            get("/runs/a/metrics", by="x", format="csv"),
        ],
    ),
    Trial(
        "SLICE_COLUMNS",
        "1,000,000 rows",
        1,
        lambda n: [file(numbers(10**6, 6)), get("/runs/a/metrics", by=[f"x{at}" for at in range(n)])],
    ),
    Trial(
        "BINS",
        "1,000,000 rows",
        10,
        lambda n: [file(numbers(10**6, x=cycle(10**5) / 7)), get("/runs/a/metrics", by="x", bins=n)],
    ),
    Trial(
        "SEGMENTS",
        "200 columns",
        5,
        lambda n: [*both(50_000, 200), get("/compare/segments", a="a", b="b", limit=n)],
    ),
    Trial(
        "HORIZON",
        "1,000,000 rows",
        7,
        lambda n: [*both(10**6, t=cycle(10**6)), get("/compare", a="a", b="b", time="t", horizon=n)],
    ),
    Trial(
        "GATE_RULES",
        "1,000,000 rows",
        2,
        lambda n: [
            *both(10**6),
            post(
                "/gate",
                candidate="b",
                baseline="a",
                rules=[RULE | {"where": f"actual > {at}"} for at in range(n)],
            ),
        ],
    ),
    Trial(
        "SLICED_ENTRIES",
        "a leaderboard",
        5,
        lambda n: [*many_runs(n), get("/leaderboard", by="actual", limit=n)],
    ),
]


def send(server, call):
    """The status, and the start of the reply. The rest is read and dropped."""
    url = f"{server.url}/api/v1{call.path}?{urlencode(call.query, doseq=True)}"
    options = {"headers": {"Content-Type": call.media_type}, "retries": False, "timeout": None}
    response = urllib3.request(call.method, url, body=call.body, preload_content=False, **options)
    start = response.read(2_000)
    while response.read(MIB):
        pass
    return response.status, start


def peak_mib(server):
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in server.pids()]
    return max(int(re.search(r"VmHWM:\s+(\d+)", status)[1]) for status in statuses) // 1024


def measure(calls, most_mib, most_seconds):
    """The outcome of the last call, its seconds, and the worker's peak memory."""
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder, "db"), workers=1) as server:
        for call in calls[:-1]:
            status, start = send(server, call)
            if status >= 300:
                return f"not prepared: {orjson.loads(start)['detail']}", 0, 0
        if calls[:-1]:
            server.stop()  # So that the peak is that of the last call alone.
            server.start()
        with ThreadPoolExecutor(1) as pool:
            started, reply = time.perf_counter(), pool.submit(send, server, calls[-1])
            while True:
                done = wait([reply], 0.05).done
                seconds, peak = time.perf_counter() - started, peak_mib(server)
                if done:
                    status, start = reply.result()
                    return (
                        status if status < 300 else f"{status} {orjson.loads(start)['detail'][:70]}",
                        seconds,
                        peak,
                    )
                if peak > most_mib or seconds > most_seconds:
                    server.kill()
                    return "stopped at the cap", seconds, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("limits", nargs="*")
    parser.add_argument("--mib", type=int, default=4096)
    parser.add_argument("--seconds", type=int, default=60)
    options = parser.parse_args()
    print("| limit | trial | size | reply | seconds | peak MiB |\n" + "| --- " * 6 + "|")
    for trial in TRIALS:
        if trial.limit in options.limits or not options.limits:
            edge = trial.edge or getattr(limits, trial.limit).most
            for size in sorted({min(10 * trial.usual, edge), edge}):
                outcome, seconds, peak = measure(trial.calls(size), options.mib, options.seconds)
                row = f"| `{trial.limit}` | {trial.what} | {size:,} | {outcome} | {seconds:.1f} | {peak:,} |"
                print(row, flush=True)


if __name__ == "__main__":
    main()
