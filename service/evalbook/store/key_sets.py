"""The distinct sets of rows that a name's runs have, and which rows of one set another holds too."""

import secrets
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import bindparam, case, delete, false, func, insert, select, update
from sqlalchemy.orm import Session

from evalbook.store import row_index
from evalbook.store.database import Reader
from evalbook.store.models import KeySet, LostRows, RowOwner, Run, SharedRows

_MEETS = (
    KeySet.line == bindparam("line"),
    KeySet.last >= bindparam("first"),
    KeySet.first <= bindparam("last"),
)
_PROBE = select(
    select(KeySet.seq).where(KeySet.digest == bindparam("digest")).exists(),
    select(KeySet.seq).where(*_MEETS).exists(),
)
_ADD = insert(KeySet)
_A_QUERY = 5000
_STAND_IN = "~"

NOT_INDEXED = KeySet.is_indexed == false()


class Entry(NamedTuple):
    """What a finished run needs to take part in replacement."""

    seq: int
    version: int
    replaces: bool
    has_ids: bool
    key_set: str | None
    same_as: str | None
    lost: bytes | None

    @property
    def is_settled(self) -> bool:
        return bool(self.same_as if self.has_ids else self.key_set)

    @property
    def rows(self) -> str:
        """Equal for runs that have the same rows, in whatever order."""
        return self.same_as or self.key_set or ""


_ENTRIES = (
    select(Run.seq, Run.version, Run.replaces, Run.has_ids, Run.key_set, KeySet.same_as, LostRows.mask)
    .outerjoin(KeySet, KeySet.digest == Run.key_set)
    .outerjoin(LostRows, LostRows.run_seq == Run.seq)
    .where(Run.status == "finished")
)


def entries(reader: Reader, project: str, name: str, versions: tuple[int, int] | None = None) -> list[Entry]:
    query = _ENTRIES.where(Run.project == project, Run.name == name).order_by(Run.version)
    return [
        Entry(*row)
        for row in reader.execute(query.where(Run.version.between(*versions)) if versions else query)
    ]


def entries_before(reader: Reader, key_set: str, version: int, most: int) -> list[Entry]:
    query = _ENTRIES.where(Run.key_set == key_set, Run.version < version).order_by(Run.version.desc())
    return [Entry(*row) for row in reader.execute(query.limit(most))]


def holder(reader: Reader, key_set: str) -> int | None:
    """The seq of a run that has the set."""
    return reader.scalar(select(Run.seq).where(Run.key_set == key_set).order_by(Run.version).limit(1))


def first_run(reader: Reader, rows: str) -> str | None:
    """The id of the oldest run that has these rows, in any order."""
    query = select(Run.id).join(KeySet, KeySet.digest == Run.key_set).where(KeySet.same_as == rows)
    return reader.scalar(query.order_by(Run.created_at, Run.seq).limit(1))


def assign(session: Session, seq: int, key_set: str | None) -> None:
    session.execute(update(Run).where(Run.seq == seq).values(key_set=key_set))


def probe(reader: Reader, wanted: dict[str, Any]) -> tuple[bool, bool]:
    """Whether the set is known, and whether the times of any set of its line meet its own."""
    is_known, meets = reader.execute(_PROBE, wanted).one()
    return is_known, meets


def meeting(reader: Reader, wanted: dict[str, Any], *tests: Any, most: int | None = None) -> list[str]:
    """The sets of the line whose times meet these."""
    query = select(KeySet.digest).where(*_MEETS, *tests).limit(most)
    return list(reader.scalars(query, wanted))


def samples(reader: Reader, digests: Sequence[str]) -> dict[str, bytes | None]:
    """None for a set whose actuals may have changed since its sample was taken."""
    revised = select(Run.seq).where(Run.key_set == KeySet.digest, Run.revision > 1).exists()
    query = select(KeySet.digest, case((revised, None), else_=KeySet.sample))
    batches = (digests[start : start + _A_QUERY] for start in range(0, len(digests), _A_QUERY))
    found = (reader.execute(query.where(KeySet.digest.in_(batch))) for batch in batches)
    return {digest: sample for rows in found for digest, sample in rows}


def mark_indexed(session: Session, digest: str, sample: bytes) -> bool:
    """False if the set is gone."""
    marked = update(KeySet).where(KeySet.digest == digest).values(is_indexed=True, sample=sample)
    return session.scalar(marked.returning(KeySet.seq)) is not None


def forget_index(session: Session, line: str) -> None:
    """If the line's part of the index is empty, as it is after a repair."""
    if session.scalar(select(RowOwner.scope).where(RowOwner.scope == line).limit(1)) is None:
        session.execute(update(KeySet).where(KeySet.line == line, KeySet.is_indexed).values(is_indexed=False))


def add(session: Session, key_set: dict[str, Any], overlaps: Sequence[dict[str, Any]] = ()) -> None:
    session.connection().execute(_ADD, key_set)
    if overlaps:
        session.connection().execute(insert(SharedRows), overlaps)


def newest(reader: Reader, project: str, name: str) -> int | None:
    """Rises with each set that the name gains."""
    return reader.scalar(select(func.max(KeySet.seq)).where(KeySet.project == project, KeySet.name == name))


def same_as(reader: Reader, digest: str) -> str | None:
    return reader.scalar(select(KeySet.same_as).where(KeySet.digest == digest))


def orders(reader: Reader, rows: str, most: int | None = None) -> list[str]:
    """The sets that have these rows, each in its own order, newest first."""
    query = select(KeySet.digest).where(KeySet.same_as == rows, ~KeySet.digest.startswith(_STAND_IN))
    return list(reader.scalars(query.order_by(KeySet.seq.desc()).limit(most)))


def neighbours(reader: Reader, key_set: str) -> list[str]:
    return list(reader.scalars(select(SharedRows.other).where(SharedRows.key_set == key_set)))


def overlaps(reader: Reader, project: str, name: str, sets: Collection[str]) -> list[Any]:
    """At least those of these sets."""
    query = select(SharedRows.key_set, SharedRows.other, SharedRows.mask)
    if len(sets) <= _A_QUERY:
        return list(reader.execute(query.where(SharedRows.key_set.in_(sets))))
    query = query.join(KeySet, KeySet.digest == SharedRows.key_set)
    return list(reader.execute(query.where(KeySet.project == project, KeySet.name == name)))


def remove_if_unused(session: Session, digest: str) -> None:
    """The name must be locked."""
    rows = same_as(session, digest)
    if rows is None or holder(session, digest):
        return
    others = set(orders(session, rows, 2)) - {digest}
    if others and digest != rows:
        session.execute(delete(KeySet).where(KeySet.digest == digest))
        return
    first = session.execute(select(KeySet.__table__).where(KeySet.digest == rows)).one()._asdict()
    if others:
        # The first order stood for the others. A set that no run can have takes its place.
        heir = _STAND_IN + secrets.token_hex(16)
        del first["seq"]
        add(session, first | {"digest": heir, "same_as": heir, "is_indexed": False})
        session.execute(
            update(KeySet).where(KeySet.same_as == rows, KeySet.digest != rows).values(same_as=heir)
        )
        session.execute(update(SharedRows).where(SharedRows.other == rows).values(other=heir))
    session.execute(delete(KeySet).where(KeySet.same_as == rows))
    if first["is_indexed"]:
        row_index.remove(session, first["line"], rows)


def forget_lost(session: Session, seq: int) -> None:
    session.execute(delete(LostRows).where(LostRows.run_seq == seq))


def mend(session: Session, key_set: str, other: str, mask: bytes) -> None:
    session.execute(
        update(SharedRows).where(SharedRows.key_set == key_set, SharedRows.other == other).values(mask=mask)
    )


def lose(session: Session, seq: int, mask: bytes) -> None:
    session.merge(LostRows(run_seq=seq, mask=mask))
