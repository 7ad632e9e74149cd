"""Recently used chunks on the local disk. Workers share the folder, and any file may go at any time."""

import logging
import os
import secrets
import threading
from contextlib import suppress
from pathlib import Path

from evalbook.domain.layout import Chunk

_LEAST_BYTES = 64 << 10  # What a small file counts as, which keeps the folder quick to list.
_SUFFIX = ".chunk"  # No other file in the folder is touched.

logger = logging.getLogger("evalbook")


class ChunkCache:
    """A worker trims it to three quarters each time it has added a 32nd, so eight together stay within it."""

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
