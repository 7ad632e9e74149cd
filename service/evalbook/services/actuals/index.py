"""Finds the runs and posts of a dataset that hold some ids, without reading the others.

Each distinct set of ids is kept once, with a list of the sets that it overlaps. So once some sets are found
to hold all the ids that are asked for, only those that they overlap can hold any too.
"""

import time
from collections.abc import Sequence

import numpy as np
import polars as pl
from sqlalchemy.orm import Session

from evalbook.domain.digests import digest
from evalbook.domain.layout import Chunk
from evalbook.domain.run import Run
from evalbook.formats import packing
from evalbook.services.actuals import reading
from evalbook.services.actuals.reading import Ids, Lookup
from evalbook.store import id_sets, posts, runs
from evalbook.store.id_sets import IdSetSummary
from evalbook.store.posts import Dataset

CATCH_UP_SECONDS = 1

_SAMPLE = 32


def enter(session: Session, dataset: Dataset, ids: Ids) -> str:
    """The name of the set of these ids, which is added if it is new."""
    ids = _distinct(ids)
    packed = _packed(ids)
    name = digest([*dataset, packed.hash()])
    if not id_sets.is_known(session, name):
        sample = ids[np.linspace(0, len(ids) - 1, _SAMPLE).astype(np.int64)].astype("<i8").tobytes()
        summary = IdSetSummary(name, int(ids[0]), int(ids[-1]), sample)
        id_sets.add(session, dataset, summary, packed, _overlapping(session, dataset, ids))
    return name


def around(session: Session, name: str) -> set[str]:
    """The set, and all that share an id with it."""
    return {name, *id_sets.overlapping(session, name)}


def enter_run(
    session: Session, dataset: Dataset, run: Run, on: Sequence[str], entered: dict[str, str]
) -> str | None:
    """`entered` spares reading the same columns again for another run."""
    columns = reading.of_run(session, run)
    name = None
    if key := reading.key_columns(columns, on):
        content = digest(columns.content(key))
        if content not in entered:
            entered[content] = enter(session, dataset, reading.ids_of(columns, key))
        name = entered[content]
    id_sets.assign(session, run.seq, on, name)
    return name


def catch_up(session: Session, dataset: Dataset, on: Sequence[str], wanted: Lookup) -> None:
    """Runs that came with their own actuals are entered only now, so that logging them costs nothing.

    Entering one may read every other set. So after a while, only those that hold a wanted id are entered,
    and the rest are left to later posts.
    """
    entered: dict[str, str] = {}
    apart: set[str] = set()
    deadline = time.monotonic() + CATCH_UP_SECONDS
    for seq in id_sets.runs_to_index(session, dataset, on):
        run = locked_in(session, dataset, seq)
        if run is None:
            continue
        columns = reading.of_run(session, run)
        key = reading.key_columns(columns, on)
        if key and time.monotonic() >= deadline:
            content = digest(columns.content(key))
            if content in apart or not len(wanted.find(reading.ids_of(columns, key))[0]):
                apart.add(content)
                continue
        enter_run(session, dataset, run, on, entered)


def locked_in(session: Session, dataset: Dataset, seq: int) -> Run | None:
    """The run, unless it has just been deleted or moved."""
    run = runs.locked(session, seq)
    return run if run and (run.project, run.labels.dataset) == dataset else None


def _overlapping(session: Session, dataset: Dataset, ids: Ids) -> set[str]:
    outlines = id_sets.within(session, dataset, int(ids[0]), int(ids[-1]))
    lookup = Lookup(ids)
    # The samples only say where to look first.
    outlines.sort(key=lambda summary: -len(lookup.find(np.frombuffer(summary.sample, "<i8"))[0]))
    waiting = [summary.name for summary in reversed(outlines)]
    found: set[str] = set()
    covered = np.zeros(len(ids), dtype=bool)
    narrowed = False
    while waiting:
        name = waiting.pop()
        _, held = lookup.find(_read(session, name))
        if not len(held):
            continue
        found.add(name)
        covered[held] = True
        if not narrowed and covered.all():
            near = {other for each in found for other in id_sets.overlapping(session, each)}
            waiting, narrowed = [other for other in waiting if other in near], True
    return found


def _distinct(ids: Ids) -> Ids:
    ordered = np.sort(ids)
    return ordered.compress(np.append(True, ordered[1:] != ordered[:-1]))


def _packed(ids: Ids) -> Chunk:
    return Chunk(*packing.encode(pl.Series(ids)))


def _read(session: Session, name: str) -> Ids:
    data = id_sets.read(session, name)
    return mend(session, name) if data is None else packing.integers(data)


def mend(session: Session, name: str) -> Ids:
    """Makes a damaged set again, from a post or a run that has it."""
    ids = None
    if sources := posts.on_id_sets(session, [name]):
        ids = reading.ids_of(reading.of_post(session, sources[0]), sources[0].post.key)
    elif (holder := id_sets.a_run_on(session, name)) and (run := runs.by_seq(session, holder[0])):
        columns = reading.of_run(session, run)
        ids = reading.ids_of(columns, reading.key_columns(columns, holder[1]) or [])
    if ids is None:
        return np.empty(0, dtype=np.int64)  # Nothing has it, and it is about to be pruned.
    ids = _distinct(ids)
    id_sets.mend(session, name, _packed(ids))
    return ids
