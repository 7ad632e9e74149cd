"""How large a Parquet or Arrow file will be once read, from its headers alone.

Polars does not expose these sizes, and a few compressed kilobytes can hold gigabytes.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import Any

MALFORMED = (IndexError, KeyError, TypeError, ValueError, struct.error, RecursionError, OverflowError)

# The types of Thrift's compact protocol.
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET = range(1, 11)
_STRUCT = 12
_FIXED_BYTES = {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}

# Field numbers from parquet.thrift, each named after its struct.
_FILE_ROW_GROUPS = 4
_GROUP_CHUNKS, _GROUP_ROWS = 1, 3
_CHUNK_COLUMN = 3
_COLUMN_VALUES, _COLUMN_STORED_BYTES, _COLUMN_DATA_START, _COLUMN_DICTIONARY_START = 5, 7, 9, 11
_PAGE_EXPANDED_BYTES, _PAGE_STORED_BYTES, _PAGE_CHECKSUM = 2, 3, 4

# Field numbers from Arrow's Message.fbs and File.fbs, each named after its table.
_MESSAGE_KIND, _MESSAGE_HEADER, _MESSAGE_BODY_BYTES = 1, 2, 3
_DICTIONARY_DATA = 1
_BATCH_NODES, _BATCH_BUFFERS, _BATCH_COMPRESSION = 1, 2, 3
_FOOTER_DICTIONARIES, _FOOTER_BATCHES = 2, 3
# The two kinds of Arrow message that hold data.
_DICTIONARY_BATCH, _RECORD_BATCH = 2, 3


def of_parquet(data: bytes) -> tuple[int, int]:
    """Bytes in all pages, and values in all columns."""
    (footer_size,) = struct.unpack_from("<I", data, len(data) - 8)
    if not data.endswith(b"PAR1") or footer_size > len(data):
        raise ValueError("its footer is missing")
    footer = _Thrift(data, len(data) - 8 - footer_size).struct()
    size = values = walked = 0
    for row_group in footer.get(_FILE_ROW_GROUPS, ()):
        for chunk in row_group[_GROUP_CHUNKS]:
            column = chunk[_CHUNK_COLUMN]
            values += max(abs(column[_COLUMN_VALUES]), abs(row_group[_GROUP_ROWS]))
            if column[_COLUMN_VALUES]:
                size += _page_bytes(data, column)
            walked += abs(column[_COLUMN_STORED_BYTES])
            if walked > len(data):
                raise ValueError("its columns overlap")
    return size, values


def _page_bytes(data: bytes, column: dict[int, Any]) -> int:
    """The size of one column's pages after decompression."""
    start = column[_COLUMN_DATA_START]
    if not start:  # Writers put 0 for a kind of page that is absent.
        start = column[_COLUMN_DICTIONARY_START]
    elif column.get(_COLUMN_DICTIONARY_START):
        start = min(start, column[_COLUMN_DICTIONARY_START])
    reader = _Thrift(data, start)
    size = 0
    while reader.position < start + column[_COLUMN_STORED_BYTES]:
        page = reader.struct()
        size += abs(page[_PAGE_EXPANDED_BYTES])
        content = memoryview(data)[reader.position : reader.position + abs(page[_PAGE_STORED_BYTES])]
        # Polars does not check this, and would read damaged numbers without a word.
        if _PAGE_CHECKSUM in page and zlib.crc32(content) != page[_PAGE_CHECKSUM] % 2**32:
            raise ValueError("a page does not match its checksum")
        reader.position += abs(page[_PAGE_STORED_BYTES])
    return size


class _Thrift:
    """Reads Thrift's compact protocol, as far as Parquet's headers use it."""

    def __init__(self, data: bytes, position: int) -> None:
        self._data = data
        self.position = position

    def struct(self) -> dict[int, Any]:
        fields: dict[int, Any] = {}
        number = 0
        while header := self._byte():
            step, kind = divmod(header, 16)
            number = number + step if step else self._value(_I16)
            # A boolean field has no bytes of its own, because its type is its value.
            fields[number] = None if kind in (_TRUE, _FALSE) else self._value(kind)
        return fields

    def _value(self, kind: int) -> Any:
        if kind in (_I16, _I32, _I64):
            zigzag = self._varint()
            return (zigzag >> 1) ^ -(zigzag & 1)
        if kind == _STRUCT:
            return self.struct()
        if kind in (_LIST, _SET):
            count, element_kind = divmod(self._byte(), 16)
            if count == 15:  # A longer list gives its length separately.
                count = self._varint()
            if count > len(self._data) - self.position:
                raise ValueError("a list is longer than the file")
            return [self._value(element_kind) for _ in range(count)]
        skipped = self._varint() if kind == _BINARY else _FIXED_BYTES[kind]
        self.position += skipped
        return None

    def _byte(self) -> int:
        self.position += 1
        return self._data[self.position - 1]

    def _varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self._byte()
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise ValueError("a number has no end")


def of_arrow(data: bytes) -> tuple[int, int]:
    """Bytes in all buffers, and values in all columns."""
    size = values = 0
    messages = _file_messages(data) if data.startswith(b"ARROW1") else _stream_messages(data)
    for message, body in messages:
        kind = message.scalar(_MESSAGE_KIND, "<B")
        if kind not in (_DICTIONARY_BATCH, _RECORD_BATCH):
            continue
        batch = message.table(_MESSAGE_HEADER)
        if kind == _DICTIONARY_BATCH:
            batch = batch.table(_DICTIONARY_DATA)
        values += sum(rows for rows, _ in batch.structs(_BATCH_NODES, "<QQ"))
        for offset, length in batch.structs(_BATCH_BUFFERS, "<QQ"):
            declared = 0
            if length and batch.offset_of(_BATCH_COMPRESSION):
                # A compressed buffer starts with its full size, or -1 if it was left as it is.
                (declared,) = struct.unpack_from("<q", data, body + offset)
            if declared < -1:  # A reader would take it for a huge unsigned size.
                declared = 1 << 62
            size += max(length, declared)
    return size, values


class _Flat:
    """A table in a FlatBuffer, reached through the offset that is stored at `pointer`."""

    def __init__(self, data: bytes, pointer: int) -> None:
        self._data = data
        self._start = pointer + self._read("<I", pointer)

    def _read(self, form: str, position: int) -> int:
        return int(struct.unpack_from(form, self._data, position)[0])

    def offset_of(self, field: int) -> int:
        """The field's offset in the table; 0 if it is absent."""
        index, slot = self._start - self._read("<i", self._start), 4 + 2 * field
        return self._read("<H", index + slot) if slot < self._read("<H", index) else 0

    def scalar(self, field: int, form: str) -> int:
        offset = self.offset_of(field)
        return self._read(form, self._start + offset) if offset else 0

    def table(self, field: int) -> "_Flat":
        return _Flat(self._data, self._start + self.offset_of(field))

    def structs(self, field: int, form: str) -> Iterator[tuple[int, ...]]:
        if not self.offset_of(field):
            return iter(())
        start = self.table(field)._start
        end = start + 4 + self._read("<I", start) * struct.calcsize(form)
        return struct.iter_unpack(form, memoryview(self._data)[start + 4 : end])


def _message(data: bytes, position: int) -> tuple[int, int]:
    """Where a message's metadata starts, and its length."""
    if data.startswith(b"\xff\xff\xff\xff", position):  # Old files lack this marker.
        position += 4
    (length,) = struct.unpack_from("<I", data, position)
    if position + length > len(data):
        raise ValueError("it is cut short")
    return position + 4, length


def _stream_messages(data: bytes) -> Iterator[tuple[_Flat, int]]:
    position = 0
    while True:
        if position >= len(data):
            # Without its end marker, a stream cut between two batches would read as a shorter one.
            raise ValueError("it is cut short")
        start, length = _message(data, position)
        if not length:
            return
        message = _Flat(data, start)
        yield message, start + length
        position = start + length + message.scalar(_MESSAGE_BODY_BYTES, "<Q")


def _file_messages(data: bytes) -> Iterator[tuple[_Flat, int]]:
    (footer_size,) = struct.unpack_from("<I", data, len(data) - 10)
    if not data.endswith(b"ARROW1") or footer_size > len(data):
        raise ValueError("its footer is missing")
    footer = _Flat(data, len(data) - 10 - footer_size)
    for field in (_FOOTER_DICTIONARIES, _FOOTER_BATCHES):
        for offset, metadata_length, _ in footer.structs(field, "<QI4xQ"):
            start, _ = _message(data, offset)
            yield _Flat(data, start), offset + metadata_length
