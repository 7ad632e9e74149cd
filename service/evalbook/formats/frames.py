"""Reads the client's frame, whose layout is in protocol/frame.py."""

from typing import Any

import numpy as np
import polars as pl

from evalbook.errors import Unreadable, quoted
from evalbook.formats import sheet
from evalbook.formats.records import load_json
from evalbook.protocol import frame, limits


def load_frame(data: bytes, version: str | None) -> tuple[Any, bytes | None]:
    """The frame's JSON body with its raw columns filled in, and its file if the body has no `pairs`."""
    frame.check_version(version)
    header, raw = frame.split(data)
    sheet.announce_size(len(header))
    body = load_json(header, "The frame's header")
    try:
        if "pairs" not in body:
            return body, bytes(raw)
        raw_columns = {name: column for name, column in body["pairs"].items() if isinstance(column, dict)}
        # Columns may name the same bytes, so the frame's size does not bound them.
        cells = sum(abs(int(column["count"])) for column in raw_columns.values())
        limits.REQUEST_CELLS.enforce(cells, "cells", "Send the run in batches.")
        if cells > len(raw):
            sheet.announce_size(8 * cells)
        for name, column in raw_columns.items():
            body["pairs"][name] = _raw_column(raw, **column)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise Unreadable(
            "unreadable_file", f"The frame's columns cannot be read ({error}). See docs/files.md."
        ) from None
    return body, None


def _raw_column(raw: memoryview, dtype: str, offset: int, count: int, utc: bool = False) -> pl.Series:
    if not frame.RAW_TYPES.fullmatch(dtype) or count < 0:
        raise ValueError(f"unknown dtype {quoted(dtype)}")
    values = np.require(np.frombuffer(raw, dtype, count, offset), requirements="A")
    column = pl.Series(values != 0 if values.dtype == bool else values)
    return column.dt.replace_time_zone("UTC") if utc and column.dtype == pl.Datetime else column
