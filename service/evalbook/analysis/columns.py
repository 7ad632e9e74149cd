"""One run's pairs, read a column or a part of one at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from evalbook.analysis import filters
from evalbook.domain.layout import Chunk, Layout, StoredColumn
from evalbook.errors import Invalid, nearest, quoted
from evalbook.expressions.tree import Column
from evalbook.formats import kinds
from evalbook.formats.column_names import find_column
from evalbook.lazy import lazy
from evalbook.protocol.roles import Roles
from evalbook.protocol.values import CHUNK_ROWS
from evalbook.scoring.pairs import Codes, Feature, Floats, Keys, Lacking, Pairs
from evalbook.tables import keys
from evalbook.tables.chunking import count_parts, cut, part_of

DERIVED = ("error", "residual", "abs_error")


class Columns(ABC):
    """A ColumnSource for one run. A subclass says where its values are."""

    rows = order = test_sets = None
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

    def floats(self, name: str) -> Floats:
        """NaN where a value is missing."""
        return self.series(name).cast(pl.Float64).to_numpy()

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
        return find_column(field, [*self.stored_fields, *DERIVED])

    def field(self, field: str, part: int | None = None) -> pl.Series:
        field = self.find(field)
        if field not in DERIVED:
            name = self.stored_fields[field]
            column = self.series(name, part).alias(field)
            # So that a float32 0.1 equals the 0.1 of a filter, and is a slice called 0.1.
            return column.cast(pl.Float32) if name in self.layout.float32 else column
        error = self.series(self.roles.predicted, part) - self.series(self.roles.actual, part)
        if field == "residual":
            return (0 - error).alias(field)  # Negating would turn 0 into -0.
        return (error.abs() if field == "abs_error" else error).alias(field)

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
        """Reads only the chunks that hold these rows."""
        if not len(rows):
            return pl.Series(name, dtype=kinds.DTYPES[self.kind(name)])
        parts = rows // CHUNK_ROWS
        pieces = [
            self.series(name, part).gather(rows[parts == part] % CHUNK_ROWS)
            for part in np.unique(parts).tolist()
        ]
        by_part = np.argsort(parts, kind="stable")
        return pl.concat(pieces).gather(np.argsort(by_part))

    def keys(self, names: Sequence[str]) -> Keys:
        found = np.empty(self.n, dtype=np.uint64)
        for part in self.parts():
            ids = [self.series(name, part) for name in names]
            found[part * CHUNK_ROWS : (part + 1) * CHUNK_ROWS] = keys.row_keys(ids)
        return found

    def pairs(self, shared: Pairs | None = None, rows: Codes | None = None) -> Pairs:
        """`shared` lends its actuals and weights, and `rows` puts the rest in its order."""
        roles = self.roles

        def read(name: str) -> Floats:
            return self.floats(name) if rows is None else self.floats(name)[rows]

        if shared:
            actual, weight = shared.actual, shared.weight
        else:
            actual, weight = read(roles.actual), read(roles.weight) if roles.weight else None
        quantiles = {float(level): read(name) for level, name in roles.quantiles.items()}
        median_stands_in = roles.quantiles.get("0.5") == roles.predicted
        predicted = quantiles[0.5] if median_stands_in else read(roles.predicted)
        scale, squared_scale = (read(name) if name else None for name in (roles.scale, roles.squared_scale))

        def read_feature(feature: Feature) -> Floats:
            if feature.field == "residual" and isinstance(feature, Column):
                return actual - predicted
            values = self._numbers(feature)
            return values if rows is None else values[rows]

        return Pairs(actual, predicted, weight, scale, quantiles, squared_scale, read_feature)

    def _numbers(self, feature: Feature) -> Floats:
        try:
            name = self.find(feature.field)
        except Invalid:
            close = nearest(feature.field, [*self.stored_fields, *DERIVED])
            hint = f", though it has {quoted(close)}" if close else ""
            raise Lacking(f"the run has no column {quoted(feature.field)}{hint}") from None
        try:
            return filters.numbers(feature, self.field(name))
        except Invalid:
            raise Lacking(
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

    def series(self, name: str, part: int | None = None) -> pl.Series:
        return part_of(self._columns[name], part)
