"""Finds the runs whose stored metrics are out of date, and replaces those metrics in batches.

A run's `scored_with` is the signature of the built-in metrics, and then a stamp for each of its project's.
"""

from collections.abc import Collection, Sequence
from dataclasses import field, make_dataclass
from functools import lru_cache
from typing import Any, TypedDict

import msgspec
from sqlalchemy import CompoundSelect, Text, bindparam, or_, select, type_coerce, union_all, update
from sqlalchemy.orm import Session

from evalbook.domain.run import DailySums, Run, RunSums
from evalbook.store import changes, models
from evalbook.store.database import Reader
from evalbook.store.models import RunChunk, RunDetail
from evalbook.store.search import values
from evalbook.store.search.plans import Test

DAMAGED = "the stored pairs are damaged"  # Why a run has no metrics. It is part of the storage format.

_Row = models.Run
_BATCH = 200
_SUMS_A_QUERY = 5000
_SUMS = select(RunDetail.run_seq, type_coerce(RunDetail.sums, Text)).where(
    RunDetail.run_seq.in_(bindparam("seqs"))
)
_IN_PROJECT = select(_Row.seq).where(_Row.project == bindparam("project"))


def _outside(*tests: Test) -> CompoundSelect[int]:
    """Two ranges, because `!=` would read the whole index."""
    return union_all(
        _IN_PROJECT.where(_Row.scored_with < bindparam("low"), *tests),
        _IN_PROJECT.where(_Row.scored_with > bindparam("high"), *tests),
    )


_STALE = _outside().limit(_BATCH)
_ANY = _outside().limit(1)
# A run that is being changed is passed over, so a batch never waits for a post that waits for it.
_HOLD = (
    select(_Row.seq, _Row.project, _Row.name, _Row.revision, _Row.content, _Row.scored_with)
    .where(_Row.seq.in_(bindparam("seqs")))
    .with_for_update(key_share=True, skip_locked=True)
)
_SET_SIGNATURE = update(_Row).where(_Row.seq == bindparam("run"))
_SET_SCORES = update(RunDetail).where(RunDetail.run_seq == bindparam("run"))


def stale(reader: Reader, project: str, signature: str) -> list[int]:
    """Some of the runs that were scored under other definitions."""
    return list(reader.scalars(_STALE, {"project": project, "low": signature, "high": signature}))


def lack_built_ins(reader: Reader, project: str, signature: str) -> bool:
    """Whether any run has other built-in metrics than these, whichever stamps follow."""
    return reader.scalar(_ANY, {"project": project, "low": signature, "high": signature + "~"}) is not None


def lack_stamps(reader: Reader, project: str, signature: str, stamps: Collection[str]) -> bool:
    """Whether any run lacks one of these stamps. Runs with the whole `signature` need no look."""
    query = _outside(or_(*(~_Row.scored_with.contains(stamp) for stamp in stamps))).limit(1)
    return reader.scalar(query, {"project": project, "low": signature, "high": signature}) is not None


def note_mended(session: Session, hashes: Collection[str]) -> None:
    """Puts the runs that these chunks had left without metrics out of date, so that they are scored again."""
    connection = session.connection()
    users = select(RunChunk.run_seq).where(RunChunk.hash.in_(hashes))
    unscored = select(RunDetail.run_seq).where(
        RunDetail.run_seq.in_(users), type_coerce(RunDetail.scores, Text).contains(DAMAGED)
    )
    connection.execute(update(_Row).where(_Row.seq.in_(unscored)).values(scored_with=""))
    mended = connection.execute(select(_Row.project, _Row.name).where(_Row.seq.in_(users)).distinct())
    changes.of_names(session, [(project, name) for project, name in mended])


def sums(reader: Reader, seqs: Sequence[int], key: str | None = None) -> dict[int, RunSums]:
    """The stored sums by `seq`, or only one metric's. A run from an older release may lack some or all."""
    kind: Any = RunSums
    if key:
        # The decoder then skips the other metrics, which would take most of the time.
        means = TypedDict("means", {key: list[list[float | None]]}, total=False)  # type: ignore[misc]
        fields: Any = [
            ("means", means, field(default_factory=dict)),
            ("daily", msgspec.Raw, field(default=None)),
        ]
        kind = make_dataclass("OneMetric", fields, bases=(RunSums,))
    found: dict[int, RunSums] = _decoded(reader, seqs, kind)
    for each in found.values() if key else ():
        each.daily = None  # Its bytes would keep the whole text alive.
    return found


def daily_sums(reader: Reader, seqs: Sequence[int], keys: Collection[str]) -> dict[int, DailySums]:
    """The stored days by `seq`, with the means of these metrics. A run from an older release has none."""
    found = _decoded(reader, seqs, _only_daily(frozenset(keys)))
    return {seq: each.daily for seq, each in found.items() if each.daily}


@lru_cache(64)
def _only_daily(keys: frozenset[str]) -> Any:
    """Making these types takes as long as decoding hundreds of runs."""
    means = TypedDict("means", dict.fromkeys(keys, bytes), total=False)  # type: ignore[misc]
    daily = make_dataclass("Daily", [("means", means, field(default_factory=dict))], bases=(DailySums,))
    return make_dataclass("OnlyDaily", [("daily", daily | None, field(default=None))])


def _decoded(reader: Reader, seqs: Sequence[int], kind: Any) -> dict[int, Any]:
    decode = msgspec.json.Decoder(kind).decode
    found: dict[int, Any] = {}
    for start in range(0, len(seqs), _SUMS_A_QUERY):
        rows = reader.execute(_SUMS, {"seqs": seqs[start : start + _SUMS_A_QUERY]}).all()
        found |= {seq: decode(text) for seq, text in rows if text}
    return found


def replace(session: Session, rescored: Sequence[tuple[Run, Run]]) -> None:
    """Takes each run as it was read and as it is scored now. One that has changed since is left alone."""
    connection = session.connection()
    rows = {tuple(row) for row in connection.execute(_HOLD, {"seqs": [old.seq for old, _ in rescored]})}
    rescored = [
        (old, new)
        for old, new in rescored
        if (old.seq, old.project, old.name, old.revision, old.content, old.scored_with) in rows
    ]
    if not rescored:
        return
    scored = [new for _, new in rescored]
    connection.execute(_SET_SIGNATURE, [{"run": run.seq, "scored_with": run.scored_with} for run in scored])
    connection.execute(
        _SET_SCORES, [{"run": run.seq, "scores": run.scores, "sums": run.sums} for run in scored]
    )
    changed = {
        name for old, new in rescored for name, _ in old.scores.metrics.items() ^ new.scores.metrics.items()
    }
    values.replace_fields(connection, scored, changed)
    changes.of_names(session, {(run.project, run.name) for run in scored})
