"""Listing, downloading and undoing posts of actuals."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import polars as pl
from sqlalchemy.orm import Session

from evalbook.concurrency import admitted
from evalbook.domain.actuals import PostPage
from evalbook.domain.digests import digest
from evalbook.domain.run import Run
from evalbook.errors import Conflict, Damaged, Invalid, NotFound, quoted
from evalbook.formats import writing
from evalbook.out_of_core.chunked import Floats
from evalbook.services.actuals import index, reading
from evalbook.services.actuals.matching import Posted
from evalbook.services.actuals.revising import Reviser, replay
from evalbook.services.caller import Caller
from evalbook.store import posts, revisions
from evalbook.store.database import Reader
from evalbook.store.posts import Dataset, StoredPost

_ID = re.compile(r"[0-9a-f]{32}")
_CURSOR = re.compile(r"([0-9]{1,18})-([0-9a-f]{32})")


def list_posts(caller: Caller, limit: int, cursor: str | None = None) -> PostPage:
    before = None
    if cursor:
        if not (parts := _CURSOR.fullmatch(cursor)):
            raise Invalid(
                "invalid_cursor", "The cursor is not the `next` of a page of posts. Start without it."
            )
        before = int(parts[1]), parts[2]
    with caller.database.read() as connection:
        found = posts.page(connection, caller.project, caller.dataset, before, limit + 1)
    following = f"{found[limit - 1].created_at}-{found[limit - 1].id}" if len(found) > limit else None
    return PostPage(found[:limit], following)


def download(caller: Caller, id: str, format: str) -> Iterator[bytes]:
    """The post's ids and actuals, and the value that each correction superseded."""
    with caller.database.read() as connection:
        stored = _find(connection, caller, id)
        frames = list(reading.of_post(connection, stored).frames())
    if stored.post.previous not in stored.layout.columns:
        frames = [
            frame.with_columns(pl.lit(None, pl.Float64).alias(stored.post.previous)) for frame in frames
        ]
    return writing.as_csv(frames) if format == "csv" else writing.as_parquet(frames)


def undo(caller: Caller, id: str) -> None:
    """Each run that the post reached gets what its other posts make of the actuals that it came with."""
    with caller.database.read() as connection:
        post = _find(connection, caller, id).post
        dataset = Dataset(post.project, post.dataset)
        rows = index.most_rows(connection, dataset)
    with admitted(rows), posts.transaction(caller.database, dataset) as session:
        stored = _find(session, caller, id)
        latest = posts.latest(session, dataset)
        if latest and latest.id != id:
            raise Conflict(
                "not_latest",
                f"Only the latest post to {quoted(dataset.name)} can be undone, which is {latest.id}. Undo"
                " that first, or post the right values with `correct=true`.",
            )
        reached = [index.locked_in(session, dataset, seq) for seq in posts.reached(session, post)]
        undone = None
        with suppress(Damaged):  # Undoing is how a damaged post is got rid of.
            undone = Posted(post, reading.of_post(session, stored))
        index.forget_post(session, dataset, id)
        posts.remove(session, stored)
        _take_back(session, dataset, undone, filter(None, reached))
    caller.database.jobs_waiting.set()


def _take_back(session: Session, dataset: Dataset, undone: Posted | None, reached: Iterable[Run]) -> None:
    """Only the post's rows change, so only the posts that may have those rows are replayed."""
    among = index.posts_with(session, dataset, undone) if undone else None
    # A post that matched on other columns has other ids for the same rows.
    on = undone.post.on if undone and posts.matchings(session, dataset) != [undone.post.on] else None
    reviser = Reviser(session)
    replayed: dict[str, Floats] = {}
    for run in reached:
        current = reading.of_run(session, run)
        logged = reading.of_run(session, revisions.as_it_was(session, run, revisions.AS_LOGGED) or run)
        ids = posts.ids_of_run(session, run.seq, among, on)
        match = undone.match(run, current) if undone else None
        rows = match.rows if match else slice(None)
        if undone and not match:
            continue
        unscored = [name for name in logged.names if name == run.roles.actual or name not in run.roles.scored]
        alike = digest([ids, run.roles, logged.layout.float32, logged.content(unscored)])
        if alike not in replayed:
            others = (
                Posted(each.post, reading.of_post(session, each)) for each in posts.by_ids(session, ids)
            )
            steps = ((posted, found) for posted in others if (found := posted.match(run, logged)))
            replayed[alike] = replay(logged, steps).actuals[rows]
        actuals = current.floats(run.roles.actual).copy()
        actuals[rows] = replayed[alike]
        reviser.revise(run, current, actuals)


def _find(reader: Reader, caller: Caller, id: str) -> StoredPost:
    stored = posts.by_id(reader, id) if _ID.fullmatch(id) else None
    if stored is None or not caller.sees(stored.post.project):
        raise NotFound(
            "post_not_found", f"No post of actuals has the id {quoted(id)}. List them at /actuals."
        )
    return stored
