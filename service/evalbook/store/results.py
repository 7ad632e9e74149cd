"""The cache's rows. A result goes when a run that it was computed from does, or when it is the oldest."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from blake3 import blake3
from sqlalchemy import bindparam, delete, func, select
from sqlalchemy.orm import Session

from evalbook.store.database import Reader, insert_if_new, upsert
from evalbook.store.models import CachedResult, ResultOwner, Run

CAPACITY_BYTES = 512 << 20

_ROW_BYTES = 200
_SEAL_BYTES = 8
_KEYS_A_QUERY = 5000

_SEALED = select(CachedResult.key, CachedResult.value).execution_options(blobs=True)
_GET = _SEALED.where(CachedResult.key == bindparam("key"))
_GET_SOME = _SEALED.where(CachedResult.key.in_(bindparam("keys")))
_END = select(func.coalesce(func.max(CachedResult.position), 0))
_HOLD_RUNS = select(Run.seq).where(Run.seq.in_(bindparam("seqs"))).with_for_update(read=True, key_share=True)
_ADD = upsert(
    CachedResult,
    lambda insert: insert.on_conflict_do_update(
        index_elements=["key"], set_={"value": insert.excluded.value}
    ),
)
_ADD_OWNER = insert_if_new(ResultOwner)


class Entry(NamedTuple):
    """A result, and the `seq` of each run that it was computed from."""

    key: str
    owners: Collection[int]
    value: bytes


def get(reader: Reader, keys: Sequence[str]) -> dict[str, bytes]:
    """A damaged entry counts as absent, so it is computed again."""
    if len(keys) == 1:
        rows = list(reader.execute(_GET, {"key": keys[0]}).all())
    else:
        rows = []
        for start in range(0, len(keys), _KEYS_A_QUERY):
            rows += reader.execute(_GET_SOME, {"keys": keys[start : start + _KEYS_A_QUERY]})
    return {key: sealed[_SEAL_BYTES:] for key, sealed in rows if _intact(key, sealed)}


def put(session: Session, entries: Sequence[Entry]) -> None:
    """Leaves out results whose runs were deleted while they were being computed."""
    owners = sorted({seq for entry in entries for seq in entry.owners})
    alive: set[int] = set()
    for start in range(0, len(owners), _KEYS_A_QUERY):
        alive.update(session.scalars(_HOLD_RUNS, {"seqs": owners[start : start + _KEYS_A_QUERY]}))
    entries = sorted((entry for entry in entries if alive.issuperset(entry.owners)), key=lambda e: e.key)
    if not entries:
        return
    position = session.scalars(_END).one()
    rows = []
    for key, _, value in entries:
        position += len(value) + _ROW_BYTES
        rows.append({"key": key, "position": position, "value": _seal(key, value) + value})
    session.execute(_ADD(session), rows)
    if owned := [{"key": entry.key, "run_seq": seq} for entry in entries for seq in entry.owners]:
        session.execute(_ADD_OWNER(session), owned)
    if position > CAPACITY_BYTES:
        session.connection().execute(
            delete(CachedResult).where(CachedResult.position < position - CAPACITY_BYTES)
        )


def remove_of_run(session: Session, run_seq: int) -> None:
    """Results can hold rows of the run, so they must not outlive it."""
    owned = select(ResultOwner.key).where(ResultOwner.run_seq == run_seq)
    session.connection().execute(delete(CachedResult).where(CachedResult.key.in_(owned)))


def audit(reader: Reader) -> tuple[int, list[str]]:
    """How many entries there are, and the keys of the damaged ones."""
    count, damaged, last = 0, [], ""
    page = _SEALED.order_by(CachedResult.key).limit(100)
    while rows := reader.execute(page.where(CachedResult.key > last)).all():
        count += len(rows)
        last = rows[-1].key
        damaged += [key for key, sealed in rows if not _intact(key, sealed)]
    return count, damaged


def clear(session: Session) -> None:
    session.execute(delete(CachedResult))


def _seal(key: str, value: bytes) -> bytes:
    return blake3(key.encode() + value).digest(_SEAL_BYTES)


def _intact(key: str, sealed: bytes) -> bool:
    return isinstance(sealed, bytes) and sealed[:_SEAL_BYTES] == _seal(key, sealed[_SEAL_BYTES:])
