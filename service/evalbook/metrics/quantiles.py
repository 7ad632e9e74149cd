"""Exact quantiles and ranks within each cell of a partition. Whole-number weights act as repeated rows.

Values are sorted all at once if they fit in memory, and else a bucket at a time.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalbook.metrics.partition import Partition, Span
from evalbook.out_of_core import chunked, spill
from evalbook.out_of_core.chunked import Array, Floats
from evalbook.out_of_core.groupings import Codes, code_type

_SAMPLES_A_BUCKET = 256
_BRACKET_FROM_ROWS = 50_000  # With fewer rows in a cell, sorting them all is quicker.
_MARGIN = 4.5  # Standard errors. A bracket then misses its quantile about once in 150,000 times.


class Entries(NamedTuple):
    """Some rows' values, with their cells. No weights means weights of 1."""

    cells: Codes
    values: Floats
    weights: Floats | None = None
    rows: Codes | None = None

    @classmethod
    def joined(cls, pieces: Sequence["Entries"]) -> "Entries":
        columns: list[Any] = [
            None if each[0] is None else chunked.concatenated(each) for each in zip(*pieces, strict=True)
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


class TermValues:
    """A term on the rows of a partition. Weights that are not whole are shares of their cell."""

    def __init__(self, partition: Partition, values: Callable[[Span], Floats]) -> None:
        self.partition, self.values = partition, values

    def weights(self, span: Span) -> Floats | None:
        partition, weight = self.partition, self.partition.weight
        if weight is None:
            return None
        if partition.whole_weights is not None:
            return span.take(weight)
        return np.asarray(partition.weights(span) / span.broadcast(partition.cell_weights))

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
        if partition.size <= spill.ROWS_IN_MEMORY:
            yield Sorted(Entries.joined(list(pieces)), passed), None
            return
        edges = self._bucket_edges()
        frames = partition.walk(lambda span: _with_bucket(self.entries(span, numbered), edges))
        for bucket in spill.spilled(frames, len(edges) + 1):
            for frame, middle in _read(bucket, passed):
                piece = Sorted(Entries(**{each.name: each.to_numpy() for each in frame}), passed)
                yield piece, middle
                passed = piece.through

    def _bucket_edges(self) -> NDArray[Any]:
        """Where buckets of about equal size begin. A very common value gets a bucket to itself."""
        keys = np.sort(_keys(self.sample(max(spill.BUCKET_ROWS // _SAMPLES_A_BUCKET, 1))))
        edges, counts = np.unique(keys[::_SAMPLES_A_BUCKET], return_counts=True)
        above = edges[counts > 1]
        above.imag = np.nextafter(above.imag, np.inf)
        return np.union1d(edges, above)


def _keys(entries: Entries) -> NDArray[np.complex128]:
    """NumPy orders complex numbers by their real parts, and then by their imaginary ones."""
    keys = entries.cells.astype(np.complex128)
    keys.imag = np.fmin(entries.values, np.inf)
    return keys


def _with_bucket(entries: Entries, edges: NDArray[Any]) -> pl.DataFrame:
    columns = {name: each for name, each in entries._asdict().items() if each is not None}
    return pl.DataFrame(
        columns | {"bucket": np.searchsorted(edges, _keys(entries), "right").astype(np.int32)}
    )


def _read(bucket: pl.LazyFrame, passed: Floats) -> Iterator[tuple[pl.DataFrame, Floats | None]]:
    count = bucket.select(pl.len()).collect().item()
    if count <= 3 * spill.BUCKET_ROWS or not _is_one_value(bucket):
        if count:
            yield bucket.collect(), None
        return
    weight = (
        bucket.select(pl.sum("weights")).collect().item() if "weights" in bucket.collect_schema() else count
    )
    for start in range(0, count, spill.BUCKET_ROWS):
        yield bucket.slice(start, spill.BUCKET_ROWS).collect(), passed + weight / 2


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


class QuantileSearch:
    """Finds quantiles from one scan. `of` picks each span's rows that lie near them, and `add` keeps those.

    Each of `levels` has rows of one level per cell, which lie close together. So has each answer. With no
    `brackets`, or if they miss, all rows are sorted instead.
    """

    def __init__(self, source: TermValues, levels: Sequence[Floats]) -> None:
        self._source, self._levels = source, levels
        self.brackets = _brackets(source, levels) if levels else []
        # For each bracket, the weight below it and at each of its ends, and the entries between them.
        self._tallies = np.zeros((len(self.brackets), 3, source.partition.cells))
        self._inside: list[list[Entries]] = [[] for _ in self.brackets]

    def of(self, span: Span, values: Floats) -> list[tuple[Floats, Entries]]:
        return [_near(span, values, self._source.weights(span), *bracket) for bracket in self.brackets]

    def add(self, found: list[tuple[Floats, Entries]]) -> None:
        for index, (tally, near) in enumerate(found):
            self._tallies[index] += tally
            self._inside[index].append(near)

    def finish(self) -> list[Floats]:
        if not self._levels:
            return []
        totals = self._source.partition.whole_weights
        fractions: list[Floats | float]
        if totals is None:
            # With no count of rows to interpolate in, average only at an exact step.
            ranks = [np.array([each - 1e-10, each + 1e-10]).clip(0, 1 - 1e-12) for each in self._levels]
            fractions = [0.5] * len(ranks)
        else:
            steps = [np.divmod(each * (totals - 1), 1) for each in self._levels]
            ranks = [np.array([below, np.minimum(below + 1, totals - 1)]) for below, _ in steps]
            fractions = [fraction for _, fraction in steps]
        found = self._within_brackets(ranks) or _by_sorting(self._source, ranks)
        return [low + (high - low) * fraction for (low, high), fraction in zip(found, fractions, strict=True)]

    def _within_brackets(self, ranks: Sequence[Floats]) -> list[Floats]:
        """The values at these ranks, or none if the sample misled."""
        cells, found = self._source.partition.cells, []
        each_cell = np.arange(cells, dtype=code_type(cells))
        for ends, (below, *at_ends), inside, wanted in zip(
            self.brackets, self._tallies, self._inside, ranks, strict=False
        ):
            ties = [
                Entries(each_cell, end, tied).at(tied > 0) for end, tied in zip(ends, at_ends, strict=True)
            ]
            piece = Sorted(Entries.joined([*inside, *ties]), below)
            if not ((piece.passed <= wanted) & (wanted < piece.through)).all():
                return []
            found.append(piece.at(wanted))
        return found


def mid_ranks(source: TermValues) -> Array:
    """Each row's rank in its cell, with ties averaged."""

    def found() -> Iterator[tuple[Codes, Floats]]:
        for piece, middle in source.in_order(numbered=True):
            assert piece.entries.rows is not None
            yield piece.entries.rows, piece.mid_ranks() if middle is None else middle[piece.entries.cells]

    return spill.scattered(source.partition.length, found(), 0.0)


def _by_sorting(source: TermValues, ranks: Sequence[Floats]) -> list[Floats]:
    found = [np.full(each.shape, np.nan) for each in ranks]
    for piece, _ in source.in_order():
        for wanted, values in zip(ranks, found, strict=True):
            np.copyto(values, piece.at(wanted), where=piece.has & (wanted >= piece.passed))
    return found


def _brackets(source: TermValues, levels: Sequence[Floats]) -> list[tuple[Floats, Floats]]:
    """Two values that each quantile lies between, going by a sample. None if too many rows would too."""
    partition = source.partition
    cells, cell_rows = partition.cells, partition.size / partition.cells
    if cell_rows < _BRACKET_FROM_ROWS:
        return []
    step = max(int(cell_rows ** (1 / 3) / 2), partition.size >> 21, 1)
    sample = Sorted(source.sample(step), np.zeros(cells))
    if not sample.has.any():
        return []
    owners, values, weights, _ = sample.entries
    effective = sample.through**2 / np.bincount(owners, None if weights is None else weights**2, cells)
    brackets, expected = [], 0
    for each in levels:
        margin = np.nan_to_num((_MARGIN * np.sqrt(each * (1 - each) * effective) + 4) / effective, nan=1)
        low, high = (each - margin).min(axis=0), (each + margin).max(axis=0)
        lows = np.where(low > 0, sample.at(low * sample.through), -math.inf)
        highs = np.where(high < 1, sample.at(high * sample.through), math.inf)
        # Rows are counted, because a small share of the weight can be most of them.
        expected += step * int(np.count_nonzero((lows[owners] < values) & (values < highs[owners])))
        if expected > spill.ROWS_IN_MEMORY:
            return []
        brackets.append((lows, highs))
    return brackets


def _near(
    span: Span, values: Floats, weights: Floats | None, lows: Floats, highs: Floats
) -> tuple[Floats, Entries]:
    """The weight below a bracket and at each of its ends, and the entries between them.

    Rows at the ends are only counted, since a tie may be of any length.
    """
    cells = len(lows)
    tally = np.zeros((3, cells))
    is_below = values < span.broadcast(lows)
    if weights is None and cells == 1:
        tally[0] = np.count_nonzero(is_below)
    else:
        span.add_sums(tally[0], is_below.astype(np.float64), weights)
    places = np.flatnonzero((values <= span.broadcast(highs)) > is_below)
    owners = span.cells.astype(code_type(cells))[np.searchsorted(span.starts, places, "right") - 1]
    near = Entries(owners, values[places], np.ones(len(places)) if weights is None else weights[places])
    at_low = near.values == lows[owners]
    at_high = (near.values == highs[owners]) > at_low
    if (at_end := at_low | at_high).any():
        tally[1:] = [np.bincount(owners, near.weights * end, cells) for end in (at_low, at_high)]
        near = near.at(~at_end)
    return tally, near
