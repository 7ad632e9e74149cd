"""Names a run's test set from its rows, and refuses or drops the rows that repeat an id."""

from itertools import chain

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalbook.errors import Invalid, quoted
from evalbook.formats.sheet import ReadOptions
from evalbook.ingest import keys
from evalbook.ingest.table import Table
from evalbook.out_of_core import chunked, groupings, hashing, joins, spill
from evalbook.out_of_core.chunked import Array, Keys, Subset, materialised
from evalbook.pair_queries.columns import Columns, FrameColumns
from evalbook.protocol import limits
from evalbook.wording import counted


def fingerprint(columns: Columns, *, check_ids: bool = True) -> str:
    roles = columns.roles
    row_keys = None
    if roles.key:
        names = roles.key
        if len(names) > 1:
            # In order of content, so that neither the columns' names nor the order of naming them matters.
            names.sort(key=lambda name: (hashing.total(columns.keys([name])), name))
        row_keys = columns.keys(names)
        if check_ids and any(columns.kind(name) != "int" for name in names):
            row_keys = materialised(row_keys)  # They are read several times, and are slow to make.
        if check_ids:
            _refuse_repeats(columns, row_keys)
    elif roles.output:
        row_keys = chunked.mapped(
            lambda rows, outputs: hashing.combine_keys([hashing.integer_keys(rows), outputs]),
            chunked.numbered(columns.n),
            columns.keys([roles.output]),
        )
    weight = columns.numbers(roles.weight) if roles.weight else None
    return hashing.fingerprint(row_keys, columns.numbers(roles.actual), weight)


def _refuse_repeats(columns: Columns, row_keys: Array) -> None:
    repeated = next(joins.repeated_keys(row_keys), None)
    if repeated is None:
        return
    # Two different ids can share a key, so the ids themselves decide.
    rows = Subset(chunked.mapped(lambda own: np.isin(own, repeated[:8]), row_keys)).rows[:10_000]
    shared = chunked.take(row_keys, rows)
    index = keys.repeated_row([columns.take(name, rows) for name in columns.roles.key])
    if index is not None:
        first, second = rows[shared == shared[index]][:2] + 1
        raise Invalid(
            "duplicate_id",
            f"The {columns.describe_row(rows[index])} in column {quoted(columns.roles.id[0])} is on pairs"
            f" {first:,} and {second:,}, and an id must be unique. Drop rows that repeat exactly with the"
            " option `repeats=drop` (distributed samplers pad this way), name more `id` columns, or leave"
            " `id` empty to pair by position.",
        )


def rows_to_keep(columns: Columns) -> Subset | None:
    """None if there is no such row. Rows that share only their id stay, and are then refused."""
    if not columns.roles.id:
        raise Invalid(
            "invalid_roles", "Without ids a repeat cannot be told from a row with equal values. Name an `id`."
        )
    keys = materialised(columns.keys(columns.roles.key))
    repeated = groupings.distinct(
        pl.Series(each).unique() for each in chain([keys[:0]], joins.repeated_keys(keys))
    ).to_numpy()
    if not len(repeated):
        return None

    def is_repeated(own: Keys) -> NDArray[np.bool_]:
        return np.asarray(repeated.take(np.searchsorted(repeated, own), mode="clip") == own)

    sharing = Subset(chunked.mapped(is_repeated, keys))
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
    return Subset(spill.scattered(columns.n, [(dropped, np.zeros(len(dropped), dtype=bool))], np.True_))


def note(keep: Subset) -> str:
    return f"Left out {counted(len(keep.mask) - len(keep), 'exact repeat')} of earlier rows."


def kept_rows(
    title: str, table: Table, options: ReadOptions, notes: list[str]
) -> tuple[pl.DataFrame, FrameColumns]:
    """Without exact repeats, if those are to be dropped. `notes` is told of them."""
    columns = FrameColumns(title, table.roles, table.frame, table.float32)
    keep = rows_to_keep(columns) if options.repeats == "drop" else None
    if keep is None:
        return table.frame, columns
    notes.append(note(keep))
    frame = table.frame.filter(keep.mask[:])
    return frame, FrameColumns(title, table.roles, frame, table.float32)
