"""Puts a term's values in order within each cell: all at once, or a bucket at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalbook.rows import buckets, per_row
from evalbook.rows.groupings import Codes, code_type
from evalbook.scoring.pairs import Floats
from evalbook.scoring.partition import Partition, Span

_SAMPLES_A_BUCKET = 256


class Entries(NamedTuple):
    """Some rows' values, with their cells. No weights means weights of 1."""

    cells: Codes
    values: Floats
    weights: Floats | None = None
    rows: Codes | None = None

    @classmethod
    def joined(cls, pieces: Sequence["Entries"]) -> "Entries":
        columns: list[Any] = [
            None if each[0] is None else per_row.concatenated(each) for each in zip(*pieces, strict=True)
        ]
        return cls(*columns)

    def at(self, places: Any) -> "Entries":
        columns: list[Any] = [None if each is None else each[places] for each in self]
        return Entries(*columns)


class Sorted:
    """Entries by cell and value. `passed` is the weight of each cell's smaller values that are not here."""

    def __init__(self, entries: Entries, passed: Floats) -> None:
        if len(passed) == 1 and entries.weights is None and entries.rows is None:
            self.entries = Entries(entries.cells, np.sort(entries.values))
        else:
            order = _argsort(entries.values)
            if len(passed) > 1:
                order = order[np.argsort(entries.cells[order], kind="stable")]
            self.entries = entries.at(order)
        self.passed = passed
        cells, weights = self.entries.cells, self.entries.weights
        self._bounds = np.searchsorted(cells, np.arange(len(passed) + 1, dtype=cells.dtype))
        self._cumulative = None if weights is None else np.concatenate(([0], np.cumsum(weights)))
        reach = self._reach(self._bounds)
        self._offsets = passed - reach[:-1]
        self.through: Floats = passed + np.diff(reach)

    def _reach(self, places: Codes) -> NDArray[Any]:
        """The weight of the entries before these places."""
        return places if self._cumulative is None else self._cumulative[places]

    def at(self, ranks: Floats) -> Floats:
        """For each cell, the last value that has at most this weight below it."""
        wanted = ranks - self._offsets
        if self._cumulative is None:
            places = wanted.astype(np.intp)
        else:
            places = np.searchsorted(self._cumulative, wanted, "right") - 1
        within = np.minimum(np.maximum(places, self._bounds[:-1]), self._bounds[1:] - 1)
        return np.asarray(self.entries.values.take(within, mode="clip"))

    @property
    def has(self) -> NDArray[np.bool_]:
        return np.asarray(self._bounds[1:] > self._bounds[:-1])

    def mid_ranks(self) -> Floats:
        """For each entry, the weight below it in its cell, and half of that of its equals."""
        values = self.entries.values
        is_first = np.ones(len(values) + 1, dtype=bool)
        np.not_equal(values[1:], values[:-1], out=is_first[1:-1])
        is_first[self._bounds] = True
        edges = np.flatnonzero(is_first)
        reach = self._reach(edges)
        ranks: Floats = (reach[:-1] + reach[1:]) / 2
        if len(ranks) < len(values):
            ranks = ranks.repeat(np.diff(edges))
        ranks += self._offsets[0] if len(self._offsets) == 1 else self._offsets[self.entries.cells]
        return ranks


class Source:
    """A term on the rows of a partition. Weights that are not whole are shares of their cell."""

    def __init__(self, partition: Partition, values: Callable[[Span], Floats]) -> None:
        self.partition, self.values = partition, values

    def weights(self, span: Span) -> Floats | None:
        partition, weight = self.partition, self.partition.weight
        if weight is None:
            return None
        if partition.whole_weights is not None:
            return span.take(weight)
        return np.asarray(partition.weights(span) / span.spread(partition.cell_weights))

    def entries(self, span: Span, numbered: bool = False) -> Entries:
        cells = span.cells.astype(code_type(self.partition.cells)).repeat(span.lengths)
        rows = span.row_numbers().astype(code_type(self.partition.length)) if numbered else None
        return Entries(cells, self.values(span), self.weights(span), rows)

    def sample(self, step: int) -> Entries:
        def of_span(span: Span) -> Entries:
            size = int(span.lengths.sum())
            random = np.random.default_rng(span.positions.start)
            # Rounding at random keeps spans of few rows from being passed over.
            return self.entries(span).at(random.integers(size, size=int(size / step + random.random())))

        return Entries.joined(list(self.partition.walk(of_span)))

    def in_order(self, numbered: bool = False) -> Iterator[tuple[Sorted, Floats | None]]:
        """All entries, in pieces. If a piece is part of one long tie, the middle of that comes with it."""
        partition = self.partition
        pieces, passed = partition.walk(lambda span: self.entries(span, numbered)), np.zeros(partition.cells)
        if partition.size <= buckets.ROWS_IN_MEMORY:
            yield Sorted(Entries.joined(list(pieces)), passed), None
            return
        edges = self._bucket_edges()
        frames = partition.walk(lambda span: _addressed(self.entries(span, numbered), edges))
        for bucket in buckets.dealt(frames, len(edges) + 1):
            for frame, middle in _read(bucket, passed):
                piece = Sorted(Entries(**{each.name: each.to_numpy() for each in frame}), passed)
                yield piece, middle
                passed = piece.through

    def _bucket_edges(self) -> NDArray[Any]:
        """Where buckets of about equal size begin. A very common value gets a bucket to itself."""
        keys = np.sort(_keys(self.sample(max(buckets.BUCKET_ROWS // _SAMPLES_A_BUCKET, 1))))
        edges, counts = np.unique(keys[::_SAMPLES_A_BUCKET], return_counts=True)
        above = edges[counts > 1]
        above.imag = np.nextafter(above.imag, np.inf)
        return np.union1d(edges, above)


def _keys(entries: Entries) -> NDArray[np.complex128]:
    """NumPy orders complex numbers by their real parts, and then by their imaginary ones."""
    keys = entries.cells.astype(np.complex128)
    keys.imag = np.fmin(entries.values, np.inf)
    return keys


def _addressed(entries: Entries, edges: NDArray[Any]) -> pl.DataFrame:
    columns = {name: each for name, each in entries._asdict().items() if each is not None}
    return pl.DataFrame(
        columns | {"bucket": np.searchsorted(edges, _keys(entries), "right").astype(np.int32)}
    )


def _read(bucket: pl.LazyFrame, passed: Floats) -> Iterator[tuple[pl.DataFrame, Floats | None]]:
    count = bucket.select(pl.len()).collect().item()
    if count <= 3 * buckets.BUCKET_ROWS or not _is_one_value(bucket):
        if count:
            yield bucket.collect(), None
        return
    weight = (
        bucket.select(pl.sum("weights")).collect().item() if "weights" in bucket.collect_schema() else count
    )
    for start in range(0, count, buckets.BUCKET_ROWS):
        yield bucket.slice(start, buckets.BUCKET_ROWS).collect(), passed + weight / 2


def _is_one_value(bucket: pl.LazyFrame) -> bool:
    both = pl.col("cells", "values")
    return all(bucket.select(both.min() == both.max()).collect(engine="streaming").row(0))


def _argsort(values: Floats) -> Codes:
    """Like np.argsort in a third of its time and memory, by sorting integers that carry their position."""
    if len(values) < 1 << 12:
        return np.argsort(values)
    low_bits = (1 << (len(values) - 1).bit_length()) - 1
    # Flipping all but the sign of a negative float makes the integers sort as the floats do.
    keys = values.view(np.int64) >> 63
    keys &= (1 << 63) - 1
    keys ^= values.view(np.int64)
    # The lowest bits make room for the position.
    keys &= ~low_bits
    keys |= np.arange(len(values), dtype=np.int32)
    keys.sort()
    order = keys.astype(np.int32)
    order &= low_bits
    del keys
    ordered = values[order]
    if (ordered[1:] < ordered[:-1]).any():
        # Only values that share their leading bits are out of place, which timsort mends quickly.
        return order[np.argsort(ordered, kind="stable")]
    return order
