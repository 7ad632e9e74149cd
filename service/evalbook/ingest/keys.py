"""Row keys from id columns. An id has one key whether it came as a number, a date or text."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from evalbook.formats.text import dates
from evalbook.out_of_core import hashing
from evalbook.out_of_core.chunked import Keys

_INTEGER = r"^(?:0|-?[1-9][0-9]*)(?:\.0)?$"


def row_keys(columns: Sequence[pl.Series]) -> Keys:
    return hashing.combine_keys([_keys(column) for column in columns])


def repeated_row(columns: Sequence[pl.Series]) -> int | None:
    """Among rows that share a key, the first whose id really occurs again."""
    texts = pl.DataFrame([column.cast(pl.String).str.strip_suffix(".0") for column in columns])
    again = texts.is_duplicated().arg_true()
    return int(again[0]) if len(again) else None


def _keys(column: pl.Series) -> Keys:
    if column.dtype == pl.Int64:
        return hashing.integer_keys(column.to_numpy())
    if column.dtype.is_temporal():
        return _moment_keys(column)
    # The id of a series repeats on all its rows, and text is slow to hash.
    lengths, texts = column.cast(pl.String).rle().struct.unnest()
    return np.repeat(_text_keys(texts), lengths.to_numpy())


def _text_keys(texts: pl.Series) -> Keys:
    keys = hashing.text_keys(texts)
    if not texts.str.contains(f"{_INTEGER}|{dates.ISO}").any():
        return keys
    whole = texts.str.contains(_INTEGER)
    if whole.any():
        numbers = texts.filter(whole).str.strip_suffix(".0").cast(pl.Int64, strict=False)
        rows = whole.arg_true().filter(numbers.is_not_null()).to_numpy()
        keys[rows] = hashing.integer_keys(numbers.drop_nulls().to_numpy())
    dated = texts.str.contains(dates.ISO)
    if dated.any():
        moments = dates.parse_iso(texts.filter(dated))
        rows = dated.arg_true().filter(moments.is_not_null()).to_numpy()
        keys[rows] = _moment_keys(moments.drop_nulls())
    return keys


def _moment_keys(column: pl.Series) -> Keys:
    keys = hashing.moment_keys(column.dt.epoch("us").to_numpy())
    if getattr(column.dtype, "time_unit", None) == "ns":
        keys += (column.to_physical().to_numpy() % 1000).astype(np.uint64)
    return keys
