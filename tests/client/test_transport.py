"""What urllib3 1.26 and 2 do differently, against a socket that misbehaves."""

import socket
import threading
import time
from contextlib import contextmanager

import pytest

from evalbook import Client, Unreachable
from evalbook.client.transport import Request, Transport


@contextmanager
def answering_once(reply, *, then_hang_up):
    done = threading.Event()

    def serve():
        connection, _ = listener.accept()
        with connection:
            connection.recv(65536)
            connection.sendall(reply)
            if not then_hang_up:
                done.wait(30)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            done.set()


def test_a_download_that_is_cut_short_leaves_no_file(tmp_path):
    half = b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nactual,predicted\n"
    with answering_once(half, then_hang_up=True) as url, pytest.raises(Unreachable):
        Client(url).download("a", tmp_path / "a.csv")
    assert list(tmp_path.iterdir()) == []


def test_a_stalled_upload_does_not_inherit_the_timeout_of_the_call_before():
    with answering_once(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}", then_hang_up=False) as url:
        transport = Transport(url, None)
        transport.call(Request("GET", "/runs"), timeout=20)
        started = time.monotonic()
        with pytest.raises(Unreachable):
            transport.call(Request("POST", "/runs", body=[bytes(64 << 20)]), timeout=0.2)
        assert time.monotonic() - started < 10
