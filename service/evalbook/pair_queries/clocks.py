"""What the clocks of a time zone show. Times without a zone are in UTC.

Every rule comes from the `tzdata` package. A slim system has none of its own, and those that are built into
Polars lag behind the law.
"""

import re
from bisect import bisect_left
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from importlib.resources import files
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

_OFFSET = re.compile(r"([-+ ]?)(0[0-9]|1[0-4]):?([0-5][0-9])")  # In a URL, a bare + is read as a space.
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECONDS = 1_000_000
_DAY = 86_400
_FIRST, _LAST = -62_135_596_800, 253_402_300_799  # The years 1 to 9999, in seconds.
_STEP = 3 * _DAY  # No zone has changed its clocks twice within so short a time.
_BLOCK = 120 * _STEP


def is_zone(name: str) -> bool:
    return name in _names() or name == "utc" or bool(_OFFSET.fullmatch(name))


def local(times: pl.Series, zone: str) -> pl.Series:
    """The clocks' readings, as times without a zone. Dates stay as they are."""
    if zone == "UTC" or not isinstance(times.dtype, pl.Datetime) or not times.count():
        return times
    moments = times.dt.epoch("us")
    seconds = moments.fill_null(moments.min()) // _MICROSECONDS
    starts, offsets = np.concatenate(
        [_changes(zone, block) for block in (seconds // _BLOCK).unique().sort()]
    ).T
    ahead = offsets[np.searchsorted(starts, seconds.to_numpy(), "right") - 1]
    readings = moments + pl.Series(ahead * _MICROSECONDS)
    return readings.clip(_FIRST * _MICROSECONDS, (_LAST + 1) * _MICROSECONDS - 1).cast(pl.Datetime("us"))


def with_offset(moment: datetime, zone: str) -> datetime:
    """The same moment, as the zone writes it."""
    moment = moment.replace(tzinfo=moment.tzinfo or UTC)
    offset = _offset(zone, (moment - _EPOCH) // timedelta(seconds=1))
    try:
        return moment.astimezone(timezone(timedelta(seconds=offset)))
    except OverflowError:  # Tables use the first and the last day of the calendar for "never".
        return moment


def start_of(day: date, zone: str) -> datetime:
    """If the clocks skip midnight, the moment at which they do."""
    return datetime.combine(day, time(), _rules(zone))


@cache
def _names() -> frozenset[str]:
    return frozenset(files("tzdata").joinpath("zones").read_text(encoding="utf-8").split())


@cache
def _rules(zone: str) -> tzinfo:
    if offset := _OFFSET.fullmatch(zone):
        size = timedelta(hours=int(offset[2]), minutes=int(offset[3]))
        return timezone(-size if offset[1] == "-" else size)
    if zone == "utc":
        return UTC
    with files("tzdata").joinpath(f"zoneinfo/{zone}").open("rb") as file:
        return ZoneInfo.from_file(file, zone)


def _offset(zone: str, second: int) -> int:
    moment = _EPOCH + timedelta(seconds=min(max(second, _FIRST + _DAY), _LAST - _DAY))
    return int((moment.astimezone(_rules(zone)).utcoffset() or timedelta()).total_seconds())


@lru_cache(16_384)
def _changes(zone: str, block: int) -> list[tuple[int, int]]:
    """Each offset of about a year, with the second from which it holds."""
    start = block * _BLOCK
    found = [(start, _offset(zone, start))]
    for end in range(start + _STEP, start + _BLOCK + 1, _STEP):
        if (offset := _offset(zone, end)) != found[-1][1]:
            seconds = range(end - _STEP, end + 1)
            place = bisect_left(seconds, True, key=lambda second: _offset(zone, second) != found[-1][1])
            found.append((seconds[place], offset))
    return found
