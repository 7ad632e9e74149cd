"""Reads a backtest's tables, and the series and times that identify their rows."""

import re
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evalbook.client.arrays import named_columns
from evalbook.client.columns import Column, as_column
from evalbook.errors import listed

Array = NDArray[Any]

_ZONED = re.compile(r":[0-9]{2}.*(?:Z|[+-][0-9][0-9:]*)$")


def columns_of(table: Any, argument: str) -> dict[str, Any]:
    """The columns as they were given, with the named levels of a pandas index."""
    if hasattr(type(table), "collect_schema") and hasattr(type(table), "collect"):  # A Polars LazyFrame.
        table = table.collect()
    columns = named_columns(table, argument)
    index = getattr(table, "index", None)
    levels = [name for name in getattr(index, "names", ()) if name is not None and str(name) not in columns]
    columns = {str(name): table.index.get_level_values(name) for name in levels} | columns
    if len({len(values) for values in columns.values()}) > 1:
        raise ValueError(f"The columns of `{argument}` differ in length. Make them agree.")
    if not any(map(len, columns.values())):
        raise ValueError(f"`{argument}` is empty. Give a table with at least one row.")
    return columns


def require(columns: Collection[str], names: Mapping[str, str], table: str) -> None:
    for argument, name in names.items():
        if name and name not in columns:
            raise ValueError(
                f"{table} has no column {name!r}. Name the right one with `{argument}`. It has"
                f" {listed(list(columns))}."
            )


def read_times(name: str, given: Any) -> Column:
    """Numbers or moments, so that their order is the order in time."""
    column = as_column(name, given)
    if column.values.dtype.kind in "OU":
        cells = column.values.tolist()
        zoned = {bool(_ZONED.search(cell)) for cell in set(cells) if isinstance(cell, str)}
        if len(zoned) > 1:
            raise ValueError(f"`{name}` mixes times with and without a zone. Give all of them a zone.")
        try:
            numbers = all(isinstance(cell, int | float) for cell in cells)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*timezone")  # NumPy warns as it converts them to UTC.
                values = np.array(cells, dtype=None if numbers else "M8")
            column = Column(as_column(name, values).values, utc=True in zoned)
        except (TypeError, ValueError):
            raise ValueError(f"`{name}` cannot be put in time order. Give dates or numbers.") from None
    values = column.values
    if values.dtype.kind in "fM" and (missing := np.isnan(values)).any():
        raise ValueError(f"`{name}` is missing at index {missing.argmax()}. Fill it in, or remove the row.")
    return column


def check_comparable(a: Column, b: Column, names: str) -> None:
    if (a.values.dtype.kind == "M") != (b.values.dtype.kind == "M"):
        raise ValueError(f"Of {names}, one holds dates and the other numbers. Make them agree.")
    if a.utc != b.utc:
        raise ValueError(f"Of {names}, only one has a time zone. Give both a zone, or neither.")


def changes(*keys: Array) -> Array:
    """Marks the first row, and each that differs from the row before it."""
    found = np.zeros(len(keys[0]), dtype=bool)
    found[0] = True
    for key in keys:
        found[1:] |= key[1:] != key[:-1]
    return found


def series_stretches(name: str, given: Any, numbers: dict[str, int]) -> tuple[Array, Array]:
    """Where each stretch of one series starts, and the series' number. New series join `numbers`.

    Only a stretch's first id becomes a Python object. For all rows, that would be most of the work.
    """
    if hasattr(given, "rle"):  # Polars.
        stretches = given.rle()
        lengths, heads = stretches.struct[0].to_numpy().astype(np.int64), stretches.struct[1]
        starts = np.cumsum(lengths) - lengths
    elif hasattr(given, "factorize"):  # pandas.
        starts = np.flatnonzero(changes(given.factorize()[0]))
        heads = given.take(starts)
    else:
        values = as_column(name, given, exact=True).values
        starts = np.flatnonzero(changes(values))
        heads = values[starts]
    ids = as_column(name, heads, exact=True).values.tolist()
    # As text, since a file may give one table's ids as numbers and the other's as text.
    texts = (str(int(each) if isinstance(each, float) and each.is_integer() else each) for each in ids)
    return starts, np.array([numbers.setdefault(text, len(numbers)) for text in texts])


def in_order(*keys: Array) -> Array:
    """The rows sorted by these keys, the first of which counts most. Most tables come sorted."""
    tied = np.ones(len(keys[0]) - 1, dtype=bool)
    for key in keys:
        if (tied & (key[1:] < key[:-1])).any():
            return np.asarray(np.lexsort(keys[::-1]))
        tied &= key[1:] == key[:-1]
    return np.arange(len(keys[0]))
