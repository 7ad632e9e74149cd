"""The quick ways to read a column give what the general ones give."""

import uuid
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from evalbook.formats import files, kinds, packing
from evalbook.formats.sheet import ReadOptions
from evalbook.formats.text import dates
from evalbook.ingest.chunking import cut
from evalbook.ingest.table import prepare
from evalbook.out_of_core import hashing
from evalbook.protocol.values import CHUNK_ROWS


@pytest.mark.parametrize("mark", ["T", " "])
@pytest.mark.parametrize("fraction", ["", ".5", ".123456"])
@pytest.mark.parametrize("zone", ["", "Z", "+02:00", "-0030"])
def test_a_timestamp_reads_the_same_beside_one_of_another_form(mark, fraction, zone):
    text = f"2024-02-29{mark}23:59:07{fraction}{zone}"
    expected = datetime.fromisoformat(text)
    alone = dates.read_iso(pl.Series([None, text]))
    beside = dates.read_iso(pl.Series([None, text, f"2024-03-01T10:00{zone}"]))
    assert alone.to_list() == [None, expected.astimezone(UTC) if zone else expected]
    assert beside.head(2).equals(alone, check_dtypes=True)


@pytest.mark.parametrize("text", ["2023-02-29T10:00:00", "2024-01-01T24:00:00", "2024-13-01 10:00:00Z"])
def test_a_timestamp_that_never_was_stays_text(text):
    assert dates.read_iso(pl.Series([text])) is None


def test_a_late_cell_still_decides_the_decimal_mark():
    rows = ["actual;predicted", *["1.200;3"] * 20_000, "1,5;3"]
    options = ReadOptions()
    table = prepare(files.read("\n".join(rows).encode(), None, options), options)
    assert table.frame["actual"][[0, -1]].to_list() == [1200, 1.5]


@pytest.mark.parametrize("shortest", [0, 1, 8, 9, 16, 17, 36])
def test_the_key_of_a_text_does_not_depend_on_its_neighbours(shortest):
    texts = [("abcdefghij" * 6)[: shortest + more] for more in (0, 1, 7, 8, 9, 20)]
    beside_an_empty_one = hashing.text_keys(pl.Series(["", *texts]))[1:].tolist()
    assert hashing.text_keys(pl.Series(texts)).tolist() == beside_an_empty_one
    assert [hashing.text_keys(pl.Series([text]))[0] for text in texts] == beside_an_empty_one


def test_sixteen_bytes_are_written_as_a_uuid():
    id = uuid.UUID("00112233-4455-6677-8899-aabbccddeeff")
    column = kinds.normalise(pl.Series("id", [id.bytes, None]))
    assert (column.name, column.to_list()) == ("id", [str(id), None])


def test_chunks_that_are_cut_side_by_side_keep_their_order():
    rows = np.arange(3 * CHUNK_ROWS + 5)
    frame = pl.DataFrame({"id": rows, "actual": rows / 3, "text": pl.Series(rows).cast(pl.String)})
    layout, chunks = cut(frame)
    for name, column in layout.columns.items():
        parts = [
            packing.decode(name, chunks[hash].encoding, bytes(chunks[hash].data)) for hash in column.chunks
        ]
        assert pl.concat(parts).equals(frame[name])
