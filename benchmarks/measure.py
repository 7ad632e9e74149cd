"""A lean HTTP client and timers, the same for every service that is measured."""

import io
import socket
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import orjson

JSON, PARQUET = "application/json", "application/vnd.apache.parquet"


class Connection:
    """HTTP/1.1 with keep-alive. On a small machine a heavier client would be most of what is measured."""

    def __init__(self, port, headers=""):
        self._port, self._headers, self._socket = port, headers, None

    def send(self, method, path, body=b"", content_type=JSON):
        head = f"{method} {path} HTTP/1.1\r\nHost: localhost:{self._port}\r\n{self._headers}"
        head = f"{head}Content-Type: {content_type}\r\nContent-Length: {len(body)}\r\n\r\n".encode()
        # Servers close a connection that has been idle for a few seconds.
        if self._socket is None or time.monotonic() - self._used > 1:
            self._socket = socket.create_connection(("127.0.0.1", self._port), timeout=600)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._file = self._socket.makefile("rb")
        for part in [head + body] if len(body) < 1 << 16 else [head, body]:
            self._socket.sendall(part)
        status, headers = int(self._file.readline().split()[1]), {}
        while line := self._file.readline().strip():
            name, _, value = line.lower().partition(b": ")
            headers[name] = value
        chunked = headers.get(b"transfer-encoding") == b"chunked"
        content = self._chunks() if chunked else self._file.read(int(headers.get(b"content-length", 0)))
        self._used = time.monotonic()
        if headers.get(b"connection") == b"close":
            self._socket = None
        if status >= 300:
            raise RuntimeError(f"{method} {path}: {status} {content[:500]}")
        return content

    def _chunks(self):
        pieces = []
        while size := int(self._file.readline(), 16):
            pieces.append(self._file.read(size))
            self._file.readline()
        self._file.readline()
        return b"".join(pieces)

    def post(self, path, document):
        return orjson.loads(
            self.send("POST", path, orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY))
        )

    def get(self, path, **query):
        return orjson.loads(self.send("GET", f"{path}?{urlencode(query, doseq=True)}" if query else path))


def parquet(frame):
    file = io.BytesIO()
    frame.write_parquet(file, compression="uncompressed", statistics=False)
    return file.getvalue()


def milliseconds(job):
    started = time.perf_counter()
    job()
    return 1000 * (time.perf_counter() - started)


def median_ms(job, repeats):
    """The job gets the number of the repeat. The first is a warm-up."""
    return statistics.median(
        [milliseconds(lambda index=index: job(index)) for index in range(repeats + 1)][1:]
    )


def percentile(values, share):
    return sorted(values)[int(share * (len(values) - 1))]


def throughput(connect, job, seconds, clients=4):
    """Jobs a second, and their 99th percentile in ms, after a warm-up."""

    def work(duration):
        connection, times, end = connect(), [], time.perf_counter() + duration
        while time.perf_counter() < end:
            times.append(milliseconds(lambda: job(connection)))
        return times

    with ThreadPoolExecutor(clients) as pool:
        for _ in range(3):
            list(pool.map(work, [0.3] * clients))
        # The kernel deals connections to workers at random, so several short rounds are fairer than one.
        times = [each for _ in range(seconds) for found in pool.map(work, [1] * clients) for each in found]
    return len(times) / seconds, percentile(times, 0.99)


def table(rows):
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in lines)


def figure(value):
    return "" if value is None else f"{value:,.0f}" if value >= 10 else f"{value:.1f}"
