"""Thrift's compact protocol, as far as Parquet's headers use it. A struct is a dict by field number."""

from itertools import pairwise
from typing import Any

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET = range(1, 11)
_STRUCT = 12
_FIXED_BYTES = {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}


class Reader:
    """Reads structs. It skips their text, which no size depends on."""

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
            fields[number] = kind == _TRUE if kind in (_TRUE, _FALSE) else self._value(kind)
        return fields

    def _value(self, kind: int) -> Any:
        if kind in (_I16, _I32, _I64):
            zigzag = self.varint()
            return (zigzag >> 1) ^ -(zigzag & 1)
        if kind == _STRUCT:
            return self.struct()
        if kind in (_LIST, _SET):
            count, element_kind = divmod(self._byte(), 16)
            if count == 15:  # A longer list gives its length separately.
                count = self.varint()
            if count > len(self._data) - self.position:
                raise ValueError("a list is longer than the file")
            return [self._value(element_kind) for _ in range(count)]
        skipped = self.varint() if kind == _BINARY else _FIXED_BYTES[kind]
        self.position += skipped
        return None

    def _byte(self) -> int:
        self.position += 1
        return self._data[self.position - 1]

    def varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self._byte()
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise ValueError("a number has no end")


class Long(int):
    """A number that is written as an i64. Any other is an i32."""


def encode(value: Any) -> bytes:
    """For natural numbers, bytes, lists of under 15 items, and structs whose fields are under 16 apart."""
    if isinstance(value, int):
        return _varint(value << 1)
    if isinstance(value, bytes):
        return _varint(len(value)) + value
    if isinstance(value, list):
        return bytes([len(value) << 4 | _KINDS[type(value[0])]]) + b"".join(map(encode, value))
    fields = (
        bytes([(number - before) << 4 | _KINDS[type(value[number])]]) + encode(value[number])
        for before, number in pairwise([0, *value])
    )
    return b"".join(fields) + b"\0"


_KINDS = {int: _I32, Long: _I64, bytes: _BINARY, list: _LIST, dict: _STRUCT}


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
