"""A backtest's rows in windows: the forecasts that were made for one series at one cutoff."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from evalbook.client.backtests.keys import Array, changes, in_order, series_stretches
from evalbook.client.columns import Column, as_numbers
from evalbook.protocol import limits
from evalbook.protocol.values import meant_level

Table = dict[str, Column]


@dataclass(frozen=True)
class Keys:
    """The columns that identify a row. A backtest may do without the first two, which are then empty."""

    series: str
    cutoff: str
    time: str

    @property
    def names(self) -> list[str]:
        return [name for name in (self.series, self.cutoff, self.time) if name]

    def arrays(self, table: Mapping[str, Column]) -> tuple[list[str], list[Array]]:
        """The ids of the series, and each row's place in them, cutoff and time."""
        times = table[self.time].values
        series = same = np.zeros(len(times), dtype=np.int64)
        ids: dict[str, int] = {}
        if self.series:
            starts, numbers = series_stretches(self.series, table[self.series].values, ids)
            series = np.repeat(numbers, np.diff(starts, append=len(times)))
        return list(ids) or [""], [series, table[self.cutoff].values if self.cutoff else same, times]

    def describe(self, table: Mapping[str, Column], row: int) -> str:
        return ", ".join(f"{name} {table[name].values[row]}" for name in self.names)


class Windows:
    """Each row's window and horizon, and each window's series and earliest row."""

    def __init__(self, table: Table, keys: Keys) -> None:
        self.ids, (series, cutoffs, times) = keys.arrays(table)
        if keys.cutoff and (early := times <= cutoffs).any():
            raise ValueError(
                f"The row with {keys.describe(table, int(early.argmax()))} is not after its cutoff, so it"
                " is no forecast. Remove such rows."
            )
        order = in_order(series, cutoffs, times)
        opens = changes(series[order], cutoffs[order])
        if not (new := opens | changes(times[order])).all():
            raise ValueError(
                f"The backtest has two rows with {keys.describe(table, order[new.argmin()])}. Name the"
                " column that tells them apart with `series`, `model_column` or `level_column`."
            )
        starts, numbers = np.flatnonzero(opens), np.cumsum(opens) - 1
        self.first_rows = order[starts]
        self.series = series[self.first_rows]
        self.of_row, self.horizon = np.empty_like(numbers), np.empty_like(numbers)
        self.of_row[order] = numbers
        self.horizon[order] = np.arange(1, len(order) + 1) - starts[numbers]


def take(table: Mapping[str, Column], rows: Array) -> Table:
    return {name: Column(column.values[rows], column.utc) for name, column in table.items()}


def widen(table: Table, keys: Keys, level_column: str, forecasts: list[str]) -> Table:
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
