"""Finds the runs and posts of a dataset that hold some ids, through the index of rows.

A run is entered under each way of matching that the dataset's posts have. Runs and posts are marked once they
are entered, and whoever needs the others enters them: those of an older release, or of an index that was
damaged, and runs that came with their own actuals, so that logging those costs nothing.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import orjson
from sqlalchemy.orm import Session

from evalbook.domain.digests import digest
from evalbook.domain.run import Run
from evalbook.pair_queries.columns import Columns
from evalbook.services.actuals import reading
from evalbook.services.actuals.matching import Posted
from evalbook.store import jobs, posts, row_index, runs
from evalbook.store.database import Database, Reader, lock
from evalbook.store.models import PostRow
from evalbook.store.models import Run as RunRow
from evalbook.store.posts import Dataset
from evalbook.store.row_levels import DamagedIndex

INDEX_RUNS = "index_runs"
CATCH_UP_SECONDS = 0.5

_RUN, _POST = "run ", "post "


class Holders(NamedTuple):
    runs: list[int]
    posts: list[str]


def enter_post(session: Session, dataset: Dataset, posted: Posted, *, dry_run: bool) -> Holders:
    """The runs and the earlier posts that have any of a new post's ids."""
    scope, post = _scope(dataset), posted.post

    def owners() -> set[str]:
        _enter_posts(session, dataset)
        matchings = posts.matchings(session, dataset)
        if post.on not in matchings:
            matchings.append(post.on)
            posts.unmark(session, dataset, RunRow)
        if not _enter_runs(session, dataset, matchings, posted):
            jobs.request(session, INDEX_RUNS, scope)
        if dry_run:
            return row_index.holders(session, scope, posted.ids)
        own = f"{_POST}{post.id}"
        return row_index.around(session, row_index.add(session, scope, own, posted.ids)) - {own}

    return _mending(session, dataset, owners)


def enter_run(session: Session, dataset: Dataset, run: Run) -> list[str]:
    """The posts that have any of the run's ids."""

    def owners() -> set[str]:
        _enter_posts(session, dataset)
        columns, matchings = reading.of_run(session, run), posts.matchings(session, dataset)
        numbers = _enter_run(session, dataset, run, columns, matchings, {})
        return {owner for number in numbers for owner in row_index.around(session, number)}

    return _mending(session, dataset, owners).posts


def posts_with(session: Session, dataset: Dataset, posted: Posted) -> list[str]:
    """The posts that have any of this one's ids."""

    def owners() -> set[str]:
        _enter_posts(session, dataset)
        return row_index.holders(session, _scope(dataset), posted.ids)

    return _mending(session, dataset, owners).posts


def forget_run(session: Session, dataset: Dataset, seq: int) -> None:
    row_index.remove(session, _scope(dataset), f"{_RUN}{seq}")
    posts.mark(session, RunRow.seq, seq, indexed=False)


def forget_post(session: Session, dataset: Dataset, id: str) -> None:
    """If the post stays, it is entered again when it is needed, with the ids that it then has."""
    row_index.remove(session, _scope(dataset), f"{_POST}{id}")
    posts.mark(session, PostRow.id, id, indexed=False)


def most_rows(reader: Reader, dataset: Dataset) -> int:
    """The size of the largest run or post that a change to the dataset may read."""
    return max(row_index.largest(reader, _scope(dataset)), posts.most_rows_to_index(reader, dataset))


def locked_in(session: Session, dataset: Dataset, seq: int) -> Run | None:
    """The run, unless it has just been deleted or moved."""
    run = runs.locked(session, seq)
    return run if run and (run.project, run.labels.dataset) == dataset else None


def catch_up(database: Database, scope: str) -> bool:
    """Enters some of the runs that a post had no time for, and says whether that was all."""
    dataset = _dataset(scope)
    with posts.transaction(database, dataset) as session:
        try:
            return _enter_runs(session, dataset, posts.matchings(session, dataset), None)
        except DamagedIndex:
            rebuild(session, dataset)
            return False


def damaged(database: Database, scopes: Iterable[str]) -> list[Dataset]:
    """The datasets that these damaged scopes are for, and those whose runs or posts the index has lost."""
    found = {_dataset(scope) for scope in scopes if is_of_dataset(scope)}
    with database.read() as connection:
        doubtful = [each for each in posts.indexed_datasets(connection) if _lacks_owners(connection, each)]
    for dataset in doubtful:
        # Again, and with its writers kept out, since it may have changed while it was read.
        with posts.transaction(database, dataset) as session:
            found |= {dataset} if _lacks_owners(session, dataset) else set()
    return sorted(found)


def rebuild(session: Session, dataset: Dataset) -> None:
    """Empties the index. A job fills it again, unless a request needs it first."""
    row_index.clear(session, _scope(dataset))
    jobs.request(session, INDEX_RUNS, _scope(dataset))
    posts.unmark(session, dataset, RunRow)
    posts.unmark(session, dataset, PostRow)


def is_of_dataset(scope: str) -> bool:
    return scope.startswith("[")


def _scope(dataset: Dataset) -> str:
    return orjson.dumps(list(dataset)).decode()


def _dataset(scope: str) -> Dataset:
    return Dataset(*orjson.loads(scope))


def _lacks_owners(reader: Reader, dataset: Dataset) -> bool:
    marked = {f"{_RUN}{seq}" for seq in posts.runs_marked(reader, dataset, indexed=True)}
    marked |= {f"{_POST}{id}" for id in posts.posts_marked(reader, dataset, indexed=True)}
    return not marked <= row_index.owners(reader, _scope(dataset))


def _mending(session: Session, dataset: Dataset, find: Callable[[], Iterable[str]]) -> Holders:
    lock(session, _scope(dataset))  # Runs that bring their own actuals share the dataset's lock.
    try:
        owners = find()
    except DamagedIndex:
        rebuild(session, dataset)
        owners = find()
    seqs = sorted(int(owner.removeprefix(_RUN)) for owner in owners if owner.startswith(_RUN))
    return Holders(seqs, [owner.removeprefix(_POST) for owner in owners if owner.startswith(_POST)])


def _enter_posts(session: Session, dataset: Dataset) -> None:
    for id in posts.posts_marked(session, dataset, indexed=False):
        if stored := posts.by_id(session, id):
            ids = reading.ids_of(reading.of_post(session, stored), stored.post.key)
            row_index.add(session, _scope(dataset), f"{_POST}{id}", ids)
            posts.mark(session, PostRow.id, id, indexed=True)


def _enter_runs(
    session: Session, dataset: Dataset, matchings: Sequence[list[str]], wanted: Posted | None
) -> bool:
    """After a while, only those that hold a wanted id are entered. Says whether none were left."""
    entered: dict[str, int] = {}
    deadline, is_late, is_all = time.monotonic() + CATCH_UP_SECONDS, False, True
    for seq in posts.runs_marked(session, dataset, indexed=False):
        if is_late and not wanted:
            return False
        if run := locked_in(session, dataset, seq):
            columns = reading.of_run(session, run)
            if is_late and wanted and not wanted.match(run, columns):
                is_all = False
            else:
                _enter_run(session, dataset, run, columns, matchings, entered)
        is_late = time.monotonic() >= deadline
    return is_all


def _enter_run(
    session: Session,
    dataset: Dataset,
    run: Run,
    columns: Columns,
    matchings: Sequence[list[str]],
    entered: dict[str, int],
) -> set[int]:
    """Gives its sets. `entered` spares reading the same columns again for another run."""
    scope, owner, numbers = _scope(dataset), f"{_RUN}{run.seq}", set()
    for key in filter(None, (reading.key_columns(columns, on) for on in matchings)):
        content = digest(columns.content(key))
        if content in entered:
            row_index.share(session, scope, owner, entered[content])
        else:
            entered[content] = row_index.add(session, scope, owner, reading.ids_of(columns, key))
        numbers.add(entered[content])
    posts.mark(session, RunRow.seq, run.seq, indexed=True)
    return numbers
