"""Each limit, just above and well above, on a real server that is held to a time and a memory budget."""

import gzip
import io
import re
import socket
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import orjson
import polars as pl
import pytest
import urllib3

from evalbook.concurrency import admitted
from evalbook.errors import Unavailable
from evalbook.protocol import limits
from tests.files.test_files import workbook
from tests.support.api import parquet
from tests.support.server import Server, wait_until

SECONDS, MEMORY_MIB = 30, 1500
PAIR = {"name": "a", "actual": [1], "predicted": [1]}
FILE = "application/octet-stream"


def body(path="/runs", **document):
    return lambda: ("POST", path, {}, orjson.dumps(document), "application/json")


def run(**changes):
    return body(**PAIR | changes)


def file(content):
    return lambda: ("POST", "/runs", {"name": "a"}, content, FILE)


def query(path, **parameters):
    return lambda: ("GET", path, parameters, None, None)


def nested(depth):
    return {"a": nested(depth - 1) if depth > 1 else 1}


def gzip_of(size):
    return gzip.compress(bytes(limits.MIB)) * (size // limits.MIB) + gzip.compress(bytes(size % limits.MIB))


def long_texts(size, write):
    rows = size // 30_000 + 1
    return write(
        pl.select(actual=pl.repeat(1.0, rows), predicted=1.0, note=pl.lit("x" * 30_000).cast(pl.Categorical))
    )


def inflated_arrow(size):
    """A small stream whose compressed buffer claims to hold `size` bytes."""
    content = (
        pl.DataFrame({"actual": np.zeros(999), "predicted": np.zeros(999)})
        .write_ipc_stream(None, compression="zstd")
        .getvalue()
    )
    return content.replace((8 * 999).to_bytes(8, "little"), size.to_bytes(8, "little"))


def edited_workbook(edit):
    output = io.BytesIO()
    source = zipfile.ZipFile(io.BytesIO(workbook(A=[["y", "yhat"], [1, 2]])))
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target:
        for name in source.namelist():
            with target.open(name, "w") as part:
                part.writelines(edit(source.read(name)) if "sheet1" in name else [source.read(name)])
    return output.getvalue()


def rows_of_nothing(rows, columns):
    return parquet(pl.select(*(pl.repeat(True, rows).alias(f"c{index}") for index in range(columns))))


# For each limit, requests that are at `size`.
CASES = {
    "CONTROL_BYTES": [lambda size: body("/gate", candidate="x" * size)],
    "JSON_PARTS": [
        lambda size: file(b'[{"y":1}' + b",{}" * (size - 2) + b"]"),
        lambda size: file(b'{"y":1}\n{"y":1}' + b"\n1" * (size - 1)),
    ],
    "EXPANDED_BYTES": [
        lambda size: file(gzip_of(size)),
        lambda size: file(long_texts(size, parquet)),
        lambda size: file(inflated_arrow(size)),
    ],
    "WORKBOOK_BYTES": [
        lambda size: file(edited_workbook(lambda xml: [xml, *[b" " * limits.MIB] * (size // limits.MIB)]))
    ],
    "WORKBOOK_CELLS": [
        lambda size: file(edited_workbook(lambda xml: [xml.replace(b'"C2"', b'"CV%d"' % (size // 100 + 1))]))
    ],
    "REQUEST_CELLS": [
        lambda size: file(rows_of_nothing(size // 20 + 1, 20)),
        lambda size: file(gzip.compress(b"y,yhat" + b"\n" * min(size, 10**8) + b"1,2", 1)),
    ],
    "COLUMNS": [
        lambda size: file(("y,yhat," + ",".join(f"c{index}" for index in range(size - 2)) + "\n").encode()),
        lambda size: body(name="a", pairs=[{f"c{index}": 1} for index in range(size)]),
    ],
    "CELL_CHARS": [
        lambda size: file(b"y,yhat,note\n1,1," + b"x" * size),
        lambda size: body(name="a", pairs=[{"y": 1, "yhat": 1, "x": "x" * size}]),
    ],
    "NAME_CHARS": [
        lambda size: run(name="x" * size),
        lambda size: run(params={"x" * size: 1}),
        lambda size: file(b"y,yhat," + b"x" * size),
    ],
    "REFERENCE_CHARS": [lambda size: query("/resolve", run="x" * size)],
    "PROJECT_CHARS": [lambda size: run(project="x" * size)],
    "NOTE_CHARS": [lambda size: run(note="x" * size)],
    "LABEL_KEYS": [lambda size: run(tags={str(index): "" for index in range(size)})],
    "LABEL_BYTES": [lambda size: run(params={"a": "x" * size})],
    "NESTING": [
        lambda size: run(params=nested(size)),
        lambda size: query("/runs", where="(" * size + "n = 1" + ")" * size),
    ],
    "QUANTILES": [
        lambda size: run(columns={"quantiles": {f"0.{index:04}1": "predicted" for index in range(size)}})
    ],
    "WHERE_CHARS": [lambda size: query("/runs", where="n" * size)],
    "WHERE_TESTS": [lambda size: query("/runs", where=" or ".join(["n=1"] * size))],
    "RUNS_PAGE": [lambda size: query("/runs", limit=size)],
    "PAIRS_PAGE": [lambda size: query("/runs/a/pairs", limit=size)],
    "SLICES_PAGE": [lambda size: query("/runs/a/metrics", limit=size)],
    "SLICE_COLUMNS": [lambda size: query("/runs/a/metrics", by=["x"] * size)],
    "BINS": [lambda size: query("/runs/a/metrics", bins=size)],
    "SEGMENTS": [lambda size: query("/compare/segments", a="a", b="a", limit=size)],
    "HORIZON": [lambda size: query("/compare", a="a", b="a", horizon=size)],
    "SORT_FIELDS": [lambda size: query("/runs", sort=",".join("n" * size))],
    "GATE_RULES": [lambda size: body("/gate", candidate="a", rules=[{"metric": "mae", "max": 1}] * size)],
}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("limits") / "db", workers=1) as server:
        yield server


def peak_memory(server):
    peaks = [
        re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1] for pid in server.pids()
    ]
    return max(map(int, peaks)) / 1024


@pytest.mark.parametrize("excess", ["just above", "well above"])
@pytest.mark.parametrize(
    ("limit", "index"), [(limit, index) for limit, cases in CASES.items() for index in range(len(cases))]
)
def test_past_a_limit_is_refused_by_name(guarded, limit, index, excess):
    size = getattr(limits, limit).most + 1 if excess == "just above" else getattr(limits, limit).most * 5
    method, path, parameters, content, content_type = CASES[limit][index](size)()
    url = f"{guarded.url}/api/v1{path}?{urlencode(parameters, doseq=True)}"
    response = urllib3.request(
        method,
        url,
        body=content,
        headers={"Content-Type": content_type or ""},
        timeout=SECONDS,
        retries=False,
    )
    assert (response.status, f"({limit})" in response.json()["detail"]) == (
        413,
        True,
    ), response.data
    assert peak_memory(guarded) < MEMORY_MIB


@pytest.mark.parametrize(
    ("limit", "media_type"), [("BODY_BYTES", "text/csv"), ("JSON_BYTES", "application/json")]
)
@pytest.mark.parametrize("excess", [1, 1 << 40])
def test_a_large_body_is_refused_before_it_is_sent(guarded, limit, media_type, excess):
    with socket.create_connection(("127.0.0.1", guarded.port), timeout=SECONDS) as connection:
        head = f"POST /api/v1/runs HTTP/1.1\r\nHost: localhost\r\nContent-Type: {media_type}\r\n"
        connection.sendall(f"{head}Content-Length: {getattr(limits, limit).most + excess}\r\n\r\n".encode())
        assert f"({limit})".encode() in connection.makefile("rb").read()


@pytest.mark.parametrize("rows", [limits.SLICES.most + 1, 3 * limits.SLICES.most])
def test_too_many_slices(lite, rows):
    lite.frame("a", pl.select(id=pl.int_range(rows), actual=1.0, predicted=1.0))
    assert "(SLICES)" in lite.get("/runs/a/metrics", by="id", expect=413)["detail"]


@pytest.mark.parametrize("limit", ["BATCHES", "RUN_ROWS"])
def test_limits_hold_over_all_of_a_runs_batches(lite, monkeypatch, limit):
    monkeypatch.setattr(getattr(limits, limit), "most", 2)
    path = "/runs/" + lite.call("POST", "/runs", {"name": "a", "status": "open"})["id"]
    for number, status in enumerate((200, 200, 413)):
        lite.call("PUT", f"{path}/batches/{number}", {"actual": [1], "predicted": [1]}, expect=status)
    assert lite.call("POST", f"{path}/finish")["n"] == 2


def test_bytes_in_flight_are_bounded(lite, monkeypatch):
    monkeypatch.setattr(limits.UPLOAD_BYTES_OPEN, "most", 100)
    assert "(UPLOAD_BYTES_OPEN)" in lite.log("a", note="x" * 100, expect=503)["detail"]
    assert lite.log("a")["version"] == 1


def test_heavy_work_is_admitted_by_a_bound():
    release, running, refused = threading.Event(), [], []

    def work(_):
        try:
            with admitted(10**6):
                running.append(1)
                release.wait(SECONDS)
        except Unavailable:
            refused.append(1)

    count = limits.HEAVY_RUNNING.most + limits.PROJECT_WAITING.most + 3
    with ThreadPoolExecutor(count) as pool:
        pool.map(work, range(count))
        wait_until(lambda: len(refused) == 3 and len(running) >= limits.HEAVY_RUNNING.most)
        time.sleep(0.05)
        assert len(running) == limits.HEAVY_RUNNING.most
        release.set()
    assert len(running) == count - 3
