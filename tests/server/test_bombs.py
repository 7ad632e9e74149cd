"""Small files that stand for gigabytes are refused before they are unpacked."""

import gzip
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import urllib3

from evalbook import concurrency
from evalbook.concurrency import KeyedSemaphore
from evalbook.formats import columnar, parquet_sizes, prefixes
from evalbook.formats.sheet import ReadOptions
from tests.server.test_limits import FILE, peak_memory
from tests.support.server import Server

ROWS, TEXT = 60_000, "x" * 30_000


def table(notes):
    return pa.table({"actual": np.ones(len(notes)), "predicted": np.ones(len(notes)), "note": notes})


def as_parquet(notes, **options):
    file = io.BytesIO()
    pq.write_table(table(notes), file, **{"compression": "zstd", "store_schema": False, **options})
    return file.getvalue()


def as_delta(notes, path="note", **options):
    encoding = {path: "DELTA_BYTE_ARRAY"}
    return as_parquet(notes, use_dictionary=False, column_encoding=encoding, **options)


def as_arrow(notes):
    file = io.BytesIO()
    with pa.ipc.new_stream(file, table(notes).schema) as writer:
        writer.write_table(table(notes))
    return file.getvalue()


def repeated(value, kind=None):
    return pa.chunked_array([pa.array([value] * 100, kind)] * (ROWS // 100))


def coded(value, kind=None):
    return pa.DictionaryArray.from_arrays(np.zeros(ROWS, np.int32), pa.array([value], kind))


BOMBS = {
    "delta": lambda: as_delta(repeated(TEXT)),
    "delta, second page format": lambda: as_delta(repeated(TEXT), data_page_version="2.0"),
    "fixed-width nulls": lambda: as_parquet(repeated(None, pa.binary(len(TEXT)))),
    "dictionary": lambda: as_parquet(coded(TEXT)),
    "dictionary of bytes": lambda: as_parquet(coded(TEXT.encode())),
    "dictionary in structs": lambda: as_parquet(pa.StructArray.from_arrays([coded(TEXT)], ["a"])),
    "arrow dictionary": lambda: as_arrow(coded(TEXT)),
    "arrow dictionary of bytes": lambda: as_arrow(coded(TEXT.encode())),
    "arrow dictionary of fixed width": lambda: as_arrow(coded(TEXT.encode(), pa.binary(len(TEXT)))),
    "arrow dictionary of lists": lambda: as_arrow(coded([1.0] * 4_000)),
    "arrow views": lambda: as_arrow(
        pa.Array.from_buffers(
            pa.string_view(),
            ROWS,
            [
                None,
                pa.py_buffer(np.tile(np.int32([len(TEXT), 0x78787878, 0, 0]), ROWS)),
                pa.py_buffer(TEXT.encode()),
            ],
        )
    ),
}


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("bombs") / "db", workers=1) as server:
        yield server


@pytest.mark.parametrize("kind", BOMBS)
def test_a_bomb_is_refused_in_little_memory(fresh, kind):
    url, before = fresh.url + "/api/v1/runs?name=a", peak_memory(fresh)
    response = urllib3.request("POST", url, body=BOMBS[kind](), headers={"Content-Type": FILE}, timeout=60)
    assert response.json()["code"] in ("limit_exceeded", "invalid_column")
    assert peak_memory(fresh) - before < 100


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "brotli", "lz4", "zstd"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("in_lists", [False, True])
def test_prefixed_text_is_measured_exactly(codec, version, in_lists):
    texts = ["abcdef", "abcxyz", None, "abcxyz", "q"] * 500 + [None] * 3_000
    notes, path = ([[text] for text in texts], "note.list.element") if in_lists else (texts, "note")
    data = as_delta(notes, path, compression=codec, data_page_version=version, row_group_size=2_500)
    assert sum(map(prefixes.repeated_bytes, parquet_sizes.of_parquet(data)[2])) == (3 + 6) * 500
    assert columnar.read(data, "Parquet", ReadOptions()).frame["note"].to_list() == notes


@pytest.mark.parametrize(
    "content",
    [as_parquet(pa.nulls(200_000)), as_delta([TEXT] * 100), gzip.compress(b"y,yhat\n" + b"1,1\n" * 10**6)],
    ids=["rows", "text", "gzip"],
)
def test_a_small_file_that_unpacks_to_much_waits_for_a_heavy_place(lite, monkeypatch, content):
    monkeypatch.setattr(concurrency, "_in_all", KeyedSemaphore(0, 0, concurrency._busy))
    assert "(HEAVY_RUNNING)" in lite.file(content, FILE, expect=503)["detail"]
    assert lite.file(as_parquet(["small"]), FILE)["n"] == 1
