"""Dates as people and programs print them."""

import re
from collections.abc import Callable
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
# Periods such as 2024-03, 2024Q1 and 2024-W09, whose order as text is their order in time.
PERIOD = r"^[0-9]{4}(?:-[0-9]{2}|-?Q[1-4]|-?[WM][0-9]{2})$"
ZONED = r":[0-9]{2}.*(?:Z|UTC|GMT|[+-] *[0-9][0-9: ]*)$"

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
# Times as programs write them, and their formats. Polars parses these whole, many times as fast.
_STAMPS = {
    rf"^[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}{mark}(?:[01][0-9]|2[0-3])(?::[0-5][0-9]){{2}}{fraction}{zone}$": (
        f"%Y-%m-%d{mark}%H:%M:%S{fraction_format}{zone_format}"
    )
    for mark in "T "
    for fraction, fraction_format in (("", ""), (r"(?:\.[0-9]{1,6})?", "%.f"))
    for zone, zone_format in (("", ""), ("Z", "Z"), ("[+-][01][0-9]:?[0-5][0-9]", "%z"))
}


def read_iso(column: pl.Series) -> pl.Series | None:
    """The column as dates, if every cell is an ISO 8601 date."""
    head = column.drop_nulls().head(1) if column.null_count() else column.head(1)
    if not len(head) or not head.str.contains(ISO).all() or not column.str.contains(ISO).all():
        return None
    return _whole(column, parse_iso(column))


def parse_iso(column: pl.Series) -> pl.Series:
    """ISO 8601 text as dates. Null where a cell is no real date."""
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


def misfits(column: pl.Series) -> pl.Series | None:
    """Marks the cells that are no date, in a column that mostly holds dates. None for any other column."""
    head = [cell for cell in column.head(50).to_list() if cell and cell.lower() not in MISSING]
    for spelling, formats in _SPELLINGS.items():
        if 2 * sum(map(bool, map(re.compile(spelling + _CLOCK).match, head))) <= len(head):
            continue
        filled = ~column.str.to_lowercase().is_in(MISSING).fill_null(True)
        cells = column.clone().set(~column.str.contains(spelling + _CLOCK).fill_null(True), None)
        unread = (filled & _parse(cells, spelling, each).is_null() for each in formats.values())
        fewest = min(unread, key=pl.Series.sum)
        return fewest if 2 * fewest.sum() < filled.sum() else None
    return None


def parse_periods(column: pl.Series) -> pl.Series:
    """Each period's first day. Null where a cell is no period."""

    def first_days(cells: pl.Series) -> pl.Series:
        quarters = {"Q1": "01", "Q2": "04", "Q3": "07", "Q4": "10", "M": "", "-": ""}
        bare = cells.str.replace_many(quarters).set(~cells.str.contains(PERIOD), None)
        weeks = (bare + "-1").str.to_date("%GW%V-%u", strict=False)
        return (bare + "01").str.to_date("%Y%m%d", strict=False).fill_null(weeks)

    return _once_each(column, first_days)


def refuse_mixed_zones(sheet: Sheet, text: pl.Series, moments: pl.Series) -> None:
    """`moments` is what the text was read as, with the times that have no zone taken as UTC."""
    if kinds.kind_of(moments) not in kinds.ZONED:
        return
    zoned = text.str.contains(ZONED)
    row = first_true(~zoned & moments.is_not_null())
    if row is not None:
        other = first_true(zoned) or 0
        raise Invalid(
            "mixed_zones",
            f"At {sheet.cell(text.name, row)}, {quoted(text[row])} has no time zone, and"
            f" {quoted(text[other])} on {sheet.place(other)} has one. Give every time its zone or none of"
            " them, or leave the column out with the option `ignore`.",
        )


def _whole(column: pl.Series, parsed: pl.Series) -> pl.Series | None:
    """The parsed column, if every cell became a date in a year that can be stored."""
    if parsed.null_count() > column.null_count() or not parsed.dt.year().is_between(1, 9999).all():
        return None
    return kinds.normalise(parsed)


def _parse(column: pl.Series, spelling: str, day_format: str) -> pl.Series:
    if stamp := _stamp_format(column):
        zone = None if stamp.endswith(("S", "f")) else "UTC"
        return column.str.to_datetime(stamp, time_unit="us", time_zone=zone, strict=False)
    return _once_each(column, lambda cells: _in_parts(cells, spelling, day_format))


def _stamp_format(column: pl.Series) -> str | None:
    first = str(column.first(ignore_nulls=True))
    fitting = (form for form in _STAMPS if re.match(form, first) and column.str.contains(form).all())
    return next(map(_STAMPS.get, fitting), None)


def _once_each(column: pl.Series, parse: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Parses each distinct text once, since dates repeat a lot, and their days and times even more."""
    distinct = column.drop_nulls().unique()
    parsed = parse(distinct)
    return column.replace_strict(distinct, parsed, default=None, return_dtype=parsed.dtype)


def _in_parts(cells: pl.Series, spelling: str, day_format: str) -> pl.Series:
    rest = cells.str.replace(spelling, "")
    days = cells.str.head(cells.str.len_chars() - rest.str.len_chars())  # Much quicker than `extract`.
    day = _once_each(days, lambda distinct: _days(distinct, day_format))
    clock = rest.str.strip_chars_start("T ,")
    return _with_clock(day, clock) if (clock != "").any() else day


def _days(cells: pl.Series, day_format: str) -> pl.Series:
    day = cells.str.replace_all(r"[-/., ]+", "-")
    if day_format.endswith("%Y") and not day.str.contains("[0-9]{4}$").any():
        day_format = day_format.replace("%Y", "%y")
    if "%d" not in day_format:
        day, day_format = day + "-1", day_format + "-%d"
    return day.str.to_date(day_format, strict=False)


def _with_clock(day: pl.Series, cells: pl.Series) -> pl.Series:
    distinct = cells.unique()
    clock = distinct.str.replace_all(" ", "", literal=True)
    zone = clock.str.extract(f"({_ZONE})")
    offset = zone.str.replace(":", "").str.pad_end(5, "0").cast(pl.Int64, strict=False)
    minutes = (offset.sign() * (offset.abs() // 100 * 60 + offset.abs() % 100)).fill_null(0)
    time = _times(clock.str.replace(_ZONE, "").replace("", "00:00"))
    has_nanoseconds = clock.str.contains(r"\.[0-9]{6}0{0,2}[1-9]").any()
    unit: Literal["ns", "us"] = "ns" if has_nanoseconds else "us"
    rows = cells.replace_strict(distinct, pl.int_range(len(distinct), eager=True))
    moment = pl.lit(day).dt.combine(pl.lit(time[rows]), unit)
    moment -= pl.duration(minutes=pl.lit(minutes[rows]), time_unit=unit)
    if zone.null_count() < len(zone):
        moment = moment.dt.replace_time_zone("UTC")
    return pl.select(moment).to_series()


def _times(cells: pl.Series) -> pl.Series:
    times = cells.str.to_time(_CLOCKS[0], strict=False, cache=False)
    for each in _CLOCKS[1:]:
        if times.null_count():
            times = times.fill_null(cells.str.to_time(each, strict=False, cache=False))
    return times
