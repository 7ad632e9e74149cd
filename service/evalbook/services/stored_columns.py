"""Reads a stored run's columns from their chunks."""

from dataclasses import replace
from functools import partial
from typing import Self

import polars as pl

from evalbook.domain.layout import Layout
from evalbook.domain.run import Run
from evalbook.errors import Damaged, quoted
from evalbook.formats import packing
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Array, Field
from evalbook.out_of_core.groupings import Codes
from evalbook.pair_queries.columns import Columns, ResolvedColumns
from evalbook.protocol.values import CHUNK_ROWS
from evalbook.services import recent, references
from evalbook.store import chunks, runs
from evalbook.store.database import Database

# Fewer rows are quickly grouped again, and the groups of more would take too much memory.
_REMEMBERED_ROWS = range(chunked.FEW_ROWS + 1, 16 * CHUNK_ROWS)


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
        self._begun: set[str] = set()

    @classmethod
    def by_seq(cls, database: Database, seq: int, content: str | None = None) -> "StoredColumns":
        """Give the `content` that a result will be cached under, since a post may have revised the run."""
        with database.read() as connection:
            run = references.still_there(runs.by_seq(connection, seq))
        return cls(database, replace(run, content=content) if content else run)

    @classmethod
    def with_pending(cls, database: Database, run: Run) -> Self:
        """All the run's rows, also those whose actual is still missing."""
        return cls(database, run, replace(_layout_of(database, run), pending=0))

    @property
    def layout(self) -> Layout:
        return self._layout

    @property
    def whole(self) -> Columns:
        return self._resolved.whole if self._resolved else self

    def series(self, name: str, part: int | None = None) -> pl.Series:
        rows = slice(None) if part is None else slice(part * CHUNK_ROWS, (part + 1) * CHUNK_ROWS)
        return self.stored(name)[rows]

    def stored(self, name: str) -> Field:
        if self._resolved:
            return self._resolved.stored(name)
        return chunked.in_pieces(
            self.part_lengths, lambda part, rows: packing.decode(name, *self._chunk(name, part), rows)
        )

    def field(self, field: str) -> Field:
        """The runs on a board mostly share their features, which then need be grouped only once."""
        column, field = super().field(field), self.find(field)
        name = self.stored_fields.get(field)
        if not name or self._resolved or self.n not in _REMEMBERED_ROWS:
            return column
        content = [field, self.layout.columns[name].chunks, name in self.layout.float32]
        return chunked.Remembering(column, str(content), partial(recent.remembered, self._database))

    def numbers(self, name: str) -> Array:
        if self._resolved or self.kind(name) != "float":
            return super().numbers(name)
        return chunked.in_pieces(
            self.part_lengths, lambda part, rows: packing.floats(*self._chunk(name, part), rows)
        )

    def take(self, name: str, rows: Codes) -> pl.Series:
        if self._resolved or self.kind(name) != "float":
            return super().take(name, rows)
        # A series for each chunk would cost more than its few values do.
        return pl.Series(name, chunked.take(self.numbers(name), rows), nan_to_null=True)

    def _chunk(self, name: str, part: int) -> tuple[str, bytes]:
        hash = self.layout.columns[name].chunks[part]
        return recent.remembered(
            self._database, hash, lambda: self._read(name, part), lambda chunk: len(chunk[1])
        )

    def _read(self, name: str, part: int) -> tuple[str, bytes]:
        hashes = self.layout.columns[name].chunks
        # A second chunk of a column shows that it is being read through, and not for one page.
        upcoming = hashes[part + 1 :] if name in self._begun else ()
        self._begun.add(name)
        chunk = chunks.fetch(self._database, hashes[part], upcoming)
        if chunk is None:
            with self._database.read() as connection:
                if runs.by_seq(connection, self._seq) is None:
                    raise references.gone()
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
