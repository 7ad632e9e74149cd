"""Chunks give back what they were given, in as few bytes as the format promises."""

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from evalbook.formats import packing

INT64 = st.integers(-(2**63), 2**63 - 1)


def through_storage(column):
    encoding, data = packing.encode(column)
    return packing.decode(column.name, encoding, bytes(data))


@given(st.lists(INT64 | st.integers(-300, 300) | st.none(), min_size=1))
@example([-(2**63), 2**63 - 1])
@example([0, -(2**63), 0, -(2**63)])
@example([*range(40), 41])
def test_integers_come_back(values):
    assert through_storage(pl.Series("x", values, pl.Int64)).to_list() == values


@given(st.sampled_from([32, 64]).flatmap(lambda w: st.lists(st.floats(width=w, allow_nan=False) | st.none())))
@example([*[0.5] * 40, 0.1])
@example([-0.0, None, 1e300, 5e-324])
def test_floats_come_back_bit_for_bit(values):
    assert repr(through_storage(pl.Series("x", values, pl.Float64)).to_list()) == repr(values)


@pytest.mark.parametrize(
    ("values", "bytes_a_row"),
    [
        (np.arange(5000, -5000, -10), 0),
        (np.arange(1000) % 50 + 10**12, 1),
        (np.arange(1000) ** 2, 4),
        (np.sqrt(np.arange(1000, dtype=np.float32)).astype(float), 4),
        (np.sqrt(np.arange(1000)), 8),
    ],
)
def test_a_chunk_takes_no_more_room_than_its_values_need(values, bytes_a_row):
    assert len(packing.encode(pl.Series(values))[1]) // len(values) == bytes_a_row
