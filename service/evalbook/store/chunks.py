"""Immutable blobs, stored once by the hash of their content and freed when no run lists them."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass

from blake3 import blake3
from sqlalchemy import delete, exists, func, select, update

from evalbook.store.database import Link, Row
from evalbook.store.models import Chunk, RunChunk
from evalbook.store.statements import given, insert_row

_THIS = Chunk.hash == given("hash")
_READ = select(Chunk.encoding, Chunk.data).where(_THIS)
_EXISTS = select(Chunk.hash).where(_THIS)
_ADD = insert_row(Chunk, "ON CONFLICT DO NOTHING")
_MEND = update(Chunk).where(Chunk.hash == given("key"))
_MEND = _MEND.values(encoding=given("encoding"), data=given("data"))
_LIST = insert_row(RunChunk, "ON CONFLICT DO NOTHING")
_OF_RUN = RunChunk.run_seq == given("run_seq")
_LISTED = select(RunChunk.hash).where(_OF_RUN)
_UNLIST = delete(RunChunk).where(_OF_RUN, RunChunk.hash == given("hash"))
_UNUSED = ~exists().where(RunChunk.hash == Chunk.hash)
_FREE = delete(Chunk).where(_THIS, _UNUSED)


@dataclass(frozen=True)
class Blob:
    encoding: str
    data: bytes | memoryview

    def hash(self) -> str:
        return blake3(self.data, derive_key_context=f"evalbook chunk {self.encoding}").hexdigest()

    def equals(self, row: Row | None) -> bool:
        same_size = (
            row is not None
            and isinstance(row[1], bytes)
            and (row[0], len(row[1])) == (self.encoding, len(self.data))
        )
        return bool(row and same_size and row[1].startswith(self.data))  # Unlike ==, this needs no copy.


def read(link: Link, hash: str) -> tuple[str, bytes] | None:
    """The encoding and bytes, or None if the chunk is missing or damaged."""
    row = link.first(_READ, hash=hash)
    intact = row and isinstance(row[1], bytes) and Blob(*row).hash() == hash
    return (row[0], row[1]) if row and intact else None


def sound(link: Link, blobs: Mapping[str, Blob]) -> set[str]:
    """Which of these are stored and undamaged. For finding out before the write lock is taken."""
    return {hash for hash, blob in blobs.items() if blob.equals(link.first(_READ, hash=hash))}


def add(link: Link, run_seq: int, blobs: Mapping[str, Blob], known_sound: Container[str] = ()) -> None:
    # In one order for everyone, so that two writers of the same chunks cannot deadlock.
    for hash, blob in sorted(blobs.items()):
        if hash in known_sound and link.first(_EXISTS, hash=hash):
            continue
        stored = link.first(_READ, hash=hash)
        if stored is None:
            link.run(_ADD, hash=hash, encoding=blob.encoding, data=blob.data)
        elif not blob.equals(stored):
            # A new run must not inherit damage, and its copy mends the older runs too.
            link.run(_MEND, key=hash, encoding=blob.encoding, data=blob.data)
    link.run_many(_LIST, [{"run_seq": run_seq, "hash": hash} for hash in blobs])


def release(link: Link, run_seq: int, keep: Iterable[str] = ()) -> None:
    """Needs an exclusive transaction."""
    dropped = {hash for (hash,) in link.rows(_LISTED, run_seq=run_seq)}.difference(keep)
    link.run_many(_UNLIST, [{"run_seq": run_seq, "hash": hash} for hash in dropped])
    link.run_many(_FREE, [{"hash": hash} for hash in dropped])


def all_hashes(link: Link) -> list[str]:
    return [hash for (hash,) in link.query(select(Chunk.hash))]


def users(link: Link, hash: str) -> list[int]:
    return [seq for (seq,) in link.query(select(RunChunk.run_seq).where(RunChunk.hash == hash))]


def count_unused(link: Link) -> int:
    return int(link.query(select(func.count()).select_from(Chunk).where(_UNUSED))[0][0])
