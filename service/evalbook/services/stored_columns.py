"""Reads a stored run's columns from their chunks."""

from dataclasses import replace

import numpy as np
import polars as pl

from evalbook.analysis.columns import Columns
from evalbook.analysis.resolved import ResolvedColumns
from evalbook.analysis.threads import alongside
from evalbook.domain.layout import Layout
from evalbook.domain.run import Run
from evalbook.errors import Damaged, quoted
from evalbook.formats import packing
from evalbook.protocol.values import CHUNK_ROWS
from evalbook.scoring.pairs import Floats
from evalbook.services import references
from evalbook.store import chunks, runs
from evalbook.store.database import Database


class StoredColumns(Columns):
    """The rows of a finished run that have actuals, or a batch with its `layout`.

    They are those of the revision that `run` was read at. Every chunk is verified when read.
    """

    def __init__(self, database: Database, run: Run, layout: Layout | None = None) -> None:
        layout = layout or _layout_of(database, run)
        self._resolved = None
        if layout.pending:
            self.pending = layout.pending
            whole = StoredColumns(database, run, replace(layout, pending=0))
            self._resolved = ResolvedColumns(whole, layout.pending)
            layout = self._resolved.layout
        super().__init__(run.reference, run.roles, list(layout.columns), layout.rows)
        self._database = database
        self._seq = run.seq
        self._layout = layout

    @classmethod
    def by_seq(cls, database: Database, seq: int, content: str | None = None) -> "StoredColumns":
        """Give the `content` that a result will be cached under, since a post may have revised the run."""
        with database.read() as connection:
            run = references.still_there(runs.by_seq(connection, seq))
        return cls(database, replace(run, content=content) if content else run)

    @classmethod
    def with_pending(cls, database: Database, run: Run) -> "StoredColumns":
        """All the run's rows, also those whose actual is still missing."""
        return cls(database, run, replace(_layout_of(database, run), pending=0))

    @property
    def layout(self) -> Layout:
        return self._layout

    def series(self, name: str, part: int | None = None) -> pl.Series:
        if self._resolved:
            return self._resolved.series(name, part)
        if part is not None:
            return packing.decode(name, *self._chunk(name, part))
        if self.kind(name) == "float":
            return pl.Series(name, self.floats(name), nan_to_null=True)
        return pl.concat([self.series(name, each) for each in self.parts()])

    def floats(self, name: str) -> Floats:
        if self._resolved or self.kind(name) != "float":
            return super().floats(name)
        if self.n <= CHUNK_ROWS:
            return packing.floats(*self._chunk(name, 0))
        values = np.empty(self.n)

        def fill(parts: range) -> None:
            for part in parts:
                values[part * CHUNK_ROWS : (part + 1) * CHUNK_ROWS] = packing.floats(*self._chunk(name, part))

        odd_parts = alongside(self.n, lambda: fill(self.parts()[1::2]), takes_memory=False)
        fill(self.parts()[::2])
        odd_parts()
        return values

    def _chunk(self, name: str, part: int) -> tuple[str, bytes]:
        with self._database.read() as connection:
            chunk = chunks.read(connection, self.layout.columns[name].chunks[part])
            if chunk is None and runs.by_seq(connection, self._seq) is None:
                raise references.gone()
        if chunk is None:
            raise damaged(self.title, name)
        return chunk


def damaged(title: str, column: str) -> Damaged:
    return Damaged(
        "damaged_chunk",
        f"Stored data of {quoted(title)} is damaged in column {quoted(column)}. Run"
        " `evalbook check`; restore a backup, or log the same pairs again, which mends it.",
    )


def _layout_of(database: Database, run: Run) -> Layout:
    with database.read() as connection:
        layout = runs.layout(connection, run.seq, run.content)
    if layout is None:
        raise references.gone()
    return layout
