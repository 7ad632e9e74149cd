"""What an answer does not need is let go of at once."""

import gc

import numpy as np
import polars as pl
import pytest

from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Subset, picked
from tests.metrics.test_little_room import QUESTIONS

_ROWS = 3 * chunked.CHUNK_LENGTH


@pytest.mark.parametrize(
    "pick",
    [
        lambda column, rows: chunked.take(column, rows),
        lambda column, rows: picked(column, Subset(np.isin(np.arange(_ROWS), rows)))[:],
    ],
    ids=["by number", "by a filter"],
)
def test_a_few_rows_of_text_do_not_hold_the_whole_column(pick):
    texts = pl.int_range(_ROWS, eager=True).cast(pl.String).str.zfill(40).scatter(7, None)
    rows = np.array([5, 7])
    few = pick(chunked.Computed(_ROWS, texts.__getitem__), rows)
    assert few.equals(texts[rows], check_names=True)
    chunks = [each.to_arrow(compat_level=pl.CompatLevel.newest()) for each in few.get_chunks()]
    assert sum(each.get_total_buffer_size() for each in chunks) < 100_000


@pytest.mark.parametrize("name", QUESTIONS)
def test_kept_columns_are_freed_without_the_garbage_collector(name, monkeypatch):
    """An idle worker collects nothing, and a busy one would find its room taken and go to disk."""
    monkeypatch.setattr(chunked, "FEW_ROWS", 0)
    gc.collect()
    gc.disable()
    try:
        before = chunked._held
        QUESTIONS[name]()
        assert chunked._held <= before
    finally:
        gc.enable()
