"""Reads the remaining rows of many runs as the columns of one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from evalbook.domain.digests import digest
from evalbook.domain.layout import Layout, StoredColumn
from evalbook.domain.run import Run
from evalbook.formats import kinds
from evalbook.lazy import lazy
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import FEW_ROWS, Array, Field, Subset, Values, narrowed, picked
from evalbook.pair_queries import row_times, stacking
from evalbook.pair_queries.columns import Columns
from evalbook.pair_queries.row_keys import DAY
from evalbook.pair_queries.stacking import OF_ROW, TIME
from evalbook.protocol.values import CHUNK_ROWS
from evalbook.services import recent
from evalbook.services.models.replacement import CurrentRows
from evalbook.services.stored_columns import StoredColumns
from evalbook.store import chunks
from evalbook.store.database import Database

_ROW = "row"
_CUTOFF = "cutoff"


@dataclass(frozen=True)
class Extent:
    """The microseconds between which a run's rows lie. One without a time has the day of `evaluated_at`."""

    column: str | None
    kind: str
    first: int
    last: int
    has_gaps: bool
    has_clock: bool


@dataclass(eq=False)
class Part:
    """The rows that one run gives to a table: those that `remaining` marks and that lie `between` two times.

    `n` and `pending` count them, and `digest` is equal for two parts of a run only if they are the same.
    """

    database: Database
    run: Run
    layout: Layout
    extent: Extent
    n: int
    pending: int
    remaining: CurrentRows | None = None
    between: tuple[int, int] | None = None
    digest: str | None = None  # None if it is the whole run.

    @lazy
    def whole(self) -> StoredColumns:
        return StoredColumns(self.database, self.run, replace(self.layout, pending=0))

    @lazy
    def rows(self) -> Subset | None:
        mask = self.remaining.mask if self.remaining else None
        rows = None if mask is None else Subset(mask)
        if self.between:
            low, high = self.between
            inside = chunked.mapped(
                lambda own: own.dt.epoch("us").is_between(low, high).to_numpy(), self.times()
            )
            rows = narrowed(rows, inside)
        return rows

    @lazy
    def scored(self) -> Subset | None:
        """Its rows that have actuals."""
        if not self.run.pending:
            return self.rows
        actual = self.whole.numbers(self.run.roles.actual)
        return narrowed(self.rows, chunked.mapped(lambda own: ~np.isnan(own), actual))

    def decoded(self, name: str) -> Field:
        """A table's chunks straddle those of its runs, so each pass would decode the latter twice."""
        whole, column = self.whole, self.layout.columns[name]
        if whole.n <= FEW_ROWS or column.kind in kinds.NUMBERS:
            return whole.stored(name)

        def read(at: int, rows: slice) -> pl.Series:
            key = f"{column.chunks[at]} decoded"
            return recent.remembered(self.database, key, lambda: whole.series(name, at), _size)[rows]

        return chunked.in_pieces(whole.part_lengths, read)

    def times(self) -> Field:
        """Of all the run's rows."""
        day = pl.Series([self.run.labels.evaluated_at // DAY]).cast(pl.Date)
        found = row_times.find(self.whole) if self.extent.column else None
        if found is None:
            return _repeated(day, self.whole.n)
        return chunked.mapped(lambda own: own.fill_null(day.cast(own.dtype)), found[1])

    @property
    def is_ahead(self) -> bool:
        """Whether some rows are for a later day than that of `evaluated_at`, which is then their cutoff."""
        return self.extent.last // DAY > self.run.labels.evaluated_at // DAY

    def cutoffs(self) -> Field:
        day = pl.lit(self.run.labels.evaluated_at // DAY).cast(pl.Date)
        return chunked.mapped(
            lambda own: pl.select(pl.when(own.cast(pl.Date) > day).then(day)).to_series(), self.times()
        )


class TableColumns(Columns):
    """The rows of some parts, one after another, with their times and their runs' labels as columns."""

    is_table = True

    def __init__(
        self, title: str, parts: Sequence[Part], absent: Mapping[str, str], *, with_pending: bool = False
    ) -> None:
        self._parts, self._absent, self._with_pending = parts, absent, with_pending
        self._stack = stack = stacking.stack([part.run for part in parts], [part.layout for part in parts])
        self._sizes = [part.n + part.pending * with_pending for part in parts]
        self._kinds = dict(stack.kinds)
        self._added: dict[str, Callable[[int], Field]] = {}  # Each gives a part's column, for all its run.
        self._joined_columns: dict[tuple[str, str], chunked.PerRow[Any]] = {}
        self.time = self._add_time()
        roles = stack.roles
        if not roles.time and any(part.run.roles.time and part.extent.column for part in parts):
            roles = replace(roles, time=self.time)
        super().__init__(title, roles, [], sum(self._sizes))
        self.roles = replace(roles, group=roles.group or self._recurring())
        self._kinds |= {name: kinds.kind_of(values) for name, values in stack.labels.items()}
        self._offered = {name: kind for name, kind in absent.items() if name not in self._kinds}
        for name in self._offered:
            self._added[name] = lambda index: _repeated(pl.Series([None]), parts[index].whole.n)
        if _implies_cutoffs(parts):
            self._offered[_CUTOFF] = "date"
            self._added[_CUTOFF] = lambda index: parts[index].cutoffs()
        self._kinds |= self._offered
        self.names = list(self._kinds)
        self.pending = 0 if with_pending else sum(part.pending for part in parts)

    @property
    def whole(self) -> Columns:
        return TableColumns(self.title, self._parts, self._absent, with_pending=True)

    def _add_time(self) -> str:
        """The name of the column that has each row's time, which is added unless the runs share one."""
        parts = self._parts
        name, is_stored = time_column(parts)
        if not is_stored:
            self._kinds[name] = kinds.widest(part.extent.kind for part in parts)
            self._added[name] = lambda index: parts[index].times()
        return name

    def _recurring(self) -> str | None:
        """The column that tells which rows several runs have predicted, since these share their noise."""
        parts, ids = self._parts, self.roles.id
        if len({part.run.fingerprint for part in parts}) == len(parts):
            if len(ids) != 1 or len(parts) == 1:
                return None
            heads = [part.whole.keys(part.run.roles.id)[:FEW_ROWS] for part in parts[-2:]]
            return ids[0] if np.isin(heads[0], heads[1]).any() else None
        if ids:
            return ids[0]
        name = _ROW if _ROW not in self._kinds else OF_ROW + _ROW
        self._kinds[name] = "int"
        self._added[name] = lambda index: chunked.mapped(pl.Series, chunked.numbered(parts[index].whole.n, 1))
        return name

    @lazy
    def _layout(self) -> Layout:
        rows = [
            [part.digest, part.layout.columns[part.run.roles.actual] if part.run.pending else None]
            for part in self._parts
        ]
        which = digest([rows, self._sizes])
        columns = {}
        for name, kind in self._kinds.items():
            values: object
            if name in self._stack.labels:
                values = self._stack.labels[name].to_list()
            elif name in self._added:
                values = [name, *((part.run.content, part.run.labels.evaluated_at) for part in self._parts)]
            else:
                sources = zip(self._parts, self._stack.sources[name], strict=True)
                values = [own and part.layout.columns[own].chunks for part, own in sources]
            stem = digest([which, kind, values])
            columns[name] = StoredColumn(kind, [f"{stem}.{part}" for part in self.parts()])
        return Layout(self.n, columns, [name for name in self._stack.float32 if name not in self._added])

    @property
    def layout(self) -> Layout:
        """No such chunks are stored. Their names are equal only if their values are, as hashes would be."""
        return self._layout

    @lazy
    def kinds(self) -> dict[str, str]:
        """Without labels and offered columns, which would pass for units or periods with like errors."""
        quantiles = (name for part in self._parts for name in part.run.roles.quantiles.values())
        left_out = {self.roles.predicted, *quantiles, *self._stack.labels, *self._offered}
        return {
            field: self._kinds[name] for field, name in self.stored_fields.items() if name not in left_out
        }

    def _is_label(self, name: str) -> bool:
        return name in self._kinds and stacking.is_label(name)

    def find(self, field: str) -> str:
        if field.startswith(OF_ROW) and self._is_label(field.removeprefix(OF_ROW)):
            return field.removeprefix(OF_ROW)
        return super().find(self.time if field == TIME and TIME not in self._kinds else field)

    def field(self, field: str) -> Field:
        field = self.find(field)
        if not self._is_label(field):
            return super().field(field)
        # A slice's `where` is written with this name, so that it tests rows and does not choose runs.
        return chunked.mapped(lambda own: own.alias(OF_ROW + field), self.stored(field))

    def series(self, name: str, part: int | None = None) -> pl.Series:
        rows = slice(None) if part is None else slice(part * CHUNK_ROWS, (part + 1) * CHUNK_ROWS)
        return self.stored(name)[rows]

    @lazy
    def _ends(self) -> Array:
        return np.cumsum(self._sizes)

    def stored(self, name: str) -> Field:
        if name in self._stack.labels:
            ends, values = self._ends[:], self._stack.labels[name]
            return chunked.Computed(
                self.n,
                lambda rows: values.gather(ends.searchsorted(np.arange(rows.start, rows.stop), "right")),
            )
        return self._joined(name, "values", lambda index: self._of_run(name, index))

    def numbers(self, name: str) -> Array:
        sources = self._stack.sources.get(name, [None])
        if name not in self.roles.scored or not all(sources):
            return super().numbers(name)
        return self._joined(name, "numbers", lambda at: self._parts[at].whole.numbers(sources[at] or name))

    def _of_run(self, name: str, index: int) -> Field:
        """One run's values of a column, in all its rows."""
        part, kind = self._parts[index], self._kinds[name]
        if name in self._added:
            column = self._added[name](index)
        elif (own := self._stack.sources[name][index]) is None:
            return _repeated(pl.Series(name, [None], kinds.DTYPES[kind]), part.whole.n)
        elif own in part.layout.float32 and name not in (*self._stack.float32, *self.roles.scored):
            narrow = part.whole.stored(own)
            column = chunked.mapped(lambda each: kinds.as_typed(each.cast(pl.Float32)), narrow)
        else:
            column = part.decoded(own)
        return chunked.mapped(lambda each: each.cast(kinds.DTYPES[kind]).alias(name), column)

    @lazy
    def _blocks(self) -> list[range]:
        """Small runs are read together, about a chunk's worth at a time, and a large one by itself."""
        starts, rows = [], CHUNK_ROWS
        for index, part in enumerate(self._parts):
            size = part.layout.rows if part.layout.rows <= FEW_ROWS else CHUNK_ROWS
            if rows + size > CHUNK_ROWS:
                starts.append(index)
                rows = 0
            rows += size
        return [range(*ends) for ends in pairwise([*starts, len(self._parts)])]

    def _joined(
        self, name: str, form: str, of_run: Callable[[int], chunked.PerRow[Values]]
    ) -> chunked.PerRow[Values]:
        """The table's rows of what `of_run` gives for each run. It reads the column `name`."""
        if (name, form) in self._joined_columns:
            return self._joined_columns[name, form]
        large: dict[int, chunked.PerRow[Values]] = {}

        def of_part(index: int) -> chunked.PerRow[Values]:
            part = self._parts[index]
            return picked(of_run(index), part.rows if self._with_pending else part.scored)

        def together(block: range) -> Values:
            self._fetch(name, block)
            values: Values = chunked.concatenated([of_part(index)[:] for index in block])
            return values.rechunk() if isinstance(values, pl.Series) else values

        def read(at: int, rows: slice) -> Values:
            block = self._blocks[at]
            if self._parts[block.start].layout.rows > FEW_ROWS:
                if at not in large:
                    large[at] = of_part(block.start)
                return large[at][rows]
            key = f"{self._name} {name} {form} {at}"
            return recent.remembered(self._parts[0].database, key, lambda: together(block), _size)[rows]

        sizes = [sum(self._sizes[each.start : each.stop]) for each in self._blocks]
        self._joined_columns[name, form] = column = chunked.in_pieces(sizes, read)
        return column

    @lazy
    def _name(self) -> str:
        return digest([self._with_pending, self._offered, [identity(part) for part in self._parts]])

    def _fetch(self, name: str, block: range) -> None:
        """Reads a column's chunks for some small runs at once, which then find them among the recent."""
        database, hashes = self._parts[0].database, set()
        for index in block:
            part = self._parts[index]
            own = part.extent.column if name in self._added else self._stack.sources[name][index]
            for each in (own, part.run.roles.actual if part.run.pending else None):
                if each and each in part.layout.columns:
                    hashes.update(part.layout.columns[each].chunks)
        missing = [hash for hash in hashes if recent.recall(database, hash) is None]
        for hash, chunk in chunks.fetch_each(database, missing):
            recent.keep(database, hash, chunk, len(chunk[1]))


def identity(part: Part) -> list[object]:
    """All that a table's columns take from a part."""
    run, labels = part.run, part.run.labels
    return [
        run.content,
        part.digest,
        run.version,
        labels.evaluated_at,
        labels.dataset,
        labels.params,
        labels.tags,
    ]


def optional_columns(parts: Sequence[Part]) -> dict[str, str]:
    """The kinds of the columns that some parts may lack: features, labels and the implied cutoff."""
    labels = stacking.labels([part.run for part in parts])
    found = {name: kinds.kind_of(values) for name, values in labels.items()}
    for part in parts:
        taken = {*part.run.roles.scored, *part.run.roles.key, TIME}
        for name, column in part.layout.columns.items():
            if name not in taken and not stacking.is_label(name):
                found[name] = kinds.widest([found.get(name, column.kind), column.kind])
    return found | ({_CUTOFF: "date"} if _implies_cutoffs(parts) else {})


def _implies_cutoffs(parts: Sequence[Part]) -> bool:
    names = (name.lower() for part in parts for name in part.layout.columns)
    return any(part.is_ahead for part in parts) and _CUTOFF not in names


def time_column(parts: Sequence[Part]) -> tuple[str, bool]:
    """What a table calls its rows' time, and whether every run has that column as it stands."""
    name = parts[-1].extent.column or ""
    if all(
        part.extent.column == name and not part.extent.has_gaps and _holds_moments(part.layout, name)
        for part in parts
    ):
        return name, True
    is_taken = any(TIME in part.layout.columns and part.extent.column != TIME for part in parts)
    return (OF_ROW + TIME if is_taken else TIME), False


def _holds_moments(layout: Layout, name: str) -> bool:
    return name in layout.columns and layout.columns[name].kind in kinds.MOMENTS


def _repeated(value: pl.Series, length: int) -> Field:
    return chunked.computed(length, lambda rows: value.new_from_index(0, rows.stop - rows.start))


def _size(values: Values) -> int:
    return int(values.estimated_size()) if isinstance(values, pl.Series) else values.nbytes
