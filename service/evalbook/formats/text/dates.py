"""Dates as people and programs print them."""

from typing import Literal

import polars as pl

from evalbook.errors import Invalid, quoted
from evalbook.formats import kinds
from evalbook.formats.sheet import ReadOptions, Sheet, first_true
from evalbook.formats.text.numbers import MISSING

ISO = (
    r"^[0-9]{4}-[0-9]{2}-[0-9]{2}"
    r"(?:[T ][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,9})?)?(?:Z|[+-][0-9]{2}:?[0-9]{2})?)?$"
)

_CLOCK = r"(?:[T ,]+[0-9]{1,2}:[0-9]{2}.*)?$"
_YEAR = "(?:[0-9]{4}|[0-9]{2})"
# Each spelling of the day, and the formats that it may be in once its marks are dashes. "" is the default.
_SPELLINGS = {
    r"^([0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2})": {"": "%Y-%m-%d"},
    r"^([0-9]{1,2}\.[0-9]{1,2}\.[0-9]{4})": {"": "%d-%m-%Y", "mdy": "%m-%d-%Y"},
    rf"^([0-9]{{1,2}}[-/][0-9]{{1,2}}[-/]{_YEAR})": {"dmy": "%d-%m-%Y", "mdy": "%m-%d-%Y"},
    rf"^([0-9]{{1,2}}[- ][A-Za-z]{{3,9}}[- ]{_YEAR})": {"": "%d-%B-%Y"},
    r"^([A-Za-z]{3,9} [0-9]{1,2},? [0-9]{4})": {"": "%B-%d-%Y"},
    r"^([A-Za-z]{3,9}[- ][0-9]{4})": {"": "%B-%Y"},
}
_CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%p", "%I:%M%p")
_ZONE = r"(?:Z|UTC|GMT|[+-][0-9]{2}(?::?[0-9]{2})?)$"


def read_iso(column: pl.Series) -> pl.Series | None:
    """The column as dates, if every cell is an ISO 8601 date."""
    head = column.drop_nulls().head(1) if column.null_count() else column.head(1)
    if not len(head) or not head.str.contains(ISO).all() or not column.str.contains(ISO).all():
        return None
    return _whole(column, parse_iso(column))


def parse_iso(column: pl.Series) -> pl.Series:
    """Null where a cell is no real date."""
    return _parse(column, next(iter(_SPELLINGS)), "%Y-%m-%d")


def read_dates(sheet: Sheet, column: pl.Series, options: ReadOptions) -> pl.Series | None:
    """The column as dates, if all of it is in one usual spelling. Raises if that is ambiguous."""
    head = column.head(1000).drop_nulls().head(50)
    head = head.filter(~head.str.to_lowercase().is_in(MISSING))
    for spelling, formats in _SPELLINGS.items():
        if not len(head) or not head.str.contains(spelling + _CLOCK).all():
            continue
        fits = column.str.contains(spelling + _CLOCK)
        if not fits.all():
            if not column.filter(~fits).str.to_lowercase().is_in(MISSING).all():
                return None
            column = column.clone().set(~fits.fill_null(True), None)
        chosen = formats.get(options.dates or "") or formats.get("")
        wanted = [chosen] if chosen else formats.values()
        readings = [_whole(column, _parse(column, spelling, each)) for each in wanted]
        valid = [reading for reading in readings if reading is not None]
        row = first_true(valid[0] != valid[1]) if len(valid) == 2 else None
        if row is not None:
            raise Invalid(
                "ambiguous_date",
                f"At {sheet.cell(column.name, row)}, {quoted(column[row])} could have the day or the"
                " month first. Say which with the option `dates`: dmy or mdy.",
            )
        return valid[0] if valid else None
    return None


def _whole(column: pl.Series, parsed: pl.Series) -> pl.Series | None:
    """The parsed column, if every cell became a date in a year that can be stored."""
    if parsed.null_count() > column.null_count() or not parsed.dt.year().is_between(1, 9999).all():
        return None
    return kinds.normalise(parsed)


def _parse(column: pl.Series, spelling: str, day_format: str) -> pl.Series:
    # Dates repeat a lot, so each distinct one is parsed once.
    distinct = column.drop_nulls().unique()
    day = distinct.str.extract(spelling).str.replace_all(r"[-/., ]+", "-")
    if day_format.endswith("%Y") and not day.str.contains("[0-9]{4}$").any():
        day_format = day_format.replace("%Y", "%y")
    if "%d" not in day_format:
        day, day_format = day + "-1", day_format + "-%d"
    clock = distinct.str.replace(spelling + "[T ,]*", "").str.replace_all(" ", "")
    parsed = day.str.to_date(day_format, strict=False)
    if (clock != "").any():
        parsed = _with_clock(parsed, clock)
    return column.replace_strict(distinct, parsed, default=None, return_dtype=parsed.dtype)


def _with_clock(day: pl.Series, clock: pl.Series) -> pl.Series:
    frame = pl.DataFrame({"day": day, "zone": clock.str.extract(f"({_ZONE})"), "clock": clock})
    text = pl.col("clock").str.replace(_ZONE, "").replace("", "00:00")
    time = pl.coalesce([text.str.to_time(each, strict=False) for each in _CLOCKS])
    zone = pl.col("zone").str.replace(":", "").str.pad_end(5, "0").cast(pl.Int64, strict=False)
    minutes = (zone.sign() * (zone.abs() // 100 * 60 + zone.abs() % 100)).fill_null(0)
    has_nanoseconds = clock.str.contains(r"\.[0-9]{6}0{0,2}[1-9]").any()
    unit: Literal["ns", "us"] = "ns" if has_nanoseconds else "us"
    moment = pl.col("day").dt.combine(time, unit) - pl.duration(minutes=minutes, time_unit=unit)
    if frame["zone"].null_count() < len(frame):
        moment = moment.dt.replace_time_zone("UTC")
    return frame.select(moment).to_series()
