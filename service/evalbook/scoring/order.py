"""Exact quantiles and ranks within each cell of a partition. Whole-number weights act as repeated rows."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from evalbook.rows import buckets
from evalbook.rows.groupings import Codes, code_type
from evalbook.rows.per_row import Array
from evalbook.scoring.pairs import Floats
from evalbook.scoring.partition import Span
from evalbook.scoring.sorting import Entries, Sorted, Source

_BRACKET_FROM_ROWS = 50_000  # With fewer rows in a cell, sorting them all is quicker.
_MARGIN = 4.5  # Standard errors. A bracket then misses its quantile about once in 150,000 times.


class QuantileSearch:
    """Finds quantiles from one scan. `of` picks each span's rows that lie near them, and `add` keeps those.

    Each of `levels` has rows of one level per cell, which lie close together. So has each answer. With no
    `brackets`, or if they miss, all rows are sorted instead.
    """

    def __init__(self, source: Source, levels: Sequence[Floats]) -> None:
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


def mid_ranks(source: Source) -> Array:
    """Each row's rank in its cell, with ties averaged."""

    def found() -> Iterator[tuple[Codes, Floats]]:
        for piece, middle in source.in_order(numbered=True):
            assert piece.entries.rows is not None
            yield piece.entries.rows, piece.mid_ranks() if middle is None else middle[piece.entries.cells]

    return buckets.placed(source.partition.length, found(), 0.0)


def _by_sorting(source: Source, ranks: Sequence[Floats]) -> list[Floats]:
    found = [np.full(each.shape, np.nan) for each in ranks]
    for piece, _ in source.in_order():
        for wanted, values in zip(ranks, found, strict=True):
            np.copyto(values, piece.at(wanted), where=piece.has & (wanted >= piece.passed))
    return found


def _brackets(source: Source, levels: Sequence[Floats]) -> list[tuple[Floats, Floats]]:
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
        if expected > buckets.ROWS_IN_MEMORY:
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
    is_below = values < span.spread(lows)
    if weights is None and cells == 1:
        tally[0] = np.count_nonzero(is_below)
    else:
        span.add_sums(tally[0], is_below.astype(np.float64), weights)
    places = np.flatnonzero((values <= span.spread(highs)) > is_below)
    owners = span.cells.astype(code_type(cells))[np.searchsorted(span.starts, places, "right") - 1]
    near = Entries(owners, values[places], np.ones(len(places)) if weights is None else weights[places])
    at_low = near.values == lows[owners]
    at_high = (near.values == highs[owners]) > at_low
    if (at_end := at_low | at_high).any():
        tally[1:] = [np.bincount(owners, near.weights * end, cells) for end in (at_low, at_high)]
        near = near.at(~at_end)
    return tally, near
