"""A run's pairs as columns: cut into chunks for storage, and read back a column or a part at a time."""

from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

import numpy as np
import polars as pl

from evalbook.errors import Damaged, quoted
from evalbook.formats import kinds, packing
from evalbook.formats.column_names import find_column
from evalbook.lazy import lazy
from evalbook.protocol.roles import Roles
from evalbook.scoring.pairs import Codes, Floats, Keys, Pairs
from evalbook.services import references
from evalbook.services.threads import alongside
from evalbook.store import chunks, runs
from evalbook.store.chunks import Blob
from evalbook.store.database import Database
from evalbook.store.runs import RunRecord
from evalbook.tables import keys

CHUNK_ROWS = 1 << 17  # Part of the storage format.

DERIVED = ("error", "residual", "abs_error")


class StoredColumn(TypedDict):
    kind: str
    chunks: list[str]


class Layout(TypedDict):
    rows: int
    columns: dict[str, StoredColumn]


def cut(frame: pl.DataFrame) -> tuple[Layout, dict[str, Blob]]:
    columns: dict[str, StoredColumn] = {}
    blobs: dict[str, Blob] = {}
    for column in frame.get_columns():
        pieces = [
            Blob(*packing.encode(part_of(column, part))) for part in range(-(-len(frame) // CHUNK_ROWS))
        ]
        hashes = [piece.hash() for piece in pieces]
        blobs.update(zip(hashes, pieces, strict=True))
        columns[column.name] = {"kind": kinds.kind_of(column), "chunks": hashes}
    return {"rows": len(frame), "columns": columns}, blobs


def part_of(column: pl.Series, part: int | None) -> pl.Series:
    return (
        column if part is None or len(column) <= CHUNK_ROWS else column.slice(part * CHUNK_ROWS, CHUNK_ROWS)
    )


class Columns:
    def __init__(self, database: Database, run: RunRecord, layout: Layout | None = None) -> None:
        self._database = database
        self.run = run
        if layout is None:
            with database.read() as link:
                layout = runs.layout(link, run.seq)
        if layout is None:
            raise references.gone()
        self._layout = layout
        self.n = layout["rows"]
        self.names = list(layout["columns"])

    @property
    def layout(self) -> Layout:
        return self._layout

    @property
    def part_count(self) -> int:
        return -(-self.n // CHUNK_ROWS)

    @lazy
    def roles(self) -> Roles:
        return Roles(**self.run.labels["columns"])

    @lazy
    def fields(self) -> dict[str, str]:
        """Each name that a query can use, and the stored column or derived value that it means.

        The usual names always have their usual meaning. A stored column that has taken one of them
        for something else goes by columns.NAME.
        """
        usual = {"actual": self.roles.actual, "predicted": self.roles.predicted}
        usual |= {name: f"\0{name}" for name in DERIVED}
        return {n if usual.get(n, n) == n else f"columns.{n}": n for n in self.names} | usual

    def find(self, field: str) -> str:
        return find_column(field, list(self.fields))

    def field(self, field: str, part: int | None = None) -> pl.Series:
        field = self.find(field)
        if field not in DERIVED:
            return self.series(self.fields[field], part).alias(field)
        error = self.series(self.roles.predicted, part) - self.series(self.roles.actual, part)
        return (error if field == "error" else error.abs() if field == "abs_error" else 0 - error).alias(
            field
        )

    def kind(self, name: str) -> str:
        return self.layout["columns"][name]["kind"]

    def content(self, names: Sequence[str | None]) -> list[Any]:
        """Equal for two runs only if these columns are equal."""
        return [name and self.layout["columns"][name] for name in names]

    def series(self, name: str, part: int | None = None) -> pl.Series:
        if part is not None:
            return packing.decode(name, *self._chunk(name, part))
        if self.kind(name) == "float":
            return pl.Series(name, self.floats(name), nan_to_null=True)
        return pl.concat([self.series(name, each) for each in range(self.part_count)])

    def floats(self, name: str) -> Floats:
        """NaN where a value is missing."""
        if self.kind(name) != "float":
            return self.series(name).cast(pl.Float64).to_numpy()
        if self.part_count == 1:
            return packing.floats(*self._chunk(name, 0))
        values = np.empty(self.n)

        def fill(first: int) -> None:
            for part in range(first, self.part_count, 2):
                values[part * CHUNK_ROWS : (part + 1) * CHUNK_ROWS] = packing.floats(*self._chunk(name, part))

        odd_parts = alongside(self.n, lambda: fill(1), takes_memory=False)
        fill(0)
        odd_parts()
        return values

    def parts(self) -> Iterator[pl.DataFrame]:
        for part in range(self.part_count):
            yield pl.DataFrame([self.series(name, part) for name in self.names])

    def take(self, name: str, rows: Codes) -> pl.Series:
        """Reads only the chunks that hold these rows."""
        parts = rows // CHUNK_ROWS
        pieces = [
            self.series(name, p).gather(rows[parts == p] % CHUNK_ROWS) for p in np.unique(parts).tolist()
        ]
        if not pieces:
            return pl.Series(name, dtype=kinds.DTYPES[self.kind(name)])
        return pl.concat(pieces).gather(np.argsort(np.argsort(parts, kind="stable")))

    def keys(self, names: Sequence[str]) -> Keys:
        found = np.empty(self.n, dtype=np.uint64)
        for part in range(self.part_count):
            ids = [self.series(name, part) for name in names]
            found[part * CHUNK_ROWS : (part + 1) * CHUNK_ROWS] = keys.row_keys(ids)
        return found

    def pairs(self, shared: Pairs | None = None, rows: Codes | None = None) -> Pairs:
        """`shared` lends its actuals and weights, and `rows` puts the rest in its order."""
        roles = self.roles

        def read(name: str) -> Floats:
            return self.floats(name) if rows is None else self.floats(name)[rows]

        quantiles = {float(level): read(name) for level, name in roles.quantiles.items()}
        median_stands_in = roles.quantiles.get("0.5") == roles.predicted
        return Pairs(
            shared.actual if shared else read(roles.actual),
            quantiles[0.5] if median_stands_in else read(roles.predicted),
            shared.weight if shared else read(roles.weight) if roles.weight else None,
            read(roles.scale) if roles.scale else None,
            quantiles,
        )

    def describe_row(self, row: int) -> str:
        if not self.roles.id:
            return f"row {row + 1:,}"
        values = [quoted(self.take(name, np.array([row]))[0]) for name in self.roles.key]
        return f"id {', '.join(values)}"

    def _chunk(self, name: str, part: int) -> tuple[str, bytes]:
        with self._database.read() as link:
            chunk = chunks.read(link, self.layout["columns"][name]["chunks"][part])
            if chunk is None and runs.by_seq(link, self.run.seq) is None:
                raise references.gone()
        if chunk is None:
            raise Damaged(
                "damaged_chunk",
                f"Stored data of {quoted(self.run.reference)} is damaged in column {quoted(name)}. Run"
                " `evalbook check`; restore a backup, or log the same pairs again, which mends it.",
            )
        return chunk


class Uploaded(Columns):
    """The same view of pairs that are not stored yet. They are cut and hashed on first need."""

    def __init__(self, run: RunRecord, frame: pl.DataFrame) -> None:
        self.run, self.n, self.names = run, len(frame), frame.columns
        self._columns = {column.name: column for column in frame.get_columns()}
        self._frame = frame

    @lazy
    def chunks(self) -> tuple[Layout, dict[str, Blob]]:
        return cut(self._frame)

    @property
    def layout(self) -> Layout:
        return self.chunks[0]

    def series(self, name: str, part: int | None = None) -> pl.Series:
        return part_of(self._columns[name], part)

    def floats(self, name: str) -> Floats:
        return self._columns[name].cast(pl.Float64).to_numpy()
