"""Times. They are stored as microseconds since 1970 in UTC, which both databases treat alike."""

import re
import time
from datetime import UTC, date, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_SPAN = re.compile(r"([0-9]{1,6}(?:\.[0-9]{1,6})?)([smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def now() -> int:
    return time.time_ns() // 1000


def in_utc(text: str) -> datetime:
    """The time in UTC that ISO 8601 text names. No offset means UTC, and a bare date its midnight."""
    parsed = datetime.fromisoformat(text)
    return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


def span(text: str) -> int | None:
    """The microseconds in a span such as `36h`. None if the text is no span."""
    found = _SPAN.fullmatch(text)
    return round(float(found[1]) * _SECONDS[found[2]] * 10**6) if found else None


def day(stored: int) -> date:
    """The day in UTC of a stored time."""
    return (_NAIVE_EPOCH + timedelta(microseconds=stored)).date()


def timestamp(stored: int) -> str:
    """A stored time in ISO 8601."""
    return (_NAIVE_EPOCH + timedelta(microseconds=stored)).isoformat() + "Z"
