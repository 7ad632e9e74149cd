"""How large a Parquet or Arrow file will be once read, from its headers alone.

Polars does not expose these sizes, and a few compressed kilobytes can hold gigabytes.
"""

import struct
from collections.abc import Iterator
from typing import Any

MALFORMED = (IndexError, KeyError, TypeError, ValueError, struct.error, RecursionError, OverflowError)


def of_parquet(data: bytes) -> tuple[int, int]:
    """Bytes in all pages, and values in all columns. Field numbers are from parquet.thrift."""
    (footer_size,) = struct.unpack_from("<I", data, len(data) - 8)
    if not data.endswith(b"PAR1") or footer_size > len(data):
        raise ValueError("its footer is missing")
    footer = _Thrift(data, len(data) - 8 - footer_size).struct()
    size = values = walked = 0
    for row_group in footer.get(4, ()):
        for chunk in row_group[1]:
            column = chunk[3]
            values += max(abs(column[5]), abs(row_group[3]))
            start = min(column.get(11) or column[9], column[9] or column[11]) if column[5] else 0
            reader = _Thrift(data, start)
            while column[5] and reader.position < start + column[7]:
                page = reader.struct()
                size += abs(page[2])
                reader.position += abs(page[3])
            walked += abs(column[7])
            if walked > len(data):
                raise ValueError("its columns overlap")
    return size, values


class _Thrift:
    """Reads Thrift's compact protocol, as far as Parquet's headers use it."""

    def __init__(self, data: bytes, position: int) -> None:
        self._data = data
        self.position = position

    def struct(self) -> dict[int, Any]:
        fields: dict[int, Any] = {}
        number = 0
        while header := self._byte():
            number = number + (header >> 4) if header >> 4 else self._value(4)
            fields[number] = None if header & 15 in (1, 2) else self._value(header & 15)
        return fields

    def _value(self, kind: int) -> Any:
        if kind in (4, 5, 6):
            zigzag = self._varint()
            return zigzag >> 1 ^ -(zigzag & 1)
        if kind == 12:
            return self.struct()
        if kind in (9, 10):
            header = self._byte()
            count = self._varint() if header >> 4 == 15 else header >> 4
            if count > len(self._data) - self.position:
                raise ValueError("a list is longer than the file")
            return [self._value(header & 15) for _ in range(count)]
        skipped = self._varint() if kind == 8 else {1: 1, 2: 1, 3: 1, 7: 8}[kind]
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
    """Bytes in all buffers, and values in all columns. Field numbers are from Message.fbs."""
    size = values = 0
    for message, body in _file_messages(data) if data.startswith(b"ARROW1") else _stream_messages(data):
        kind = message.scalar(1, "<B")
        if kind not in (2, 3):
            continue
        batch = message.table(2).table(1) if kind == 2 else message.table(2)
        values += sum(rows for rows, _ in batch.structs(1, "<QQ"))
        for offset, length in batch.structs(2, "<QQ"):
            declared = struct.unpack_from("<q", data, body + offset)[0] if length and batch.has(3) else 0
            size += max(length, declared if declared >= -1 else 1 << 62)
    return size, values


class _Flat:
    """A table in a FlatBuffer, reached through the offset that is stored at `pointer`."""

    def __init__(self, data: bytes, pointer: int) -> None:
        self._data = data
        self._start = pointer + self._read("<I", pointer)

    def _read(self, form: str, position: int) -> int:
        return int(struct.unpack_from(form, self._data, position)[0])

    def has(self, field: int) -> int:
        """The field's offset in the table; 0 if it is absent."""
        index, slot = self._start - self._read("<i", self._start), 4 + 2 * field
        return self._read("<H", index + slot) if slot < self._read("<H", index) else 0

    def scalar(self, field: int, form: str) -> int:
        return self.has(field) and self._read(form, self._start + self.has(field))

    def table(self, field: int) -> "_Flat":
        return _Flat(self._data, self._start + self.has(field))

    def structs(self, field: int, form: str) -> Iterator[tuple[int, ...]]:
        if not self.has(field):
            return iter(())
        start = self.table(field)._start
        end = start + 4 + self._read("<I", start) * struct.calcsize(form)
        return struct.iter_unpack(form, memoryview(self._data)[start + 4 : end])


def _message(data: bytes, position: int) -> tuple[int, int]:
    """Where a message's metadata starts, and its length."""
    position += 4 * data.startswith(b"\xff\xff\xff\xff", position)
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
        position = start + length + message.scalar(3, "<Q")


def _file_messages(data: bytes) -> Iterator[tuple[_Flat, int]]:
    (footer_size,) = struct.unpack_from("<I", data, len(data) - 10)
    if not data.endswith(b"ARROW1") or footer_size > len(data):
        raise ValueError("its footer is missing")
    footer = _Flat(data, len(data) - 10 - footer_size)
    for field in (2, 3):
        for offset, metadata_length, _ in footer.structs(field, "<QI4xQ"):
            yield _Flat(data, _message(data, offset)[0]), offset + metadata_length
