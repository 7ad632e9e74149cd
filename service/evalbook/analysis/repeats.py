"""Rows that repeat an earlier one in every column, as those that a distributed sampler pads with do."""

from itertools import chain

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalbook.analysis.columns import Columns
from evalbook.errors import Invalid
from evalbook.protocol import limits
from evalbook.rows import buckets, groupings, per_row
from evalbook.rows.keeping import kept
from evalbook.rows.subsets import Subset
from evalbook.scoring import matching
from evalbook.scoring.pairs import Keys
from evalbook.wording import counted


def rows_to_keep(columns: Columns) -> Subset | None:
    """None if there is no such row. Rows that share only their id stay, and are then refused."""
    if not columns.roles.id:
        raise Invalid(
            "invalid_roles", "Without ids a repeat cannot be told from a row with equal values. Name an `id`."
        )
    keys = kept(columns.keys(columns.roles.key))
    repeated = groupings.distinct(
        pl.Series(each).unique() for each in chain([keys[:0]], matching.repeated_keys(keys))
    ).to_numpy()
    if not len(repeated):
        return None

    def is_repeated(own: Keys) -> NDArray[np.bool_]:
        return np.asarray(repeated.take(np.searchsorted(repeated, own), mode="clip") == own)

    sharing = Subset(per_row.mapped(is_repeated, keys))
    limits.REQUEST_CELLS.enforce(
        len(sharing) * len(columns.names),
        "cells in rows that share an id",
        "Drop the repeats before logging.",
    )
    suspects = sharing.rows[:]
    rows = pl.DataFrame([columns.take(name, suspects) for name in columns.names])
    dropped = suspects[~rows.to_struct().is_first_distinct().to_numpy()]
    if not len(dropped):
        return None
    return Subset(buckets.placed(columns.n, [(dropped, np.zeros(len(dropped), dtype=bool))], np.True_))


def note(keep: Subset) -> str:
    return f"Left out {counted(len(keep.mask) - len(keep), 'exact repeat')} of earlier rows."
