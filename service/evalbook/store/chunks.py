"""Chunks are stored once, by the hash of their content, and freed when no run or post lists them."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from sqlalchemy import bindparam, delete, exists, select
from sqlalchemy.orm import Session

from evalbook.domain.layout import Chunk
from evalbook.store import jobs, models
from evalbook.store.actuals_models import PostChunk
from evalbook.store.database import Reader
from evalbook.store.models import RunChunk
from evalbook.store.upserts import insert_if_new, upsert

FREE_CHUNKS = "free_chunks"  # The kind of job.

_HASHES_A_JOB = 64  # So that freeing a large run never keeps other writers waiting.
_HASHES_A_QUERY = 16

_HASH = models.Chunk.hash
_THESE = _HASH.in_(bindparam("hashes"))
_UNUSED = ~exists().where(RunChunk.hash == _HASH) & ~exists().where(PostChunk.hash == _HASH)
_CONTENT = select(_HASH, models.Chunk.encoding, models.Chunk.data).execution_options(blobs=True)
_READ = _CONTENT.where(_HASH == bindparam("hash"))  # noqa: SIM300
_READ_SOME = _CONTENT.where(_THESE)
# Locks are taken in the order of the hashes, so that no two transactions wait for each other.
_PRESENT = select(_HASH).where(_THESE).order_by(_HASH)
_HOLD = _PRESENT.with_for_update(read=True, key_share=True)
_WRITE = upsert(
    models.Chunk,
    lambda insert: insert.on_conflict_do_update(
        index_elements=["hash"], set_={"encoding": insert.excluded.encoding, "data": insert.excluded.data}
    ),
)
_LIST = insert_if_new(RunChunk)


def read(reader: Reader, hash: str) -> tuple[str, bytes] | None:
    """The encoding and the bytes, or None if the chunk is missing or damaged."""
    for _, encoding, data in reader.execute(_READ, {"hash": hash}).all():
        if isinstance(data, bytes) and Chunk(encoding, data).hash() == hash:
            return encoding, data
    return None


def sound(reader: Reader, chunks: Mapping[str, Chunk]) -> set[str]:
    """Which of these are stored and undamaged. Ask before writing, since it reads them all."""
    found = set()
    for hashes in _in_groups(list(chunks), _HASHES_A_QUERY):
        for hash, encoding, data in reader.execute(_READ_SOME, {"hashes": hashes}):
            ours = chunks[hash]
            alike = isinstance(data, bytes) and encoding == ours.encoding and len(data) == len(ours.data)
            if alike and data.startswith(ours.data):  # Unlike ==, this is quick on a memoryview.
                found.add(hash)
    return found


def add(session: Session, run_seq: int, chunks: Mapping[str, Chunk], known_sound: Collection[str]) -> None:
    write(session, chunks, known_sound)
    if chunks:
        session.execute(_LIST(session), [{"run_seq": run_seq, "hash": hash} for hash in chunks])


def write(session: Session, chunks: Mapping[str, Chunk], known_sound: Collection[str]) -> None:
    """A chunk that is not known to be sound is written, which also mends the older runs that share it."""
    held: set[str] = set()
    for hashes in _in_groups(sorted(known_sound), 10_000):
        held.update(session.scalars(_HOLD, {"hashes": hashes}))
    new = [
        {"hash": hash, "encoding": chunks[hash].encoding, "data": chunks[hash].data}
        for hash in sorted(chunks.keys() - held)
    ]
    if new:
        session.execute(_WRITE(session), new)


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
    session.connection().execute(delete(models.Chunk).where(_THESE, _UNUSED), {"hashes": hashes})


def all_hashes(reader: Reader) -> list[str]:
    return list(reader.scalars(select(_HASH)))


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
