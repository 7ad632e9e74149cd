"""Counts steps by the calendar, so that a missing time is still a step."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evalbook.client.inputs.columns import Column

_HOUR, _DAY = np.timedelta64(1, "h"), np.timedelta64(1, "D")


def calendar_steps(times: Column) -> NDArray[np.int64] | None:
    """The steps from the first of some rising times to each. None if they are not regular."""
    values = times.values
    if len(values) < 3:
        return None
    if values.dtype.kind != "M":
        # Dates that are written as numbers, such as 202612 and 202701, jump where no step is missing.
        written = any(1900 * unit < values[0] and values[-1] < 2200 * unit for unit in (100, 10_000))
        return None if written or (values % 1).any() else _even(values.astype(np.int64))
    elapsed = values - values[0]
    days = (elapsed + 12 * _HOUR) // _DAY
    # A change of the clocks moves a local midnight by an hour.
    if np.diff(days).all() and (abs(elapsed - days * _DAY) <= _HOUR).all():
        first = (values[0] + 13 * _HOUR if times.utc else values[0]).astype("M8[D]")
        return _of_days(first + days * _DAY)
    steps = _even(elapsed.astype(np.int64))
    opening_hours = steps is not None and days[-1] > 2 and steps[-1] > 2 * len(steps)
    return None if opening_hours else steps


def _of_days(days: NDArray[Any]) -> NDArray[np.int64] | None:
    months = days.astype("M8[M]")
    if len(set((days - months).tolist())) == 1 or ((days + _DAY).astype("M8[M]") != months).all():
        return _even(months.astype(np.int64))
    skips_weekend = (np.is_busday(days[:-1], "Fri") & (np.diff(days) == 3 * _DAY)).any()
    if skips_weekend and np.is_busday(days).all():
        return _even(np.busday_count(days[0], days))
    return _even(days.astype(np.int64))


def _even(numbers: NDArray[np.int64]) -> NDArray[np.int64] | None:
    """Regular numbers lie whole steps apart, and at least half of them one step."""
    gaps = np.diff(numbers)
    step = gaps.min()
    if (gaps % step).any() or 2 * (gaps == step).sum() < len(gaps):
        return None
    return np.asarray((numbers - numbers[0]) // step)
