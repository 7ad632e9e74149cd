"""Finds the column that says when each row happened, and reads it as dates or times."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from evalbook.errors import listed, quoted
from evalbook.formats.column_names import squeezed
from evalbook.formats.kinds import MOMENTS, NUMBERS
from evalbook.formats.sheet import first_true
from evalbook.formats.text import dates
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Field
from evalbook.pair_queries import slicing
from evalbook.pair_queries.columns import Columns

_TIME_NAME = re.compile(r"ts|epoch|day|(?:year)?(?:week|month|quarter|period)|.*(?:date|time|timestamp.*)")
_PERIOD_ENDINGS = ("week", "month", "quarter", "period")  # Only of text: `sales_last_month` is an amount.
_SPREADSHEET_DAYS = (32_000, 55_000)  # From 1987 to 2050.
_PER_SECOND = (1, 10**3, 10**6, 10**9)
_EPOCH_SECONDS = (6e8, 4.2e9)  # From 1989 to 2103. Smaller numbers may as well count steps.
_DAYS = {"day": 1, "week": 7, "month": 31, "quarter": 92}


def find(columns: Columns) -> tuple[str, Field] | None:
    """The column with the `time` role, or the only one of dates, or else the only one named as a time."""
    role = columns.roles.time
    if role in columns.kinds and (times := _read(columns, role)) is not None:
        return role, times
    names = _of_dates(columns) or _named_as_times(columns)
    found = [(name, times) for name in names if (times := _read(columns, name)) is not None]
    return found[0] if len(found) == 1 else None


def why_unusable(columns: Columns, every: str) -> str | None:
    """For a run in which `find` finds nothing: what is wrong with the times that it seems to have."""
    if names := _of_dates(columns):
        # A run that covers one period, by any of its dates, may well be that period's run.
        ends = (slicing.extremes(columns.field(name)).dt.epoch("d").drop_nulls() for name in names)
        if any(len(days) and np.ptp(days.to_numpy()) <= _DAYS[every] for days in ends):
            return None
        return f"each of {listed(names)} could be the rows' time"
    role = columns.roles.time
    names = [role] if role and role in columns.kinds else _named_as_times(columns)
    if len(usable := [name for name in names if _read(columns, name) is not None]) > 1:
        return f"each of {listed(usable)} could be the rows' time"
    for name in names:
        if why := _why_not_times(columns, name):
            return why
    if role:
        return f"its time column {quoted(role)} holds neither dates, periods nor epoch times"
    for name in (name for name, kind in columns.kinds.items() if kind == "text"):
        cells = columns.field(name)[: min(columns.n, chunked.CHUNK_LENGTH)]
        misfits = dates.misfits(cells)
        if misfits is not None and (row := first_true(misfits)) is not None:
            return f"column {quoted(name)} has {quoted(cells[row])} among its dates, in row {row + 1:,}"
        if misfits is not None or dates.parse_periods(cells.head(50)).count() > min(len(cells), 50) / 2:
            return f"column {quoted(name)} has its dates as text"
    return None


def _why_not_times(columns: Columns, name: str) -> str | None:
    """None unless most of the column looks like times."""
    if columns.kinds[name] not in (*NUMBERS, "text"):
        return None
    for start in range(0, columns.n, chunked.CHUNK_LENGTH):
        cells = columns.field(name)[start : min(columns.n, start + chunked.CHUNK_LENGTH)]
        text, numbers = cells.cast(pl.String), cells.cast(pl.Float64, strict=False)
        days = (text + ending for ending in ("", "01"))
        readings = [
            *((numbers / each).is_between(*_EPOCH_SECONDS).fill_null(False) for each in _PER_SECOND),
            *(each.str.to_date("%Y%m%d", strict=False).dt.year().is_between(1900, 2100) for each in days),
            dates.parse_periods(text).is_not_null(),
        ]
        fits = max(readings, key=pl.Series.sum).fill_null(False)
        misfits = dates.misfits(text)
        if misfits is None and 2 * fits.sum() >= cells.count():
            misfits = cells.is_not_null() & ~fits
        if misfits is not None and (row := first_true(misfits)) is not None:
            return (
                f"column {quoted(name)} has {quoted(text[row])} among its times, in row {start + row + 1:,}"
            )
        may_be_duration = squeezed(name).endswith("time") and "date" not in squeezed(name)
        if not may_be_duration and 2 * numbers.is_between(*_SPREADSHEET_DAYS).sum() > cells.count():
            return f"column {quoted(name)} seems to hold a spreadsheet's day numbers in place of dates"
    return None


def _named_as_times(columns: Columns) -> list[str]:
    return [
        name
        for name, kind in columns.kinds.items()
        if _TIME_NAME.fullmatch(squeezed(name))
        or name.endswith("_at")
        or (kind == "text" and squeezed(name).endswith(_PERIOD_ENDINGS))
    ]


def _of_dates(columns: Columns) -> list[str]:
    return [name for name, kind in columns.kinds.items() if kind in MOMENTS]


def _read(columns: Columns, name: str) -> Field | None:
    """None unless every value is a time."""
    kind, column = columns.kinds[name], columns.field(name)
    if kind in MOMENTS:
        return column
    parse = dates.parse_periods if kind == "text" else _number_parser(column) if kind in NUMBERS else None
    if parse and all(chunked.each(lambda own: parse(own).null_count() == own.null_count(), column)):
        return chunked.mapped(parse, column)
    return None


def _number_parser(column: Field) -> Callable[[pl.Series], pl.Series] | None:
    ends = slicing.extremes(column).drop_nulls()
    for per_second in _PER_SECOND:
        if (ends / per_second).is_between(*_EPOCH_SECONDS).all():
            return partial(_from_epoch, per_second)
    if ends.dtype.is_integer() and ends.is_between(19000101, 21001231).all():
        return lambda own: own.cast(pl.String).str.to_date("%Y%m%d", strict=False)
    if ends.dtype.is_integer() and ends.is_between(190001, 210012).all():
        return lambda own: (own.cast(pl.String) + "01").str.to_date("%Y%m%d", strict=False)
    return None


def _from_epoch(per_second: int, numbers: pl.Series) -> pl.Series:
    microseconds = numbers.cast(pl.Float64) * 10**6 / per_second
    return microseconds.round().cast(pl.Int64).cast(pl.Datetime("us", "UTC"))
