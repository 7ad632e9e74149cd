"""Groups rows into the units and periods of a test, however many different values a column has."""

import numpy as np
import polars as pl

from evalbook.analysis import slicing
from evalbook.errors import TooLarge
from evalbook.protocol import limits
from evalbook.rows import keeping, per_row
from evalbook.rows.groupings import Codes, Grouping
from evalbook.rows.per_row import Field
from evalbook.scoring import identity
from evalbook.tables import keys

_MERGED_PERIODS = 1 << 16


def groups(column: Field) -> Grouping:
    """By value. Too many values are merged at random, which leaves independent groups independent."""
    try:
        return slicing.by_value(column).grouping
    except TooLarge:
        count = limits.DISTINCT_VALUES.most // 4

    def merged(own: pl.Series) -> Codes:
        filled = own.fill_null("") if own.dtype == pl.String else own.to_physical().fill_null(0)
        hashes = filled.to_numpy() if filled.dtype == pl.UInt64 else keys.row_keys([filled])
        return (identity.mix(hashes.copy()) % np.uint64(count)).astype(np.int32)

    return Grouping(keeping.kept(per_row.mapped(merged, column)), count)


def periods(column: Field) -> Grouping:
    """By value. Too many values are merged with their neighbours, into periods of about as many rows."""
    try:
        return slicing.by_value(column).grouping
    except TooLarge:
        edges = (
            per_row.take(column, per_row.spread_out(len(column), _MERGED_PERIODS))
            .drop_nulls()
            .unique()
            .sort()
        )
    codes = per_row.mapped(lambda own: np.asarray(edges.search_sorted(own), np.int32), column)
    return Grouping(keeping.kept(codes), len(edges) + 1)


def nth_rows(grouping: Grouping) -> Grouping:
    """The first row of each group together, then the second of each, and so on."""
    length, seen = len(grouping.codes), np.zeros(grouping.count, dtype=np.int64)
    count = min(length, limits.DISTINCT_VALUES.most)

    def numbers(rows: slice) -> Codes:
        codes = grouping.codes[rows]
        nth = pl.DataFrame({"code": codes}).select(pl.int_range(pl.len()).over("code")).to_series().to_numpy()
        nth = nth + seen[codes]
        np.add.at(seen, codes, 1)
        return np.asarray(nth % count, np.int32)

    return Grouping(keeping.stored(length, map(numbers, per_row.stretches(length))), count)


def recurring(actual: Field, test_sets: Grouping) -> Grouping | None:
    """Rows by their actual, if test sets share actuals far more often than two rows of one test set do."""

    def pairs(counts: Codes) -> float:
        return float(counts @ (counts - 1.0) / 2)

    if len(actual) > limits.DISTINCT_VALUES.most:
        return None
    values = groups(actual)
    equal_within = pairs(values.cross(test_sets)[0].counts())
    equal_across = pairs(values.counts()) - equal_within
    within = pairs(test_sets.counts())
    across = pairs(np.array([len(actual)])) - within
    # One more within, since small test sets can have no equal actuals by chance.
    return values if equal_across * within > 2 * (equal_within + 1) * across else None
