"""Verified chunks and whole answers from a moment ago, so that the next pass or question can reuse them."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from cachetools import TTLCache

from evalbook.protocol.limits import MIB
from evalbook.store.database import Database

Value = TypeVar("Value")

ROOM_BYTES = 384 * MIB
KEEP_SECONDS = 120

_OVERHEAD = 500  # Bytes that an entry takes besides its value.

_recent: TTLCache[tuple[Database, str], tuple[Any, int]] = TTLCache(
    ROOM_BYTES, KEEP_SECONDS, getsizeof=lambda entry: entry[1]
)
_lock = threading.Lock()


def remembered(
    database: Database, name: str, read: Callable[[], Value], size: Callable[[Value], int]
) -> Value:
    """`name` must stand for the content, so that nothing here can be stale."""
    with _lock:
        entry = _recent.get((database, name))
    if entry is None:
        value = read()
        keep(database, name, value, size(value))
        return value
    found: Value = entry[0]
    return found


def recall(database: Database, name: str) -> Any:
    """What was last kept under the name, or None. The caller must check that it is still true."""
    with _lock:
        return _recent.get((database, name), (None, 0))[0]


def keep(database: Database, name: str, value: Any, size: int) -> None:
    if size + _OVERHEAD <= ROOM_BYTES:
        with _lock:
            _recent[database, name] = value, size + _OVERHEAD


def forget_old() -> bool:
    """Whether there was any."""
    with _lock:
        return bool(_recent.expire())
