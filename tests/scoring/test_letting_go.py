"""What an answer does not need is let go of at once."""

import numpy as np
import polars as pl
import pytest

from evalbook.rows import per_row
from evalbook.rows.subsets import Subset, picked

_ROWS = 3 * per_row.STRETCH_ROWS


@pytest.mark.parametrize(
    "pick",
    [
        lambda column, rows: per_row.take(column, rows),
        lambda column, rows: picked(column, Subset(np.isin(np.arange(_ROWS), rows)))[:],
    ],
    ids=["by number", "by a filter"],
)
def test_a_few_rows_of_text_do_not_hold_the_whole_column(pick):
    texts = pl.int_range(_ROWS, eager=True).cast(pl.String).str.zfill(40).scatter(7, None)
    rows = np.array([5, 7, _ROWS - 1])
    few = pick(per_row.Computed(_ROWS, texts.__getitem__), rows)
    assert few.equals(texts[rows], check_names=True)
    chunks = [each.to_arrow(compat_level=pl.CompatLevel.newest()) for each in few.get_chunks()]
    assert sum(each.get_total_buffer_size() for each in chunks) < 100_000
