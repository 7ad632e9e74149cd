"""Cached answers. They go with their runs, and the oldest go when there are too many."""

from collections.abc import Sequence
from typing import NamedTuple

from blake3 import blake3
from sqlalchemy import delete, func, select

from evalbook.store.database import Link
from evalbook.store.models import Result, Run
from evalbook.store.statements import given, insert_row

CAPACITY_BYTES = 512 << 20
_ROW_BYTES = 200
_SEAL_BYTES = 8

_GET = select(Result.key, Result.value).where(Result.key == given("key"))
_END = select(func.coalesce(func.max(Result.position), 0))
_ADD = insert_row(Result, "ON CONFLICT (key) DO UPDATE SET value = excluded.value")
_EVICT = delete(Result).where(Result.position < given("before"))
_RUN = select(Run.seq).where(Run.seq == given("seq"))
_AFTER = select(Result.key, Result.value).where(Result.key > given("key")).order_by(Result.key).limit(100)


class Entry(NamedTuple):
    key: str
    run_a: int
    run_b: int
    value: bytes


def get(link: Link, keys: Sequence[str]) -> dict[str, bytes]:
    """A damaged entry counts as absent, so it is computed again."""
    if len(keys) < 20:
        rows = [row for key in keys for row in link.rows(_GET, key=key)]
    else:
        batches = (keys[low : low + 5000] for low in range(0, len(keys), 5000))
        query = select(Result.key, Result.value)
        rows = [row for batch in batches for row in link.query(query.where(Result.key.in_(batch)))]
    return {key: sealed[_SEAL_BYTES:] for key, sealed in rows if _intact(key, sealed)}


def put(link: Link, entries: Sequence[Entry]) -> None:
    position = link.rows(_END)[0][0]
    alive = {seq for seq in {seq for e in entries for seq in (e.run_a, e.run_b)} if link.first(_RUN, seq=seq)}
    rows = []
    for entry in sorted(entries):
        if entry.run_a in alive and entry.run_b in alive:
            position += len(entry.value) + _ROW_BYTES
            sealed = _seal(entry.key, entry.value) + entry.value
            rows.append(entry._asdict() | {"position": position, "value": sealed})
    link.run_many(_ADD, rows)
    if position > CAPACITY_BYTES:
        link.run(_EVICT, before=position - CAPACITY_BYTES)


def audit(link: Link) -> tuple[int, list[str]]:
    """How many entries there are, and the keys of the damaged ones."""
    count, damaged, last = 0, [], ""
    while rows := link.rows(_AFTER, key=last):
        count, last = count + len(rows), rows[-1][0]
        damaged += [key for key, sealed in rows if not _intact(key, sealed)]
    return count, damaged


def clear(link: Link) -> None:
    link.query(delete(Result))


def _seal(key: str, value: bytes) -> bytes:
    return blake3(key.encode() + value).digest(_SEAL_BYTES)


def _intact(key: str, sealed: bytes) -> bool:
    return isinstance(sealed, bytes) and sealed[:_SEAL_BYTES] == _seal(key, sealed[_SEAL_BYTES:])
