"""Large replies, which are written to a temporary file and then sent with their length.

Without a length, a proxy passes on a reply that was cut short as a whole one. And a slow reader holds only
the file, rather than memory or a place among the heavy requests.
"""

import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from flask import Response, current_app

from evalbook.errors import Unavailable
from evalbook.formats.writing import check_disk
from evalbook.protocol import limits
from evalbook.services.caller import Caller

FORMATS = {"csv": "text/csv", "parquet": "application/vnd.apache.parquet"}

_SMALL_BYTES = limits.MIB  # Such a reply is sent in one write, and is never refused for room.
_PIECE_BYTES = 256 * 1024
_PAUSED_SECONDS = 5  # After this long, a reader gives way if room is short.

_lock = threading.Lock()
_being_sent: set["_File"] = set()
HTML = ["text/html"]


class _File:
    """A reply's bytes on disk. The server closes it when it has been sent, or the reader has gone."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="evalbook-")  # noqa: SIM115
        self.size = 0
        self.last_read = 0.0

    def fill(self, blocks: Iterable[bytes]) -> None:
        for block in blocks:
            if self.size + len(block) > _SMALL_BYTES:
                if self.size <= _SMALL_BYTES:
                    _make_room()
                check_disk(len(block))
            self.size += self._file.write(block)
        self._file.seek(0)
        self.last_read = time.monotonic()

    def __iter__(self) -> Iterator[bytes]:
        try:
            while block := self._file.read(_PIECE_BYTES):
                self.last_read = time.monotonic()
                yield block
        except ValueError:  # The file has been closed.
            raise TimeoutError("The reader paused, and its room was needed.") from None

    def close(self) -> None:
        with _lock:
            _being_sent.discard(self)
        self._file.close()


def whole(content: bytes, mimetype: str, status: int = 200) -> Response:
    """Only a small reply waits for its reader in memory."""
    if len(content) > 4 * _SMALL_BYTES and status == 200:
        return send([content], mimetype)
    return Response(content, status, mimetype=mimetype)


def send(blocks: Iterable[bytes], mimetype: str, headers: Mapping[str, str] | None = None) -> Response:
    file = _File()
    try:
        file.fill(blocks)
    except BaseException:
        file.close()
        getattr(blocks, "close", tuple)()  # A generator may hold a place among the heavy requests.
        raise
    with _lock:
        _being_sent.add(file)
    return Response(file, mimetype=mimetype, headers={**(headers or {}), "Content-Length": str(file.size)})


def _make_room() -> None:
    with _lock:
        files = sorted(_being_sent, key=lambda file: file.last_read, reverse=True)
    while sum(file.size for file in files) > limits.DOWNLOAD_BYTES_OPEN.most:
        if time.monotonic() - files[-1].last_read < _PAUSED_SECONDS:
            raise Unavailable(
                "busy", "This worker is sending too many files (DOWNLOAD_BYTES_OPEN). Try again shortly."
            )
        files.pop().close()


def report(page: str, caller: Caller, **path: Any) -> Response:
    """The reply to `format=html`. The API cannot import the pages, so they register their functions."""
    response: Response = current_app.extensions["reports"][page](caller, **path)
    return response
