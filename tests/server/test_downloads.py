"""Large replies come whole or as an error, in bounded memory and disk."""

import io
import re
import socket
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import urllib3
from polars.testing import assert_frame_equal

from evalbook import Client, Refused, Unreachable
from evalbook.api import downloads
from evalbook.client.transport import Request
from evalbook.formats import writing
from evalbook.protocol import limits
from evalbook.services.inspect import pairs
from evalbook.store.schema import open_database
from tests.server.test_limits import peak_memory
from tests.server.test_neighbours import new_token
from tests.server.test_stalls import with_limits
from tests.support.api import parquet
from tests.support.nginx import Nginx
from tests.support.server import Server, free_port

SITE = Path(__file__).parents[2] / "deploy/nginx.conf"


def upload(server, name, frame):
    headers = {"Content-Type": "application/vnd.apache.parquet"}
    url = f"{server.url}/api/v1/runs?name={name}"
    assert urllib3.request("POST", url, body=parquet(frame), headers=headers, timeout=120).status == 201


def wide(rows, columns):
    values = pl.Series(np.random.default_rng(0).random(rows))
    names = ["actual", "predicted", *(f"x{index}" for index in range(columns - 2))]
    return pl.DataFrame(dict.fromkeys(names, values))


def paused_reader(server, path):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=120)
    connection.sendall(f"GET /api/v1{path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    assert connection.recv(12) == b"HTTP/1.1 200"
    return connection


def test_a_download_that_fails_half_way_behind_nginx_is_an_error(tmp_path):
    token, target = new_token(tmp_path / "db"), tmp_path / "a.csv"
    with Server(tmp_path / "db", workers=1) as server, Nginx(server, lines=["proxy_buffering off"]) as proxy:
        direct, client = (Client(each.url, token, strict=True) for each in (server, proxy))
        values = np.random.default_rng(0).random(1_000_000)
        direct.log("a", actual=values, predicted=values + 1)
        assert len(pl.read_csv(client.download("a", tmp_path / "whole.csv"))) == len(values)
        request = Request("GET", "/runs/a/pairs", {"format": "csv"})
        with client.transport.stream(request, 30) as (_, blocks):
            server.kill()
            with pytest.raises(Unreachable):
                list(blocks)
        server.start()
        with closing(open_database(server.database)) as database, database.write() as session:
            # The run's last chunks are shorter than the others.
            session.connection().exec_driver_sql(
                "UPDATE chunks SET data = x'00' WHERE length(data) < 1000000"
            )
        with pytest.raises(Refused, match="damaged"):
            client.download("a", target)
        assert not target.exists()


def test_the_nginx_configuration_serves_large_runs_and_pages(tmp_path):
    token, port = new_token(tmp_path / "db"), free_port()
    with Server(tmp_path / "db", workers=1) as server:
        site = SITE.read_text().replace("127.0.0.1:8000", f"127.0.0.1:{server.port}")
        with Nginx(site=re.sub(r"listen .*;", f"listen 127.0.0.1:{port};", site), port=port) as proxy:
            client = Client(proxy.url, token, strict=True)
            client.log("a", actual=np.arange(10**6), predicted=np.ones(10**6))
            assert len(pl.read_parquet(client.download("a", tmp_path / "a.parquet"))) == 10**6
            assert urllib3.request("GET", proxy.url + "/api/v1/runs").status == 401
            form = {"body": f"token={token}", "headers": {"Origin": proxy.url}, "redirect": False}
            assert urllib3.request("POST", proxy.url + "/sign-in", **form).status == 303


def test_wide_replies_to_slow_readers_take_little_memory_and_no_heavy_place(tmp_path):
    with Server(tmp_path / "db", workers=1) as server, ExitStack() as readers:
        upload(server, "long", wide(130_000, 100))
        upload(server, "wide", wide(5_000, 1_000))
        server.stop()
        server.start()
        before = peak_memory(server)
        for path in [*["/runs/long/pairs?format=csv"] * 3, "/runs/wide/pairs?limit=5000"]:
            readers.enter_context(paused_reader(server, path))
        assert peak_memory(server) - before < 300
        assert Client(server.url, timeout=10).metrics("long").n == 130_000


def test_a_reader_that_pauses_for_too_long_is_cut_off(tmp_path):
    with Server(tmp_path / "db", workers=1, program=with_limits(tmp_path, READER_SECONDS=1)) as server:
        upload(server, "a", wide(100_000, 20))
        with paused_reader(server, "/runs/a/file") as reader:
            time.sleep(2)
            head, _, content = reader.makefile("rb").read().partition(b"\r\n\r\n")
        assert len(content) < int(re.search(rb"content-length: (\d+)", head)[1])


def test_a_paused_reader_gives_way_when_room_is_short(lite, monkeypatch):
    monkeypatch.setattr(downloads, "_being_sent", set())
    monkeypatch.setattr(limits.DOWNLOAD_BYTES_OPEN, "most", 10**6)
    lite.frame("a", wide(100_000, 2))
    paused = lite.http.get("/api/v1/runs/a/file")
    assert "(DOWNLOAD_BYTES_OPEN)" in lite.get("/runs/a/file", expect=503)["detail"]
    assert lite.get("/runs/a/file", where="actual < 0") == b"actual,predicted\n"
    monkeypatch.setattr(downloads, "_PAUSED_SECONDS", 0)
    assert lite.get("/runs/a/file") == lite.get("/runs/a/pairs", format="csv")
    with pytest.raises(TimeoutError):
        paused.get_data()


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_download_leaves_room_on_the_disk_and_gives_up_its_place(lite, monkeypatch, format):
    lite.frame("a", wide(300_000, 2))
    monkeypatch.setattr(limits.SPARE_DISK_BYTES, "most", 2**62)
    for _ in range(limits.HEAVY_RUNNING.most + 1):
        assert lite.get("/runs/a/file", format=format, expect=503)["code"] == "storage_full"


def test_a_download_is_filtered_in_every_chunk(lite):
    lite.frame("a", wide(300_000, 2).with_columns(id=pl.int_range(300_000)))
    found = pl.read_csv(lite.get("/runs/a/file", where="id in (5, 299999)"))
    assert found["id"].to_list() == [5, 299_999]


@pytest.mark.parametrize("where", [None, "id > 700", "id < 0"])
def test_replies_in_parts_equal_whole_ones(lite, monkeypatch, where):
    frame = wide(1_500, 4).with_columns(
        id=pl.int_range(1_500),
        text=pl.when(pl.col("x0") < 0.5).then(pl.col("x1").cast(pl.String) + "é, and more"),
        narrow=pl.col("x0").cast(pl.Float32),
        day=pl.datetime(2026, 1, 2, time_zone="UTC"),
        nothing=None,
    )
    lite.frame("a", frame)

    def replies():
        page = lite.get("/runs/a/pairs", where=where, sort="-x0", limit=600)
        table = pl.read_parquet(io.BytesIO(lite.get("/runs/a/file", format="parquet", where=where)))
        return page, lite.get("/runs/a/file", where=where), table

    *expected, table = replies()
    monkeypatch.setattr(writing, "_PART_BYTES", 10_000)
    monkeypatch.setattr(pairs, "_WHOLE_PAGE_BYTES", 0)
    *found, table_in_parts = replies()
    assert found == expected
    assert_frame_equal(table_in_parts, table)
