"""Lists, NumPy, pandas, Polars and PyTorch values as NumPy arrays, told apart by what they can do."""

import datetime
import decimal
import enum
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Column:
    """A column's values, and whether its times are known to be in UTC."""

    values: NDArray[Any]
    utc: bool = False

    def __getitem__(self, rows: slice) -> "Column":
        return replace(self, values=self.values[rows])


def as_column(name: str, given: Any) -> Column:
    """One value a row, or for a pair's two sides one row of outputs a row."""
    if isinstance(given, str | bytes | Mapping | set) or given is None:
        raise TypeError(f"`{name}` must be an array, a list or a series, not {type(given).__name__}.")
    dtype = getattr(given, "dtype", None)
    utc = bool(getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None))
    if utc and hasattr(dtype, "tz"):
        given = getattr(given, "dt", given).tz_convert(None)
    values = _array(name, given)
    if values.ndim == 0 and not hasattr(given, "shape"):
        raise TypeError(f"`{name}` must be an array, a list or a series, not {type(given).__name__}.")
    values = np.atleast_1d(values)  # A last batch of one row, squeezed.
    while values.ndim > 1 and values.shape[-1] == 1:
        values = values[..., 0]
    if values.dtype.kind == "M" and np.datetime_data(values.dtype)[0] not in ("D", "ms", "us", "ns"):
        values = values.astype("M8[D]" if np.datetime_data(values.dtype)[0] in "YMW" else "M8[us]")
    elif values.dtype.kind == "m":
        values = values / np.timedelta64(1, "s")
    elif values.dtype.kind == "f" and values.dtype.itemsize not in (4, 8):
        values = values.astype(np.float64)
    elif values.dtype.kind in "cV":
        raise TypeError(f"`{name}` holds {values.dtype} values. Use real numbers, text or dates.")
    return Column(
        values.astype(values.dtype.newbyteorder("<"), copy=False) if values.dtype.kind in "fiuM" else values,
        utc,
    )


def _array(name: str, given: Any) -> NDArray[Any]:
    if hasattr(given, "detach"):
        tensor = given.detach().cpu()
        # NumPy has no bfloat16.
        return np.asarray((tensor.float() if "bfloat" in str(tensor.dtype) else tensor).numpy())
    if np.ma.isMaskedArray(given):
        return np.array(given.tolist(), dtype=object) if given.mask.any() else np.asarray(given)
    if hasattr(given, "to_pylist"):  # Arrow, whose to_numpy refuses to copy.
        return np.array(given.to_pylist(), dtype=object) if given.null_count else np.asarray(given)
    if hasattr(given, "to_numpy"):
        values = np.asarray(given.to_numpy())
        # Whole numbers with gaps come out as floats, which would round large ones.
        if values.dtype.kind == "f" and "int" in str(getattr(given, "dtype", "")).lower():
            return np.array(given.to_list(), dtype=object)
        return values
    if isinstance(given, list | tuple):
        if given and hasattr(given[0], "detach"):
            given = [_array(name, each) for each in given]
        elif len(kinds := set(map(type, given))) > 1 and kinds & {bool, str, np.bool_}:
            return np.array(given, dtype=object)  # Or NumPy would turn True into 1, and 1 into "1".
    uneven = f"The rows of `{name}` differ in length. Join batches with a concatenation."
    try:
        values = np.asarray(given)
    except ValueError:
        raise ValueError(uneven) from None
    # NumPy 1.23 does not raise. It warns, and makes each row one object.
    made_objects = isinstance(given, list | tuple) and values.dtype.kind == "O" and values.ndim == 1
    if made_objects and any(isinstance(row, list | tuple | np.ndarray) for row in values):
        raise ValueError(uneven)
    return values


def as_numbers(name: str, given: Any) -> Column:
    values = as_column(name, given).values
    if values.dtype.kind == "O":
        cells = [plain(cell) for cell in values.ravel().tolist()]
        if all(cell is None or type(cell) in (int, float) for cell in cells):
            return Column(np.array(cells, dtype=np.float64).reshape(values.shape))
    if values.dtype.kind not in "fiu":
        found = "booleans" if values.dtype.kind == "b" else "values that are not numbers"
        raise TypeError(f"`{name}` holds {found}. Convert them to floats.")
    return Column(values)


def check_indexes(arguments: Mapping[str, Any]) -> None:
    """Pairing by position would silently mispair series that were shuffled or filtered apart."""
    indexes = [
        (name, given.index)
        for name, given in arguments.items()
        if hasattr(getattr(given, "index", None), "equals")
    ]
    for name, index in indexes[1:]:
        if len(index) == len(indexes[0][1]) and not index.equals(indexes[0][1]):
            raise ValueError(
                f"The indexes of `{indexes[0][0]}` and `{name}` differ, so their rows may not belong"
                " together. Align them with .loc or .reindex, or pass .to_numpy() to pair by position."
            )


def plain(value: Any) -> Any:
    """A value as JSON can hold it. Params often hold NumPy scalars, paths and estimators."""
    if value is None or type(value) in (str, bool, float):
        return value
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if isinstance(value, int):
        return int(value) if -(2**63) <= value < 2**64 else str(value)
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return float(value)
    if type(value).__name__.endswith("Namespace"):
        return plain(vars(value))
    if is_dataclass(value) and not isinstance(value, type):
        return {each.name: plain(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(each) for each in value]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if hasattr(value, "tolist") and not isinstance(value, type | np.longdouble):
        return plain(value.tolist())
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
