"""Has a column left its own usual scatter between periods, and in which way?

Inputs follow seasons and trends, so what is tested is the step from one period to the next.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from itertools import pairwise, takewhile
from math import inf, log, sqrt
from statistics import median, median_low
from typing import NamedTuple

import numpy as np

from evalbook.domain.drift import Kind, Profile
from evalbook.errors import listed, quoted
from evalbook.formats.column_names import squeezed
from evalbook.out_of_core.chunked import Floats
from evalbook.statistics import change_points
from evalbook.wording import apart, number, percent

Points = Sequence[Profile]

_USUAL_PERIODS = 26
_USUAL_DAYS = 182  # A few weeks of days do not show what a column can do.
_CONFIRMING_PERIODS = 4
_FEW = 10
# By how much a column must leave its usual range. Without these, many rows would make any change count.
_LEAST_SHARE = 0.1
_LEAST_MOVE = 0.1  # Of the distance from the 5th to the 95th percentile.
_LEAST_FACTOR = 1.4  # By which that distance grows or shrinks.
# One step ends a jump if it undoes this share of it, and is so many times the typical step.
_STEP_BACK, _CLEAR_STEP = 0.75, 4
_PERIODS_BACK = 3  # That end a shift without such a step.
_NO_WIDTH = 1e-300  # Has a logarithm.
_COMMON_TEXTS = 5
_CALENDAR = re.compile(r"(day|week|month|quarter|season|year)(of(month|year))?(name|number|num)?")


class Finding(NamedTuple):
    kind: Kind
    since: date
    text: str


class _Jump(NamedTuple):
    """The usual periods, the first one that is not, and the newest."""

    usual: Points
    first: Profile
    now: Profile


def moves_on(column: str, points: Points) -> bool:
    """Whether it is a part of the date, a counter, or text that identifies rows."""
    if column == "predicted":
        return False
    if _CALENDAR.fullmatch(squeezed(column)):
        return True
    if texts := [each for each in points if each.commonest is not None]:
        if all(each.distinct > 0.9 * each.known for each in texts if each.known >= _FEW):
            return any(each.known >= _FEW for each in texts)
        new = _new_shares([each for each in texts if each.shares])[1:]
        return len(new) > 2 and median(new) > 0.5
    ends = [each.ends for each in points if each.ends]
    if not ends:
        return False
    rises = [after[0] >= before[1] for before, after in pairwise(ends) if len({*before, *after}) > 1]
    # One rise tells a counter only if it is by one, as from a year to the next.
    is_enough = len(rises) > 2 or ends[-1][1] - ends[0][0] == 1
    return bool(rises) and ((is_enough and sum(rises) >= 0.75 * len(rises)) or _is_month(points))


def _is_month(points: Points) -> bool:
    """Counted from 0 or from 1. It starts again each year, which a counter does not."""
    return any(
        all(each.period.month - first in (each.ends or ()) and each.distinct <= 3 for each in points)
        for first in (0, 1)
    )


def find(column: str, points: Points) -> Finding | None:
    """From the points that decide, oldest first. A fault that explains the others comes before them."""
    return next(_findings(column, points), None)


def _findings(column: str, points: Points) -> Iterator[Finding]:
    if jump := _jump(points, [p.absent for p in points], _share_margin):
        rows = (
            "the runs"
            if jump.now.absent == 1
            else f"the runs that hold {percent(jump.now.absent)} of the rows"
        )
        yield Finding("absent", jump.first.period, f"The column {column} is no longer in {rows}.")
    points = [each for each in points if each.absent < 1]
    if jump := _jump(points, [p.missing for p in points], _share_margin):
        shares = f"{percent(median(p.missing for p in jump.usual))} to {percent(jump.now.missing)}"
        yield Finding(
            "missing", jump.first.period, f"The share of rows that lack {column} went from {shares}."
        )
    points = [each for each in points if each.known]
    yield from _constant(column, points)
    yield from _new_values(column, [each for each in points if each.shares or each.ends])
    if points and points[-1].ends:
        yield from _shift_of_numbers(column, [each for each in points if each.ends])
    elif points and points[-1].shares:
        yield from _shift_of_texts(column, [each for each in points if each.shares])


def _constant(column: str, points: Points) -> Iterator[Finding]:
    if not points or points[-1].varied or not (varied := [each.varied for each in points if each.varied]):
        return
    # A period may lack a rare value by chance.
    telling = [each for each in points if each.varied or each.known * min(varied) >= _FEW / 2]
    if points[-1] in telling and (jump := _jump(telling, [not p.varied for p in telling], lambda *_: 0.5)):
        value = quoted(jump.now.commonest) if jump.now.commonest else number(jump.now.median, 6)
        usual = median_low(each.distinct for each in jump.usual)
        text = f"{column} is now always {value}, where it had {usual:,} different values."
        yield Finding("constant", jump.first.period, text)


def _new_shares(points: Points) -> list[float]:
    """For each period, the share of its values that no earlier one has."""
    seen: set[str] = set()
    shares = []
    for point in points:
        shares.append(sum(share for text, share in point.shares.items() if text not in seen))
        seen.update(point.shares)
    return shares


def _new_values(column: str, points: Points) -> Iterator[Finding]:
    if not points:
        return
    now, news = points[-1], _new_shares(points)
    if now.ends:
        if jump := _jump(points, [bool(p.ends) for p in points], lambda *_: 0.5):
            yield Finding("new_values", jump.first.period, f"{column} now holds numbers, where it held text.")
        return
    for start in (index for index in range(1, len(points)) if news[index] > _LEAST_SHARE / 2):
        seen = {text for each in points[:start] for text in each.shares}
        later = [sum(s for text, s in each.shares.items() if text not in seen) for each in points[start:]]
        jump = _jump(points, [0, *news[1:start], *later], _share_margin)
        if jump and jump.first in points[start : start + 2]:
            texts = listed([text for text in now.shares if text not in seen][:3])
            text = f"{percent(later[-1])} of the values of {column} are new, such as {texts}."
            yield Finding("new_values", points[start].period, text)


def _width(point: Profile) -> float:
    return (point.p95 or 0) - (point.p5 or 0)


def _size(point: Profile) -> float:
    return max(abs(point.p5 or 0), abs(point.p95 or 0))


def _largest(point: Profile) -> float:
    return max(map(abs, point.ends or [0]))


def _shift_of_numbers(column: str, points: Points) -> Iterator[Finding]:
    def least_move(before: Profile, after: Profile) -> float:
        low, high = before.ends or (0, 0)
        # The second term is about two standard errors of the difference.
        return (_width(before) or high - low) * max(
            _LEAST_MOVE, 0.6 * sqrt(1 / before.known + 1 / after.known)
        )

    def least_factor(before: Profile, after: Profile) -> float:
        # The percentiles of a few distinct values leap by chance, but only to values that are there.
        may_be_chance = max(map(_size, (before, after))) <= min(map(_largest, (before, after)))
        factor = 3 if before.distinct <= _FEW and may_be_chance else _LEAST_FACTOR
        return max(log(factor), 3 * sqrt(1 / before.known + 1 / after.known))

    jumps = [_jump(points, [p.trimmed_mean or 0 for p in points], least_move, both_ways=True)]
    # Another unit multiplies these two, whatever the season has done to the mean.
    for scale in (_width, _size):
        own = [each for each in points if scale(each) and each.varied > 0.2]
        if own and own[-1] is points[-1]:
            jumps.append(_jump(own, [log(scale(p)) for p in own], least_factor, both_ways=True))
    if jump := min(filter(None, jumps), key=lambda each: each.first.period, default=None):
        yield Finding("shift", jump.first.period, _shift_in_words(column, jump.usual, jump.now))


def _shift_in_words(column: str, usual: Points, now: Profile) -> str:
    """By the median where that shows the change, since it is easiest to read."""
    figures = ("mean", "p5", "median", "p95")
    before = replace(now, **{name: median(getattr(p, name) for p in usual) for name in figures})
    least = _LEAST_MOVE * min(_width(before), _width(now))
    for name, old, new in (("median", before.median, now.median), ("mean", before.mean, now.mean)):
        if abs((new or 0) - (old or 0)) > max(least, abs(_width(now) - _width(before)) / 10):
            return f"The {name} of {column} went from {' to '.join(apart(old, new))}."
    old_range, new_range = (" and ".join(apart(each.p5, each.p95)) for each in (before, now))
    return f"The middle 90% of {column} lay between {old_range}, and now lies between {new_range}."


def _shift_of_texts(column: str, points: Points) -> Iterator[Finding]:
    common = {text: None for each in (points[-1], points[0]) for text in [*each.shares][:_COMMON_TEXTS]}
    for text in common:
        if jump := _jump(points, [p.shares.get(text, 0) for p in points], _share_margin, both_ways=True):
            usual = median(each.shares.get(text, 0) for each in jump.usual)
            shares = f"{percent(usual)} to {percent(jump.now.shares.get(text, 0))}"
            yield Finding(
                "shift", jump.first.period, f"The share of {quoted(text)} in {column} went from {shares}."
            )


def _share_margin(before: Profile, after: Profile) -> float:
    return max(_LEAST_SHARE, 1.5 / sqrt(after.sampled))


def _jump(
    points: Points,
    values: Sequence[float],
    margin: Callable[[Profile, Profile], float],
    *,
    both_ways: bool = False,
) -> _Jump | None:
    """The step out of the usual range from which the points' values have not come back.

    A spell that has ended is left out of what is usual, unless it soon happens again.
    """
    if len(values) < change_points.FEWEST_POINTS or min(values) == max(values):
        return None
    by_day = min(after.period - before.period for before, after in pairwise(points)).days == 1
    span = _USUAL_DAYS if by_day else _USUAL_PERIODS
    # Only the newest periods are read, so the first few of a long series are no start to judge by.
    fewest = _USUAL_DAYS // 2 if len(values) > 2 * _USUAL_DAYS else change_points.FEWEST_POINTS - 1
    usual: list[int] = []
    spell: list[int] = []
    last_spell: list[int] = []

    def leaves(index: int) -> bool:
        if len(usual) < fewest or is_in_range(values[index]):
            return False
        earlier, least = [values[each] for each in usual], margin(points[usual[-1]], points[index])
        low, high = min(earlier) - least if both_ways else -inf, max(earlier) + least
        later = values[index : index + (1 if spell else _CONFIRMING_PERIODS)]
        if spell and both_ways:
            # The season has moved on during the spell, so the column need not come back to where it was.
            later = [earlier[-1] + (later[0] - earlier[-1]) / sqrt(len(spell))]
        outside = [*takewhile(lambda value: not low <= value <= high, later)]
        gaps = np.diff([usual[0] - 1, *usual, index])
        # What was told after two periods is not taken back after three.
        return any(_is_change(earlier, outside[: end + 1], gaps) for end in range(len(outside)))

    def is_in_range(value: float) -> bool:
        is_below = both_ways and all(value < values[each] for each in reversed(usual))
        return not (is_below or all(value > values[each] for each in reversed(usual)))

    def is_back(index: int) -> bool:
        if both_ways and len(spell) > 1:
            # A level moves with the season, so the spread tells better, if that has jumped too.
            spreads, least = [log(_width(each) or _NO_WIDTH) for each in points], log(_LEAST_FACTOR)
            low, high = (end(spreads[each] for each in usual) for end in (min, max))
            if not low - least <= spreads[spell[1]] <= high + least:
                return _has_returned(spreads, usual, [*spell[1:], index], _PERIODS_BACK)
        return _has_returned(values, usual, [*spell, index], _PERIODS_BACK if both_ways else 1)

    for index in range(len(values)):
        if spell:
            if not is_back(index) or leaves(index):
                spell.append(index)
                continue
            if last_spell and spell[0] - last_spell[-1] <= span:
                usual = sorted({*usual, *last_spell, *spell})
            spell, last_spell = [], spell
        elif leaves(index):
            spell = [index]
            continue
        usual = [*usual, index][-span:]
    return _Jump([points[each] for each in usual], points[spell[0]], points[-1]) if spell else None


def _has_returned(values: Sequence[float], usual: Sequence[int], since: Sequence[int], periods: int) -> bool:
    """By one clear step, or by so many periods that are nearer the old level than the new one."""
    old, (*broken, now) = values[usual[-1]], [values[each] for each in since]
    undone = (broken[-1] - now) * (1 if broken[0] > old else -1)
    # A fault seldom begins with a period, so the second may show more of it than the first.
    if undone > _STEP_BACK * max(abs(value - old) for value in broken[:2]):
        steps = (abs(values[each] - values[each - 1]) for each in (*usual[1:], *since[:-1]))
        since_then = (abs(after - before) for before, after in pairwise(broken[1:]))
        if undone > max([_CLEAR_STEP * median(steps), *since_then]):
            return True
    return all(abs(value - old) <= abs(value - broken[0]) for value in (*broken, now)[-periods:])


def _is_change(earlier: Sequence[float], later: Sequence[float], gaps: Floats) -> bool:
    """Whether the step to `later` stands out among the others, or is by far the largest and sets a level."""
    values = np.array([*earlier, *later], np.float64) * (1 if later[0] > earlier[-1] else -1)
    # A step over periods that were left out may be larger.
    steps = np.diff(values[: len(earlier) + 1], prepend=values[0]) / np.sqrt(gaps)
    change = change_points.find(steps)
    if change and change.since >= len(earlier) - 1:
        return True
    change = change_points.find(values - values.min()) if steps[-1] > 1.5 * np.abs(steps[:-1]).max() else None
    return change is not None and change.since == len(earlier) and not change.creep
