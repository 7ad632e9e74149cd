"""Frees the ids of deleted runs."""

import orjson
from sqlalchemy.orm import Session

from evalbook.store import posts, row_index
from evalbook.store.posts import Dataset


def prune(session: Session, dataset: Dataset) -> None:
    scope = orjson.dumps(list(dataset)).decode()
    living = {
        f"run {seq}" for each in (False, True) for seq in posts.runs_marked(session, dataset, indexed=each)
    }
    for owner in row_index.owners(session, scope) - living:
        if owner.startswith("run "):
            row_index.remove(session, scope, owner)
