"""Chunks are stored once, by the hash of their content, and freed when no run or post lists them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from sqlalchemy import bindparam, delete, exists, select
from sqlalchemy.orm import Session

from evalbook.domain.layout import Chunk
from evalbook.protocol import progress
from evalbook.store import jobs, models, scores, unused_objects
from evalbook.store.chunk_stores import ChunkStore, DatabaseChunks, Row
from evalbook.store.database import Database, Reader, insert_if_new, upsert
from evalbook.store.models import PostChunk, RunChunk

FREE_CHUNKS = "free_chunks"  # The kind of job.

_SMALL_AT_ONCE = 1000
_HASHES_A_JOB = 64  # So that freeing a large run never keeps other writers waiting.

_HASH = models.Chunk.hash
_THESE = _HASH.in_(bindparam("hashes"))
_UNUSED = ~exists().where(RunChunk.hash == _HASH) & ~exists().where(PostChunk.hash == _HASH)
_ROWS = select(_HASH, models.Chunk.encoding, models.Chunk.data, models.Chunk.object).execution_options(
    blobs=True
)
_READ = _ROWS.where(_HASH == bindparam("hash"))  # noqa: SIM300
_READ_SOME = _ROWS.where(_THESE)
# Locks are taken in the order of the hashes, so that no two transactions wait for each other.
_PRESENT = select(_HASH).where(_THESE).order_by(_HASH)
_HOLD = _PRESENT.with_for_update(read=True, key_share=True)
_WRITE = upsert(
    models.Chunk,
    lambda insert: insert.on_conflict_do_update(
        index_elements=["hash"], set_={name: insert.excluded[name] for name in ("encoding", "data", "object")}
    ),
)
_LIST = insert_if_new(RunChunk)
_IN_THE_DATABASE = DatabaseChunks()

Content = tuple[str, bytes]  # The encoding and the bytes.
Connect = Callable[[], AbstractContextManager[Reader]]


@dataclass
class Staged:
    """Chunks that are ready to be listed: those that are stored and undamaged, and new rows for the rest."""

    sound: set[str]
    new: list[Row] = field(default_factory=list)
    mended: list[str] = field(default_factory=list)


def store_of(source: Database | Reader) -> ChunkStore:
    engine = source.get_bind().engine if isinstance(source, Session) else source.engine
    store: ChunkStore = engine.get_execution_options().get("chunk_store", _IN_THE_DATABASE)
    return store


def use_store(database: Database, store: ChunkStore) -> None:
    """It goes with the engine, so that code which has only a transaction finds it too."""
    database.engine.update_execution_options(chunk_store=store)


def fetch(database: Database, hash: str, upcoming: Sequence[str] = ()) -> Content | None:
    """None if the chunk is missing or damaged. No connection is held during a download."""
    database.release_connection()
    return _fetch(store_of(database), database.read, hash, upcoming)


def fetch_each(database: Database, hashes: list[str]) -> Iterator[tuple[str, Content]]:
    """Many small chunks in few statements, without those that are missing or damaged."""
    database.release_connection()
    store = store_of(database)
    for rows in _rows(database.read, hashes, _SMALL_AT_ONCE):
        for at, row in enumerate(rows):
            if (data := store.get(row, rows[at + 1 : at + 1 + store.reads_ahead])) is not None:
                yield row.hash, (row.encoding, data)


def read(reader: Reader, hash: str, upcoming: Sequence[str] = ()) -> Content | None:
    """As `fetch`, for a transaction that must see its own chunks."""
    return _fetch(store_of(reader), lambda: nullcontext(reader), hash, upcoming)


def _fetch(store: ChunkStore, connect: Connect, hash: str, upcoming: Sequence[str]) -> Content | None:
    ahead = upcoming[: store.reads_ahead]
    with connect() as reader:
        query = (_READ_SOME, {"hashes": [hash, *ahead]}) if ahead else (_READ, {"hash": hash})
        rows = {row.hash: Row(*row) for row in reader.execute(*query).all()}
    row = rows.pop(hash, None)
    data = store.get(row, [rows[each] for each in ahead if each in rows]) if row else None
    return None if row is None or data is None else (row.encoding, data)


def damaged(database: Database, hashes: list[str]) -> set[str]:
    """Those that are missing or changed, whatever a cache holds."""
    store, found = store_of(database), set(hashes)
    # A row that has its bytes may be large.
    with progress.shown("Checksums", len(hashes), "chunks") as work:
        for rows in _rows(database.read, hashes, store.rows_at_once if store.is_remote else 1):
            found -= store.intact(rows)
            work.advance(len(rows))
    return found


def stage(database: Database, chunks: Mapping[str, Chunk]) -> Staged:
    """Do this before the transaction, since it reads the known chunks and uploads the others."""
    return _stage(store_of(database), database.read, chunks)


def sound(reader: Reader, chunks: Mapping[str, Chunk]) -> Staged:
    """As `stage`, for chunks that only a transaction can work out."""
    return _stage(store_of(reader), lambda: nullcontext(reader), chunks)


def _stage(store: ChunkStore, connect: Connect, chunks: Mapping[str, Chunk]) -> Staged:
    """A chunk that is not sound is written again, which also mends the older runs that share it."""
    known: dict[str, bool] = {}
    mended = []
    for rows in _rows(connect, list(chunks), store.rows_at_once):
        known |= store.reusable(rows, chunks)
        mended += [row.hash for row in rows if not known.get(row.hash)]
    new = store.put({hash: chunk for hash, chunk in chunks.items() if hash not in known})
    return Staged(set(known), new, mended)


def _rows(connect: Connect, hashes: list[str], at_once: int) -> Iterator[list[Row]]:
    for some in _in_groups(hashes, at_once):
        with connect() as reader:
            rows = [Row(*row) for row in reader.execute(_READ_SOME, {"hashes": some}).all()]
        yield rows


def add(session: Session, run_seq: int, chunks: Mapping[str, Chunk], staged: Staged) -> None:
    write(session, chunks, staged)
    if chunks:
        session.connection().execute(_LIST(session), [{"run_seq": run_seq, "hash": hash} for hash in chunks])


def write(session: Session, chunks: Mapping[str, Chunk], staged: Staged) -> None:
    held: set[str] = set()
    for hashes in _in_groups(sorted(staged.sound), 10_000):
        held.update(session.connection().scalars(_HOLD, {"hashes": hashes}).all())
    freed_since = {hash: chunks[hash] for hash in staged.sound - held}
    if new := sorted([*staged.new, *store_of(session).put(freed_since)], key=lambda row: row.hash):
        session.connection().execute(_WRITE(session), [row._asdict() for row in new])
    for hashes in _in_groups(staged.mended, 10_000):
        scores.note_mended(session, hashes)


def release(session: Session, run_seq: int, keep: Collection[str] = ()) -> None:
    """Takes a run's chunks off its list, and leaves it to jobs to free those that no other run has."""
    of_run = RunChunk.run_seq == run_seq
    dropped = sorted(set(session.scalars(select(RunChunk.hash).where(of_run))).difference(keep))
    for hashes in _in_groups(dropped, 10_000):
        session.execute(delete(RunChunk).where(of_run, RunChunk.hash.in_(hashes)))
    free_later(session, dropped)


def free_later(session: Session, hashes: list[str]) -> None:
    jobs.add_each(session, FREE_CHUNKS, list(_in_groups(hashes, _HASHES_A_JOB)))


def free(session: Session, hashes: Sequence[str]) -> None:
    # The lock waits for any writer that is reusing one of them, and the delete then sees that use.
    session.execute(_PRESENT.with_for_update(), {"hashes": hashes}).all()
    unused = delete(models.Chunk).where(_THESE, _UNUSED).returning(models.Chunk.object)
    objects = session.connection().scalars(unused, {"hashes": hashes}).all()
    unused_objects.note(session, [name for name in objects if name])


def all_hashes(reader: Reader) -> list[str]:
    return list(reader.scalars(select(_HASH)))


def are_known(reader: Reader, hashes: Collection[str]) -> bool:
    groups = _in_groups(list(hashes), 10_000)
    return all(len(reader.scalars(_PRESENT, {"hashes": some}).all()) == len(some) for some in groups)


def is_used(reader: Reader, hash: str) -> bool:
    return reader.scalar(select(_HASH).where(_THESE, ~_UNUSED), {"hashes": [hash]}) is not None


def users(reader: Reader, hash: str) -> list[int]:
    return list(reader.scalars(select(RunChunk.run_seq).where(RunChunk.hash == hash)))


def forgotten(reader: Reader) -> set[str]:
    """The chunks that no run lists, and that no job is going to free."""
    unused = set(reader.scalars(select(_HASH).where(_UNUSED)))
    unused -= {hash for hashes in jobs.payloads(reader, FREE_CHUNKS) for hash in hashes}
    # A job may have done its work between those two queries.
    return unused.intersection(reader.scalars(select(_HASH).where(_UNUSED))) if unused else unused


def _in_groups(hashes: list[str], size: int) -> Iterator[list[str]]:
    return (hashes[start : start + size] for start in range(0, len(hashes), size))
