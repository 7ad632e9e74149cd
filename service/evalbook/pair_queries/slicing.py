"""Groups rows by the values of columns, with numbers and dates in bins."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, TypeVar

import numpy as np
import polars as pl

from evalbook.expressions.literals import write_field, write_value
from evalbook.formats import kinds
from evalbook.out_of_core import chunked, groupings
from evalbook.out_of_core.chunked import Field, materialised
from evalbook.out_of_core.groupings import Codes, Grouping, code_type
from evalbook.pair_queries import binning, clocks
from evalbook.protocol import limits

_DEFAULT_BINS = 10
_MOST_UNBINNED: dict[Any, int] = {pl.Int64: 100, pl.Float64: 20, pl.Float32: 20}
_MOST_COMPARED_EDGES = 24  # Up to here, a comparison with each edge beats a binary search.
_MOST_LOOKUP_ENTRIES = 1 << 22
_NARROW_RANGE = 1 << 15


@dataclass(frozen=True)
class Levels:
    """One column's rows, grouped by value or by bin. Each such group is a level.

    Levels are numbered in order. Missing values take the code after the last.
    """

    field: str
    grouping: Grouping
    values: pl.Series  # Each level's value, or each bin's lowest.
    top: Any = None  # If binned, the highest value of the last bin.
    zone: str = "UTC"  # In which times are written.

    @property
    def size(self) -> int:
        """In bytes."""
        return int(self.grouping.codes[:].nbytes + self.values.estimated_size())

    def label(self, code: int) -> Any:
        if code == len(self.values):
            return None
        if self.top is None:
            value = self._written(self.values[code])
            return str(value) if value in (math.inf, -math.inf) else value  # JSON has no infinity.
        low = self._written(self.values[code])
        if code + 1 == len(self.values):
            high, bracket = self._written(self.top), "]"
        else:
            high, bracket = self._written(self.values[code + 1]), ")"
        if low != high and _short(low) == _short(high):  # Only all their digits tell the ends apart.
            return f"[{low!s}, {high!s}{bracket}"
        return f"[{_short(low)}, {_short(high)}{bracket}"

    def where(self, first: int, last: int) -> str:
        """Selects exactly the rows of the levels from first to last."""
        field, count = write_field(self.field), len(self.values)
        if first == count:
            return f"{field} is null"
        if self.top is None and first == last:
            return _equals(field, self._written(self.values[first]))
        tests = [f"{field} >= {write_value(self._written(self.values[first]))}"] if first else []
        if last + 1 < count:
            tests.append(f"{field} < {write_value(self._written(self.values[last + 1]))}")
        return " and ".join(tests) if tests else f"{field} is not null"

    def _written(self, value: Any) -> Any:
        is_zoned = self.zone != "UTC" and isinstance(value, datetime)
        return clocks.with_offset(value, self.zone) if is_zoned else value


@dataclass(frozen=True)
class Slices:
    """Rows grouped by one or more columns. A slice is a combination of their levels that occurs."""

    grouping: Grouping
    levels: Sequence[Levels]
    codes: Sequence[Codes]  # For each column, the level of each slice.

    @property
    def size(self) -> int:
        """In bytes."""
        codes = sum(each.nbytes for each in (self.grouping.codes[:], *self.codes))
        return codes + sum(levels.size for levels in self.levels)

    def values(self) -> list[pl.Series]:
        """For each column, the value of each slice."""
        return [
            pl.concat([levels.values, levels.values.clear(1)]).gather(codes)
            for levels, codes in zip(self.levels, self.codes, strict=True)
        ]

    def describe(self, index: int) -> dict[str, Any]:
        """A slice's label, and the `where` that selects its rows."""
        parts = [(levels, int(codes[index])) for levels, codes in zip(self.levels, self.codes, strict=True)]
        labels = [levels.label(code) for levels, code in parts]
        return {
            "value": labels if len(labels) > 1 else labels[0],
            "where": " and ".join(levels.where(code, code) for levels, code in parts),
        }


Grouped = TypeVar("Grouped", Levels, Slices)


def crossed(levels: Sequence[Levels]) -> Slices:
    slices = _crossed(levels)
    limits.SLICES.enforce(slices.grouping.count, "slices", "Slice by fewer or coarser columns.")
    return slices


def _crossed(levels: Sequence[Levels]) -> Slices:
    grouping = levels[0].grouping
    codes: list[Codes] = [np.arange(grouping.count)]
    for each in levels[1:]:
        grouping, outer, inner = grouping.cross(each.grouping)
        codes = [*(known[outer] for known in codes), inner]
    return Slices(grouping, levels, codes)


def as_dates_if_midnight(column: Field) -> Field:
    """pandas holds dates as midnights without a zone, which no zone should move to another day."""
    dtype = column[:0].dtype
    is_naive = isinstance(dtype, pl.Datetime) and dtype.time_zone is None
    if is_naive and all(chunked.each(lambda own: (own == own.dt.truncate("1d")).all(), column)):
        return chunked.mapped(lambda own: own.dt.date(), column)
    return column


def by_value(column: Field) -> Levels:
    return _remembered("levels", [column], lambda: _by_value(column))


def by_values(columns: Sequence[Field]) -> Slices:
    return _remembered("slices", columns, lambda: _crossed([by_value(column) for column in columns]))


def _remembered(what: str, columns: Sequence[Field], group: Callable[[], Grouped]) -> Grouped:
    known = [column for column in columns if isinstance(column, chunked.Remembering)]
    if len(known) < len(columns):
        return group()

    def to_keep() -> Grouped:
        found = group()
        # A copy, which does not hold the room that requests share.
        codes = found.grouping.codes[:].copy()
        codes.flags.writeable = False
        return replace(found, grouping=Grouping(codes, found.grouping.count))

    name = f"{what} of {[column.content for column in known]}"
    kept: Grouped = known[0].remembered(name, to_keep, lambda found: found.size)
    # A grouping holds on to the rows that it has counted, so each question gets its own.
    return replace(kept, grouping=Grouping(kept.grouping.codes, kept.grouping.count))


def _by_value(column: Field) -> Levels:
    head = column[:1000]
    found = (
        _few_integers(column, head)
        or _stretches(column, head)
        or _few_texts(column, head)
        or _levels(column, *_distinct(column))
    )
    return replace(found, values=chunked.detached(found.values))


def by_bin(column: Field, bins: int | None = None, zone: str = "UTC") -> Levels:
    """Bins of about equal size with round edges, or calendar periods. A few values stay as they are."""
    head = column[:10_000]
    temporal = head.dtype.is_temporal()
    if not (temporal or head.dtype.is_numeric()):
        return by_value(column)
    few = bins or _MOST_UNBINNED.get(head.dtype.base_type(), binning.MOST_PERIODS)
    if head.drop_nulls().n_unique() <= few:  # The first rows rule out most columns cheaply.
        if (levels := _few_integers(column, head)) and len(levels.values) <= few:
            return levels
        values, has_gaps = _distinct(column, few + 2)
        if len(values) <= few:
            return _levels(column, values, has_gaps)
    ends = extremes(column)
    if temporal and not bins:
        edges = binning.calendar_edges(column, ends.drop_nulls(), zone)
    else:
        edges = binning.even_edges(binning.edge_sample(column, ends), bins or _DEFAULT_BINS)
    top = kinds.as_typed(ends.drop_nulls().top_k(1))[0] if head.dtype == pl.Float32 else ends.max()
    return _levels(column, edges, ends.has_nulls(), top)


def extremes(column: Field) -> pl.Series:
    """The least and the greatest values, finite or not, and a missing one if there is any."""

    def of_chunk(own: pl.Series) -> pl.Series:
        kinds_of_value = [own, own.filter(own.is_finite())] if own.dtype.is_float() else [own]
        ends = [
            each.gather([each.arg_min() or 0, each.arg_max() or 0]) for each in kinds_of_value if each.count()
        ]
        return pl.concat([*ends, own.clear(int(own.has_nulls()))])

    return pl.concat(list(chunked.each(of_chunk, column)))


def _distinct(column: Field, enough: int | None = None) -> tuple[pl.Series, bool]:
    """The sorted values, or at least `enough` of them, and whether any is missing."""
    values = groupings.distinct(chunked.each(pl.Series.unique, column), enough)
    if values.dtype.is_float():
        values = values.replace(0, 0)  # Of 0 and -0, `unique` keeps either.
    return values.drop_nulls(), values.has_nulls()


def _few_integers(column: Field, head: pl.Series) -> Levels | None:
    """Whole numbers in a narrow range are their own codes, which spares hashing and searching them."""
    if head.dtype != pl.Int64 or head.has_nulls() or not len(head):
        return None

    def ends(own: pl.Series) -> tuple[float, float]:
        return (-math.inf, math.inf) if own.has_nulls() else binning.least_and_most(own)

    low, high = ends(head)
    for least, most in chunked.each(ends, column):
        low, high = min(low, least), max(high, most)
        if high - low >= _NARROW_RANGE:
            return None
    count = int(high - low) + 1
    codes = chunked.mapped(lambda own: (own.to_numpy() - low).astype(code_type(count)), column)
    grouping, present = Grouping(materialised(codes), count).compact()
    return Levels(head.name, grouping, pl.Series(present + int(low)))


def _stretches(column: Field, head: pl.Series) -> Levels | None:
    """Ids and cutoffs repeat on adjacent rows. Only the first of each stretch need be looked up."""
    is_label = head.dtype == pl.String or head.dtype.is_temporal()
    if not is_label or len(column) <= chunked.FEW_ROWS or 2 * len(head.rle()) > len(head):
        return None
    lengths, values = [], []
    for stretches in chunked.each(lambda own: own.rle().struct, column):
        lengths.append(stretches[0].to_numpy())
        values.append(chunked.detached(stretches[1]))
        if sum(map(len, values)) > chunked.CHUNK_LENGTH:
            return None
    firsts = pl.concat(values).alias(head.name)
    found = _levels(firsts, *_distinct(firsts))
    by_chunk = np.split(found.grouping.codes[:], np.cumsum([len(each) for each in values[:-1]], dtype=int))
    codes = chunked.materialised_from(len(column), map(np.repeat, by_chunk, lengths))
    return replace(found, grouping=Grouping(codes, found.grouping.count))


def _few_texts(column: Field, head: pl.Series) -> Levels | None:
    """If the first chunk has every value, the others need be read only once."""
    if len(column) <= chunked.CHUNK_LENGTH or head.dtype != pl.String:
        return None
    head = column[: chunked.CHUNK_LENGTH]
    try:
        levels = _levels(column, head.unique().drop_nulls().sort(), has_gaps=True)
    except pl.exceptions.InvalidOperationError:
        return None
    return replace(levels, grouping=levels.grouping.compact()[0])


def _levels(column: Field, values: pl.Series, has_gaps: bool, top: Any = None) -> Levels:
    count = len(values) + has_gaps
    find = _finder(values)

    def codes_of(own: pl.Series) -> Codes:
        codes = find(own).astype(code_type(count))
        if own.null_count():
            codes[own.is_null().to_numpy()] = len(values)
        return codes

    grouping = Grouping(materialised(chunked.mapped(codes_of, column)), count)
    return Levels(values.name, grouping, kinds.as_typed(values), top)


def _finder(edges: pl.Series) -> Callable[[pl.Series], Codes]:
    """Finds for each cell the last of the sorted edges that it reaches. A missing one gets any."""
    if edges.dtype == pl.String:
        known = pl.Enum(edges)
        return lambda column: column.cast(known).to_physical().fill_null(0).to_numpy()
    if not len(edges):
        return lambda column: np.zeros(len(column), np.uint8)
    steps = edges.to_physical().to_numpy()
    table = None
    extent = int(steps[-1]) - int(steps[0]) if steps.dtype.kind == "i" else math.inf
    if len(steps) > _MOST_COMPARED_EDGES and extent < _MOST_LOOKUP_ENTRIES:
        # Integers in a narrow range are looked up in a table of every value's answer.
        table = np.searchsorted(steps[1:], np.arange(extent + 1) + steps[0], "right").astype(
            code_type(len(steps))
        )

    def find(column: pl.Series) -> Codes:
        cells = (
            column.to_physical().fill_null(steps[0]) if column.null_count() else column.to_physical()
        ).to_numpy()
        if table is not None:
            return np.asarray(table.take(np.minimum(cells, steps[-1]) - steps[0], mode="clip"))
        if len(steps) > _MOST_COMPARED_EDGES:
            return np.searchsorted(steps[1:], cells, "right")
        codes = np.zeros(len(cells), dtype=np.uint8)
        for step in steps[1:]:
            codes += cells >= step
        return codes

    return find


def _equals(field: str, value: Any) -> str:
    if isinstance(value, float) and math.isinf(value):
        return f"{field} {'>' if value > 0 else '<'} {math.nextafter(value, 0)!r}"
    return f"{field} = {write_value(value)}"


def _short(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
