"""The index of rows: from a row's 64-bit key to the owners that hold it, within a scope such as a dataset.

Each distinct set of keys is stored once, with a list of the sets that it overlaps, so a known set needs no
lookup. A new set becomes a sorted level of its own, and a job merges the small levels into larger ones.

Every function that takes a scope locks it until the transaction ends. The index can always be made again:
whoever meets `DamagedIndex` clears the scope and adds its owners anew.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray
from sqlalchemy import Connection, bindparam, delete, exists, func, insert, select, union, update
from sqlalchemy.orm import Session

from evalbook.store import jobs, row_levels
from evalbook.store.database import Database, Reader, insert_if_new, lock, logger
from evalbook.store.models import RowLevel, RowOverlap, RowOwner, RowSet
from evalbook.store.row_levels import DamagedIndex, Keys, Level, Page

MERGE_INDEX = "merge_index"

_BACKLOG = 32  # With so many levels to merge, a writer does it itself: no job sees its transaction.
_MANY_KEYS = 1024  # So many random keys fall in nearly every page.
_MOST_SETS = 400

_IS_KNOWN = select(RowSet.id).where(RowSet.id == bindparam("set"))
_OVERLAPPED = select(RowOverlap.other).where(RowOverlap.row_set == bindparam("set"))
_OWNERS = select(RowOwner.row_set, RowOwner.owner).where(
    RowOwner.row_set.in_(bindparam("sets", expanding=True))
)
_AROUND = union(
    select(RowOwner.owner).where(RowOwner.row_set == bindparam("set")),
    select(RowOwner.owner).where(RowOwner.row_set.in_(_OVERLAPPED)),
)
_OWN = insert_if_new(RowOwner)


class Held(NamedTuple):
    """The owners of one set of keys, and the positions of the wanted keys that they hold, in order."""

    owners: list[str]
    rows: NDArray[np.intp]


def add(session: Session, scope: str, owner: str, keys: Keys) -> int:
    """Gives the number of the set, which equal keys share in any order. An owner may have several sets."""
    lock(session, scope)
    connection, keys = session.connection(), _distinct(keys)
    number = _number(scope, keys)
    if connection.scalar(_IS_KNOWN, {"set": number}) is None:
        levels = row_levels.of_scope(connection, scope)
        others = _search(connection, levels, keys)
        level = row_levels.write(connection, scope, keys, np.full(len(keys), number), sets=1)
        connection.execute(
            insert(RowSet), {"id": number, "scope": scope, "size": len(keys), "level": level.id}
        )
        if pairs := [pair for other in others for pair in ((number, other), (other, number))]:
            connection.execute(insert(RowOverlap), [{"row_set": a, "other": b} for a, b in pairs])
        if sources := row_levels.to_merge([*levels, level]):
            if len(sources) < _BACKLOG:
                jobs.request(session, MERGE_INDEX, scope)
            else:
                _replace(connection, sources, *_merged(connection, scope, sources))
    share(session, scope, owner, number)
    return number


def share(session: Session, scope: str, owner: str, number: int) -> None:
    """Gives one more owner a set that `add` has given in this transaction."""
    session.connection().execute(_OWN(session), {"scope": scope, "owner": owner, "row_set": number})


def find(session: Session, scope: str, keys: Keys) -> list[Held]:
    """Which owners hold which of these keys. A key may be asked for more than once."""
    lock(session, scope)
    connection, distinct = session.connection(), _distinct(keys)
    number = _number(scope, distinct)
    rows: dict[int, NDArray[np.intp]] = {}
    is_known = connection.scalar(_IS_KNOWN, {"set": number}) is not None
    is_alone = is_known and connection.scalar(_OVERLAPPED.limit(1), {"set": number}) is None
    if not is_alone and (hits := _search(connection, row_levels.of_scope(connection, scope), distinct)):
        order = np.argsort(keys, kind="stable")
        starts = np.append(np.searchsorted(keys[order], distinct), len(keys))
        rows = {each: _positions(order, starts, found) for each, found in hits.items()}
    if is_known:
        rows[number] = np.arange(len(keys))
    return [Held(names, rows[each]) for each, names in _living(connection, rows).items()]


def holders(session: Session, scope: str, keys: Keys) -> set[str]:
    """The owners that hold any of these keys."""
    lock(session, scope)
    connection, keys = session.connection(), _distinct(keys)
    number = _number(scope, keys)
    if connection.scalar(_IS_KNOWN, {"set": number}) is not None:
        return around(connection, number)
    found = _search(connection, row_levels.of_scope(connection, scope), keys)
    return {owner for names in _living(connection, found).values() for owner in names}


def around(reader: Reader, number: int) -> set[str]:
    """The owners of a set, and of all that share a key with it."""
    return set(reader.scalars(_AROUND, {"set": number}))


def remove(session: Session, scope: str, owner: str) -> None:
    """A set goes with its last owner. Its keys go at once, or when their level is next merged."""
    lock(session, scope)
    connection = session.connection()
    owned = delete(RowOwner).where(RowOwner.scope == scope, RowOwner.owner == owner)
    for number in connection.scalars(owned.returning(RowOwner.row_set)).all():
        unowned = delete(RowSet).where(RowSet.id == number, ~exists().where(RowOwner.row_set == number))
        for level, size in connection.execute(unowned.returning(RowSet.level, RowSet.size)).all():
            if row_levels.release(connection, level, size):
                jobs.request(session, MERGE_INDEX, scope)


def clear(session: Session, scope: str) -> None:
    lock(session, scope)
    session.connection().execute(delete(RowSet).where(RowSet.scope == scope))
    row_levels.drop(session.connection(), row_levels.of_scope(session, scope))


def owners(reader: Reader, scope: str) -> set[str]:
    return set(reader.scalars(select(RowOwner.owner).where(RowOwner.scope == scope)))


def largest(reader: Reader, scope: str) -> int:
    """The number of keys in the scope's largest set."""
    return reader.scalar(select(func.max(RowSet.size)).where(RowSet.scope == scope)) or 0


def merge(database: Database, scope: str) -> bool:
    """Merges some levels, and says whether none were left. Writers wait only while the result is stored."""
    with database.read() as connection:
        sources = row_levels.to_merge(row_levels.of_scope(connection, scope))
        if not sources:
            return True
        try:
            level, pages = _merged(connection, scope, sources)
        except DamagedIndex:
            if not row_levels.are_there(connection, sources):
                return False
            logger.error("The index of rows is damaged. Run `evalbook check --repair`.")
            return True
    with database.write(durable=False) as session:
        lock(session, scope)
        if row_levels.are_there(session, sources):
            _replace(session.connection(), sources, level, pages)
    return False


def _merged(reader: Reader, scope: str, sources: list[Level]) -> tuple[Level, list[Page]]:
    in_sources = RowSet.level.in_([source.id for source in sources])
    living = [
        (level, each) for level, each in reader.execute(select(RowSet.level, RowSet.id).where(in_sources))
    ]
    return row_levels.paged(scope, *row_levels.merged(reader, sources, living), sets=len(living))


def _replace(connection: Connection, sources: list[Level], level: Level, pages: list[Page]) -> None:
    in_sources = RowSet.level.in_([source.id for source in sources])
    # Sets may have gone since the sources were read.
    size = int(connection.scalar(select(func.sum(RowSet.size)).where(in_sources)) or 0)
    if connection.execute(update(RowSet).where(in_sources).values(level=level.id)).rowcount:
        row_levels.store(connection, level._replace(unused=level.size - size), pages)
    row_levels.drop(connection, sources)


def damaged(database: Database) -> list[str]:
    """The scopes in which a page is damaged or lost, or a set's keys are not what they were."""
    with database.read() as connection:
        scopes = sorted(connection.scalars(union(select(RowSet.scope), select(RowLevel.scope))))
    found = []
    for scope in scopes:
        with database.read() as connection:
            is_sound = _is_sound(connection, scope)
        if not is_sound:
            # Again, and with its writers kept out, since it may have changed while it was read.
            with database.write(durable=False) as session:
                lock(session, scope)
                found += [] if _is_sound(session, scope) else [scope]
    return found


def _is_sound(reader: Reader, scope: str) -> bool:
    expected: dict[int, list[int]] = defaultdict(list)
    sets = select(RowSet.level, RowSet.id).where(RowSet.scope == scope, RowSet.size > 0)
    for id, number in reader.execute(sets).all():
        expected[id].append(number)
    try:
        for level in row_levels.of_scope(reader, scope):
            keys, numbers = row_levels.read(reader, level)
            found = {each for each, own in row_levels.by_set(numbers, keys) if _number(scope, own) == each}
            if not found.issuperset(expected.pop(level.id, ())):
                return False
    except DamagedIndex:
        return False
    return not expected


def _search(reader: Reader, levels: list[Level], keys: Keys) -> dict[int, NDArray[np.intp]]:
    """For each set that holds some of these sorted keys, their places.

    Many keys mostly come from a few sets, as a day's actuals do, and a sample points to their levels. If the
    sets there hold all the keys, only the sets that they overlap can hold any too.
    """

    def places_in(some: list[Level], wanted: Keys) -> dict[int, NDArray[np.intp]]:
        hits = defaultdict(list)
        for number, places in row_levels.search(reader, some, wanted):
            hits[number].append(places)
        return {number: np.concatenate(hits[number]) for number in _living(reader, hits)}

    def levels_of(sets: Any) -> list[Level]:
        ids = set(reader.scalars(select(RowSet.level).where(RowSet.id.in_(sets))))
        return [level for level in levels if level.id in ids]

    if len(keys) < _MANY_KEYS or len(levels) < 2:
        return places_in(levels, keys)
    likely = list(places_in(levels, keys[:: len(keys) // 3]))[:_MOST_SETS]
    first = levels_of(likely) if likely else []
    found, covered = places_in(first, keys), np.zeros(len(keys), dtype=bool)
    for places in found.values():
        covered[places] = True
    if covered.all() and len(found) <= _MOST_SETS:
        levels = levels_of(select(RowOverlap.other).where(RowOverlap.row_set.in_(found)))
    return found | places_in([level for level in levels if level not in first], keys)


def _distinct(keys: Keys) -> Keys:
    ordered = np.sort(keys).astype("<i8", copy=False)
    return ordered.compress(np.append(True, ordered[1:] != ordered[:-1])) if len(keys) else ordered


def _number(scope: str, keys: Keys) -> int:
    """It follows from the keys, so those that a removed set has left in a level never name another."""
    hasher = blake3(scope.encode() + b"\0")
    hasher.update(keys.view(np.uint8).data)
    return int.from_bytes(hasher.digest(8), signed=True)


def _living(reader: Reader, numbers: Collection[int]) -> dict[int, list[str]]:
    """The owners of each of these sets that still has some."""
    found: dict[int, list[str]] = defaultdict(list)
    for batch in row_levels.batches(list(numbers)):
        for number, owner in reader.execute(_OWNERS, {"sets": batch}):
            found[number].append(owner)
    return found


def _positions(
    order: NDArray[np.intp], starts: NDArray[np.intp], places: NDArray[np.intp]
) -> NDArray[np.intp]:
    """Where the distinct keys at these places were among those that were asked for."""
    places = np.unique(places)
    return np.sort(order[row_levels.spans(starts[places], starts[places + 1])])
