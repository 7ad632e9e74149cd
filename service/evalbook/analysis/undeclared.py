"""Looks for dependence that no role declares: in a date column, a column of units, or the order of rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from evalbook.analysis import slicing
from evalbook.analysis.source import ColumnSource
from evalbook.analysis.units import groups, periods
from evalbook.errors import quoted
from evalbook.formats.kinds import MOMENTS, NUMBERS
from evalbook.rows import buckets, per_row
from evalbook.rows.groupings import Codes, Grouping, code_type
from evalbook.rows.keeping import kept
from evalbook.rows.per_row import Array, Field
from evalbook.rows.subsets import Subset, picked
from evalbook.scoring import likeness, terms
from evalbook.scoring.density import Axis
from evalbook.scoring.pairs import Floats
from evalbook.scoring.partition import Span
from evalbook.scoring.scorer import Scorer, blocks_of
from evalbook.scoring.variance import Dependence

SWITCH_OFF = "To treat the rows as independent, pass `group` and `time` empty (group=&time=)"

_UNITS = re.compile(
    r"(.* )?(id|uid|uuid|key|mrn|series|group|cluster|patient|subject|participant|person|user|customer|client"
    r"|account|household|student|school|hospital|store|site|station|device|sensor|machine|vehicle|engine"
    r"|item|sku|product|session|well|ticker|symbol)( (no|nr|nbr|num|number|code|name))?"
    r"|(patient|subject|user|customer|store|item|series|p)id"
)
_NUMBERED_DATES = re.compile(r"(.* )?(date|datetime|timestamp|ds)")  # As in 20260101.
_MOST_COLUMNS = 4  # Of dates, and of units. Each costs a pass over the rows.
_FEWEST_UNITS = 5  # Fewer values are a category, whatever the column is called.
_MOST_PERIODS = 1 << 14
# A false alarm costs power, and little of it where there are many units.
_CHANCE, _CHANCE_AMONG_MANY, _MANY_UNITS = 0.005, 0.05, 30


@dataclass
class _Suspect:
    """A way in which rows may depend on each other, and the p-value of their errors' likeness."""

    p_value: float
    grouping: Grouping
    reason: str


class Signal(NamedTuple):
    """A tamed value for every row, and the course of those of the scored rows."""

    values: Array
    course: likeness.Course


@np.errstate(all="ignore")
def signals(scorers: Sequence[Scorer], rows: Subset | None) -> list[Signal]:
    """One run's errors and their sizes, or the differences of two runs'.

    They do not depend on the metric, so that all metrics of an answer rest on one method.
    """
    wanted = [terms.abs_error, terms.error]
    if all(scorer.pairs.quantiles for scorer in scorers):
        wanted.append(terms.mean_pinball)

    def read(chosen: slice | Codes, count: int) -> list[Floats]:
        first, *others = blocks_of(scorers, Span.of(chosen, count))
        return [others[0](term) - first(term) if others else first(term) for term in wanted]

    length = scorers[0].partition.length
    size = length if rows is None else len(rows)
    if not size:
        return []
    places = np.arange(size) if size <= likeness.SAMPLE else per_row.spread_out(size, likeness.SAMPLE)
    samples = read(places if rows is None else per_row.take(rows.rows, places), len(places))
    tamers = {index: tamer for index, sample in enumerate(samples) if (tamer := likeness.tamer(sample))}
    if not tamers:
        return []

    @np.errstate(all="ignore")
    def tamed(stretch: slice) -> Floats:
        found = np.empty((len(tamers), stretch.stop - stretch.start))
        for low in range(stretch.start, stretch.stop, step := scorers[0].partition.span_rows):
            high = min(low + step, stretch.stop)
            values = read(slice(low, high), high - low)
            for own, (index, tame) in zip(found, tamers.items(), strict=True):
                tame(values[index], own[low - stretch.start : high - stretch.start])
        return found.T

    table = per_row.computed(length, tamed)
    return [
        Signal(per_row.mapped(itemgetter((slice(None), index)), table), course)
        for index, course in enumerate(likeness.courses(picked(table, rows)))
        if np.isfinite(course.squares)
    ]


def find(source: ColumnSource, errors: Sequence[Signal], actual: Array) -> list[Dependence]:
    dates = _strongest([_by_date(source, name, errors) for name in _dates(source)])
    units = _strongest([_by_unit(source, name, errors) for name in _units(source)])
    if dates and units:
        return [Dependence(units.grouping, dates.grouping, reason=f"{units.reason} and {dates.reason}")]
    if units:
        return [Dependence(group=units.grouping, reason=units.reason)]
    in_time = dates or _by_order(source, errors, actual)
    return [Dependence(time=in_time.grouping, reason=in_time.reason)] if in_time else []


def _strongest(suspects: Sequence[_Suspect | None]) -> _Suspect | None:
    # Among sure ones the coarsest wins, since it also covers the units that lie within it.
    return min(filter(None, suspects), key=lambda s: (max(s.p_value, 1e-6), s.grouping.count), default=None)


def _dates(source: ColumnSource) -> list[str]:
    return [
        name
        for name, kind in sorted(source.kinds.items())
        if kind in MOMENTS or (kind in NUMBERS and _NUMBERED_DATES.fullmatch(_words(name)))
    ][:_MOST_COLUMNS]


def _words(name: str) -> str:
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


def _units(source: ColumnSource) -> list[str]:
    ids, found = source.roles.id, []
    for name, kind in sorted(source.kinds.items()):
        if kind not in ("int", "text", "float") or name == source.roles.output or [name] == list(ids):
            continue
        if _UNITS.fullmatch(_words(name)) or (name in ids[:1] and kind == "text"):
            found.append(name)
    return found[:_MOST_COLUMNS]


def _by_date(source: ColumnSource, name: str, errors: Sequence[Signal]) -> _Suspect | None:
    times, p_value = _periods(source.field(name)), 1.0
    for signal, totals in zip(errors, _totals(source, times, errors), strict=True):
        (course,) = likeness.courses(totals[:, None])
        p_value = min(p_value, likeness.within_groups(signal.course, totals), likeness.along(course))
    reason = f"errors are alike when close in {quoted(name)}"
    return _Suspect(p_value, times, reason) if p_value < _CHANCE else None


def _totals(source: ColumnSource, grouping: Grouping, errors: Sequence[Signal]) -> list[Floats]:
    """Each group's sum, scaled so that all would have the variance of one row if rows were independent."""
    scored = grouping.take(source.rows)
    counts = scored.counts()
    sums = [scored.sums(picked(values, source.rows)) - counts * course.mean for values, course in errors]
    return [each[counts > 0] / np.sqrt(counts[counts > 0]) for each in sums]


def _periods(column: Field) -> Grouping:
    """Many different times are put into periods of equal length, which spares sorting them."""
    if len(column) > 4 * _MOST_PERIODS and column[:0].dtype.is_temporal():
        ends = slicing.extremes(column).to_physical()
        if not ends.has_nulls():
            times = per_row.mapped(lambda own: own.to_physical().to_numpy().astype(np.float64), column)
            codes = kept(Axis.covering(ends.to_numpy(), _MOST_PERIODS).grouping(times).codes)
            if np.count_nonzero((found := Grouping(codes, _MOST_PERIODS)).counts()) > _MOST_PERIODS // 16:
                return found
    return periods(column)


def _by_unit(source: ColumnSource, name: str, errors: Sequence[Signal]) -> _Suspect | None:
    units = groups(source.field(name))
    if not _FEWEST_UNITS <= units.count < source.n:
        return None
    totals = _totals(source, units, errors)
    p_value = min(map(likeness.within_groups, (signal.course for signal in errors), totals))
    chance = _CHANCE_AMONG_MANY if units.count >= _MANY_UNITS else _CHANCE
    return _Suspect(p_value, units, f"errors are alike within {quoted(name)}") if p_value < chance else None


def _by_order(source: ColumnSource, errors: Sequence[Signal], actual: Array) -> _Suspect | None:
    """Rows that one run lacks are not counted, so that it makes no difference whose rows are listed."""
    places, rows, courses = source.order, source.rows, [signal.course for signal in errors]
    if places is not None:
        scored = picked(places, rows)
        length = max(per_row.each(lambda own: int(own.max(initial=0)), scored)) + 1

        def as_logged(column: Array, otherwise: Any) -> Array:
            return buckets.moved(picked(column, source.rows), scored, length, otherwise)

        rows = None if length == len(scored) else Subset(as_logged(per_row.constant(source.n, True), False))
        moved = (picked(as_logged(signal.values, 0.0), rows) for signal in errors)
        courses = [likeness.courses(per_row.mapped(lambda own: own[:, None], each))[0] for each in moved]
    p_value = min(map(likeness.along, courses))
    if p_value >= _CHANCE or likeness.is_sorted(
        picked(actual if places is None else as_logged(actual, 0.0), rows)
    ):
        return None
    size = courses[0].steps
    count = min(size, _MOST_PERIODS)
    starts = np.arange(1, count) * size // count
    starts = starts if rows is None else per_row.take(rows.rows, starts)
    codes = per_row.mapped(
        lambda own: np.asarray(np.searchsorted(starts, own, "right"), code_type(count)),
        per_row.numbered(source.n) if places is None else places,
    )
    return _Suspect(p_value, Grouping(kept(codes), count), "errors are alike in neighbouring rows")
