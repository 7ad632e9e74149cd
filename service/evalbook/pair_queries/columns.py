"""A run's pairs as columns that a query can read, wherever they are kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
import polars as pl

from evalbook.domain.digests import digest
from evalbook.domain.layout import Chunk, Layout, StoredColumn
from evalbook.errors import Invalid, nearest, quoted
from evalbook.expressions.tree import Column
from evalbook.formats.column_names import find_column
from evalbook.formats.kinds import MOMENTS, kind_of
from evalbook.ingest import keys
from evalbook.ingest.chunking import count_parts, cut, part_of
from evalbook.lazy import lazy
from evalbook.metrics.pairs import Feature, MissingFeature, Pairs
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Array, Field, Floats, Subset, materialised, picked
from evalbook.out_of_core.groupings import Codes, Grouping
from evalbook.pair_queries import filters
from evalbook.protocol.roles import Roles
from evalbook.protocol.values import CHUNK_ROWS

DERIVED: dict[str, Callable[[Floats, Floats], Floats]] = {
    "error": lambda actual, predicted: predicted - actual,
    "residual": lambda actual, predicted: actual - predicted,
    "abs_error": lambda actual, predicted: np.abs(error := predicted - actual, out=error),
}
# The parts of a column of dates, which go by names such as `at.hour`. They are in UTC, and Monday is 1.
CLOCK: dict[str, Callable[[pl.Series], pl.Series]] = {
    "hour": lambda times: times.cast(pl.Datetime("us")).dt.hour(),
    "weekday": lambda times: times.dt.weekday(),
}


class ColumnSource(Protocol):
    """Rows that can be filtered, sliced and grouped: of one run, two side by side, or pooled ones."""

    @property
    def n(self) -> int: ...

    @property
    def roles(self) -> Roles: ...

    @property
    def rows(self) -> Subset | None:
        """The rows that may be scored. None means all."""

    @property
    def kinds(self) -> Mapping[str, str]:
        """Each stored field that is no prediction, and the kind of its values."""

    @property
    def order(self) -> Array | None:
        """Each row's place as it was logged, if that is not its place here."""

    @property
    def test_sets(self) -> Grouping | None:
        """Which one each row is from, if several are pooled."""

    @property
    def views(self) -> Sequence["ColumnSource"]:
        """Itself, and then the same rows as b describes them, if that may differ."""

    def find(self, field: str) -> str:
        """The field that a user means by this name."""

    def field(self, field: str) -> Field: ...

    def keys(self, names: Sequence[str]) -> Array:
        """A number for each row that stands for its values in these columns."""


def clock_column(source: ColumnSource, field: str) -> str | None:
    """The column of dates whose hour or weekday a field names."""
    stem, _, part = field.rpartition(".")
    return stem if part in CLOCK and source.kinds.get(stem) in MOMENTS else None


def clock_part(source: ColumnSource, field: str) -> Field:
    stem, _, part = field.rpartition(".")
    return chunked.mapped(lambda own: CLOCK[part](own).cast(pl.Int64).alias(field), source.field(stem))


class Columns(ABC):
    """A ColumnSource for one run. A subclass says where its values are."""

    rows: Subset | None = None
    order = test_sets = None
    is_table = False  # Whether the rows are those of several runs, which `version` tells apart.
    pending = 0  # How many of the run's rows are left out, because they have no actual yet.

    def __init__(self, title: str, roles: Roles, names: list[str], n: int) -> None:
        self.title = title  # What messages call the run.
        self.roles = roles
        self.names = names
        self.n = n

    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    @abstractmethod
    def series(self, name: str, part: int | None = None) -> pl.Series:
        """A stored column, by its own name."""

    def stored(self, name: str) -> Field:
        """The same, to be read a chunk at a time."""
        return chunked.in_pieces(self.part_lengths, lambda part, rows: self.series(name, part)[rows])

    def numbers(self, name: str) -> Array:
        """A stored column as floats, with NaN where a value is missing."""
        return materialised(chunked.mapped(lambda own: own.cast(pl.Float64).to_numpy(), self.stored(name)))

    def floats(self, name: str) -> Floats:
        return self.numbers(name)[:]

    @property
    def whole(self) -> "Columns":
        """With the pending rows too."""
        return self

    def count_pending(self) -> int:
        return sum(chunked.each(lambda own: int(np.isnan(own).sum()), self.numbers(self.roles.actual)))

    @lazy
    def part_lengths(self) -> list[int]:
        return [min(CHUNK_ROWS, self.n - part * CHUNK_ROWS) for part in self.parts()]

    @lazy
    def stored_fields(self) -> dict[str, str]:
        """Each name that a query can use for a stored column, and that column.

        The usual names always have their usual meaning. A stored column that has taken one of them
        for something else goes by columns.NAME.
        """
        pair = {"actual": self.roles.actual, "predicted": self.roles.predicted}
        fields = {}
        for name in self.names:
            is_taken = name in DERIVED or pair.get(name, name) != name
            fields[f"columns.{name}" if is_taken else name] = name
        return fields | pair

    @lazy
    def kinds(self) -> dict[str, str]:
        predictions = {self.roles.predicted, *self.roles.quantiles.values()}
        return {
            field: self.kind(name) for field, name in self.stored_fields.items() if name not in predictions
        }

    @property
    def views(self) -> Sequence["Columns"]:
        return [self]

    def find(self, field: str) -> str:
        if clock_column(self, field):
            return field
        return find_column(field, [*self.stored_fields, *DERIVED])

    def field(self, field: str) -> Field:
        field = self.find(field)
        if field in DERIVED:
            derive = np.errstate(over="ignore")(DERIVED[field])
            pair = (self.numbers(name) for name in (self.roles.actual, self.roles.predicted))
            return chunked.mapped(lambda *own: pl.Series(field, derive(*own), nan_to_null=True), *pair)
        if field not in self.stored_fields:
            return clock_part(self, field)
        name = self.stored_fields[field]
        # So that a float32 0.1 equals the 0.1 of a filter, and is a slice called 0.1.
        if name in self.float32:
            return chunked.mapped(lambda own: own.alias(field).cast(pl.Float32), self.stored(name))
        return chunked.mapped(lambda own: own.alias(field), self.stored(name))

    @property
    def float32(self) -> Sequence[str]:
        return self.layout.float32

    def kind(self, name: str) -> str:
        return self.layout.columns[name].kind

    def content(self, names: Sequence[str | None]) -> list[StoredColumn | None]:
        """Equal for two runs only if these columns are equal."""
        return [self.layout.columns[name] if name else None for name in names]

    def parts(self) -> range:
        """With no rows there is one empty part, which still has the columns' types."""
        return range(count_parts(self.n) or 1)

    def as_sent(self, column: pl.Series) -> pl.Series:
        """A feature in the precision that it came in. Scored columns stay in that of the metrics."""
        is_narrow = column.name in self.layout.float32 and column.name not in self.roles.scored
        return column.cast(pl.Float32) if is_narrow else column

    def frames(self) -> Iterator[pl.DataFrame]:
        """Every stored column, a part at a time."""
        for part in self.parts():
            yield pl.DataFrame([self.as_sent(self.series(name, part)) for name in self.names])

    def take(self, name: str, rows: Codes) -> pl.Series:
        return chunked.take(self.stored(name), rows)

    def keys(self, names: Sequence[str]) -> Array:
        return chunked.mapped(lambda *ids: keys.row_keys(ids), *map(self.stored, names))

    def pairs(self, shared: Pairs | None = None, in_order: Callable[[Array], Array] | None = None) -> Pairs:
        """`shared` lends its actuals and weights, and `in_order` puts the rest in its order."""
        roles = self.roles

        def read(name: str) -> Array:
            return in_order(self.numbers(name)) if in_order else self.numbers(name)

        if shared:
            actual, weight = shared.actual, shared.weight
        else:
            actual, weight = read(roles.actual), read(roles.weight) if roles.weight else None
        quantiles = {float(level): read(name) for level, name in roles.quantiles.items()}
        median_stands_in = roles.quantiles.get("0.5") == roles.predicted
        predicted = quantiles[0.5] if median_stands_in else read(roles.predicted)
        scale, squared_scale = (read(name) if name else None for name in (roles.scale, roles.squared_scale))

        def read_feature(feature: Feature) -> Array:
            if feature.field == "residual" and isinstance(feature, Column):
                return chunked.mapped(np.subtract, actual, predicted)
            values = self._feature(feature)
            return in_order(values) if in_order else values

        return Pairs(actual, predicted, weight, scale, quantiles, squared_scale, read_feature)

    def _feature(self, feature: Feature) -> Array:
        try:
            name = self.find(feature.field)
        except Invalid:
            close = nearest(feature.field, [*self.stored_fields, *DERIVED])
            hint = f", though it has {quoted(close)}" if close else ""
            raise MissingFeature(f"the run has no column {quoted(feature.field)}{hint}") from None
        try:
            return materialised(chunked.mapped(lambda own: filters.numbers(feature, own), self.field(name)))
        except Invalid:
            raise MissingFeature(
                f"{quoted(feature.field)} holds another kind of value than the formula needs"
            ) from None

    def describe_row(self, row: int) -> str:
        if not self.roles.id:
            return f"row {row + 1:,}"
        values = [quoted(self.take(name, np.array([row]))[0]) for name in self.roles.key]
        return f"id {', '.join(values)}"


class FrameColumns(Columns):
    """Pairs that are in memory. They are cut and hashed on first need."""

    def __init__(self, title: str, roles: Roles, frame: pl.DataFrame, float32: Sequence[str] = ()) -> None:
        super().__init__(title, roles, frame.columns, len(frame))
        self._frame, self._float32 = frame, float32
        self._columns = frame.to_dict()

    @lazy
    def _cut(self) -> tuple[Layout, dict[str, Chunk]]:
        return cut(self._frame, self._float32)

    @property
    def layout(self) -> Layout:
        return self._cut[0]

    @property
    def chunks(self) -> dict[str, Chunk]:
        return self._cut[1]

    @property
    def float32(self) -> Sequence[str]:
        return self._float32

    def kind(self, name: str) -> str:
        return kind_of(self._columns[name])

    def series(self, name: str, part: int | None = None) -> pl.Series:
        return part_of(self._columns[name], part)

    def stored(self, name: str) -> Field:
        return self._columns[name]

    def numbers(self, name: str) -> Array:
        return self._columns[name].cast(pl.Float64).to_numpy()


def resolved(whole: Columns, pending: int) -> Columns:
    return ResolvedColumns(whole, pending) if pending else whole


class ResolvedColumns(Columns):
    """All of `whole` but its pending rows."""

    def __init__(self, whole: Columns, pending: int) -> None:
        super().__init__(whole.title, whole.roles, whole.names, whole.n - pending)
        self.pending = pending
        self._whole = whole

    @property
    def whole(self) -> Columns:
        return self._whole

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
        return Subset(chunked.mapped(lambda own: ~np.isnan(own), self._whole.numbers(self.roles.actual)))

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
