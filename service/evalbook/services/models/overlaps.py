"""Records which rows a run shares with the other runs of its name, dataset and split.

Runs with the same keys and actuals in the same order have one key set, and overlaps are kept between sets.
A run whose set is not stored yet is unsettled. Whoever needs it settles it, so work that was cut short, and
the runs of older releases, need no path of their own.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sqlalchemy.orm import Session

from evalbook.domain.digests import digest
from evalbook.domain.run import Run
from evalbook.errors import NotFound
from evalbook.lazy import lazy
from evalbook.out_of_core import chunked, hashing, joins, spill
from evalbook.out_of_core.chunked import Array, Floats
from evalbook.pair_queries.columns import Columns
from evalbook.pair_queries.row_keys import DAY, RowKeys
from evalbook.services.models import row_masks
from evalbook.services.stored_columns import StoredColumns
from evalbook.store import key_sets, names, row_index, runs
from evalbook.store.database import Database, Reader
from evalbook.store.row_levels import DamagedIndex

_FEW_SETS = 4  # So many are simply compared.
_MOST_INDEXED_ROWS = 1 << 22  # The index holds a set's keys in memory. Larger sets are compared on disk.
_SAMPLE_ROWS = 48
_SAMPLED = np.dtype([("key", "<u8"), ("actual", "<f8")])


class Rows:
    """All the rows of a finished run, pending ones included."""

    def __init__(self, run: Run, columns: Columns) -> None:
        self.run, self._columns = run, columns
        self._keys = RowKeys(columns, run)
        self.has_times = self._keys.time_column is not None
        self._line = [run.project, run.name, run.labels.dataset, run.labels.split]

    @lazy
    def name(self) -> str:
        """Of its key set."""
        if self.run.has_ids:
            return digest([self._line, self._keys.sources(), self._columns.content([self.run.roles.actual])])
        times = (
            hashing.total(chunked.mapped(_mixed, self._keys.keys())) if self.has_times else self._keys.span
        )
        return digest([self._line, self.run.fingerprint, times])

    @lazy
    def key_set(self) -> dict[str, Any]:
        first, last = self._keys.span
        own = {"digest": self.name, "same_as": self.name, "project": self.run.project, "name": self.run.name}
        return own | {"line": digest(self._line), "first": first, "last": last}

    @lazy
    def keys(self) -> Array:
        return chunked.materialised(self._keys.keys())

    @property
    def fit_the_index(self) -> bool:
        return self._columns.n <= _MOST_INDEXED_ROWS

    @lazy
    def sample(self) -> bytes:
        """The rows with the lowest keys, which other sets with these keys choose too."""
        keys = self.keys[:]
        count = min(len(keys), _SAMPLE_ROWS)
        rows = np.argpartition(keys, count - 1)[:count]
        sample = np.empty(count, _SAMPLED)
        sample["key"], sample["actual"] = keys[rows], chunked.take(self.actuals, rows)
        return sample.tobytes()

    @property
    def actuals(self) -> Array:
        return self._columns.numbers(self.run.roles.actual)


def enter(session: Session, rows: Rows) -> tuple[bool, bool]:
    """For a new run whose name is locked. Says whether it is settled, and whether it meets no other run."""
    if not rows.run.has_ids:
        return True, False
    is_known, meets = key_sets.probe(session.connection(), rows.key_set)
    if is_alone := not is_known and not meets:
        key_sets.add(session, rows.key_set)
    return is_known or is_alone, is_alone


def settle(database: Database, seq: int, shares: Sequence[str] | None = None) -> Rows | None:
    """None if the run is gone. Rows are compared outside any transaction, so no writer waits for that.

    An import gives `shares`: the ids of the older runs that the source had found to share rows with it.
    """
    while True:
        with database.read() as connection:
            run = runs.by_seq(connection, seq)
        if run is None:
            return None
        with suppress(NotFound):  # A run was deleted while it was read.
            rows = _rows_of(database, run)
            with database.read() as connection:
                newest = key_sets.newest(connection, run.project, run.name)
                is_settled = run.key_set and (not run.has_ids or key_sets.same_as(connection, run.key_set))
                is_known = is_settled or not run.has_ids or key_sets.same_as(connection, rows.name)
            if is_settled:
                return rows
            plan = None if is_known else _plan(database, rows, shares)
            with database.write(durable=False) as session:
                if _store(session, rows, plan, newest):
                    rows.run.key_set = rows.name
                    return rows


def release(database: Database, run: Run) -> None:
    """After a run was deleted or moved. `run` is as it was before."""
    if run.key_set and run.has_ids:
        with database.write(durable=False) as session:
            names.lock(session, run.project, run.name)
            key_sets.remove_if_unused(session, run.key_set)


def place(run: Run) -> tuple[Any, ...]:
    """The labels that its keys rest on."""
    labels = run.labels
    return run.project, run.name, labels.dataset, labels.split, labels.evaluated_at // DAY


def audit(database: Database, run: Run, *, repair: bool) -> bool:
    """Whether the stored overlaps of the run's key set match the pairs. Each set is checked for one run."""
    with database.read() as connection:
        if not run.key_set or key_sets.holder(connection, run.key_set) != run.seq:
            return True
        stored = key_sets.overlaps(connection, run.project, run.name, [run.key_set])
    rows, is_sound = _rows_of(database, run), True
    for overlap in stored:
        shared = _shared_with(database, rows, overlap.other, _Plan())
        if shared is not None and not row_masks.holds(overlap.mask, shared):
            is_sound = False
            if repair:
                with database.write() as session:
                    key_sets.mend(session, run.key_set, overlap.other, row_masks.packed(shared))
    return is_sound


@dataclass
class _Plan:
    """What is to be stored for a new key set."""

    same_as: str | None = None  # A set that has the same rows.
    overlaps: list[dict[str, Any]] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)  # Sets that no run had, so they could not be compared.

    def add(self, key_set: str, other: str, shared: Array) -> None:
        self.overlaps.append({"key_set": key_set, "other": other, "mask": row_masks.packed(shared)})


def _plan(database: Database, rows: Rows, shares: Sequence[str] | None) -> _Plan:
    plan = _Plan()
    with database.read() as connection:
        named = (runs.by_id(connection, id) for id in shares or ())
        sets = [run.key_set for run in named if run and run.key_set and place(run)[:4] == place(rows.run)[:4]]
        agreed = {found for each in sets if (found := key_sets.same_as(connection, each))}
    for other in dict.fromkeys([*agreed, *_candidates(database, rows)]):
        for index, (key_set, theirs) in enumerate(_holders(database, other, plan)):
            at = joins.match(rows.keys, theirs.keys)
            ours = chunked.mapped(lambda own: own >= 0, at)
            count = sum(chunked.each(np.count_nonzero, ours))
            if index == 0:
                was_decided = shares is not None and theirs.run.created_at < rows.run.created_at
                if not count or (
                    other not in agreed and (was_decided or _only_numbered_alike(rows, theirs, at))
                ):
                    break
                if count == len(rows.keys) == len(theirs.keys):
                    return _as_another_order(database, rows, other, key_set)
                plan.add(rows.name, other, ours)
            plan.add(key_set, rows.name, spill.permuted(ours, at, len(theirs.keys), np.False_))
    return plan


def _as_another_order(database: Database, rows: Rows, same_as: str, twin: str) -> _Plan:
    """The rows of a known set, so it overlaps the sets that `twin` does."""
    plan = _Plan(same_as)
    with database.read() as connection:
        neighbours = key_sets.neighbours(connection, twin)
    for other in neighbours:
        if (shared := _shared_with(database, rows, other, plan)) is not None:
            plan.add(rows.name, other, shared)
    return plan


def _shared_with(database: Database, rows: Rows, other: str, plan: _Plan) -> Array | None:
    """None if no run has the other set."""
    _, theirs = next(_holders(database, other, plan), (None, None))
    return chunked.mapped(lambda own: own >= 0, joins.match(rows.keys, theirs.keys)) if theirs else None


def _candidates(database: Database, rows: Rows) -> list[str]:
    """The sets that may share rows with these. None enters the index until many sets meet in time."""
    with database.read() as connection:
        most = _FEW_SETS + 1 if rows.fit_the_index else None
        near = key_sets.meeting(connection, rows.key_set, most=most)
    if len(near) <= _FEW_SETS or not rows.fit_the_index:
        return near
    try:
        found = _from_index(database, rows)
    except DamagedIndex:
        with database.write(durable=False) as session:
            names.lock(session, rows.run.project, rows.run.name)
            row_index.clear(session, rows.key_set["line"])
        found = _from_index(database, rows)
    with database.read() as connection:
        samples = key_sets.samples(connection, sorted(found))
    return [each for each, sample in samples.items() if not (sample and _plainly_differ(rows.sample, sample))]


def _from_index(database: Database, rows: Rows) -> set[str]:
    """First enters the sets that are missing from it. Those that cannot be entered are given as well."""
    run, line, found = rows.run, rows.key_set["line"], set()
    with database.write(durable=False) as session:
        names.lock(session, run.project, run.name)
        key_sets.forget_index(session, line)
        missing = key_sets.meeting(session, rows.key_set, key_sets.NOT_INDEXED)
    for key_set in missing:
        _, theirs = next(_holders(database, key_set, _Plan()), (None, None))
        if theirs is None or not theirs.fit_the_index:
            found.add(key_set)
            continue
        keys, sample = theirs.keys[:].view(np.int64), theirs.sample
        with database.write(durable=False) as session:
            names.lock(session, run.project, run.name)
            if key_sets.mark_indexed(session, key_set, sample):
                row_index.add(session, line, key_set, keys)
    keys = rows.keys[:].view(np.int64)
    with database.write(durable=False) as session:
        found |= row_index.holders(session, line, keys)
    database.jobs_waiting.set()
    return found


def _plainly_differ(first: bytes, second: bytes) -> bool:
    """Spares reading each of thousands of folds that number their rows alike."""
    ours, theirs = (np.frombuffer(each, _SAMPLED) for each in (first, second))
    _, at_ours, at_theirs = np.intersect1d(ours["key"], theirs["key"], True, return_indices=True)
    excess = _excess_of_different(ours["actual"][at_ours], theirs["actual"][at_theirs])
    are_whole = max(len(ours), len(theirs)) < _SAMPLE_ROWS
    return excess > (0 if are_whole else _SAMPLE_ROWS // 2)


def _holders(database: Database, same_as: str, plan: _Plan) -> Iterator[tuple[str, Rows]]:
    """Each order in which runs have some rows, with the rows of such a run."""
    with database.read() as connection:
        orders = key_sets.orders(connection, same_as)
    for key_set in orders:
        with database.read() as connection:
            run = _holder(connection, key_set)
        if run:
            yield key_set, _rows_of(database, run)
        else:
            plan.unused.append(key_set)


def _holder(reader: Reader, key_set: str) -> Run | None:
    seq = key_sets.holder(reader, key_set)
    return runs.by_seq(reader, seq) if seq else None


def _rows_of(database: Database, run: Run) -> Rows:
    return Rows(run, StoredColumns.with_pending(database, run))


def _only_numbered_alike(rows: Rows, theirs: Rows, at: Array) -> bool:
    """Whether the shared ids mostly have different actuals."""
    ours = spill.permuted(rows.actuals, at, len(theirs.keys), np.nan)
    return sum(chunked.each(_excess_of_different, ours, theirs.actuals)) > 0


def _excess_of_different(first: Floats, second: Floats) -> int:
    """Rows that wait say nothing, and nor do those where both are 0. A copy may have been a float32."""
    telling = ~np.isnan(first) & ~np.isnan(second) & ((first != 0) | (second != 0))
    with np.errstate(over="ignore"):
        equal = np.isclose(first[telling], second[telling], rtol=2**-23, atol=0)
    return len(equal) - 2 * int(equal.sum())


def _store(session: Session, rows: Rows, plan: _Plan | None, newest: int | None) -> bool:
    """False if something has changed since the plan was made."""
    run = runs.locked(session, rows.run.seq)
    if run is None or place(run) != place(rows.run):
        return False
    names.lock(session, run.project, run.name)
    if run.has_ids and key_sets.same_as(session, rows.name) is None:
        if plan is None or key_sets.newest(session, run.project, run.name) != newest:
            return False
        named = {each[side] for each in plan.overlaps for side in ("key_set", "other")} | {plan.same_as}
        if not all(key_sets.same_as(session, each) for each in named - {rows.name} if each):
            return False
        for each in plan.unused:  # Or a run could take one up again, without the overlaps of this one.
            key_sets.remove_if_unused(session, each)
        if plan.unused:
            return False
        another_order = {"same_as": plan.same_as, "line": None} if plan.same_as else {}
        key_sets.add(session, rows.key_set | another_order, plan.overlaps)
    key_sets.assign(session, run.seq, rows.name)
    return True


def _mixed(keys: Any) -> Any:
    return hashing.mix(keys.copy())
