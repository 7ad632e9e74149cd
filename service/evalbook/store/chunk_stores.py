"""Where a chunk's bytes are: in its row of the database, or in an object that the row names."""

import logging
import math
import os
import secrets
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from evalbook.domain.layout import Chunk
from evalbook.errors import Unavailable
from evalbook.store.bucket import Bucket

_LEAST_BYTES = 64 << 10  # What a small file counts as, which keeps the folder quick to list.
_SUFFIX = ".chunk"  # No other file in the folder is touched.

logger = logging.getLogger("evalbook")
Item = TypeVar("Item")
Answer = TypeVar("Answer")

_AT_ONCE = 8  # Transfers for one request.
_MOST_COMING = 16  # Chunks that a process has read ahead, and that nobody has taken yet.
_LARGEST_AHEAD = 4 << 20  # A chunk of long text can take hundreds of megabytes.


class ChunkCache:
    """Recently used chunks on the local disk. Workers share the folder, and any file may go at any time.

    A worker trims it to three quarters of its size each time it has added a 32nd, so eight stay within it.
    """

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self._folder = folder
        self._most = most_bytes
        self._added = most_bytes  # So that the first write trims what an earlier process left.
        self._trimming = threading.Lock()

    def has(self, hash: str) -> bool:
        return os.path.exists(self._path(hash))  # noqa: PTH110 (Path.exists raises without permission.)

    def get(self, hash: str, encoding: str) -> bytes | None:
        with suppress(OSError):
            data = self._path(hash).read_bytes()
            if Chunk(encoding, data).hash() == hash:
                os.utime(self._path(hash))
                return data
            self._path(hash).unlink()
        return None

    def put(self, hash: str, data: bytes | memoryview) -> None:
        """A full or read-only disk makes reads slower, and fails nothing."""
        size = max(len(data), _LEAST_BYTES)
        if size > self._most // 8:
            return
        partial = self._path(f"{hash}.{secrets.token_hex(4)}")
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._make_room(size)
            partial.write_bytes(data)
            partial.replace(self._path(hash))
        except OSError as error:
            logger.debug("a chunk was not cached: %s", error)
            with suppress(OSError):
                partial.unlink()

    def _path(self, hash: str) -> Path:
        return self._folder / (hash + _SUFFIX)

    def _make_room(self, size: int) -> None:
        with self._trimming:
            self._added += size
            if self._added <= self._most // 32:
                return
            self._added = size
            files = []
            for entry in os.scandir(self._folder):
                if entry.name.endswith(_SUFFIX):
                    with suppress(FileNotFoundError):
                        stat = entry.stat()
                        files.append((stat.st_mtime_ns, max(stat.st_size, _LEAST_BYTES), entry.name))
            kept = 0
            for _, taken, name in sorted(files, reverse=True):
                kept += taken
                if kept > self._most * 3 // 4:
                    (self._folder / name).unlink(missing_ok=True)


class Row(NamedTuple):
    """A row of `chunks`. Its data is empty if it names an object."""

    hash: str
    encoding: str
    data: bytes | memoryview
    object: str | None = None


class Withheld(Unavailable):
    """The object store is up, but answers with an error for one chunk. That shows no damage."""

    def __init__(self, hash: str) -> None:
        super().__init__(
            "object_store_unavailable",
            f"The object store refuses chunk {hash[:12]}, which may well be intact. A logged error has the"
            " cause. Check the store's load and the right to get objects, and try again.",
        )
        self.hash = hash


class ChunkStore(Protocol):
    """No method uses the database, so none needs a connection while it waits."""

    is_remote: bool
    rows_at_once: int  # How many rows fit in memory together.
    reads_ahead: int

    def put(self, chunks: Mapping[str, Chunk]) -> list[Row]:
        """The rows to write. Once they are committed, the chunks are durable."""

    def get(self, row: Row, upcoming: Sequence[Row] = ()) -> bytes | None:
        """None if the chunk is missing or damaged. The caller is about to ask for the `upcoming` ones."""

    def originals(self, rows: Sequence[Row]) -> list[bytes | None]:
        """As `get`, but never from a cache."""

    def intact(self, rows: Sequence[Row]) -> set[str]:
        """The hashes of the rows that have an original."""

    def reusable(self, rows: Sequence[Row], chunks: Mapping[str, Chunk]) -> dict[str, bool]:
        """The hashes of the rows that need not be written again. Each is False if its object had to be."""


class DatabaseChunks:
    is_remote = False
    rows_at_once = 16
    reads_ahead = 0

    def put(self, chunks: Mapping[str, Chunk]) -> list[Row]:
        return [Row(hash, chunk.encoding, chunk.data) for hash, chunk in chunks.items()]

    def get(self, row: Row, upcoming: Sequence[Row] = ()) -> bytes | None:
        if row.object:
            raise Unavailable(
                "restart_needed",
                "The store got an object store after this server started. Restart the server.",
            )
        return _verified(row, row.data)

    def originals(self, rows: Sequence[Row]) -> list[bytes | None]:
        return [self.get(row) for row in rows]

    def intact(self, rows: Sequence[Row]) -> set[str]:
        return {row.hash for row in rows if self.get(row) is not None}

    def reusable(self, rows: Sequence[Row], chunks: Mapping[str, Chunk]) -> dict[str, bool]:
        return {row.hash: True for row in rows if row.object or _holds(row, chunks[row.hash])}


class ObjectChunks:
    """Each upload gets a name of its own, and a name that has left `chunks` never comes back.

    Deleting an object therefore needs no lock against a writer of the same pairs.
    """

    is_remote = True
    rows_at_once = 64
    reads_ahead = _AT_ONCE

    def __init__(self, bucket: Bucket, cache: ChunkCache) -> None:
        self.bucket = bucket
        self._cache = cache
        self._coming: dict[str, Future[bytes | None]] = {}
        self._guard = threading.Lock()
        self._readers = ThreadPoolExecutor(_MOST_COMING, "evalbook-ahead")

    def put(self, chunks: Mapping[str, Chunk]) -> list[Row]:
        def upload(hash: str) -> Row:
            name = f"{hash}-{secrets.token_hex(8)}"
            self.bucket.put(name, chunks[hash].data)
            self._cache.put(hash, chunks[hash].data)
            return Row(hash, chunks[hash].encoding, b"", name)

        return _together(upload, list(chunks))

    def get(self, row: Row, upcoming: Sequence[Row] = ()) -> bytes | None:
        with self._guard:
            coming = self._coming.pop(row.hash, None)
        self._read_ahead(upcoming)
        if coming:
            with suppress(Unavailable):  # The failure may be an old one.
                if (data := coming.result()) is not None:
                    return data
        cached = self._cache.get(row.hash, row.encoding)
        return self._download(row) if cached is None else cached

    def originals(self, rows: Sequence[Row]) -> list[bytes | None]:
        return _together(self._original, rows)

    def intact(self, rows: Sequence[Row]) -> set[str]:
        found = _together(lambda row: self._original(row) is not None, rows)
        return {row.hash for row, is_intact in zip(rows, found, strict=True) if is_intact}

    def reusable(self, rows: Sequence[Row], chunks: Mapping[str, Chunk]) -> dict[str, bool]:
        def was_intact(row: Row) -> bool:
            with suppress(Withheld):  # MinIO withholds an object that is corrupt on its disk.
                if self._original(row) is not None:
                    return True
            # Under its old name, which mends backups too.
            self.bucket.put(str(row.object), chunks[row.hash].data)
            return False

        kept = [row for row in rows if row.object and row.encoding == chunks[row.hash].encoding]
        return {row.hash: intact for row, intact in zip(kept, _together(was_intact, kept), strict=True)}

    def _read_ahead(self, rows: Iterable[Row]) -> None:
        with self._guard:
            for row in rows:
                if row.hash in self._coming or self._cache.has(row.hash):
                    continue
                if len(self._coming) >= _MOST_COMING:
                    oldest = next(iter(self._coming))
                    if not self._coming[oldest].done():
                        return
                    del self._coming[oldest]  # It is in the cache.
                self._coming[row.hash] = self._readers.submit(self._download, row, _LARGEST_AHEAD)

    def _download(self, row: Row, most_bytes: float = math.inf) -> bytes | None:
        # A server that started before the store got its bucket has written rows without an object.
        data = _verified(row, self.bucket.get(row.object, most_bytes) if row.object else row.data)
        if data is not None and not self._cache.has(row.hash):
            self._cache.put(row.hash, data)
        return data

    def _original(self, row: Row) -> bytes | None:
        for _attempt in range(2):
            try:
                return self._download(row)
            except Unavailable:
                self.bucket.confirm()  # Raises in an outage.
        raise Withheld(row.hash)


def _verified(row: Row, data: object) -> bytes | None:
    return data if isinstance(data, bytes) and Chunk(row.encoding, data).hash() == row.hash else None


def _holds(row: Row, ours: Chunk) -> bool:
    if not isinstance(row.data, bytes) or (row.encoding, len(row.data)) != (ours.encoding, len(ours.data)):
        return False
    return row.data.startswith(ours.data)  # Unlike ==, this is quick on a memoryview.


def _together(work: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer]:
    """After a failure, what has not begun is dropped."""
    if len(items) <= 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(_AT_ONCE, "evalbook-transfer") as pool:
        return list(pool.map(work, items))
