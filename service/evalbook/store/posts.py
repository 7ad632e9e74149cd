"""Posts of actuals in and out of their rows, and the lock that puts a dataset's changes in one order."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import orjson
from sqlalchemy import delete, func, insert, select, tuple_, update
from sqlalchemy.orm import Session

from evalbook.concurrency import KeyedSemaphore
from evalbook.domain.actuals import Post
from evalbook.domain.layout import Chunk, Layout
from evalbook.store import chunks
from evalbook.store.database import Database, Reader, insert_if_new
from evalbook.store.database import lock as lock_name
from evalbook.store.models import PostChunk, PostRow, Run, RunPost

_WHOLE = select(PostRow.details, PostRow.layout).order_by(PostRow.number)
_LINK = insert_if_new(RunPost)

_next_in_line = KeyedSemaphore()


class Dataset(NamedTuple):
    project: str
    name: str

    def has(self, model: Any) -> Any:
        """The test for a table that has a project and a dataset."""
        return (model.project == self.project) & (model.dataset == self.name)


class StoredPost(NamedTuple):
    post: Post
    layout: Layout


def matching(on: Sequence[str]) -> str:
    """An `on` as it is stored."""
    return orjson.dumps(list(on)).decode()


@contextmanager
def transaction(database: Database, *datasets: Dataset | None, shared: bool = False) -> Iterator[Session]:
    """A transaction that has locked these datasets. Only the first in line waits with a connection."""
    wanted = sorted(set(filter(None, datasets)))  # In one order, so that two moves never wait for each other.
    with database.write() as session:
        busy = next(
            (dataset for dataset in wanted if not lock(session, dataset, shared=shared, wait=False)), None
        )
        if busy is None:
            yield session
            return
    with ExitStack() as place:
        place.enter_context(_next_in_line.acquired(busy))
        with database.write() as session:
            for dataset in wanted:
                lock(session, dataset, shared=shared)
            place.close()
            yield session


def lock(session: Session, dataset: Dataset, *, shared: bool = False, wait: bool = True) -> bool:
    """Held until the transaction ends. Take it before any run's lock."""
    return lock_name(session, list(dataset), shared=shared, wait=wait)


def add(session: Session, stored: StoredPost, pieces: Mapping[str, Chunk]) -> None:
    """For a post that is in the index, and whose dataset this transaction has locked."""
    post = stored.post
    last = select(func.max(PostRow.number)).where(Dataset(post.project, post.dataset).has(PostRow))
    row = {name: getattr(post, name) for name in ("id", "project", "dataset", "created_at")}
    row |= {"number": (session.scalar(last) or 0) + 1, "changed": post.counts.changed, "indexed": True}
    row |= {"matching": matching(post.on), "details": post, "layout": stored.layout}
    session.connection().execute(insert(PostRow), row)
    _add_chunks(session, post, pieces)


def rewrite(session: Session, stored: StoredPost, layout: Layout, pieces: Mapping[str, Chunk]) -> None:
    """Gives a post other rows."""
    id = stored.post.id
    session.connection().execute(update(PostRow).where(PostRow.id == id).values(layout=layout))
    session.connection().execute(delete(PostChunk).where(PostChunk.post_id == id))
    _add_chunks(session, stored.post, pieces)
    chunks.free_later(session, sorted(stored.layout.hashes()))


def _add_chunks(session: Session, post: Post, pieces: Mapping[str, Chunk]) -> None:
    chunks.write(session, pieces, chunks.sound(session, pieces))
    session.connection().execute(insert(PostChunk), [{"post_id": post.id, "hash": hash} for hash in pieces])


def remove(session: Session, stored: StoredPost) -> None:
    session.connection().execute(delete(PostRow).where(PostRow.id == stored.post.id))
    chunks.free_later(session, sorted(stored.layout.hashes()))


def by_id(reader: Reader, id: str) -> StoredPost | None:
    return next(iter(_in_order(reader, PostRow.id == id)), None)


def latest(reader: Reader, dataset: Dataset) -> Post | None:
    query = select(PostRow.details).where(dataset.has(PostRow)).order_by(PostRow.number.desc())
    return reader.scalar(query.limit(1))


def has_corrections(reader: Reader, dataset: Dataset) -> bool:
    query = select(PostRow.changed).where(dataset.has(PostRow), PostRow.changed > 0)
    return reader.scalar(query.limit(1)) is not None


def by_ids(reader: Reader, ids: Collection[str]) -> list[StoredPost]:
    return _in_order(reader, PostRow.id.in_(ids)) if ids else []


def of_run(reader: Reader, seq: int) -> list[StoredPost]:
    return _in_order(reader, PostRow.id.in_(select(RunPost.post_id).where(RunPost.run_seq == seq)))


def ids_of_run(
    reader: Reader, seq: int, among: Collection[str] | None, on: Sequence[str] | None
) -> list[str]:
    """The run's posts in order: if given, only those `among` some, or else matched otherwise than `on`."""
    query = select(PostRow.id).join(RunPost).where(RunPost.run_seq == seq).order_by(PostRow.number)
    if among is not None:
        chosen = RunPost.post_id.in_(among)
        query = query.where(chosen if on is None else chosen | (PostRow.matching != matching(on)))
    return list(reader.scalars(query))


def every(reader: Reader) -> list[StoredPost]:
    return _in_order(reader)


def _in_order(reader: Reader, *tests: Any) -> list[StoredPost]:
    return [StoredPost(*row) for row in reader.execute(_WHOLE.where(*tests))]


def matchings(reader: Reader, dataset: Dataset) -> list[list[str]]:
    """Each `on` that the dataset's posts have, and none. One seek finds each, where DISTINCT reads all."""
    found = [matching([])]  # It sorts after all the others.
    before = select(PostRow.matching).where(dataset.has(PostRow)).order_by(PostRow.matching.desc()).limit(1)
    while on := reader.scalar(before.where(PostRow.matching < found[-1])):
        found.append(on)
    return [orjson.loads(on) for on in found]


def page(
    reader: Reader, project: str, dataset: str | None, before: tuple[int, str] | None, limit: int
) -> list[Post]:
    """The latest first."""
    query = select(PostRow.details).where(PostRow.project == project)
    if dataset is not None:
        query = query.where(PostRow.dataset == dataset)
    if before:
        query = query.where(tuple_(PostRow.created_at, PostRow.id) < before)
    return list(reader.scalars(query.order_by(PostRow.created_at.desc(), PostRow.id.desc()).limit(limit)))


def link(session: Session, seqs: Sequence[int], post: Post) -> None:
    if rows := [{"run_seq": seq, "post_id": post.id} for seq in seqs]:
        session.execute(_LINK(session), rows)


def unlink(session: Session, seq: int) -> None:
    session.connection().execute(delete(RunPost).where(RunPost.run_seq == seq))


def reached(reader: Reader, post: Post) -> list[int]:
    return sorted(reader.scalars(select(RunPost.run_seq).where(RunPost.post_id == post.id)))


def _runs(column: Any, dataset: Dataset, indexed: bool) -> Any:
    """Selects from the dataset's finished runs that have ids."""
    return select(column).where(
        dataset.has(Run), Run.has_ids, Run.indexed == indexed, Run.status == "finished"
    )


def latest_run(reader: Reader, dataset: Dataset) -> int | None:
    """The latest of the dataset's runs that have ids."""
    last = (_runs(Run.seq, dataset, indexed).order_by(Run.seq.desc()).limit(1) for indexed in (False, True))
    seqs = reader.execute(select(*(each.scalar_subquery() for each in last))).one()
    return max(filter(None, seqs), default=None)


def runs_marked(reader: Reader, dataset: Dataset, *, indexed: bool) -> list[int]:
    return sorted(reader.scalars(_runs(Run.seq, dataset, indexed)))


def posts_marked(reader: Reader, dataset: Dataset, *, indexed: bool) -> list[str]:
    return list(reader.scalars(select(PostRow.id).where(dataset.has(PostRow), PostRow.indexed == indexed)))


def mark(session: Session, key: Any, value: int | str, *, indexed: bool) -> None:
    """Notes whether the run or the post with this key is in the index."""
    session.connection().execute(update(key.class_).where(key == value).values(indexed=indexed))


def unmark(session: Session, dataset: Dataset, model: type[Run] | type[PostRow]) -> None:
    session.connection().execute(update(model).where(dataset.has(model), model.indexed).values(indexed=False))


def indexed_datasets(reader: Reader) -> list[Dataset]:
    of_runs, of_posts = (select(each.project, each.dataset).where(each.indexed) for each in (Run, PostRow))
    return [Dataset(project, name) for project, name in reader.execute(of_runs.union(of_posts)) if name]


def most_rows_to_index(reader: Reader, dataset: Dataset) -> int:
    return reader.scalar(_runs(func.max(Run.n + Run.pending), dataset, False)) or 0
