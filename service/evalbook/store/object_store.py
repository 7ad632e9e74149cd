"""A database remembers which object store has its chunks. This gives it one, and holds settings to it."""

import secrets
from datetime import timedelta

from sqlalchemy import inspect, select, update

from evalbook import settings
from evalbook.errors import Conflict
from evalbook.store import chunks, unused_objects
from evalbook.store.bucket import Bucket, check_setup, checked_url
from evalbook.store.chunk_stores import ChunkCache, ObjectChunks
from evalbook.store.database import Database, insert_if_new
from evalbook.store.models import Chunk, ObjectStore

_ADD = insert_if_new(ObjectStore)


def of(database: Database) -> ObjectStore | None:
    with database.session() as session:
        return session.get(ObjectStore, 1)


def of_any_schema(database: Database) -> ObjectStore | None:
    with database.read() as connection:
        has_table = inspect(connection).has_table(ObjectStore.__tablename__)
    return of(database) if has_table else None


def attach(database: Database) -> None:
    """It asks the bucket nothing, so a server also starts in an outage."""
    if place := of(database):
        cache = ChunkCache(settings.chunks_cache_folder(), settings.chunks_cache_bytes())
        chunks.use_store(database, ObjectChunks(Bucket(place.url, place.store_id), cache))


def apply_settings(database: Database) -> None:
    url, grace = settings.chunks_url(), settings.chunks_grace_seconds()
    if url:
        adopt(database, url)
    if place := of(database):
        check_setup()
        if grace not in (None, place.grace_seconds):
            with database.write() as session:
                session.execute(update(ObjectStore).values(grace_seconds=grace))
                unused_objects.tidy_soon(session)


def adopt(database: Database, url: str, grace_seconds: int | None = None) -> None:
    """Gives a database without pairs its object store. Refuses if its pairs are anywhere else."""
    url = checked_url(url)
    place = of(database) or _begin(database, url, grace_seconds)
    if place.url != url:
        raise Conflict(
            "other_chunks",
            f"This database keeps its pairs in {place.url}, not in {url}. Leave out --chunks and"
            f" EVALBOOK_CHUNKS, or move the store with `evalbook copy NEW_DATABASE --chunks {url}`.",
        )
    attach(database)


def _begin(database: Database, url: str, grace_seconds: int | None) -> ObjectStore:
    store_id = secrets.token_hex(16)
    grace = settings.GRACE_DAYS * settings.SECONDS["d"] if grace_seconds is None else grace_seconds
    row = {"one": 1, "url": url, "store_id": store_id, "grace_seconds": grace}
    with database.write() as session:
        # Workers that start together wait here for the first.
        session.execute(_ADD(session), row | {"turns": "", "swept_at": 0, "swept_to": ""})
        place = session.get_one(ObjectStore, 1)
        if place.store_id == store_id:
            if session.scalar(select(Chunk.hash).limit(1)):
                raise Conflict(
                    "other_chunks",
                    "This database keeps its pairs itself. Leave out --chunks and EVALBOOK_CHUNKS, or move"
                    f" them with `evalbook copy NEW_DATABASE --chunks {url}` and serve the new database.",
                )
            Bucket(url, store_id).claim()
            unused_objects.tidy_soon(session)
        session.expunge(place)
    return place


def mend_marker(database: Database) -> bool:
    store = chunks.store_of(database)
    return isinstance(store, ObjectChunks) and store.bucket.mark_if_unmarked()


def take_over(database: Database) -> None:
    store = chunks.store_of(database)
    if isinstance(store, ObjectChunks):
        unused_objects.take_over(database, store.bucket)


def tidy(database: Database) -> timedelta:
    store = chunks.store_of(database)
    if not isinstance(store, ObjectChunks):  # This server started before the store got its bucket.
        return timedelta(minutes=1)
    return unused_objects.tidy(database, store.bucket)
