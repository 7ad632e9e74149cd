"""Listing, downloading and undoing posts of actuals."""

import re
from collections.abc import Iterator

import polars as pl

from evalbook.concurrency import admitted
from evalbook.domain.actuals import PostPage
from evalbook.errors import Conflict, Invalid, NotFound, quoted
from evalbook.formats import writing
from evalbook.services.actuals import index, reading
from evalbook.services.actuals.matching import Posted
from evalbook.services.actuals.revising import Reviser, replay
from evalbook.services.caller import Caller
from evalbook.store import id_sets, posts, revisions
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
        rows = posts.most_rows(connection, dataset)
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
        posts.remove(session, stored)
        reviser = Reviser(session)
        for run in filter(None, reached):
            logged = reading.of_run(session, revisions.as_it_was(session, run, revisions.AS_LOGGED) or run)
            others = (
                Posted(each.post, reading.of_post(session, each)) for each in posts.of_run(session, run.seq)
            )
            steps = ((posted, match) for posted in others if (match := posted.match(run, logged)))
            reviser.revise(run, reading.of_run(session, run), replay(logged, steps).actuals)
        id_sets.prune(session, dataset)
    caller.database.jobs_waiting.set()


def _find(reader: Reader, caller: Caller, id: str) -> StoredPost:
    stored = posts.by_id(reader, id) if _ID.fullmatch(id) else None
    if stored is None or not caller.sees(stored.post.project):
        raise NotFound(
            "post_not_found", f"No post of actuals has the id {quoted(id)}. List them at /actuals."
        )
    return stored
