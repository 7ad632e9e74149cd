"""Which points of a series are judged: those since its baseline that have the usual share of actuals."""

from collections.abc import Mapping, Sequence
from math import sqrt
from statistics import median

from evalbook import times
from evalbook.domain.history import Period, Series
from evalbook.domain.models import ModelSettings
from evalbook.store.search.standings import Standing

_LOOK_BACK = 26
_FEWEST = 3  # Other points, without which every row is expected to get its actual.
_NEAR = 0.8


def apply(series: Series, settings: Mapping[str, ModelSettings]) -> None:
    """A period that begins before the baseline has rows of the old normal, so it does not decide."""
    if own := settings.get(series.name):
        series.baseline_from, series.retired = own.baseline_from, own.retired
    for point in series.points:
        if isinstance(point, Period) and series.baseline_from and point.period < series.baseline_from:
            point.decides = False


def of_runs(series: Series, line: Sequence[Standing]) -> list[Standing]:
    """Those that decide, also on other pages. It marks the points of the series."""
    start = series.baseline_from
    chosen = [
        run
        for run, is_known in zip(line, have_usual_actuals(line), strict=True)
        if is_known and not (start and times.day(run.evaluated_at) < start)
    ]
    ids = {run.id for run in chosen}
    for point in series.points:
        point.decides = not isinstance(point, Period) and point.run in ids
    return chosen


def have_usual_actuals(points: Sequence[Period] | Sequence[Standing]) -> list[bool]:
    """The actuals that come first are rarely typical, but some models only ever get a part of theirs."""
    counts = [(point.n, point.pending) for point in points]
    shares = [n / (n + pending) for n, pending in counts if n]
    found, place = [], 0
    for n, pending in counts:
        if not (n and pending):
            found.append(n > 0)
        else:
            # The first few have no others to go by than those that follow them.
            others = shares[max(0, place - _LOOK_BACK) : place] + shares[place + 1 : _FEWEST + 1]
            usual, rows = median(others) if len(others) >= _FEWEST else 1, n + pending
            by_chance = 2 * sqrt(rows * usual * (1 - usual))
            found.append(n >= min(_NEAR * usual * rows, usual * rows - by_chance))
        place += n > 0
    return found
