"""Names a run's test set, and checks on the way that its ids are unique."""

import numpy as np

from evalbook.analysis.columns import Columns
from evalbook.errors import Invalid, quoted
from evalbook.rows import per_row
from evalbook.rows.keeping import kept
from evalbook.rows.per_row import Array
from evalbook.rows.subsets import Subset
from evalbook.scoring import identity, matching
from evalbook.tables import keys


def fingerprint(columns: Columns, *, check_ids: bool = True) -> str:
    roles = columns.roles
    row_keys = None
    if roles.key:
        names = roles.key
        if len(names) > 1:
            # In order of content, so that neither the columns' names nor the order of naming them matters.
            names.sort(key=lambda name: (identity.total(columns.keys([name])), name))
        row_keys = columns.keys(names)
        if check_ids and any(columns.kind(name) != "int" for name in names):
            row_keys = kept(row_keys)  # They are read several times, and are slow to make.
        if check_ids:
            _refuse_repeats(columns, row_keys)
    elif roles.output:
        row_keys = per_row.mapped(
            lambda rows, outputs: identity.combine_keys([identity.integer_keys(rows), outputs]),
            per_row.numbered(columns.n),
            columns.keys([roles.output]),
        )
    weight = columns.numbers(roles.weight) if roles.weight else None
    return identity.fingerprint(row_keys, columns.numbers(roles.actual), weight)


def _refuse_repeats(columns: Columns, row_keys: Array) -> None:
    repeated = next(matching.repeated_keys(row_keys), None)
    if repeated is None:
        return
    # Two different ids can share a key, so the ids themselves decide.
    rows = Subset(per_row.mapped(lambda own: np.isin(own, repeated[:8]), row_keys)).rows[:10_000]
    shared = per_row.take(row_keys, rows)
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
