"""Looks for dependence that no role declares: in a date column, a column of units, or the order of rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from evalbook.analysis import slicing
from evalbook.analysis.source import ColumnSource
from evalbook.errors import quoted
from evalbook.formats.kinds import MOMENTS, NUMBERS
from evalbook.scoring import likeness, terms
from evalbook.scoring.density import Axis
from evalbook.scoring.pairs import Floats, Grouping, code_type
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


def signals(scorers: Sequence[Scorer]) -> list[Floats]:
    """One run's errors and their sizes, or the differences of two runs', in the order of the rows.

    They do not depend on the metric, so that all metrics of an answer rest on one method.
    """
    wanted = [terms.abs_error, terms.error]
    if all(scorer.pairs.quantiles for scorer in scorers):
        wanted.append(terms.mean_pinball)
    found = np.empty((len(wanted), scorers[0].partition.size))
    with np.errstate(all="ignore"):
        for first, *others in blocks_of(scorers):
            for term, values in zip(wanted, found, strict=True):
                values[first.span.positions()] = others[0](term) - first(term) if others else first(term)
    return [tamed for values in found if (tamed := likeness.tamed(values)) is not None]


def find(source: ColumnSource, errors: Sequence[Floats], actual: Floats) -> list[Dependence]:
    """`errors` are the signals of the source's rows. `actual` has a value for every row, scored or not."""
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


def _by_date(source: ColumnSource, name: str, errors: Sequence[Floats]) -> _Suspect | None:
    periods = _periods(source.field(name))
    scored, p_value = periods.take(source.rows), 1.0
    for values in errors:
        totals = likeness.totals(values, scored)
        p_value = min(p_value, likeness.within_groups(values, totals), likeness.along(totals))
    reason = f"errors are alike when close in {quoted(name)}"
    return _Suspect(p_value, periods, reason) if p_value < _CHANCE else None


def _periods(column: pl.Series) -> Grouping:
    """Many different times are put into periods of equal length, which spares sorting them."""
    if len(column) > 4 * _MOST_PERIODS and column.dtype.is_temporal() and not column.null_count():
        times = column.to_physical().to_numpy().astype(np.float64)
        codes = Axis.covering(times, _MOST_PERIODS).bin(times)
        if np.count_nonzero(np.bincount(codes)) > _MOST_PERIODS // 16:
            return Grouping(codes.astype(code_type(_MOST_PERIODS)), _MOST_PERIODS)
    return slicing.by_value(column).grouping


def _by_unit(source: ColumnSource, name: str, errors: Sequence[Floats]) -> _Suspect | None:
    column = source.field(name)
    if not _FEWEST_UNITS <= column.n_unique() < len(column):
        return None
    units = slicing.by_value(column).grouping
    scored = units.take(source.rows)
    p_value = min(likeness.within_groups(values, likeness.totals(values, scored)) for values in errors)
    chance = _CHANCE_AMONG_MANY if units.count >= _MANY_UNITS else _CHANCE
    return _Suspect(p_value, units, f"errors are alike within {quoted(name)}") if p_value < chance else None


def _by_order(source: ColumnSource, errors: Sequence[Floats], actual: Floats) -> _Suspect | None:
    places, rows = source.order, source.rows
    actual = actual if rows is None else actual[rows]
    if places is not None:
        order = np.argsort(places if rows is None else places[rows])
        errors, actual = [values[order] for values in errors], actual[order]
    p_value = min(map(likeness.along, errors))
    if p_value >= _CHANCE or likeness.is_sorted(actual):
        return None
    # Rows that one run lacks are not counted, so that it makes no difference whose rows are listed.
    size = len(actual)
    count = min(size, _MOST_PERIODS)
    lengths = np.diff(np.arange(count + 1) * size // count)
    periods = np.arange(count, dtype=code_type(count)).repeat(lengths)
    if places is not None:
        periods[order] = periods.copy()
    if rows is not None:
        scored, periods = periods, np.zeros(source.n, dtype=periods.dtype)
        periods[rows] = scored
    return _Suspect(p_value, Grouping(periods, count), "errors are alike in neighbouring rows")
