import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalbook.errors import TooLarge
from evalbook.ingest import long_text
from evalbook.protocol import limits
from evalbook.protocol.values import CHUNK_ROWS
from tests.support.api import parquet

PARQUET = "application/vnd.apache.parquet"


@pytest.fixture(autouse=True)
def _lower_limit(monkeypatch):
    monkeypatch.setattr(limits.LONG_TEXT_BYTES, "most", 128 * limits.MIB)


def texts(rows, length):
    return pl.select(actual=pl.repeat(1.0, rows), predicted=2.0, text=pl.lit("x" * length))


def start(api):
    return "/runs/" + api.call("POST", "/runs", {"name": "texts", "status": "open"})["id"]


def test_long_cells_are_refused_at_the_batch_that_passes_the_limit(lite):
    run, batch = start(lite), parquet(texts(1000, 32_000))
    for number in (30, 0, 20, 10):
        lite.call("PUT", f"{run}/batches/{number}", data=batch, content_type=PARQUET)
    problem = lite.call("PUT", f"{run}/batches/5", data=batch, content_type=PARQUET, expect=413)
    assert "160,000,000 bytes in the 5,000 longest cells of column 'text'" in problem["detail"]
    assert "LONG_TEXT_BYTES" in problem["detail"]
    assert lite.call("POST", f"{run}/finish")["n"] == 4000


def test_one_request_is_held_to_the_same_limit(lite):
    assert "LONG_TEXT_BYTES" in lite.frame("long", texts(4200, 32_000), expect=413)["detail"]
    assert lite.frame("long", texts(4200, 32_000), ignore="text")["n"] == 4200


def test_long_numbers_count_since_a_later_batch_can_make_them_text(lite, monkeypatch):
    monkeypatch.setattr(limits.LONG_TEXT_BYTES, "most", 1000)
    run, content = start(lite), f"actual,predicted,x\n1,2,0.{'1' * 600}\n"
    lite.call("PUT", f"{run}/batches/0", data=content, content_type="text/csv")
    lite.call("PUT", f"{run}/batches/1", data=content, content_type="text/csv", expect=413)


@pytest.mark.parametrize(("length", "allowed"), [(36, True), (500, True), (1024, True), (1025, False)])
def test_the_largest_run_takes_texts_of_up_to_a_kibibyte(length, allowed):
    rows = limits.RUN_ROWS.most
    beyond = [each * rows for each in long_text.excess_bytes(pl.Series(["x" * length]))]
    if allowed:
        long_text.check("text", beyond, rows)
    else:
        with pytest.raises(TooLarge):
            long_text.check("text", beyond, rows)


@given(
    st.lists(st.tuples(st.integers(1, 150_000), st.integers(0, 2000) | st.integers(0, 32_000)), max_size=4)
)
def test_the_count_errs_only_towards_refusing_and_by_at_most_8_mib(batches):
    batches = [(1, 0), *batches]
    counts, lengths = np.array(batches).T
    longest = np.sort(np.repeat(lengths, counts))[-CHUNK_ROWS:].sum()
    beyond = sum(rows * np.array(long_text.excess_bytes(pl.Series(["x" * size]))) for rows, size in batches)
    try:
        long_text.check("text", beyond.tolist(), int(counts.sum()))
    except TooLarge:
        assert longest > limits.LONG_TEXT_BYTES.most - 64 * limits.MIB
    else:
        assert longest <= limits.LONG_TEXT_BYTES.most
