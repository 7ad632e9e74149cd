"""How large an Arrow file will be once read, from its headers alone.

Polars does not expose these sizes, and a few compressed kilobytes can hold gigabytes.
"""

import struct
from collections.abc import Iterator

from evalbook.errors import Invalid

# Field numbers from Arrow's Message.fbs and File.fbs, each named after its table.
_MESSAGE_KIND, _MESSAGE_HEADER, _MESSAGE_BODY_BYTES = 1, 2, 3
_DICTIONARY_DATA = 1
_BATCH_NODES, _BATCH_BUFFERS, _BATCH_COMPRESSION = 1, 2, 3
_FOOTER_SCHEMA, _FOOTER_DICTIONARIES, _FOOTER_BATCHES = 1, 2, 3
_SCHEMA_FIELDS = 1
_FIELD_DICTIONARY, _FIELD_CHILDREN = 4, 5
# The kinds of Arrow message.
_SCHEMA, _DICTIONARY_BATCH, _RECORD_BATCH = 1, 2, 3


def of_arrow(data: bytes) -> tuple[int, int]:
    """Bytes in all buffers, and values in all columns."""
    size = values = 0
    messages = _file_messages(data) if data.startswith(b"ARROW1") else _stream_messages(data)
    for message, body in messages:
        kind = message.scalar(_MESSAGE_KIND, "<B")
        if kind == _SCHEMA:
            _refuse_coded_lists(message.table(_MESSAGE_HEADER), len(data))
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


def _refuse_coded_lists(schema: "_FlatBufferTable", most_fields: int) -> None:
    """Polars shares a dictionary's text between rows, but copies its lists into each."""
    waiting = schema.tables(_SCHEMA_FIELDS)
    while waiting:
        field = waiting.pop()
        children = field.tables(_FIELD_CHILDREN)
        if children and field.offset_of(_FIELD_DICTIONARY):
            raise Invalid(
                "invalid_column",
                "A column is a dictionary of lists or objects, and a cell must be one number, text, boolean"
                " or date. Flatten it, or leave it out of the file.",
            )
        waiting += children
        most_fields -= len(children)
        if most_fields < 0:
            raise ValueError("its schema has no end")


class _FlatBufferTable:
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

    def table(self, field: int) -> "_FlatBufferTable":
        return _FlatBufferTable(self._data, self._start + self.offset_of(field))

    def tables(self, field: int) -> list["_FlatBufferTable"]:
        if not self.offset_of(field):
            return []
        start = self.table(field)._start
        return [
            _FlatBufferTable(self._data, start + 4 + 4 * index) for index in range(self._read("<I", start))
        ]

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


def _stream_messages(data: bytes) -> Iterator[tuple[_FlatBufferTable, int]]:
    position = 0
    while True:
        if position >= len(data):
            # Without its end marker, a stream cut between two batches would read as a shorter one.
            raise ValueError("it is cut short")
        start, length = _message(data, position)
        if not length:
            return
        message = _FlatBufferTable(data, start)
        yield message, start + length
        position = start + length + message.scalar(_MESSAGE_BODY_BYTES, "<Q")


def _file_messages(data: bytes) -> Iterator[tuple[_FlatBufferTable, int]]:
    (footer_size,) = struct.unpack_from("<I", data, len(data) - 10)
    if not data.endswith(b"ARROW1") or footer_size > len(data):
        raise ValueError("its footer is missing")
    footer = _FlatBufferTable(data, len(data) - 10 - footer_size)
    _refuse_coded_lists(footer.table(_FOOTER_SCHEMA), len(data))
    for field in (_FOOTER_DICTIONARIES, _FOOTER_BATCHES):
        for offset, metadata_length, _ in footer.structs(field, "<QI4xQ"):
            start, _ = _message(data, offset)
            yield _FlatBufferTable(data, start), offset + metadata_length
