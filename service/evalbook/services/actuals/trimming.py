"""Frees the posted actuals that only some runs hold, when those runs are pruned."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl
from sqlalchemy.orm import Session

from evalbook.ingest.chunking import cut
from evalbook.services.actuals import index, reading
from evalbook.services.actuals.matching import Posted
from evalbook.store import posts, runs
from evalbook.store.database import Reader
from evalbook.store.posts import Dataset, StoredPost


@dataclass(frozen=True)
class Reach:
    """A post, and the runs that it has reached."""

    stored: StoredPost
    runs: list[int]


def reaches(reader: Reader, seqs: Collection[int]) -> list[Reach]:
    """The posts that have reached these runs."""
    found = {each.post.id or "": each for seq in seqs for each in posts.of_run(reader, seq)}
    return [Reach(found[id], posts.reached(reader, found[id].post)) for id in sorted(found)]


def rest(reader: Reader, reach: Reach, going: Collection[int]) -> pl.DataFrame | None:
    """The post's rows that are unmatched, or that a run which stays holds. None if that is all of them."""
    columns = reading.of_post(reader, reach.stored)
    posted, freed = Posted(reach.stored.post, columns), np.zeros(columns.n, bool)
    for run in sorted(runs.by_seqs(reader, reach.runs), key=lambda run: run.seq not in going):
        if run.seq not in going and not freed.any():
            break
        if match := posted.match(run, reading.of_run(reader, run)):
            freed[match.posted] = run.seq in going
    return pl.concat(list(columns.frames())).filter(~freed) if freed.any() else None


def trim(session: Session, stored: StoredPost, rows: pl.DataFrame) -> None:
    """Leaves the post these rows, or deletes it if there are none. Its dataset must be locked."""
    post = stored.post
    index.forget_post(session, Dataset(post.project, post.dataset), post.id or "")
    if rows.is_empty():
        posts.remove(session, stored)
        return
    layout, pieces = cut(rows, stored.layout.float32)
    posts.rewrite(session, stored, layout, pieces)
