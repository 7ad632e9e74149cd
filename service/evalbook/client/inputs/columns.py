"""Reads lists and the arrays of NumPy, pandas, Polars, Arrow, xarray and PyTorch, importing only NumPy."""

import datetime
import decimal
import functools
import numbers
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evalbook.client.inputs.values import from_tensor, is_missing_type, plain

# Up to here, a float holds every whole number.
_EXACT_IN_FLOAT = 2**53
# How a column of one of these types is written. `plain` gives the same, but asks each cell what it is.
_WRITERS: dict[type, Callable[[Any], Any]] = {
    str: str,
    bool: bool,
    uuid.UUID: str,
    datetime.date: datetime.date.isoformat,
    **dict.fromkeys((np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64), int),
}


@dataclass(frozen=True)
class Column:
    """A column's values, and whether its times are known to be in UTC."""

    values: NDArray[Any]
    utc: bool = False

    def __getitem__(self, rows: slice) -> "Column":
        return replace(self, values=self.values[rows])


def as_column(name: str, given: Any, exact: bool = False) -> Column:
    """A feature. With `exact`, as for ids, numbers that a float would round are kept as text."""
    column = _read(name, given)
    if column.values.dtype.kind != "O":
        return column
    found = _from_objects(name, column.values.ravel(), exact)
    return replace(found, values=found.values.reshape(column.values.shape))


def as_numbers(name: str, given: Any) -> Column:
    """One number a row, or one row of outputs a row."""
    values = _read(name, given).values
    if values.dtype.kind == "O":
        cells = [np.nan if is_missing_type(type(cell)) else cell for cell in values.ravel().tolist()]
        kinds = set(map(type, cells))
        if bool not in kinds and all(issubclass(kind, numbers.Real | decimal.Decimal) for kind in kinds):
            return Column(np.array(cells, dtype=np.float64).reshape(values.shape))
    if values.dtype.kind not in "fiu":
        found = "booleans" if values.dtype.kind == "b" else "values that are not numbers"
        raise TypeError(f"`{name}` holds {found}. Convert them to floats.")
    return Column(values)


def _read(name: str, given: Any) -> Column:
    if isinstance(given, Column):
        return given
    if isinstance(given, str | bytes | Mapping | set) or given is None:
        raise TypeError(f"`{name}` must be an array, a list or a series, not {type(given).__name__}.")
    if hasattr(type(given), "to_index") and hasattr(type(given), "dims"):  # xarray may wrap a pandas type.
        given = given.to_numpy() if isinstance(given.dtype, np.dtype) else given.to_index()
    dtype = getattr(given, "dtype", None)
    if getattr(dtype, "tz", None):
        given = getattr(given, "dt", given).tz_convert(None)
    arrow_type = getattr(given, "type", None)
    zones = [getattr(each, "tz", None) for each in (dtype, getattr(arrow_type, "value_type", arrow_type))]
    values = _array(name, given)
    if values.ndim == 0 and not hasattr(given, "shape"):
        raise TypeError(f"`{name}` must be an array, a list or a series, not {type(given).__name__}.")
    values = np.atleast_1d(values)  # A last batch of one row, squeezed.
    while values.ndim > 1 and values.shape[-1] == 1:
        values = values[..., 0]
    return Column(_sendable(name, values), any([*zones, getattr(dtype, "time_zone", None)]))


def _sendable(name: str, values: NDArray[Any]) -> NDArray[Any]:
    """The values in one of the types that a frame carries."""
    dtype = values.dtype
    if dtype.kind == "M" and np.datetime_data(dtype)[0] not in ("D", "ms", "us", "ns"):
        values = values.astype("M8[D]" if np.datetime_data(dtype)[0] in "YMW" else "M8[us]")
    elif dtype.kind == "m":
        values = values / np.timedelta64(1, "s")
    elif dtype.kind in "fV" and dtype.itemsize < 4 and np.can_cast(dtype, np.float32):
        values = values.astype(np.float32)  # float16, and the bfloat16 and float8 of ml_dtypes.
    elif dtype.kind == "f" and dtype.itemsize > 8:
        values = values.astype(np.float64)
    elif dtype.kind in "cV":
        raise TypeError(f"`{name}` holds {dtype} values. Use real numbers, text or dates.")
    return values.astype(values.dtype.newbyteorder("<"), copy=False) if dtype.kind in "fiuM" else values


def _array(name: str, given: Any) -> NDArray[Any]:
    if hasattr(given, "detach"):
        return np.asarray(from_tensor(given))
    if np.ma.isMaskedArray(given) and given.mask.any():
        if given.dtype.kind == "f":
            return np.asarray(given.filled(np.nan))
        return np.array(given.tolist(), dtype=object)
    if hasattr(given, "to_pylist"):  # Arrow. NumPy has a gap of its own only for floats and times.
        if getattr(given, "null_count", 0) and not str(given.type).startswith(("float", "double", "timest")):
            return np.array(given.to_pylist(), dtype=object)
        return np.asarray(given)
    if hasattr(given, "to_numpy"):
        return _from_series(given)
    if isinstance(given, list | tuple):
        return _from_list(name, given)
    return np.asarray(given)


def _from_series(given: Any) -> NDArray[Any]:
    dtype = str(getattr(given, "dtype", "")).lower()
    if dtype.endswith("int128"):
        return np.array(list(given), dtype=object)
    if dtype == "string" and hasattr(given, "rle") and len(given[:100].rle()) < 50:
        # Polars would make an object of each cell, though the id of a series repeats on all its rows.
        stretches = given.rle().struct
        return np.repeat(stretches[1].to_numpy(), stretches[0].to_numpy())
    values = np.asarray(given.to_numpy())
    # Whole numbers with gaps come out as floats, which would round large ones.
    categories = getattr(getattr(given, "dtype", None), "categories", None)
    if values.dtype.kind == "f" and "int" in str(getattr(categories, "dtype", dtype)):
        return np.array(given.to_list() if hasattr(given, "to_list") else list(given), dtype=object)
    if values.dtype.kind == "O" and dtype == "float32":  # pandas 1 gives nullable floats as objects.
        return np.asarray(given.to_numpy(np.float32, na_value=np.nan))
    return values


def _from_list(name: str, given: Any) -> NDArray[Any]:
    if given and hasattr(given[0], "detach"):
        given = [_array(name, each) for each in given]
    kinds = set(map(type, given))
    if len(kinds) > 1 and kinds & {bool, str, np.bool_}:
        return np.array(given, dtype=object)  # Or NumPy would turn True into 1, and 1 into "1".
    uneven = f"The rows of `{name}` differ in length. Join batches with a concatenation."
    try:
        values = np.asarray(given)
    except ValueError:
        raise ValueError(uneven) from None
    # NumPy 1.23 does not raise. It warns, and makes each row one object.
    if values.dtype.kind == "O" and values.ndim == 1 and kinds & {list, tuple, np.ndarray}:
        raise ValueError(uneven)
    # NumPy makes floats of whole numbers that no one type holds, or that lie beside a NaN.
    has_whole = any(issubclass(kind, int | np.integer) for kind in kinds)
    if has_whole and values.dtype == np.float64 and (abs(values) >= _EXACT_IN_FLOAT).any():
        return np.array(given, dtype=object)
    return values


def _from_objects(name: str, values: NDArray[Any], exact: bool) -> Column:
    cells = values.tolist()
    kinds = set(map(type, cells))
    if kinds <= {str, type(None)}:
        return Column(values)
    if kinds & {list, tuple, dict, set, np.ndarray}:
        raise TypeError(f"`{name}` holds lists or objects. Give each cell one number, text or date.")
    missing_types = {kind for kind in kinds if is_missing_type(kind)}
    cells = [None if type(cell) in missing_types or cell != cell else cell for cell in cells]
    present = [cell for cell in cells if cell is not None]
    if write := _writer_for(present):
        return Column(np.array([None if cell is None else write(cell) for cell in cells], dtype=object))
    if present and all(isinstance(cell, float | np.floating) for cell in present):
        narrow = all(isinstance(cell, np.float32) for cell in present)
        return Column(np.array(cells, dtype=np.float32 if narrow else np.float64))
    if present and all(isinstance(cell, datetime.timedelta) for cell in present):
        return Column(np.array([np.nan if cell is None else cell.total_seconds() for cell in cells]))
    if present and all(type(cell).__name__ == "Period" for cell in present):
        return _moments(name, list(map(functools.cache(_start), cells)))
    if present and all(isinstance(cell, datetime.datetime) for cell in present):
        zoned = {cell.utcoffset() is not None for cell in present}
        if len(zoned) > 1:
            raise ValueError(f"`{name}` mixes times with and without a zone. Give all of them a zone.")
        if zoned == {True}:
            return replace(_moments(name, list(map(_instant, cells))), utc=True)
    cells = [_cell(cell, exact) for cell in cells]
    # Beside a float, a large whole number would be rounded to one.
    if exact and float in map(type, cells) and any(map(_is_large, cells)):
        cells = [str(cell) if _is_large(cell) else cell for cell in cells]
    return Column(np.array(cells, dtype=object))


def _writer_for(cells: list[Any]) -> Callable[[Any], Any] | None:
    kinds = set(map(type, cells))
    if kinds == {int} and min(cells) >= -(2**63) and max(cells) < 2**63:
        return int
    return _WRITERS.get(kinds.pop()) if len(kinds) == 1 else None


def _cell(cell: Any, exact: bool) -> Any:
    if isinstance(cell, decimal.Decimal) and cell.is_finite():
        if exact and cell == int(cell):
            return plain(int(cell))
        if not exact and cell != int(cell):
            return float(cell)
    if isinstance(cell, float | np.floating) and np.isinf(cell):
        return None  # In JSON it would be text, and turn the numbers beside it into text.
    return plain(cell)


def _is_large(cell: Any) -> bool:
    return type(cell) is int and abs(cell) > _EXACT_IN_FLOAT


def _moments(name: str, cells: list[Any]) -> Column:
    return Column(_sendable(name, np.array([np.datetime64("NaT") if c is None else c for c in cells])))


def _start(period: Any) -> Any:
    """A pandas Period's first moment, or its first day if it is made of days."""
    if period is None:
        return None
    start = period.start_time.to_datetime64()
    has_days = period.end_time - period.start_time > datetime.timedelta(hours=23, minutes=59)
    day = start.astype("M8[D]")
    return day if has_days and day == start else start


def _instant(moment: Any) -> Any:
    """The moment in UTC. Python holds two times equal if they read the same, even if the clocks changed."""
    if moment is None:
        return None
    if hasattr(moment, "to_datetime64"):  # A pandas Timestamp, which may have nanoseconds.
        return moment.to_datetime64()
    return np.datetime64(moment.replace(tzinfo=None) - moment.utcoffset(), "us")
