"""Some of a run's rows, as a compressed bit for each row. This form is stored."""

import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evalbook.errors import Damaged
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Array

Bits = NDArray[np.uint8]


def packed(flags: Array) -> bytes:
    return zlib.compress(b"".join(bits.tobytes() for bits in chunked.each(np.packbits, flags)), 1)


def holds(mask: bytes, flags: Array) -> bool:
    """Whether the mask is sound, and has just these rows."""
    try:
        return np.array_equal(_bits(mask), _bits(packed(flags)))
    except Damaged:
        return False


def _bits(mask: bytes) -> Bits:
    try:
        return np.frombuffer(zlib.decompress(mask), np.uint8)
    except zlib.error:
        raise Damaged(
            "damaged_index", "The record of replaced rows is damaged. Run `evalbook check --repair`."
        ) from None


def union(masks: Sequence[bytes]) -> Bits:
    bits = _bits(masks[0])
    for mask in masks[1:]:
        bits = bits | _bits(mask)
    return bits


def count(masks: Sequence[bytes]) -> int:
    return int(np.bitwise_count(union(masks)).sum())


def others(masks: Sequence[bytes], length: int) -> Array:
    """A flag for each row, which is true if none of the masks has it."""
    bits = union(masks)

    def read(rows: slice) -> NDArray[np.bool_]:
        flags = np.unpackbits(bits[rows.start // 8 : -(-rows.stop // 8)])
        return np.asarray(flags[rows.start % 8 :][: rows.stop - rows.start] == 0)

    return chunked.computed(length, read)


def merged(masks: Sequence[bytes]) -> bytes:
    return zlib.compress(union(masks).data, 1)
