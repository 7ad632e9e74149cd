"""Puts a run's rows into days, cuts each day into blocks, and sums each block while the run is scored."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalbook.domain.run import DailySums
from evalbook.metrics.registry import Metric
from evalbook.metrics.scorer import Scorer
from evalbook.metrics.sums import GroupSums
from evalbook.metrics.terms import Term
from evalbook.out_of_core import chunked, hashing
from evalbook.out_of_core.chunked import CHUNK_LENGTH, Array, Subset, materialised, narrowed, picked
from evalbook.out_of_core.groupings import Codes, Grouping, code_type
from evalbook.pair_queries import clocks, dependence, row_times, slicing
from evalbook.pair_queries.columns import Columns

HOURS = 24
_DAY = 86_400 * 10**6
_NO_TIME = 2**62
_ROWS_FOR_SIX, _ROWS_FOR_HOURS = 48, 2400  # Of an average day. Fewer rows are not worth so many blocks.
_SAMPLED_IDS = 8
_WEEK = 8  # The days in UTC that a week elsewhere touches.

Summed = Mapping[str, tuple[Metric, tuple[Term, ...]]]  # Each metric by its key, with its stored terms.


class DailyScan:
    """The days of some `rows` of a run. `whole` has its `pending` rows too."""

    def __init__(self, whole: Columns, pending: int, rows: Subset | None = None, zone: str = "UTC") -> None:
        self._whole, self._sums = whole, DailySums(days=[None], weighted=bool(whole.roles.weight))
        self._days: Grouping | None = None  # If there are several.
        self._clock: Array | None = None  # If the times differ within a day.
        self._gathered: GroupSums | None = None
        if found := row_times.find(whole):
            self._read_times(*found, zone)
        self.count = len(self._sums.days)
        self._rows, self._known = rows, None
        if pending:
            self._known = Subset(chunked.mapped(lambda own: own == own, whole.numbers(whole.roles.actual)))
        self.scored = self._known if rows is None else rows
        if rows is not None and self._known is not None:
            self.scored = narrowed(rows, self._known.mask)
        self._sums.n, every = self._counts(self.scored), self._counts(rows)
        self._sums.pending = [total - n for total, n in zip(every, self._sums.n, strict=True)]

    def _read_times(self, name: str, times: chunked.Field, zone: str) -> None:
        self._sums.column = name
        if zone != "UTC":
            times = chunked.mapped(lambda own: clocks.local(own, zone), slicing.as_dates_if_midnight(times))
        moments = materialised(chunked.mapped(_microseconds, times))
        lows, highs, timed = zip(*chunked.each(_survey, moments), strict=True)
        low, high = min(lows), max(highs)
        # Midnights that have a zone are moments, which lie in another day elsewhere.
        self._sums.has_clock = any(timed) or bool(getattr(times[:0].dtype, "time_zone", None))
        if any(timed) and low < high:
            self._clock = moments
        numbers = np.array([low // _DAY])
        if low // _DAY < high // _DAY:
            levels = slicing.by_value(chunked.mapped(lambda own: pl.Series(own // _DAY), moments))
            self._days, numbers = levels.grouping, levels.values.to_numpy()
        # NumPy gives a number in place of a date beyond the year 9999, where _NO_TIME lies.
        self._sums.days = [None if type(day) is int else day for day in numbers.astype("M8[D]").tolist()]

    def _counts(self, rows: Subset | None) -> list[int]:
        if self._days is None:
            return [self._whole.n if rows is None else len(rows)]
        counts: list[int] = self._days.counts(rows).tolist()
        return counts

    def plan(
        self, scorer: Scorer, summed: Summed, outputs: slicing.Levels | None, most_cells: int
    ) -> list[GroupSums]:
        """What the scorer's scan must gather, unless there are too many cells.

        The scorer and the `outputs` have either all the run's rows, or all that are not pending.
        """
        self._outputs, self._width = outputs, outputs.grouping.count if outputs else 1
        self._unit, self._summed = scorer.partition.weight_unit, {}
        if self.count * self._width > most_cells:
            return []
        self._look_for_groups()
        if self._whole.roles.id and not self._sums.may_have_groups:
            self._sample_ids()
        size = self._whole.n / self.count
        self._per_day = HOURS if size >= _ROWS_FOR_HOURS else 6 if size >= _ROWS_FOR_SIX else 1
        if self._sums.may_have_groups or self.count * self._per_day > most_cells:
            self._per_day = 1
        self._sums.by_clock = self._clock is not None or (self._per_day == 1 and bool(self._sums.column))
        cells = self.count * self._per_day * self._width
        codes = self._blocks(code_type(cells))
        if scorer.partition.length < self._whole.n:
            codes = picked(materialised(codes), self._known)
        if outputs:
            codes = chunked.mapped(self._cells, codes, outputs.grouping.codes)
        self._summed = {key: () if scorer.lacks(metric) else own for key, (metric, own) in summed.items()}
        terms = list({term: None for own in self._summed.values() for term in own})
        self._gathered = GroupSums(scorer.partition, Grouping(codes, cells), terms)
        return [self._gathered]

    def _look_for_groups(self) -> None:
        whole, sums = self._whole, self._sums
        if whole.roles.group or whole.roles.output:
            sums.may_have_groups = True
        elif names := dependence.possible_units(whole, sums.column):
            # The sums of a long run would hide groups that differ in only one of its periods.
            found = dependence.unit_sums(whole, names, self.scored) if self.count <= _WEEK else None
            sums.may_have_groups, sums.unit_sums = found is None, found or {}

    def _cells(self, blocks: Codes, outputs: Codes) -> Codes:
        return np.asarray(blocks * self._width + outputs, blocks.dtype)

    def _blocks(self, kind: Any) -> Array:
        """Blocks go by the time of day, or else by the order of a day's rows."""
        n, per_day, days, clock = self._whole.n, self._per_day, self._days, self._clock
        first, length = np.zeros(1, np.int64), np.array([n])
        if days and clock is None:
            first, last = np.full(days.count, n), np.zeros(days.count, np.int64)
            for rows in chunked.chunk_slices(n):
                np.minimum.at(first, days.codes[rows], np.arange(rows.start, rows.stop))
                np.maximum.at(last, days.codes[rows], np.arange(rows.start, rows.stop))
            length = last - first + 1

        def blocks(rows: slice) -> Codes:
            day = days.codes[rows].astype(np.int64) if days else 0
            if clock is None:
                within = (np.arange(rows.start, rows.stop) - first[day]) * per_day // length[day]
            else:
                within = clock[rows] % _DAY // (_DAY // per_day)
            return np.asarray(day * per_day + within, kind)

        return chunked.computed(n, blocks)

    def _sample_ids(self) -> None:
        """An id that recurs, such as a store's, names a group. A long run is judged by its two ends."""
        whole = self._whole
        if names := [name for name in whole.roles.id if name != self._sums.column]:
            keys, half = picked(whole.keys(names), self._rows), CHUNK_LENGTH // 2
            ends = [keys[:]] if len(keys) <= CHUNK_LENGTH else [keys[:half], keys[len(keys) - half :]]
            hashes = hashing.mix(np.concatenate(ends) + np.uint64(1))
            if len(hashes) > _SAMPLED_IDS:
                hashes.partition(_SAMPLED_IDS)
            self._sums.id_sample = (hashes[:_SAMPLED_IDS] & np.uint64(2**40 - 1)).tolist()

    def finish(self) -> DailySums:
        """Without a plan and its scan, it has only the counts."""
        daily = self._sums
        if self._gathered:
            cells, sums = self._gathered.merged()
            cells = cells.astype(np.int64)
            daily.blocks = (cells // self._width * (HOURS // self._per_day)).tolist()
            if outputs := self._outputs:
                labels = [str(outputs.label(code)) for code in range(self._width)]
                daily.outputs = [labels[code] for code in (cells % self._width).tolist()]
            with np.errstate(over="ignore"):
                daily.weight = np.asarray(sums.weight * self._unit, "<f8").tobytes()
            for key, terms in self._summed.items():
                daily.means[key] = np.array([*map(sums.means.get, terms)], "<f8").tobytes("F")
        return daily


def _microseconds(times: pl.Series) -> NDArray[np.int64]:
    moments = times.dt.epoch("us")
    return (moments.fill_null(_NO_TIME // _DAY * _DAY) if moments.has_nulls() else moments).to_numpy()


def _survey(moments: NDArray[np.int64]) -> tuple[int, int, bool]:
    """The first and the last, and whether any is not a midnight."""
    return int(moments.min()), int(moments.max()), bool(moments[-1] % _DAY or (moments % _DAY).any())
