"""What makes two test sets the same: row keys, the fingerprint, and agreement of actuals.

Stored fingerprints depend on every constant here, so none may change. Library hashes are avoided
because they do change between versions.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from blake3 import blake3

from evalbook.scoring.pairs import Codes, Floats, Keys
from evalbook.scoring.partition import SPAN_ROWS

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
    rows = np.arange(len(keys))
    while len(rows):
        keys[rows] = mix(keys[rows] ^ (words[offsets] & _FIRST_BYTES[np.minimum(lengths, 8)]))
        longer = lengths > 8
        rows, offsets, lengths = rows[longer], offsets[longer] + 8, lengths[longer] - 8
    return keys


def combine_keys(columns: Sequence[Keys]) -> Keys:
    keys = columns[0]
    for column in columns[1:]:
        keys = mix(keys + _GOLDEN) + column
    return keys


class Fingerprint:
    """A hash of a test set: its ids, actuals and weights. Runs that share it can be compared.

    It is a sum of row hashes, so neither the order of keyed rows nor their batching matters.
    """

    def __init__(self) -> None:
        self._rows = 0
        self._sums = np.zeros(2, dtype=np.uint64)

    def add(self, keys: Keys | None, actual: Floats, weight: Floats | None) -> None:
        """Without keys, a row is known by its position."""
        for low in range(0, len(actual), SPAN_ROWS):
            rows = slice(low, low + SPAN_ROWS)
            values = _single_precision(actual[rows])
            start, self._rows = self._rows, self._rows + len(values)
            key = np.arange(start, self._rows, dtype=np.uint64) ^ _POSITION if keys is None else keys[rows]
            hashes = mix(mix(key + _GOLDEN) + values)
            if weight is not None:
                # Relative to 1, so that weights of 1 are the same as none.
                hashes += (_single_precision(weight[rows]) ^ _ONE) * _GOLDEN
            self._sums += np.array([hashes.sum(), mix(hashes).sum()])

    def hex(self) -> str:
        state = self._rows.to_bytes(8, "little") + self._sums.astype("<u8").tobytes()
        return blake3(state).hexdigest(16)


def _single_precision(values: Floats) -> Keys:
    """The bits of each value, rounded as a cast to float32 rounds but without its narrow range."""
    bits = (values + 0.0).view(np.uint64)  # Adding 0 makes a copy, and turns -0.0 into 0.0.
    # A float32 has 29 fewer bits. Adding the last kept bit rounds a tie to the even neighbour.
    bits += ((bits >> 29) & 1) + ((1 << 28) - 1)
    bits >>= 29
    return bits


_ONE = _single_precision(np.ones(1))[0]


def first_disagreement(first: Floats, second: Floats) -> int | None:
    """The first row where two columns are not copies of each other.

    A copy may have passed through float32, or through text with 15 digits.
    """
    differing = np.flatnonzero(first != second)
    first_is_rounded = second_is_rounded = True
    suspect: int | None = None
    for low in range(0, len(differing), 8 * SPAN_ROWS):
        rows: Codes = differing[low : low + 8 * SPAN_ROWS]
        of_first, of_second = first[rows], second[rows]
        with np.errstate(all="ignore"):
            far = np.abs(of_first - of_second) > 1e-14 * np.abs(of_first)
        if not far.any():
            continue
        if suspect is None:
            suspect = int(rows[far][0])
        broken = far & (_single_precision(of_first) != _single_precision(of_second))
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


def repeated_keys(keys: Keys) -> Keys:
    """The keys that occur more than once."""
    if (keys[1:] > keys[:-1]).all():
        return keys[:0]
    ordered = pl.Series(keys).sort().to_numpy()
    repeated: Keys = ordered[1:][ordered[1:] == ordered[:-1]]
    return repeated


def match(first: Keys, second: Keys) -> Codes:
    """For each of the first keys, its row among the second, or -1."""
    order_first, order_second = (pl.Series(keys).arg_sort().to_numpy() for keys in (first, second))
    ordered = second[order_second]
    found = np.full(len(first), -1, dtype=np.int32)
    for low in range(0, len(first), 8 * SPAN_ROWS):
        rows = order_first[low : low + 8 * SPAN_ROWS]
        wanted = first[rows]
        place = np.arange(low, low + len(rows))
        if not np.array_equal(ordered[low : low + len(rows)], wanted):
            place = np.minimum(np.searchsorted(ordered, wanted), len(ordered) - 1)
        present = ordered[place] == wanted
        found[rows[present]] = order_second[place[present]]
    return found
