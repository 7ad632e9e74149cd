"""Which rows of some runs of a name are left, once later versions have replaced the rows that they repeat.

`overlaps.py` records which rows each two runs share, so any choice of runs is answered without reading an id.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from blake3 import blake3
from sqlalchemy.orm import Session

from evalbook.domain.run import Run
from evalbook.errors import Problem
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Array
from evalbook.services.caller import Caller
from evalbook.services.models import overlaps, row_masks
from evalbook.store import key_sets, runs
from evalbook.store.database import Database
from evalbook.store.key_sets import Entry
from evalbook.wording import counted

_LOOK_BACK = 20  # How many earlier runs on one set of rows a note considers.
_NAMED_IN_NOTE = 5


@dataclass(frozen=True)
class CurrentRows:
    """What is left of a run's stored rows, pending ones included."""

    length: int
    replaced: int = 0
    masks: Sequence[bytes] = field(default=(), repr=False)

    @property
    def mask(self) -> Array | None:
        """True for each row that remains. None if all do."""
        if self.replaced == self.length:
            return chunked.constant(self.length, False)
        return row_masks.others(self.masks, self.length) if self.replaced else None

    @property
    def digest(self) -> str | None:
        """Names the mask, for cache keys."""
        if self.replaced == self.length:
            return "none"
        return blake3(row_masks.union(self.masks).data).hexdigest(16) if self.replaced else None


def current_rows(caller: Caller, chosen: Sequence[Run]) -> list[CurrentRows]:
    """For finished runs of one name, in their order. Only these runs replace each other."""
    if not chosen:
        return []
    database, project, name = caller.database, chosen[0].project, chosen[0].name
    lengths = {run.seq: run.n + run.pending for run in chosen}
    versions = min(run.version for run in chosen), max(run.version for run in chosen)
    while True:
        with database.read() as connection:
            entries = key_sets.entries(connection, project, name, versions)
            sets = {entry.key_set for entry in entries if entry.key_set and entry.has_ids}
            shared = key_sets.overlaps(connection, project, name, sets) if len(sets) > 1 else []
            # A deletion between the two statements may have given a set of rows another name.
            if shared and key_sets.entries(connection, project, name, versions) != entries:
                continue
        entries = [entry for entry in entries if entry.seq in lengths]
        unsettled = [entry.seq for entry in entries if not entry.is_settled]
        if not unsettled:
            break
        for seq in unsettled:
            overlaps.settle(database, seq)
    found = _current(entries, shared, lengths)
    return [found.get(run.seq) or CurrentRows(lengths[run.seq]) for run in chosen]


def _current(
    entries: Sequence[Entry], shared: Iterable[Any], lengths: dict[int, int]
) -> dict[int, CurrentRows]:
    """`entries` are in order of version."""
    by_set = defaultdict(list)
    for overlap in shared:
        by_set[overlap.key_set].append(overlap)
    found, later = {}, set()
    for entry in reversed(entries):
        length = lengths[entry.seq]
        if entry.rows in later:
            found[entry.seq] = CurrentRows(length, length)
            continue
        masks = [overlap.mask for overlap in by_set[entry.key_set] if overlap.other in later]
        masks += [entry.lost] if entry.lost else []
        found[entry.seq] = CurrentRows(length, row_masks.count(masks) if masks else 0, masks)
        if entry.replaces:
            later.add(entry.rows)
    return found


def record(database: Database, seq: int, shares: Sequence[str] | None = None) -> list[str]:
    """Settles a run that was just stored or moved, and gives the notes for its sender."""
    # The run is stored, so its request must succeed. The next question that needs it settles it.
    with suppress(Problem):
        rows = overlaps.settle(database, seq, shares)
        if rows and (rows.has_times or rows.run.waited):
            return _notes(database, rows.run)
    return []


def _notes(database: Database, run: Run) -> list[str]:
    """Says how many rows of which runs a settled run has replaced."""
    if not run.key_set or run.labels.replace is False:
        return []
    with database.read() as connection:
        rows = key_sets.same_as(connection, run.key_set) or run.key_set
        sets = [
            each
            for other in (rows, *key_sets.neighbours(connection, run.key_set))
            for each in key_sets.orders(connection, other, _LOOK_BACK) or [other]
        ]
        entries = [
            entry
            for each in sets
            for entry in key_sets.entries_before(connection, each, run.version, _LOOK_BACK)
        ]
        if not entries:
            return []
        earlier = {each.seq: each for each in runs.by_seqs(connection, [entry.seq for entry in entries])}
        shared = key_sets.overlaps(connection, run.project, run.name, sets)
    entries = sorted((entry for entry in entries if entry.seq in earlier), key=lambda entry: entry.version)
    lengths = {each.seq: each.n + each.pending for each in (*earlier.values(), run)}
    own = Entry(run.seq, run.version, True, run.has_ids, run.key_set, rows, None)
    before, after = _current(entries, shared, lengths), _current([*entries, own], shared, lengths)
    counts = [
        (earlier[entry.seq].reference, count)
        for entry in entries
        if (count := after[entry.seq].replaced - before[entry.seq].replaced)
    ]
    if not counts:
        return []
    parts = [f"{counted(count, 'row')} of {reference}" for reference, count in counts[:_NAMED_IN_NOTE]]
    if rest := counts[_NAMED_IN_NOTE:]:
        parts.append(f"{counted(sum(count for _, count in rest), 'row')} of {counted(len(rest), 'more run')}")
    return [
        f"In {run.name}@all and in histories, this run replaces {', '.join(parts)}. To keep both as repeats,"
        " set `replace=false`."
    ]


def keep_replaced(session: Session, run: Run) -> None:
    """Before a settled run is deleted, so that the rows which it replaces do not come back."""
    if not run.key_set or run.labels.replace is False:
        return
    rows = key_sets.same_as(session, run.key_set) or run.key_set
    for other in (rows, *key_sets.neighbours(session, run.key_set)):
        for key_set in key_sets.orders(session, other) or [other]:
            shared = key_sets.overlaps(session, run.project, run.name, [key_set])
            masks = [overlap.mask for overlap in shared if overlap.other == rows]
            for entry in key_sets.entries_before(session, key_set, run.version, 2**31):
                if other == rows:
                    lost = row_masks.packed(chunked.constant(run.n + run.pending, True))
                else:
                    lost = row_masks.merged([*masks, *filter(None, [entry.lost])])
                key_sets.lose(session, entry.seq, lost)
