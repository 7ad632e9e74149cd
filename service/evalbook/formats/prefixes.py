"""Measures a Parquet page of DELTA_BYTE_ARRAY text without building the text.

Each value in it repeats a prefix of the one before, so a few bytes can stand for gigabytes. The page begins
with the lengths of those prefixes. Polars has every codec but exposes none, so it is handed small files of
one page: one to decompress the page, and one to read the lengths as integers.
"""

import struct
from dataclasses import dataclass

import polars as pl

from evalbook.formats import thrift
from evalbook.formats.thrift import Long

# From parquet.thrift.
_INT32, _FIXED_LEN_BYTE_ARRAY = 1, 7
_PLAIN, _RLE, _DELTA_BINARY_PACKED = 0, 3, 5
_UNCOMPRESSED = _REQUIRED = _DATA_PAGE = 0


@dataclass(frozen=True)
class Page:
    """A page's values as they are stored."""

    content: memoryview
    codec: int
    expanded: int  # The size of the content after decompression.
    values: int
    level_runs: int  # How many runs of levels, each after its length, come before the values.


def repeated_bytes(page: Page) -> int:
    """What the page's text takes beyond the page's own size."""
    content = page.content
    if page.codec != _UNCOMPRESSED:
        whole = {1: _FIXED_LEN_BYTE_ARRAY, 2: page.expanded}
        content = memoryview(_read(whole, _PLAIN, page.codec, 1, content, page.expanded).item())
    for _ in range(page.level_runs):
        content = content[4 + struct.unpack_from("<I", content)[0] :]
    header = thrift.Reader(bytes(content[:30]), 0)
    _block_size, _miniblocks, count = header.varint(), header.varint(), header.varint()
    if count > page.values:
        raise ValueError("a page holds more values than it declares")
    if not count:
        return 0
    lengths = _read({1: _INT32}, _DELTA_BINARY_PACKED, _UNCOMPRESSED, count, content, len(content))
    return int(lengths.cast(pl.Int64).abs().sum())


def _read(
    kind: dict[int, int], encoding: int, codec: int, count: int, content: memoryview, expanded: int
) -> pl.Series:
    """The values of a file that has this one page, in a required column."""
    header = {1: _DATA_PAGE, 2: expanded, 3: len(content), 5: {1: count, 2: encoding, 3: _RLE, 4: _RLE}}
    page = thrift.encode(header) + content
    rows, size, start = Long(count), Long(len(page)), Long(4)
    column = {1: kind[1], 2: [encoding], 3: [b"x"], 4: codec, 5: rows, 6: size, 7: size, 9: start}
    schema = [{4: b"root", 5: 1}, {**kind, 3: _REQUIRED, 4: b"x"}]
    footer = thrift.encode({1: 1, 2: schema, 3: rows, 4: [{1: [{2: start, 3: column}], 2: size, 3: rows}]})
    return pl.read_parquet(b"".join([b"PAR1", page, footer, struct.pack("<I", len(footer)), b"PAR1"]))["x"]
