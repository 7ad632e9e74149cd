"""The rows of a run that have their actuals."""

import numpy as np
import polars as pl

from evalbook.analysis.columns import Columns
from evalbook.domain.digests import digest
from evalbook.domain.layout import Layout, StoredColumn
from evalbook.lazy import lazy
from evalbook.protocol.values import CHUNK_ROWS
from evalbook.rows import per_row
from evalbook.rows.per_row import Field
from evalbook.rows.subsets import Subset, picked
from evalbook.tables.chunking import part_of


def resolved(whole: Columns, pending: int) -> Columns:
    return ResolvedColumns(whole, pending) if pending else whole


class ResolvedColumns(Columns):
    """All of `whole` but its pending rows."""

    def __init__(self, whole: Columns, pending: int) -> None:
        super().__init__(whole.title, whole.roles, whole.names, whole.n - pending)
        self.pending = pending
        self._whole = whole

    @lazy
    def _layout(self) -> Layout:
        whole = self._whole.layout
        actuals = whole.columns[self.roles.actual].chunks
        columns = {}
        for name, column in whole.columns.items():
            stem = digest([column.chunks, actuals])
            columns[name] = StoredColumn(column.kind, [f"{stem}.{part}" for part in self.parts()])
        return Layout(self.n, columns, whole.float32)

    @property
    def layout(self) -> Layout:
        """No such chunks are stored. Their names are equal only if their values are, as hashes would be."""
        return self._layout

    @lazy
    def _rows(self) -> Subset:
        return Subset(per_row.mapped(lambda own: ~np.isnan(own), self._whole.numbers(self.roles.actual)))

    def stored(self, name: str) -> Field:
        return picked(self._whole.stored(name), self._rows)

    def series(self, name: str, part: int | None = None) -> pl.Series:
        rows = slice(None) if part is None else slice(part * CHUNK_ROWS, (part + 1) * CHUNK_ROWS)
        return self.stored(name)[rows]


class RevisedColumns(Columns):
    """A run's columns with other actuals, which `layout` already lists."""

    def __init__(self, before: Columns, actual: pl.Series, layout: Layout) -> None:
        super().__init__(before.title, before.roles, before.names, before.n)
        self._before, self._actual, self._layout = before, actual, layout

    @property
    def layout(self) -> Layout:
        return self._layout

    def series(self, name: str, part: int | None = None) -> pl.Series:
        return part_of(self._actual, part) if name == self.roles.actual else self._before.series(name, part)
