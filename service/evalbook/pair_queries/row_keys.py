"""A row's key: what two runs must agree on for a row of each to be the same row.

It is made of the id, the output and the time, and of `cutoff` and `horizon` where the rows have them. The
index of rows stores these keys, so the way they are made is part of the storage format.
"""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalbook.domain.run import Run
from evalbook.ingest import keys
from evalbook.lazy import lazy
from evalbook.out_of_core import chunked, hashing
from evalbook.out_of_core.chunked import Array, Keys
from evalbook.pair_queries import row_times
from evalbook.pair_queries.columns import Columns

DAY = 86_400 * 10**6
NO_TIME = -(2**62)  # Of a row that waited for its actual: its id alone names it.


class RowKeys:
    """The keys and times of some of a run's rows. Times are microseconds since 1970, and days are in UTC."""

    def __init__(self, columns: Columns, run: Run) -> None:
        self.columns = columns
        found = row_times.find(columns)
        self.time_column = found[0] if found else None
        self._times = found[1] if found else None
        self._dataset = run.labels.dataset
        self._day = run.labels.evaluated_at // DAY * DAY
        self._otherwise = NO_TIME if run.waited else self._day

    @property
    def times(self) -> Array:
        """A row with no time of its own has the day of `evaluated_at`, or NO_TIME if the run waited."""
        if self._times is None:
            return chunked.constant(self.columns.n, self._otherwise)
        return chunked.mapped(
            lambda own: own.dt.epoch("us").fill_null(self._otherwise).to_numpy(), self._times
        )

    @lazy
    def span(self) -> tuple[int, int]:
        """The first and the last of the times."""
        if self._times is None:
            return self._otherwise, self._otherwise
        lows, highs = zip(*chunked.each(lambda own: (own.min(), own.max()), self.times), strict=True)
        return int(min(lows)), int(max(highs))

    def keys(self, *, with_dataset: bool = False) -> Array:
        """Without ids, a row's position stands in for its id."""
        columns, times = self.columns, self.times
        parts = [columns.keys([name]) for name in self._ids()]
        if not columns.roles.id:
            parts.append(chunked.mapped(hashing.integer_keys, chunked.numbered(columns.n)))
        parts.append(chunked.mapped(hashing.integer_keys, times))
        cutoff, horizon = self._cutoff_and_horizon()
        if cutoff:
            parts.append(chunked.mapped(_with_gaps, columns.stored(cutoff)))
        else:
            parts.append(chunked.mapped(self._implied_cutoffs, times))
        if horizon:
            parts.append(chunked.mapped(_with_gaps, columns.stored(horizon)))
        if with_dataset:
            parts.append(chunked.constant(columns.n, hashing.text_keys(pl.Series([self._dataset or ""]))[0]))
        return chunked.mapped(lambda *own: hashing.combine_keys(own), *parts)

    def sources(self) -> list[Any]:
        """Equal for two runs only if they have the same keys in the same order. No id is read for it."""
        time = self.time_column and self.columns.stored_fields[self.time_column]
        cutoff, horizon = self._cutoff_and_horizon()
        stored = self.columns.content([*self._ids(), time, cutoff, horizon])
        return [stored, self.span, self._day if self._rests_on_day(cutoff) else None]

    def _rests_on_day(self, cutoff: str | None) -> bool:
        if self._times is None:
            return self._otherwise != NO_TIME
        if not cutoff and self.span[1] >= self._day + DAY:
            return True
        return any(chunked.each(pl.Series.has_nulls, self._times))

    def _ids(self) -> list[str]:
        """By name, so that the order in which they were given does not matter."""
        roles = self.columns.roles
        return sorted(set(roles.id) - {roles.output}) + ([roles.output] if roles.output else [])

    def _cutoff_and_horizon(self) -> tuple[str | None, str | None]:
        names = {name.lower(): name for name in self.columns.names}
        return names.get("cutoff"), names.get("horizon")

    def _implied_cutoffs(self, times: NDArray[np.int64]) -> Keys:
        """A forecast that is issued again each day keeps all its horizons."""
        return np.where(times >= self._day + DAY, hashing.moment_keys([self._day]), np.uint64(0))


def _with_gaps(column: pl.Series) -> Keys:
    found = np.zeros(len(column), np.uint64)
    if column.count():
        found[column.is_not_null().to_numpy()] = keys.row_keys([column.drop_nulls()])
    return found
