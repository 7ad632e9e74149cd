"""What makes two test sets the same: row keys, the fingerprint, and agreement of actuals.

Stored fingerprints depend on every constant here, so none may change. Library hashes are avoided
because they do change between versions.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from blake3 import blake3
from numpy.typing import NDArray

from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Array, Floats, Keys
from evalbook.threads import on_all_cores

_STEP = 1 << 15  # Rows that fit the processor's cache.

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
# A salt for each kind of key keeps a text, a moment and a position from sharing one.
_TEXT = np.uint64(0xD1B54A32D192ED03)
_MOMENT = np.uint64(0x8CB92BA72F3D8DD7)
_POSITION = np.uint64(0xA0761D6478BD642F)
# The masks that keep the first 0 to 8 bytes of a word.
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], dtype=np.uint64)


def mix(values: Keys) -> Keys:
    """SplitMix64's finaliser, in place. It is one-to-one, so distinct integer ids never collide."""
    values ^= values >> 30
    values *= 0xBF58476D1CE4E5B9
    values ^= values >> 27
    values *= 0x94D049BB133111EB
    values ^= values >> 31
    return values


def integer_keys(values: Any) -> Keys:
    return np.asarray(values, dtype=np.int64).view(np.uint64)


def moment_keys(microseconds: Any) -> Keys:
    return mix(integer_keys(microseconds) ^ _MOMENT)


def text_keys(texts: pl.Series) -> Keys:
    """Folds each text's UTF-8 bytes, eight at a time."""
    lengths = texts.str.len_bytes().to_numpy().astype(np.int64)
    joined = texts.str.join("").cast(pl.Binary).item() + bytes(8)
    words: Keys = np.ndarray(len(joined) - 7, dtype="<u8", buffer=joined, strides=(1,))
    offsets = np.cumsum(lengths) - lengths
    keys = lengths.view(np.uint64) * _GOLDEN + _TEXT
    # Ids are mostly of one length, and until the shortest ends no row need be picked out.
    shared = max(0, int(lengths.min()) - 1) // 8 * 8 if len(keys) else 0
    for start in range(0, shared, 8):
        keys ^= words[start:][offsets]
        mix(keys)
    rows: slice | NDArray[np.intp] = slice(None)
    offsets, lengths = offsets + shared, lengths - shared
    while len(lengths):
        keys[rows] = mix(keys[rows] ^ (words[offsets] & _FIRST_BYTES[np.minimum(lengths, 8)]))
        longer = np.flatnonzero(lengths > 8)
        rows = longer if isinstance(rows, slice) else rows[longer]
        offsets, lengths = offsets[longer] + 8, lengths[longer] - 8
    return keys


def combine_keys(columns: Sequence[Keys]) -> Keys:
    keys = columns[0]
    for column in columns[1:]:
        keys = mix(keys + _GOLDEN) + column
    return keys


def fingerprint(keys: Array | None, actual: Array, weight: Array | None) -> str:
    """A hash of a test set: its ids, actuals and weights. Runs that share it can be compared.

    It is a sum of row hashes, so the order of keyed rows does not matter. Without keys, a row is known by
    its position.
    """

    def of_chunk(chunk: slice) -> Keys:
        own = np.arange(chunk.start, chunk.stop, dtype=np.uint64) ^ _POSITION if keys is None else keys[chunk]
        actuals, weights = actual[chunk], None if weight is None else weight[chunk]
        sums = np.zeros(2, dtype=np.uint64)
        for rows in (slice(low, low + _STEP) for low in range(0, len(own), _STEP)):
            hashes = mix(mix(own[rows] + _GOLDEN) + single_precision(actuals[rows]))
            if weights is not None:
                # Relative to 1, so that weights of 1 are the same as none.
                hashes += (single_precision(weights[rows]) ^ _ONE) * _GOLDEN
            sums += np.array([hashes.sum(), mix(hashes).sum()])
        return sums

    sums = np.sum(list(on_all_cores(of_chunk, chunked.chunk_slices(len(actual)))), axis=0)
    return blake3(len(actual).to_bytes(8, "little") + sums.astype("<u8").tobytes()).hexdigest(16)


def total(keys: Array) -> int:
    """Their sum, which wraps around and is the same in any order."""
    return sum(int(own) for own in chunked.each(np.sum, keys)) % 2**64


def single_precision(values: Floats) -> Keys:
    """The bits of each value, rounded as a cast to float32 rounds but without its narrow range."""
    bits = (values + 0.0).view(np.uint64)  # Adding 0 makes a copy, and turns -0.0 into 0.0.
    # A float32 has 29 fewer bits. Adding the last kept bit rounds a tie to the even neighbour.
    bits += ((bits >> 29) & 1) + ((1 << 28) - 1)
    bits >>= 29
    return bits


_ONE = single_precision(np.ones(1))[0]


def first_disagreement(first: Array, second: Array) -> int | None:
    """The first row where two columns are not copies of each other.

    A copy may have passed through float32, or through text with 15 digits.
    """
    first_is_rounded = second_is_rounded = True
    suspect: int | None = None
    for chunk in chunked.chunk_slices(len(first)):
        of_first, of_second = first[chunk], second[chunk]
        differs = of_first != of_second
        rows, of_first, of_second = (
            np.flatnonzero(differs) + chunk.start,
            of_first[differs],
            of_second[differs],
        )
        with np.errstate(all="ignore"):
            far = np.abs(of_first - of_second) > 1e-14 * np.abs(of_first)
        if not far.any():
            continue
        if suspect is None:
            suspect = int(rows[far][0])
        broken = far & (single_precision(of_first) != single_precision(of_second))
        if broken.any():
            return int(rows[broken][0])
        first_is_rounded = first_is_rounded and is_single_precision(of_first[far])
        second_is_rounded = second_is_rounded and is_single_precision(of_second[far])
    return None if first_is_rounded or second_is_rounded else suspect


def is_single_precision(values: Floats) -> bool:
    """Whether these are float32 values, exactly or as their shortest decimals."""
    narrow = pl.Series(values).cast(pl.Float32)
    return any(
        np.array_equal(narrow.cast(through).cast(pl.Float64).to_numpy(), values)
        for through in (pl.Float32, pl.String)
    )
