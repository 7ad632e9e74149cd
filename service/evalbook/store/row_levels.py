"""The sorted levels of the index of rows. A level is written once, as pages whose ranges it lists."""

import secrets
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray
from sqlalchemy import Connection, Executable, bindparam, delete, func, insert, select, update

from evalbook.errors import Damaged
from evalbook.formats import packing
from evalbook.store.database import Reader
from evalbook.store.models import RowLevel, RowPage

# Signed, so that whole-number ids keep their order and fit a database's integers.
Keys = NDArray[np.int64]
Page = dict[str, Any]

MERGE_AT = 8  # The fewest levels that are worth a merge.
_RATIO = 4  # A level stays as it is while it is this many times as large as all smaller ones together.
_LARGEST_MERGE = 1 << 21  # In keys. It bounds a merge's memory, and how long it keeps writers waiting.
_SMALLEST_PAGE, _LARGEST_PAGE = 256, 16_384
_BATCH = 400
_CHECKSUM_BITS = 31  # A page has one for its keys, and above it one for their sets, which are seldom read.


class DamagedIndex(Damaged):
    def __init__(self) -> None:
        super().__init__("damaged_index", "The index of rows is damaged. Run `evalbook check --repair`.")


class Level(NamedTuple):
    id: int
    scope: str
    size: int
    unused: int
    pages: int
    ranges: bytes
    checksum: int


_OF_SCOPE = (
    select(*(getattr(RowLevel, name) for name in Level._fields))
    .where(RowLevel.scope == bindparam("scope"))
    .execution_options(blobs=True)
)
_KEYS, _SETS = (
    select(RowPage.id, RowPage.checksum, column)
    .where(RowPage.id.in_(bindparam("ids", expanding=True)))
    .execution_options(blobs=True)
    for column in (RowPage.row_keys, RowPage.row_sets)
)


def of_scope(reader: Reader, scope: str) -> list[Level]:
    return [Level(*row) for row in reader.execute(_OF_SCOPE, {"scope": scope}).all()]


def are_there(reader: Reader, levels: Sequence[Level]) -> bool:
    ids = [level.id for level in levels]
    return reader.scalar(select(func.count()).where(RowLevel.id.in_(ids))) == len(ids)


def search(reader: Reader, levels: Sequence[Level], keys: Keys) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Sets that hold some of these sorted keys, with their places. Reads only the pages that they fall in."""
    wanted: dict[int, tuple[int, int]] = {}
    for level in levels:
        _verified(level.ranges, level.checksum)
        lows, highs = np.frombuffer(level.ranges, "<i8").reshape(2, -1)
        starts, ends = np.array([keys.searchsorted(lows), keys.searchsorted(highs, "right")])
        met = np.flatnonzero(starts < ends)
        bounds = zip(starts[met].tolist(), ends[met].tolist(), strict=True)
        wanted.update(zip((met + level.id).tolist(), bounds, strict=True))
    for batch in batches(list(wanted)):
        hits = {}
        for id, held in _pages(reader, _KEYS, batch):
            start, end = wanted[id]
            asked = keys[start:end]
            first: NDArray[np.intp] = held.searchsorted(asked)
            if (is_held := held[first] == asked).any():
                first, last = first[is_held], held.searchsorted(asked[is_held], "right")
                hits[id] = spans(first, last), np.repeat(np.flatnonzero(is_held) + start, last - first)
        for id, sets in _pages(reader, _SETS, list(hits)):
            yield from by_set(sets[hits[id][0]], hits[id][1])


def read(reader: Reader, level: Level) -> tuple[Keys, Keys]:
    """A level's keys in order, and the set of each."""
    _verified(level.ranges, level.checksum)
    ids = range(level.id, level.id + level.pages)
    columns = (dict(_pages(reader, query, ids)) for query in (_KEYS, _SETS))
    keys, sets = (np.concatenate([np.empty(0, np.int64), *(pages[id] for id in ids)]) for pages in columns)
    return keys, sets


def merged(reader: Reader, levels: Sequence[Level], living: Sequence[tuple[int, int]]) -> tuple[Keys, Keys]:
    """The same for several levels, without the sets that have gone. `living` pairs levels with their sets."""
    parts = []
    for level in levels:
        keys, sets = read(reader, level)
        kept = np.isin(sets, np.array([each for where, each in living if where == level.id], np.int64))
        parts.append((keys[kept], sets[kept]))
    keys, sets = (np.concatenate(each) for each in zip(*parts, strict=True))
    order = np.argsort(keys, kind="stable")
    return keys[order], sets[order]


def to_merge(levels: Sequence[Level]) -> list[Level]:
    """A level that is half unused, or else the small levels once there are enough of them."""
    if wasteful := [level for level in levels if 2 * level.unused >= level.size > 0]:
        return wasteful[:1]
    chosen: list[Level] = []
    total = 0
    for level in sorted(levels, key=lambda level: level.size)[:_BATCH]:
        if total + level.size > _LARGEST_MERGE:
            break
        if level.size > _RATIO * total:
            if len(chosen) >= MERGE_AT:
                break
            chosen, total = [], 0
        chosen.append(level)
        total += level.size
    return chosen if len(chosen) >= MERGE_AT else []


def paged(scope: str, keys: Keys, numbers: Keys, *, sets: int) -> tuple[Level, list[Page]]:
    """A lookup is about as large as the sets are, and a large one meets every page however small they are."""
    step = min(max(len(keys) // max(sets, 1) // 8, _SMALLEST_PAGE), _LARGEST_PAGE)
    first = secrets.randbits(62)
    starts = np.arange(0, len(keys), step)
    pages = []
    for id, start in enumerate(starts.tolist(), first):
        packed, owned = (packing.encode_integers(each[start : start + step]) for each in (keys, numbers))
        checksum = _checksum(packed) + (_checksum(owned) << _CHECKSUM_BITS)
        pages.append({"id": id, "checksum": checksum, "row_keys": packed, "row_sets": owned})
    ranges = keys[np.append(starts, np.minimum(starts + step, len(keys)) - 1)].astype("<i8").tobytes()
    return Level(first, scope, len(keys), 0, len(pages), ranges, _checksum(ranges)), pages


def store(connection: Connection, level: Level, pages: list[Page]) -> None:
    connection.execute(insert(RowLevel), level._asdict())
    if pages:
        connection.execute(insert(RowPage), pages)


def write(connection: Connection, scope: str, keys: Keys, numbers: Keys, *, sets: int) -> Level:
    level, pages = paged(scope, keys, numbers, sets=sets)
    store(connection, level, pages)
    return level


def release(connection: Connection, id: int, keys: int) -> bool:
    """Notes that some of a level's keys are no longer used. Says whether it should be written again."""
    noted = update(RowLevel).where(RowLevel.id == id).values(unused=RowLevel.unused + keys)
    row = connection.execute(
        noted.returning(RowLevel.id, RowLevel.pages, RowLevel.size, RowLevel.unused)
    ).first()
    if row and row.unused >= row.size:
        drop(connection, [row])
        return False
    return bool(row and 2 * row.unused >= row.size)


def drop(connection: Connection, levels: Sequence[Any]) -> None:
    if spans := [{"first": level.id, "end": level.id + level.pages} for level in levels]:
        pages = delete(RowPage).where(RowPage.id >= bindparam("first"), RowPage.id < bindparam("end"))
        connection.execute(pages, spans)
        connection.execute(delete(RowLevel).where(RowLevel.id == bindparam("first")), spans)


def by_set(sets: Keys, values: NDArray[Any]) -> Iterator[tuple[int, NDArray[Any]]]:
    """Each set with its values, which keep their order."""
    order = np.argsort(sets, kind="stable")
    numbers, starts = np.unique(sets[order], return_index=True)
    return zip(numbers.tolist(), np.split(values[order], starts[1:]), strict=False)


def spans(starts: NDArray[np.intp], ends: NDArray[np.intp]) -> NDArray[np.intp]:
    """All the numbers from each start up to its end."""
    lengths = ends - starts
    every: NDArray[np.intp] = np.repeat(ends - lengths.cumsum(), lengths) + np.arange(lengths.sum())
    return every


def batches(ids: Sequence[int]) -> Iterator[list[int]]:
    return (list(ids[start : start + _BATCH]) for start in range(0, len(ids), _BATCH))


def _pages(reader: Reader, query: Executable, ids: Sequence[int]) -> Iterator[tuple[int, Keys]]:
    shift = _CHECKSUM_BITS if query is _SETS else 0
    for batch in batches(ids):
        rows = reader.execute(query, {"ids": batch}).all()
        if len(rows) < len(batch):
            raise DamagedIndex
        for id, checksum, data in rows:
            yield id, packing.integers(_verified(data, (checksum >> shift) % 2**_CHECKSUM_BITS))


def _checksum(data: bytes) -> int:
    return int.from_bytes(blake3(data).digest(4)) >> (32 - _CHECKSUM_BITS)


def _verified(data: Any, checksum: int) -> bytes:
    if not isinstance(data, bytes) or _checksum(data) != checksum:
        raise DamagedIndex
    return data
