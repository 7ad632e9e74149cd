"""Posting actuals. One transaction stores the post and revises every run that it reaches."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
from sqlalchemy.orm import Session

from evalbook import times
from evalbook.concurrency import admitted
from evalbook.domain.actuals import Counts, Post
from evalbook.domain.digests import digest
from evalbook.domain.run import Run
from evalbook.errors import Conflict, quoted
from evalbook.formats.column_names import find_column, squeezed
from evalbook.formats.sheet import ReadOptions, Sheet
from evalbook.ingest.actuals import prepare_actuals
from evalbook.ingest.chunking import cut
from evalbook.pair_queries import zones
from evalbook.pair_queries.columns import Columns, FrameColumns
from evalbook.protocol.roles import Roles
from evalbook.services import references
from evalbook.services.actuals import arrivals, index, matching, reading, restoring
from evalbook.services.actuals.judging import judge
from evalbook.services.actuals.matching import Posted
from evalbook.services.actuals.revising import Reviser, replay
from evalbook.services.caller import Caller
from evalbook.services.runs.registration import Origin
from evalbook.store import posts, request_keys, runs
from evalbook.store.posts import Dataset, StoredPost


@dataclass(frozen=True)
class Intent:
    """What the sender says about a post."""

    dataset: str
    split: str | None = None
    on: Sequence[str] = ()
    correct: bool = False
    dry_run: bool = False


def post_actuals(caller: Caller, intent: Intent, sheet: Sheet, options: ReadOptions, origin: Origin) -> Post:
    dataset = Dataset(caller.project, intent.dataset)
    with caller.database.read() as connection:
        latest = posts.latest_run(connection, dataset)
        like = runs.by_seq(connection, latest) if latest else None
        rows = index.most_rows(connection, dataset)
    restore = origin.restore
    extra = [find_column(restore["previous"], sheet.frame.columns)] if restore else []
    table = prepare_actuals(sheet, options, intent.on, like.roles if like else None, extra)
    previous = extra[0] if extra else "previous"
    while previous in (*table.key, table.actual):
        previous += "_actual"
    post = Post(
        id=secrets.token_hex(16),
        project=dataset.project,
        dataset=dataset.name,
        created_at=0,
        split=intent.split,
        on=table.key if intent.on else [],
        key=table.key,
        output=table.output,
        actual=table.actual,
        previous=previous,
        correct=intent.correct,
        by=caller.token_name,
    )
    columns = FrameColumns("the post", Roles(actual=post.actual, id=post.key), table.frame)
    posted = Posted(post, columns)
    ours = digest(["actuals", intent, columns.layout.for_digest()])
    with admitted(rows), posts.transaction(caller.database, dataset) as session:
        key = None if intent.dry_run else origin.key
        if earlier := _already_there(session, caller, post, key, ours, restore):
            return earlier
        last = posts.latest(session, dataset)
        # After the latest, whatever this replica's clock says.
        post.created_at = max(post.created_at or times.now(), last.created_at + 1 if last else 0)
        near = index.enter_post(session, dataset, posted, dry_run=intent.dry_run)
        locked = [index.locked_in(session, dataset, seq) for seq in near.runs]
        holders = [run for run in locked if run and matching.is_for(post, run.labels.split)]
        if restore and not intent.dry_run:
            # It was judged when it was first posted, so runs take it as they would if they came later.
            stored = _store(session, posted, columns)
            if restore.get("runs") is not None:
                restoring.reach_runs(session, stored, restore["runs"])
            else:
                for run in holders:
                    arrivals.take(session, run, [stored], is_new=False, imported=True)
            return post
        matches = [match for run in holders if (match := posted.match(run, reading.of_run(session, run)))]
        rivals = [each for each in posts.by_ids(session, near.posts) if _on_the_same_rows(each.post, post)]
        _check_zones(session, posted, [match.columns for match in matches], rivals, like)
        before = (Posted(each.post, reading.of_post(session, each)) for each in rivals)
        post.counts = judge(posted, matches, before, as_float32=table.is_float32)
        notes = [*table.notes, *_other_ids(post, like), *_lost_zeros(session, post, table.frame, like)]
        reviser = Reviser(session)
        for match in matches:
            result = replay(match.columns, [(posted, match)])
            post.counts.runs += result.changes
            if result.changes and not intent.dry_run:
                reviser.revise(match.run, match.columns, result.actuals)
        if intent.dry_run:
            post.id = None
        else:
            _store(session, posted, columns)
            posts.link(session, [match.run.seq for match in matches], post)
    caller.database.jobs_waiting.set()
    return replace(post, notes=notes or None)


def _check_zones(
    session: Session, posted: Posted, reached: list[Columns], rivals: Sequence[StoredPost], like: Run | None
) -> None:
    post = posted.post
    if not any(zones.zoning(posted.columns, name) for name in post.key):
        return
    # Times that are hours apart may match no row at all, and would then wait for good.
    if (
        not reached
        and like
        and (run := index.locked_in(session, Dataset(post.project, post.dataset), like.seq))
    ):
        reached = [reading.of_run(session, run)] if matching.is_for(post, run.labels.split) else []
    for columns in reached:
        matching.check_zones(post, posted.columns, columns)
    for rival in rivals:
        earlier = reading.of_post(session, rival)
        zones.refuse_mixed(earlier, rival.post.key, posted.columns, post.key, matching.OTHER_WAYS)


def _store(session: Session, posted: Posted, columns: FrameColumns) -> StoredPost:
    layout, pieces = columns.layout, columns.chunks
    if posted.post.counts.changed or posted.post.previous in columns.names:
        own, more = cut(pl.Series(posted.post.previous, posted.previous, nan_to_null=True).to_frame())
        rest = {name: layout.columns[name] for name in (*posted.post.key, posted.post.actual)}
        layout, pieces = replace(layout, columns=rest | own.columns), pieces | more
    stored = StoredPost(posted.post, layout)
    posts.add(session, stored, {hash: pieces[hash] for hash in layout.hashes()})
    return stored


def _on_the_same_rows(earlier: Post, post: Post) -> bool:
    return earlier.split is None or matching.is_for(post, earlier.split)


def _other_ids(post: Post, like: Run | None) -> list[str]:
    if like is None or post.on or len(like.roles.key) == len(post.key) or not post.counts.unmatched:
        return []
    return [
        f"The rows of {quoted(like.reference)} are named by {', '.join(like.roles.key)}, so none of them"
        f" matched. To match on {', '.join(post.key)} alone, name that with the option `on`."
    ]


def _lost_zeros(session: Session, post: Post, frame: pl.DataFrame, like: Run | None) -> list[str]:
    """A spreadsheet saves the id 007 as 7, which names another row."""
    numbers = [name for name in post.key if frame[name].dtype.is_integer()]
    if not (like and numbers and post.counts.unmatched):
        return []
    run = index.locked_in(session, Dataset(post.project, post.dataset), like.seq)
    if run is None:
        return []
    columns = reading.of_run(session, run)
    own = {squeezed(name): name for name in columns.names}
    for name in numbers:
        theirs = own.get(squeezed(name)) or (run.roles.id[0] if len(post.key) == 1 else None)
        if theirs and columns.layout.columns[theirs].kind == "text":
            ids = columns.series(theirs, 0)
            if len(padded := ids.filter(ids.str.contains(r"^0[0-9]+$"))):
                return [
                    f"The runs have ids with leading zeros, such as {quoted(padded[0])}, but column"
                    f" {quoted(name)} has plain numbers. If a spreadsheet dropped the zeros, save it as text."
                ]
    return []


def _already_there(
    session: Session,
    caller: Caller,
    post: Post,
    key: str | None,
    ours: str,
    restore: Mapping[str, Any] | None,
) -> Post | None:
    """The post that a repeated request or import has stored."""

    def project_of(id: str) -> str | None:
        holder = posts.by_id(session, id)
        return holder.post.project if holder else None

    if restore:
        post.id = references.restored_id(caller, restore["id"], post.project, project_of) or post.id
        if earlier := posts.by_id(session, post.id or ""):
            return earlier.post
        post.created_at, post.counts = times.microseconds(restore["created_at"]), Counts(**restore["counts"])
        post.imported = True
    first = request_keys.claim(session, post.project, key, ours, post.id or "") if key else None
    if first is None:
        return None
    if first.digest != ours:
        raise Conflict(
            "idempotency_conflict",
            f"Idempotency-Key {quoted(key)} was first used with other content. Use a new key for a new post.",
        )
    stored = posts.by_id(session, first.run_id)
    if stored is None:
        raise Conflict(
            "post_undone",
            f"The post with Idempotency-Key {quoted(key)} has been undone. Use a new key to post it again.",
        )
    return stored.post
