"""How large a Parquet file will be once read, from its headers alone.

Polars does not expose these sizes, and a few compressed kilobytes can hold gigabytes.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import Any

from evalbook.formats import prefixes, thrift

# Field numbers from parquet.thrift, each named after its struct.
_FILE_SCHEMA, _FILE_ROW_GROUPS = 2, 4
_NODE_TYPE, _NODE_WIDTH, _NODE_REPETITION, _NODE_CHILDREN = 1, 2, 3, 5
_GROUP_CHUNKS, _GROUP_ROWS = 1, 3
_CHUNK_COLUMN = 3
_COLUMN_CODEC = 4
_COLUMN_VALUES, _COLUMN_STORED_BYTES, _COLUMN_DATA_START, _COLUMN_DICTIONARY_START = 5, 7, 9, 11
_PAGE_EXPANDED_BYTES, _PAGE_STORED_BYTES, _PAGE_CHECKSUM, _PAGE_V1, _PAGE_V2 = 2, 3, 4, 5, 8
_DATA_VALUES, _V1_ENCODING = 1, 2
_V2_ENCODING, _V2_DEFINITION_BYTES, _V2_REPETITION_BYTES, _V2_IS_COMPRESSED = 4, 5, 6, 7
# Values of its enums.
_OPTIONAL, _REPEATED = 1, 2
_FIXED_LEN_BYTE_ARRAY = _DELTA_BYTE_ARRAY = 7


def of_parquet(data: bytes) -> tuple[int, int, list[prefixes.Page]]:
    """Bytes in all pages, values in all columns, and the pages whose text is larger than they are."""
    (footer_size,) = struct.unpack_from("<I", data, len(data) - 8)
    if not data.endswith(b"PAR1") or footer_size > len(data):
        raise ValueError("its footer is missing")
    footer = thrift.Reader(data, len(data) - 8 - footer_size).struct()
    leaves = list(_leaves(iter(footer[_FILE_SCHEMA]), None))
    size = values = walked = 0
    prefixed = []
    for row_group in footer.get(_FILE_ROW_GROUPS, ()):
        for chunk, (width, level_runs) in zip(row_group[_GROUP_CHUNKS], leaves, strict=True):
            column = chunk[_CHUNK_COLUMN]
            walked += abs(column[_COLUMN_STORED_BYTES])
            if walked > len(data):
                raise ValueError("its columns overlap")
            page_bytes = page_values = 0
            for page, content in _pages(data, column) if column[_COLUMN_VALUES] else ():
                page_bytes += abs(page[_PAGE_EXPANDED_BYTES])
                page_values += abs(page.get(_PAGE_V1, page.get(_PAGE_V2, {})).get(_DATA_VALUES, 0))
                if found := _if_prefixed(page, content, column[_COLUMN_CODEC], level_runs):
                    prefixed.append(found)
            count = max(abs(column[_COLUMN_VALUES]), abs(row_group[_GROUP_ROWS]), page_values)
            values += count
            # A value of fixed width takes it even where it is null, or comes from a dictionary.
            size += max(page_bytes, width * count)
    return size, values, prefixed


def _leaves(schema: Iterator[dict[int, Any]], above: set[int] | None) -> Iterator[tuple[int, int]]:
    """For each column, the width of a fixed-length value, and how many kinds of level its pages have."""
    node = next(schema, None)
    if node is None:
        raise ValueError("its schema is cut short")
    path = set() if above is None else above | {node.get(_NODE_REPETITION, 0)}
    for _ in range(node.get(_NODE_CHILDREN, 0)):
        yield from _leaves(schema, path)
    if _NODE_TYPE in node and not node.get(_NODE_CHILDREN):
        width = abs(node.get(_NODE_WIDTH, 0)) if node[_NODE_TYPE] == _FIXED_LEN_BYTE_ARRAY else 0
        yield width, 2 if _REPEATED in path else int(_OPTIONAL in path)


def _pages(data: bytes, column: dict[int, Any]) -> Iterator[tuple[dict[int, Any], memoryview]]:
    """The header and the stored bytes of each of a column's pages."""
    start = column[_COLUMN_DATA_START]
    if not start:  # Writers put 0 for a kind of page that is absent.
        start = column[_COLUMN_DICTIONARY_START]
    elif column.get(_COLUMN_DICTIONARY_START):
        start = min(start, column[_COLUMN_DICTIONARY_START])
    reader = thrift.Reader(data, start)
    while reader.position < start + column[_COLUMN_STORED_BYTES]:
        page = reader.struct()
        content = memoryview(data)[reader.position : reader.position + abs(page[_PAGE_STORED_BYTES])]
        # Polars does not check this, and would read damaged numbers without a word.
        if _PAGE_CHECKSUM in page and zlib.crc32(content) != page[_PAGE_CHECKSUM] % 2**32:
            raise ValueError("a page does not match its checksum")
        if _PAGE_V1 in page and _PAGE_V2 in page:
            raise ValueError("a page has two headers")
        reader.position += abs(page[_PAGE_STORED_BYTES])
        yield page, content


def _if_prefixed(page: dict[int, Any], content: memoryview, codec: int, runs: int) -> prefixes.Page | None:
    expanded = abs(page[_PAGE_EXPANDED_BYTES])
    if (header := page.get(_PAGE_V1)) and header[_V1_ENCODING] == _DELTA_BYTE_ARRAY:
        return prefixes.Page(content, codec, expanded, header[_DATA_VALUES], runs)
    if (header := page.get(_PAGE_V2)) and header[_V2_ENCODING] == _DELTA_BYTE_ARRAY:
        levels = abs(header[_V2_DEFINITION_BYTES]) + abs(header[_V2_REPETITION_BYTES])  # Never compressed.
        codec = codec if header.get(_V2_IS_COMPRESSED, True) else 0
        if expanded > levels:
            return prefixes.Page(content[levels:], codec, expanded - levels, header[_DATA_VALUES], 0)
    return None
