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


def maximum(source: Source) -> Floats:
    found = np.full(source.partition.cells, -np.inf)
    for cells, largest in source.partition.walk(
        lambda span: (span.cells, np.maximum.reduceat(source.values(span), span.starts))
    ):
        found[cells] = np.maximum(found[cells], largest)
    return found


def quantiles(source: Source, levels: Sequence[Floats]) -> list[Floats]:
    """Each of `levels` has rows of one level per cell, which lie close together. So has each answer."""
    totals = source.partition.whole_weights
    fractions: list[Floats | float]
    if totals is None:
        # With no count of rows to interpolate in, average only at an exact step.
        ranks = [np.array([each - 1e-10, each + 1e-10]).clip(0, 1 - 1e-12) for each in levels]
        fractions = [0.5] * len(levels)
    else:
        steps = [np.divmod(each * (totals - 1), 1) for each in levels]
        ranks = [np.array([below, np.minimum(below + 1, totals - 1)]) for below, _ in steps]
        fractions = [fraction for _, fraction in steps]
    found = _within_brackets(source, levels, ranks) or _by_sorting(source, ranks)
    return [low + (high - low) * fraction for (low, high), fraction in zip(found, fractions, strict=True)]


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


def _within_brackets(
    source: Source, levels: Sequence[Floats], ranks: Sequence[Floats]
) -> list[Floats] | None:
    """A sample tells between which values each quantile lies, and only the rows between them are sorted.

    None if too many would be, or if the sample misled.
    """
    partition = source.partition
    cells, cell_rows = partition.cells, partition.size / partition.cells
    if cell_rows < _BRACKET_FROM_ROWS:
        return None
    step = max(int(cell_rows ** (1 / 3) / 2), partition.size >> 21, 1)
    sample = Sorted(source.sample(step), np.zeros(cells))
    if not sample.has.any():
        return None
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
            return None
        brackets.append((lows, highs))
    pieces = _between(source, brackets)
    for piece, wanted in zip(pieces, ranks, strict=True):
        if not ((piece.passed <= wanted) & (wanted < piece.through)).all():
            return None
    return [piece.at(wanted) for piece, wanted in zip(pieces, ranks, strict=True)]


def _between(source: Source, brackets: Sequence[tuple[Floats, Floats]]) -> list[Sorted]:
    """The entries in each bracket. Those at its ends are merged, since a tie may be of any length."""
    cells = source.partition.cells
    each_cell = np.arange(cells, dtype=code_type(cells))

    def of_span(span: Span) -> list[tuple[Floats, Entries]]:
        values, weights, found = source.values(span), source.weights(span), []
        for lows, highs in brackets:
            tally = np.zeros((3, cells))  # The weight below the bracket, and at each of its ends.
            is_below = values < span.spread(lows)
            if weights is None and cells == 1:
                tally[0] = np.count_nonzero(is_below)
            else:
                span.add_sums(tally[0], is_below.astype(np.float64), weights)
            places = np.flatnonzero((values <= span.spread(highs)) > is_below)
            owners = span.cells.astype(each_cell.dtype)[np.searchsorted(span.starts, places, "right") - 1]
            near = Entries(
                owners, values[places], np.ones(len(places)) if weights is None else weights[places]
            )
            at_low = near.values == lows[owners]
            at_high = (near.values == highs[owners]) > at_low
            if (at_end := at_low | at_high).any():
                tally[1:] = [np.bincount(owners, near.weights * end, cells) for end in (at_low, at_high)]
                near = near.at(~at_end)
            found.append((tally, near))
        return found

    tallies = np.zeros((len(brackets), 3, cells))
    inside: list[list[Entries]] = [[] for _ in brackets]
    for found in source.partition.walk(of_span):
        for index, (tally, near) in enumerate(found):
            tallies[index] += tally
            inside[index].append(near)
    for ends, (_, *at_ends), own in zip(brackets, tallies, inside, strict=True):
        own += [Entries(each_cell, end, tied).at(tied > 0) for end, tied in zip(ends, at_ends, strict=True)]
    return [Sorted(Entries.joined(own), tally[0]) for own, tally in zip(inside, tallies, strict=True)]
