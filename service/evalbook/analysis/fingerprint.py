"""Names a run's test set, and checks on the way that its ids are unique."""

import numpy as np

from evalbook.analysis.columns import Columns
from evalbook.errors import Invalid, quoted
from evalbook.scoring import identity
from evalbook.scoring.pairs import Keys
from evalbook.tables import keys


def fingerprint(columns: Columns, *, check_ids: bool = True) -> str:
    roles = columns.roles
    row_keys = None
    if roles.key:
        names = roles.key
        if len(names) > 1:
            # In order of content, so that neither the columns' names nor the order of naming them matters.
            names.sort(key=lambda name: (int(columns.keys([name]).sum()), name))
        row_keys = columns.keys(names)
        if check_ids:
            _refuse_repeats(columns, row_keys)
    elif roles.output:
        positions = np.arange(columns.n, dtype=np.uint64)
        row_keys = identity.combine_keys([positions, columns.keys([roles.output])])
    state = identity.Fingerprint()
    state.add(row_keys, columns.floats(roles.actual), columns.floats(roles.weight) if roles.weight else None)
    return state.hex()


def _refuse_repeats(columns: Columns, row_keys: Keys) -> None:
    repeated = identity.repeated_keys(row_keys)
    if not len(repeated):
        return
    # Two different ids can share a key, so the ids themselves decide.
    rows = np.flatnonzero(np.isin(row_keys, repeated[:8]))[:10_000]
    index = keys.repeated_row([columns.take(name, rows) for name in columns.roles.key])
    if index is not None:
        first, second = rows[row_keys[rows] == row_keys[rows[index]]][:2] + 1
        raise Invalid(
            "duplicate_id",
            f"The {columns.describe_row(rows[index])} in column {quoted(columns.roles.id[0])} is on pairs"
            f" {first:,} and {second:,}, and an id must be unique. Drop rows that repeat exactly with the"
            " option `repeats=drop` (distributed samplers pad this way), name more `id` columns, or leave"
            " `id` empty to pair by position.",
        )
