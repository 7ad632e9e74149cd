"""Reads runs and posts through the transaction that is changing them."""

import threading
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalbook.domain.layout import Layout
from evalbook.domain.run import Run
from evalbook.errors import quoted
from evalbook.formats import packing
from evalbook.formats.column_names import squeezed
from evalbook.ingest import keys
from evalbook.ingest.actuals import in_key_order
from evalbook.out_of_core.groupings import Codes
from evalbook.pair_queries.columns import Columns
from evalbook.protocol import limits
from evalbook.protocol.roles import Roles
from evalbook.services import references
from evalbook.services.stored_columns import damaged
from evalbook.store import chunks, runs
from evalbook.store.database import Reader
from evalbook.store.posts import StoredPost

# Signed, so that whole-number ids keep their order and fit a database's integers.
Ids = NDArray[np.int64]

_MOST_MARKS = 1 << 26


class HeldColumns(Columns):
    """All rows, pending or not.

    It sees what the transaction has written, and needs no second connection, which the writers that wait
    for its lock may all have taken.
    """

    def __init__(self, reader: Reader, title: str, roles: Roles, layout: Layout) -> None:
        super().__init__(title, roles, list(layout.columns), layout.rows)
        self._reader, self._layout = reader, layout
        self.ids: dict[tuple[str, ...], Ids] = {}  # Those that were asked for, since each post asks again.
        self._turn = threading.Lock()  # Scoring reads from several threads, and they share one connection.

    @property
    def layout(self) -> Layout:
        return self._layout

    def series(self, name: str, part: int | None = None) -> pl.Series:
        if part is None:
            return pl.concat([self.series(name, each) for each in self.parts()])
        hashes = self._layout.columns[name].chunks
        with self._turn:
            chunk = chunks.read(self._reader, hashes[part], hashes[part + 1 :])
        if chunk is None:
            raise damaged(self.title, name)
        return packing.decode(name, *chunk)


def of_run(reader: Reader, run: Run) -> HeldColumns:
    layout = runs.layout(reader, run.seq, run.content)
    if layout is None:
        raise references.gone()
    limits.WHOLE_RUN_ROWS.enforce(
        layout.rows, f"rows in {quoted(run.reference)}", "Put it on a dataset that has no posted actuals."
    )
    return HeldColumns(reader, run.reference, run.roles, layout)


def of_post(reader: Reader, stored: StoredPost) -> HeldColumns:
    post = stored.post
    return HeldColumns(reader, f"post {post.id}", Roles(actual=post.actual, id=post.key), stored.layout)


def key_columns(columns: Columns, on: Sequence[str]) -> list[str] | None:
    """The run's columns that a post matches on. None if it lacks one."""
    if not on:
        return in_key_order(columns.roles.key, columns.roles.output)
    stored = {squeezed(name): name for name in columns.names}
    names = [name if name in columns.names else stored.get(squeezed(name), "") for name in on]
    return names if all(names) else None


def ids_of(columns: Columns, names: Sequence[str]) -> Ids:
    known = columns.ids if isinstance(columns, HeldColumns) else {}
    if tuple(names) not in known:
        found = [
            keys.row_keys([_without_gaps(columns.series(name, part)) for name in names])
            for part in columns.parts()
        ]
        known[tuple(names)] = np.concatenate(found).view(np.int64)
    return known[tuple(names)]


def _without_gaps(column: pl.Series) -> pl.Series:
    """A feature may have gaps, and those match nothing."""
    return column.cast(pl.String).fill_null("\0") if column.null_count() else column


class Lookup:
    """Finds rows among distinct ids."""

    def __init__(self, ids: Ids) -> None:
        self._order = np.argsort(ids)
        self._ids = ids[self._order]
        # Marks the low bits that occur, which rules out most other ids without a search.
        self._mask = min(1 << (8 * len(ids)).bit_length(), _MOST_MARKS) - 1
        self._marks = np.zeros(self._mask + 1, dtype=bool)
        self._marks[ids & self._mask] = True

    def find(self, wanted: Ids) -> tuple[Codes, Codes]:
        """The rows of `wanted` that are here, and the row that each has here."""
        rows = np.flatnonzero(self._marks.take(wanted & self._mask))
        rows = rows[np.argsort(wanted[rows])]  # Searching in order is several times quicker.
        places = np.searchsorted(self._ids, wanted[rows]).clip(max=len(self._ids) - 1)
        present = self._ids[places] == wanted[rows]
        return rows[present], self._order[places[present]]
