"""Rows that repeat an earlier one in every column, as those that a distributed sampler pads with do."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalbook.analysis.columns import Columns
from evalbook.errors import Invalid
from evalbook.scoring import identity
from evalbook.wording import counted


def rows_to_keep(columns: Columns) -> NDArray[np.bool_] | None:
    """None if there is no such row. Rows that share only their id stay, and are then refused."""
    if not columns.roles.id:
        raise Invalid(
            "invalid_roles", "Without ids a repeat cannot be told from a row with equal values. Name an `id`."
        )
    keys = columns.keys(columns.roles.key)
    suspects = np.flatnonzero(np.isin(keys, identity.repeated_keys(keys)))
    if not len(suspects):
        return None
    rows = pl.DataFrame([columns.take(name, suspects) for name in columns.names])
    keep = np.ones(columns.n, dtype=bool)
    keep[suspects] = rows.to_struct().is_first_distinct().to_numpy()
    return None if keep.all() else keep


def note(keep: NDArray[np.bool_]) -> str:
    return f"Left out {counted(int((~keep).sum()), 'exact repeat')} of earlier rows."
