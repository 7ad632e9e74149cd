"""Gives a run other actuals, as a new layout that shares all its other chunks."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import polars as pl
from sqlalchemy.orm import Session

from evalbook.domain.digests import digest
from evalbook.domain.run import Run
from evalbook.ingest.chunking import cut
from evalbook.out_of_core.chunked import Floats
from evalbook.pair_queries.columns import Columns, RevisedColumns, resolved
from evalbook.services import definitions
from evalbook.services.actuals.matching import Match, Posted, is_float32, same
from evalbook.services.inspect.scores import stored_scores
from evalbook.services.runs import finishing
from evalbook.services.runs.row_identity import fingerprint
from evalbook.store import chunks, revisions, runs

Step = tuple[Posted, Match]


class Replayed(NamedTuple):
    actuals: Floats
    filled: int
    corrected: int
    was_superseded: bool  # Whether any value was, even if a later correction brought it back.
    conflicting: int  # Own values that stay, though a correction has another.

    @property
    def changes(self) -> bool:
        return bool(self.filled or self.corrected)


def replay(columns: Columns, steps: Iterable[Step]) -> Replayed:
    """A pending row takes the latest post's value. Any other changes only if its value was superseded."""
    before = columns.floats(columns.roles.actual)
    pending = np.isnan(before)
    actuals = before.copy()
    conflicting = np.zeros(len(before), dtype=bool)
    was_superseded = False
    for posted, match in steps:
        narrow = is_float32(columns)
        held, values, previous = (
            actuals[match.rows],
            posted.values[match.posted],
            posted.previous[match.posted],
        )
        superseded = same(held, previous, as_float32=narrow)
        was_superseded |= bool(superseded.any())
        taken = pending[match.rows] | superseded
        actuals[match.rows[taken]] = values[taken]
        if (fixes := ~np.isnan(previous)).any():
            agrees = taken | same(held, values, as_float32=narrow or is_float32(posted.columns))
            conflicting[match.rows[fixes]] = ~agrees[fixes]
    filled, corrected = pending & ~np.isnan(actuals), ~pending & (actuals != before)
    return Replayed(actuals, int(filled.sum()), int(corrected.sum()), was_superseded, int(conflicting.sum()))


class Reviser:
    """Revises runs that its transaction has locked. What they share is worked out and written once."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._catalogue = cache(partial(definitions.read, session))
        self._fingerprints: dict[str, str] = {}
        self._written: set[str] = set()

    def revise(self, run: Run, before: Columns, actuals: Floats, *, is_new: bool = False) -> None:
        """A run that nobody has seen yet stays at revision 1."""
        roles = run.roles
        column = pl.Series(roles.actual, actuals, nan_to_null=True)
        own, pieces = cut(column.to_frame())
        if own.columns[roles.actual] == before.layout.columns[roles.actual]:
            return
        pending = column.null_count()
        layout = replace(before.layout, columns=before.layout.columns | own.columns, pending=pending)
        whole = RevisedColumns(before, column, layout)
        columns = resolved(whole, pending)
        test_set = digest(whole.content([roles.actual, roles.weight, roles.output, *roles.key]))
        if test_set not in self._fingerprints:
            self._fingerprints[test_set] = fingerprint(columns if columns.n else whole, check_ids=False)
        revisions.keep(self._session, run, before.layout, revisions.AS_LOGGED if is_new else run.revision)
        if not is_new:
            run.revision += 1
        known = finishing.KnownTestSet(self._fingerprints[test_set])
        catalogue = self._catalogue(run.project)
        finishing.mark_finished(run, whole, pending, known, stored_scores(columns, catalogue), catalogue)
        runs.save(self._session, run, layout=layout)
        old = before.layout.hashes()
        new = {hash: piece for hash, piece in pieces.items() if hash not in old}
        unknown = {hash: piece for hash, piece in new.items() if hash not in self._written}
        staged = chunks.sound(self._session, unknown)
        staged.sound |= new.keys() & self._written
        chunks.add(self._session, run.seq, new, staged)
        self._written.update(new)
