"""The bytes of one chunk of a column. Equal values give equal bytes, so chunks can be shared.

The encodings are part of the storage format.
"""

import io
import struct

import numpy as np
import polars as pl
from numpy.typing import NDArray

_ALL = slice(None)
_FLOATS = {"float64": "<f8", "float32": "<f4"}
# The header holds start, step and the number of rows. A value is start + step * row + its stored offset.
_HEADER = struct.Struct("<qqq")


def encode(column: pl.Series) -> tuple[str, bytes | memoryview]:
    if column.dtype == pl.Float64:
        return _encode_floats(column.to_numpy())
    if column.dtype == pl.Int64 and not column.null_count():
        return "integers", encode_integers(column.to_numpy())
    buffer = io.BytesIO()
    column.rechunk().to_frame("value").write_parquet(buffer, compression="lz4", statistics=False)
    return "parquet", buffer.getbuffer()


def decode(name: str, encoding: str, data: bytes, rows: slice = _ALL) -> pl.Series:
    if encoding in _FLOATS:
        return pl.Series(name, floats(encoding, data, rows), nan_to_null=True)
    if encoding == "integers":
        return pl.Series(name, integers(data, rows))
    return pl.read_parquet(data).to_series().alias(name)[rows]


def floats(encoding: str, data: bytes, rows: slice = _ALL) -> NDArray[np.float64]:
    return np.frombuffer(data, _FLOATS[encoding])[rows].astype(np.float64, copy=False)


def _encode_floats(values: NDArray[np.float64]) -> tuple[str, memoryview]:
    """Most models predict in float32, which takes half the room and loses nothing."""
    encoding = "float32" if _fit_float32(values[:16]) and _fit_float32(values) else "float64"
    return encoding, values.astype(_FLOATS[encoding], copy=False).view(np.uint8).data


@np.errstate(all="ignore")
def _fit_float32(values: NDArray[np.float64]) -> bool:
    return bool(((values.astype(np.float32) == values) | np.isnan(values)).all())


def encode_integers(values: NDArray[np.int64]) -> bytes:
    """Differences may wrap around, and decoding wraps them back."""
    steps = np.diff(values[:16])
    if len(steps) and (steps == steps[0]).all() and (np.diff(values) == steps[0]).all():
        return _HEADER.pack(values[0], steps[0], len(values))
    low = values.min()
    width = np.min_scalar_type(int(values.max()) - int(low)).itemsize
    return b"".join([_HEADER.pack(low, 0, len(values)), (values - low).astype(f"<u{width}").data])


def integers(data: bytes, rows: slice = _ALL) -> NDArray[np.int64]:
    start, step, count = _HEADER.unpack_from(data)
    width = (len(data) - _HEADER.size) // count
    if width:
        values = np.frombuffer(data, f"<u{width}", offset=_HEADER.size)[rows].astype(np.int64)
    else:
        values = np.arange(*rows.indices(count), dtype=np.int64) * step
    if start:
        values += start
    return values
