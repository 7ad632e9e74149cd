"""Reads a backtest's rows, and groups them in windows: the forecasts for one series at one cutoff."""

import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evalbook.client.inputs.arrays import named_columns
from evalbook.client.inputs.columns import Column, as_column, as_numbers
from evalbook.client.integrations.backtests.steps import calendar_steps
from evalbook.errors import listed
from evalbook.protocol import limits
from evalbook.protocol.values import meant_level

Array = NDArray[Any]

_ZONED = re.compile(r":[0-9]{2}.*(?:Z|[+-][0-9][0-9:]*)$")
ColumnsByName = dict[str, Column]


def columns_of(table: Any, argument: str) -> dict[str, Any]:
    """The columns as they were given, with the named levels of a pandas index."""
    if hasattr(type(table), "collect_schema") and hasattr(type(table), "collect"):  # A Polars LazyFrame.
        table = table.collect()
    columns = named_columns(table, argument)
    index = getattr(table, "index", None)
    levels = [name for name in getattr(index, "names", ()) if name is not None and str(name) not in columns]
    columns = {str(name): table.index.get_level_values(name) for name in levels} | columns
    if len({len(values) for values in columns.values()}) > 1:
        raise ValueError(f"The columns of `{argument}` differ in length. Make them agree.")
    if not any(map(len, columns.values())):
        raise ValueError(f"`{argument}` is empty. Give a table with at least one row.")
    return columns


def require(columns: Collection[str], names: Mapping[str, str], table: str) -> None:
    for argument, name in names.items():
        if name and name not in columns:
            raise ValueError(
                f"{table} has no column {name!r}. Name the right one with `{argument}`. It has"
                f" {listed(list(columns))}."
            )


def read_times(name: str, given: Any) -> Column:
    """Numbers or moments, so that their order is the order in time."""
    column = as_column(name, given)
    if column.values.dtype.kind in "OU":
        cells = column.values.tolist()
        zoned = {bool(_ZONED.search(cell)) for cell in set(cells) if isinstance(cell, str)}
        if len(zoned) > 1:
            raise ValueError(f"`{name}` mixes times with and without a zone. Give all of them a zone.")
        try:
            numbers = all(isinstance(cell, int | float) for cell in cells)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*timezone")  # NumPy warns as it converts them to UTC.
                values = np.array(cells, dtype=None if numbers else "M8")
            column = Column(as_column(name, values).values, utc=True in zoned)
        except (TypeError, ValueError):
            raise ValueError(f"`{name}` cannot be put in time order. Give dates or numbers.") from None
    values = column.values
    if values.dtype.kind in "fM" and (missing := np.isnan(values)).any():
        raise ValueError(f"`{name}` is missing at index {missing.argmax()}. Fill it in, or remove the row.")
    return column


def check_comparable(a: Column, b: Column, names: str) -> None:
    if (a.values.dtype.kind == "M") != (b.values.dtype.kind == "M"):
        raise ValueError(f"Of {names}, one holds dates and the other numbers. Make them agree.")
    if a.utc != b.utc:
        raise ValueError(f"Of {names}, only one has a time zone. Give both a zone, or neither.")


def changes(*keys: Array) -> Array:
    """Marks the first row, and each that differs from the row before it."""
    found = np.zeros(len(keys[0]), dtype=bool)
    found[0] = True
    for key in keys:
        found[1:] |= key[1:] != key[:-1]
    return found


def series_stretches(
    names: Sequence[str], table: Mapping[str, Any], numbers: dict[str, int]
) -> tuple[Array, Array]:
    """Where each stretch of one series starts, and the series' number. New series join `numbers`."""
    parts = [_stretches(name, table[name]) for name in names]
    starts, texts = parts[0]
    if len(parts) > 1:
        starts = np.unique(np.concatenate([own for own, _ in parts]))
        cells = []
        for own, ids in parts:
            # Escaped, so that a/b in c and a in b/c stay two series.
            escaped = np.array([each.replace("%", "%25").replace("/", "%2F") for each in ids], dtype=object)
            cells.append(escaped[np.searchsorted(own, starts, side="right") - 1])
        texts = list(map("/".join, zip(*cells, strict=True)))
    return starts, np.array([numbers.setdefault(text, len(numbers)) for text in texts])


def _stretches(name: str, given: Any) -> tuple[Array, list[str]]:
    """Only a stretch's first id becomes a Python object. For all rows, that would be most of the work."""
    if hasattr(given, "rle"):  # Polars.
        stretches = given.rle()
        lengths, heads = stretches.struct[0].to_numpy().astype(np.int64), stretches.struct[1]
        starts = np.cumsum(lengths) - lengths
    elif hasattr(given, "factorize"):  # pandas.
        starts = np.flatnonzero(changes(given.factorize()[0]))
        heads = given.take(starts)
    else:
        values = as_column(name, given, exact=True).values
        starts = np.flatnonzero(changes(values))
        heads = values[starts]
    ids = as_column(name, heads, exact=True).values.tolist()
    # As text, since a file may give one table's ids as numbers and the other's as text.
    return starts, [str(int(each) if isinstance(each, float) and each.is_integer() else each) for each in ids]


def _numbered(names: Sequence[str], table: Mapping[str, Column], rows: int) -> tuple[list[str], Array]:
    """The different ids in these columns, and each row's place among them."""
    if not names:
        return [""], np.zeros(rows, dtype=np.int64)
    ids: dict[str, int] = {}
    starts, numbers = series_stretches(names, table, ids)
    return list(ids), np.repeat(numbers, np.diff(starts, append=rows))


def in_order(*keys: Array) -> Array:
    """The rows sorted by these keys, the first of which counts most. Most tables come sorted."""
    tied = np.ones(len(keys[0]) - 1, dtype=bool)
    for key in keys:
        if (tied & (key[1:] < key[:-1])).any():
            return np.asarray(np.lexsort(keys[::-1]))
        tied &= key[1:] == key[:-1]
    return np.arange(len(keys[0]))


@dataclass(frozen=True)
class Keys:
    """The columns that identify a row. A backtest may do without all but the time."""

    series: Sequence[str]
    cutoff: str
    time: str
    fold: str = ""  # Names the windows if there is no cutoff.

    @property
    def names(self) -> list[str]:
        return [name for name in (*self.series, self.cutoff or self.fold, self.time) if name]

    def arrays(self, table: Mapping[str, Column]) -> tuple[list[str], list[Array]]:
        """The ids of the series, and each row's place in them, cutoff or fold, and time."""
        times = table[self.time].values
        ids, series = _numbered(self.series, table, len(times))
        if self.cutoff:
            return ids, [series, table[self.cutoff].values, times]
        return ids, [series, _numbered([self.fold] if self.fold else [], table, len(times))[1], times]

    def describe(self, table: Mapping[str, Column], row: int) -> str:
        return ", ".join(f"{name} {table[name].values[row]}" for name in self.names)


class Windows:
    """Each row's window and horizon, and each window's series and earliest row."""

    def __init__(self, table: ColumnsByName, keys: Keys, recent: Callable[[str], Array]) -> None:
        """`recent` gives a series' last times in training, which may show its calendar best."""
        self.ids, (series, cutoffs, times) = keys.arrays(table)
        if keys.cutoff and "horizon" not in table and (early := times <= cutoffs).any():
            raise ValueError(
                f"The row with {keys.describe(table, int(early.argmax()))} is not after its cutoff, so it"
                " is no forecast. Remove such rows, or state their steps in a column `horizon`."
            )
        order = in_order(series, cutoffs, times)
        opens = changes(series[order], cutoffs[order])
        if not (new := opens | changes(times[order])).all():
            raise ValueError(
                f"The backtest has two rows with {keys.describe(table, order[new.argmin()])}. Name the"
                " column that tells them apart with `series`, `cutoff`, `fold`, `model_column` or"
                " `level_column`."
            )
        starts, numbers = np.flatnonzero(opens), np.cumsum(opens) - 1
        self.first_rows = order[starts]
        self.series = series[self.first_rows]
        self.of_row, self.horizon = np.empty_like(numbers), np.empty_like(numbers)
        self.of_row[order] = numbers
        self.horizon[order] = np.arange(1, len(order) + 1) - starts[numbers]
        self.place = self.horizon - 1  # Of each row in its window.
        if "horizon" not in table:
            origins = cutoffs if keys.cutoff else times
            arguments = table[keys.time], origins[self.first_rows][self.of_row], recent, order
            self._follow_calendar(*arguments, first_step=0 if keys.cutoff else 1)

    def _follow_calendar(
        self, times: Column, origins: Array, recent: Callable[[str], Array], order: Array, first_step: int
    ) -> None:
        """`origins` has each row's cutoff, or else its window's first time, which is step 1."""
        series = self.series[self.of_row]
        settled = np.zeros(len(self.ids), dtype=bool)
        known = np.unique(np.concatenate([times.values, origins[self.first_rows], recent(self.ids[-1])]))
        if (steps := calendar_steps(Column(known, times.utc))) is not None:
            horizon = steps[np.searchsorted(known, times.values)] - steps[np.searchsorted(known, origins)]
            horizon += first_step
            # Weekly series on different weekdays make a daily calendar, which is that of none of them.
            adjacent = order[1:][(np.diff(horizon[order]) == 1) & (self.place[order[1:]] > 0)]
            settled = np.bincount(series[horizon != self.horizon], minlength=len(self.ids)) == 0
            settled[series[adjacent]] = True
            self.horizon = np.where(settled[series], horizon, self.horizon)
        rest = order[~settled[series[order]]]
        seen: dict[tuple[bytes, ...], Array | None] = {}
        for rows in np.split(rest, np.flatnonzero(changes(series[rest]))[1:]) if len(rest) else ():
            own = times.values[rows], origins[rows], recent(self.ids[series[rows[0]]])
            if (key := tuple(each.tobytes() for each in own)) not in seen:
                seen[key] = _steps_ahead(*own, times.utc)
            if (ahead := seen[key]) is not None:
                self.horizon[rows] = ahead + first_step


def _steps_ahead(times: Array, origins: Array, recent: Array, utc: bool) -> Array | None:
    """The steps from each origin to its time, on the calendar of one series. None if it has none."""
    known = np.unique(np.concatenate([times, origins, recent]))
    if (steps := calendar_steps(Column(known, utc))) is None:
        return None
    ends, starts, trained = (steps[np.searchsorted(known, each)] for each in (times, origins, recent))
    # Forecasts that are made on Fridays for Saturdays are weekly, although those days are neighbours.
    shows_step = any((np.diff(np.unique(each)) == 1).any() for each in (ends, starts, trained))
    if not shows_step and calendar_steps(Column(np.unique(times), utc)) is not None:
        return None
    return np.asarray(ends - starts)


def take(table: Mapping[str, Column], rows: Array) -> ColumnsByName:
    return {name: Column(column.values[rows], column.utc) for name, column in table.items()}


def widen(table: ColumnsByName, keys: Keys, level_column: str, forecasts: list[str]) -> ColumnsByName:
    """From a row for each quantile level to a column for each, named as neuralforecast would."""
    given, places = np.unique(as_numbers(level_column, table[level_column]).values, return_inverse=True)
    levels = [meant_level(float(level)) for level in given]
    if not all(0 < level < 1 for level in levels) or len(levels) > limits.QUANTILES.most:
        raise ValueError(
            f"`{level_column}` must hold a level between 0 and 1 in each row, and at most"
            f" {limits.QUANTILES.most} different ones. If it holds no levels, give level_column=''."
        )
    _, arrays = keys.arrays(table)
    order = in_order(*arrays, places)
    opens = changes(*(array[order] for array in arrays))
    starts = np.flatnonzero(opens)
    wrong = places[order] != np.arange(len(order)) - starts[np.cumsum(opens) - 1]
    wrong[starts] |= np.diff(starts, append=len(order)) != len(levels)
    if wrong.any():
        raise ValueError(
            f"The forecast for {keys.describe(table, order[wrong.argmax()])} lacks a level or repeats one."
            f" Give each forecast one row for each of the {len(levels)} levels in `{level_column}`."
        )
    rows = order.reshape(-1, len(levels))
    shared = {name: table[name] for name in table if name != level_column and name not in forecasts}
    for name, column in shared.items():
        cells = column.values[rows]
        differs = ((cells != cells[:, :1]) & ((cells == cells) | (cells == cells)[:, :1])).any(axis=1)
        if differs.any():
            raise ValueError(
                f"`{name}` differs between the levels of {keys.describe(table, rows[differs.argmax(), 0])}."
                " Give all levels of a forecast one value."
            )
    return take(shared, rows[:, 0]) | {
        f"{name}-ql{level}": Column(table[name].values[rows[:, place]])
        for name in forecasts
        for place, level in enumerate(levels)
    }
