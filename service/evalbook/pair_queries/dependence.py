"""Finds which rows depend on each other: those of one unit, of nearby dates, or next to each other."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from evalbook.errors import TooLarge, quoted
from evalbook.formats.kinds import MOMENTS, NUMBERS
from evalbook.ingest import keys
from evalbook.lazy import lazy
from evalbook.metrics import registry, terms
from evalbook.metrics.partition import Span
from evalbook.metrics.scorer import Scorer, blocks_of
from evalbook.out_of_core import chunked, hashing, spill
from evalbook.out_of_core.chunked import Array, Field, Floats, Subset, materialised, picked
from evalbook.out_of_core.groupings import Codes, Grouping, code_type
from evalbook.pair_queries import slicing
from evalbook.pair_queries.binning import EqualBins
from evalbook.pair_queries.columns import Columns, ColumnSource
from evalbook.protocol import limits
from evalbook.statistics import independence
from evalbook.statistics.independence import ErrorTests
from evalbook.statistics.variance import Dependence

_MERGED_PERIODS = 1 << 16
SWITCH_OFF = "To treat the rows as independent, pass `group` and `time` empty (group=&time=)"

_UNITS = re.compile(
    r"(.* )?(id|uid|uuid|key|mrn|series|group|cluster|patient|subject|participant|person|user|customer|client"
    r"|account|household|student|school|hospital|store|site|station|device|sensor|machine|vehicle|engine"
    r"|item|sku|product|session|well|ticker|symbol)( (no|nr|nbr|num|number|code|name))?"
    r"|(patient|subject|user|customer|store|item|series|p)id"
)
_NUMBERED_DATES = re.compile(r"(.* )?(date|datetime|timestamp|ds)")  # As in 20260101.
_NUMBERED_PERIODS = re.compile(r"(.* )?(day|week|month|period)|time|t")
_HOURS = re.compile(r"(.* )?(hour|hr)( of day)?")  # Rush hours make them as uneven as units are.
_MOST_COLUMNS = 4  # Of dates, and of named units. Each costs a pass over the rows.
_MOST_PERIODS = 1 << 14

# Fewer values are a category. A name such as `patient_id` vouches for a few; other text must outnumber
# the months, and numbered periods the days of a month.
_FEWEST_NAMED_UNITS, _FEWEST_UNITS, _FEWEST_PERIODS = 5, 13, 32

# A false alarm costs power, and little of it where there are many units.
_CHANCE, _CHANCE_AMONG_MANY, _MANY_UNITS = 0.005, 0.05, 30
_SURE = 1e-6

# The sample is a few blocks of adjacent rows, since a chunk is read whole. More columns make it smaller.
_SAMPLE_ROWS, _SAMPLE_CELLS = 1 << 17, 1 << 21
_SAMPLE_BLOCKS, _SAMPLE_CHUNKS = 32, 256

_FEWEST_SUMMED, _MOST_SUMMED = 2400, 1 << 15  # Rows of a run. Fewer are quickly read again.
_MOST_SUMMED_COLUMNS = 12


def groups(column: Field) -> Grouping:
    """By value. Too many values are merged at random, which leaves independent groups independent."""
    try:
        return slicing.by_value(column).grouping
    except TooLarge:
        count = limits.DISTINCT_VALUES.most // 4
    return Grouping(chunked.materialised(chunked.mapped(lambda own: _buckets(own, count), column)), count)


def _sample_of(column: Field, rows: Codes) -> Field:
    """Each test of a board takes the same sample, which is read only if its groups are not remembered."""
    if not isinstance(column, chunked.Remembering):
        return chunked.take(column, rows)
    taken = cache(lambda: chunked.take(column, rows))
    content = f"rows {hashlib.sha256(rows.tobytes()).hexdigest()} of {column.content}"
    return chunked.Remembering(
        chunked.Computed(len(rows), lambda part: taken()[part]), content, column.remembered
    )


def _buckets(values: pl.Series, count: int) -> Codes:
    filled = values.fill_null("") if values.dtype == pl.String else values.to_physical().fill_null(0)
    hashes = filled.to_numpy() if filled.dtype == pl.UInt64 else keys.row_keys([filled])
    return (hashing.mix(hashes.copy()) % np.uint64(count)).astype(np.int32)


def periods(column: Field) -> Grouping:
    """By value. Too many values are merged with their neighbours, into periods of about as many rows."""
    try:
        return slicing.by_value(column).grouping
    except TooLarge:
        edges = (
            chunked.take(column, chunked.evenly_spread(len(column), _MERGED_PERIODS))
            .drop_nulls()
            .unique()
            .sort()
        )
    codes = chunked.mapped(lambda own: np.asarray(edges.search_sorted(own), np.int32), column)
    return Grouping(chunked.materialised(codes), len(edges) + 1)


def nth_rows(grouping: Grouping) -> Grouping:
    """The first row of each group together, then the second of each, and so on."""
    length, seen = len(grouping.codes), np.zeros(grouping.count, dtype=np.int64)
    count = min(length, limits.DISTINCT_VALUES.most)

    def numbers(rows: slice) -> Codes:
        codes = grouping.codes[rows]
        nth = pl.DataFrame({"code": codes}).select(pl.int_range(pl.len()).over("code")).to_series().to_numpy()
        nth = nth + seen[codes]
        np.add.at(seen, codes, 1)
        return np.asarray(nth % count, np.int32)

    return Grouping(chunked.materialised_from(length, map(numbers, chunked.chunk_slices(length))), count)


def recurring(actual: Field, test_sets: Grouping) -> Grouping | None:
    """Rows by their actual, if test sets share actuals far more often than two rows of one test set do."""

    def pairs(counts: Codes) -> float:
        return float(counts @ (counts - 1.0) / 2)

    if len(actual) > limits.DISTINCT_VALUES.most:
        return None
    frame = pl.DataFrame({"actual": actual[:], "set": test_sets.codes[:]})
    equal, equal_within = (
        pairs(frame.group_by(by).len()["len"].to_numpy()) for by in ("actual", ["actual", "set"])
    )
    equal_across = equal - equal_within
    within = pairs(test_sets.counts())
    across = pairs(np.array([len(actual)])) - within
    # One more within, since small test sets can have no equal actuals by chance.
    return groups(actual) if equal_across * within > 2 * (equal_within + 1) * across else None


@dataclass
class _Candidate:
    """A column within which errors are alike, and the p-value of that."""

    p_value: float
    name: str
    count: int


@np.errstate(all="ignore")
def signals(scorers: Sequence[Scorer], rows: Subset | None) -> Array | None:
    """A table of one run's errors and their sizes, or the differences of two runs'. None if none varies.

    They do not depend on the metric, so that all metrics of an answer rest on one method.
    """
    wanted = [terms.abs_error, terms.error]
    if not any(scorer.lacks(registry.BUILT_IN["pinball"]) for scorer in scorers):
        wanted.append(terms.mean_pinball)

    def read(chosen: slice | Codes, count: int) -> list[Floats]:
        first, *others = blocks_of(scorers, Span.of(chosen, count))
        return [others[0](term) - first(term) if others else first(term) for term in wanted]

    length = scorers[0].partition.length
    size = length if rows is None else len(rows)
    if not size:
        return None
    places = (
        np.arange(size) if size <= independence.SAMPLE else chunked.evenly_spread(size, independence.SAMPLE)
    )
    samples = read(places if rows is None else chunked.take(rows.rows, places), len(places))
    winsorisers = {
        index: winsoriser
        for index, sample in enumerate(samples)
        if (winsoriser := independence.winsoriser(sample))
    }
    if not winsorisers:
        return None

    @np.errstate(all="ignore")
    def winsorised(chunk: slice) -> Floats:
        found = np.empty((len(winsorisers), chunk.stop - chunk.start))
        for low in range(chunk.start, chunk.stop, step := scorers[0].partition.span_rows):
            high = min(low + step, chunk.stop)
            values = read(slice(low, high), high - low)
            for own, (index, winsorise) in zip(found, winsorisers.items(), strict=True):
                winsorise(values[index], own[low - chunk.start : high - chunk.start])
        return found.T

    return chunked.computed(length, winsorised)


class Search:
    """Tests the columns of one source against a table of `signals`.

    Dates and named units are tested on all rows. Other columns may be many, so they are tested on a
    sample, and so is whatever is looked for beside a grouping that is already allowed for.
    """

    def __init__(self, source: ColumnSource, table: Array, actual: Array) -> None:
        self._source, self._table, self._actual = source, table, actual
        self._errors = ErrorTests(table, source.rows)
        self._size = source.n if source.rows is None else len(source.rows)
        self._groupings: dict[str, Grouping] = {}
        self._times: dict[str, Grouping] = {}
        self._sampled_groupings: dict[str, Grouping] = {}
        roles = source.roles
        lone_id = roles.id if len(roles.id) == 1 else []  # It has no repeats.
        # The actuals, weights and scales are part of the errors.
        barred = {"actual", *roles.scored, roles.output, *roles.scales, *lone_id}
        self._kinds = {name: _kind(source, name) for name in sorted(source.kinds) if name not in barred}
        self._named = [name for name in self._kinds if self._names_a_unit(name)][:_MOST_COLUMNS]
        self._others = [
            name
            for name, kind in self._kinds.items()
            if kind in ("int", "text") and name not in self._named and not _HOURS.fullmatch(_words(name))
        ]

    def beside(self, known: Dependence) -> Dependence | None:
        """All that must be allowed for, if that is more than is known."""
        group, time, second = known.group, known.time, None
        reasons = []
        if not group and (unit := self._first_unit(time)):
            group = self._grouping(unit.name)
            reasons.append(f"errors are alike within {quoted(unit.name)}")
        if group and (unit := _strongest(self._units([*self._named, *self._others], group, time))):
            second = self._grouping(unit.name)
            reasons.append(f"errors are alike within {quoted(unit.name)}")
            if group.lies_within(second):
                group, second = second, None
        if not time and (date := _strongest([self._by_date(name, group) for name in self._dates])):
            time = self._periods(date.name)
            reasons.append(f"errors are alike when close in {quoted(date.name)}")
        if not time and (time := self._by_order(group)):
            reasons.append("errors are alike in neighbouring rows")
        if not reasons:
            return None
        if group and time and not second and group.lies_within(time):
            group = None
        return replace(known, group=group, time=time, second_group=second, reason=" and ".join(reasons))

    def _names_a_unit(self, name: str) -> bool:
        kind = self._kinds[name]
        if kind == "text" and name in self._source.roles.id[:1]:
            return True
        return kind in (*NUMBERS, "text") and bool(_UNITS.fullmatch(_words(name)))

    @lazy
    def _dates(self) -> list[str]:
        def is_date(name: str, kind: str) -> bool:
            if kind == "int" and _NUMBERED_PERIODS.fullmatch(_words(name)):
                return self._sampled(name).count >= _FEWEST_PERIODS
            return kind in MOMENTS or (kind in NUMBERS and bool(_NUMBERED_DATES.fullmatch(_words(name))))

        found = [
            name
            for name, kind in sorted({**self._source.kinds, **self._kinds}.items())
            if is_date(name, kind)
        ]
        return found[:_MOST_COLUMNS]

    @lazy
    def _sample_rows(self) -> Codes:
        columns = max(len(self._others), 1)
        count = min(_SAMPLE_ROWS, max(_SAMPLE_CELLS // columns, independence.SAMPLE))
        places = np.arange(min(count, self._size))
        if self._size > count:
            blocks = min(_SAMPLE_BLOCKS, max(_SAMPLE_CHUNKS // columns, 2))
            # The rows that are passed over are dealt unevenly, so that no block keeps step with a season.
            skipped = np.sort(chunked.evenly_spread(self._size - count, blocks))
            places += skipped[places * blocks // count]
        return places if self._source.rows is None else chunked.take(self._source.rows.rows, places)

    @lazy
    def _sample(self) -> ErrorTests:
        return ErrorTests(chunked.take(self._table, self._sample_rows))

    def _in_sample(self, grouping: Grouping) -> Grouping:
        return Grouping(chunked.take(grouping.codes, self._sample_rows), grouping.count)

    def _sampled(self, name: str) -> Grouping:
        if name not in self._sampled_groupings:
            self._sampled_groupings[name] = groups(_sample_of(self._source.field(name), self._sample_rows))
        return self._sampled_groupings[name]

    def _grouping(self, name: str) -> Grouping:
        if name not in self._groupings:
            self._groupings[name] = groups(self._source.field(name))
        return self._groupings[name]

    def _periods(self, name: str) -> Grouping:
        if name not in self._times:
            self._times[name] = _periods(self._source.field(name))
        return self._times[name]

    def _first_unit(self, time: Grouping | None) -> _Candidate | None:
        """Of unnamed columns the finest is taken, since a farm's size groups rows nearly as the farm does."""
        named = _strongest(self._units(self._named, time))
        return named or min(
            self._units(self._others, time), key=lambda s: (max(s.p_value, _SURE), -s.count), default=None
        )

    def _units(self, names: Sequence[str], *allowed: Grouping | None) -> list[_Candidate]:
        """The columns within which errors are more alike than each of the `allowed` groupings explains."""
        known = [self._in_sample(each) for each in allowed if each] if names else []
        names = [name for name in names if name in self._named or self._could_hold_units(name)]
        found = []
        for name in names:
            is_named = name in self._named
            errors = self._errors if is_named and not known else self._sample
            units = self._grouping(name) if errors is self._errors else self._sampled(name)
            if units.count < _FEWEST_NAMED_UNITS:
                continue
            chance = _CHANCE_AMONG_MANY if units.count >= _MANY_UNITS else _CHANCE
            chance /= 1 if is_named else len(names)
            p_values = errors.within(units)
            if not is_named and self._kinds[name] == "int":
                # Errors change smoothly with a measurement such as an age, and at random with a code.
                p_values[errors.serial_correlation(units) < _CHANCE] = 1
            for each in known:
                if p_values.min() < chance:
                    cells, owner = errors.merged(units, each)
                    p_values = np.maximum(p_values, cells.within(owner))
            if p_values.min() < chance:
                found.append(_Candidate(p_values.min(), name, units.count))
        return found

    def _could_hold_units(self, name: str) -> bool:
        """Whether it has many values, which repeat, and none of which is broad."""
        counts, rows = self._sampled(name).counts(), len(self._sample_rows)
        others_alike = (counts @ (counts - 1) / rows) * self._size / rows  # For a row, in the whole run.
        return _are_many_and_narrow(counts, self._kinds[name]) and bool(
            others_alike >= 0.5 and name not in self._dates
        )

    def _by_date(self, name: str, group: Grouping | None) -> _Candidate | None:
        if group:
            errors, times = self._sample.merged(self._sampled(name), self._in_sample(group))
        else:
            errors, times = self._errors, self._periods(name)
        p_value = min(errors.within(times).min(), errors.serial_correlation(times).min())
        return _Candidate(p_value, name, times.count) if p_value < _CHANCE else None

    def _groups_follow_each_other(self, group: Grouping) -> bool:
        """Whether neighbours are still alike when the adjacent rows of one group count as one."""
        places, codes = self._source.order, self._in_sample(group).codes[:]
        order = slice(None) if places is None else np.argsort(chunked.take(places, self._sample_rows))
        starts = np.flatnonzero(np.diff(codes[order].astype(np.int64), prepend=-1))
        sums = np.add.reduceat(self._sample.table[:][order], starts)
        means = sums / np.diff(starts, append=len(codes))[:, None]
        return min(map(independence.serial_correlation, independence.series_sums(means))) < _CHANCE

    def _by_order(self, group: Grouping | None) -> Grouping | None:
        """Rows that one run lacks are not counted, so that it makes no difference whose rows are listed."""
        if group and not self._groups_follow_each_other(group):
            return None
        source, errors, actual = self._source, self._errors, self._actual
        places, rows = source.order, source.rows
        if places is not None:
            scored = picked(places, rows)
            length = max(chunked.each(lambda own: int(own.max(initial=0)), scored)) + 1

            def as_logged(column: Array, otherwise: Any) -> Array:
                return spill.permuted(picked(column, source.rows), scored, length, otherwise)

            rows = None
            if length != len(scored):
                rows = Subset(as_logged(chunked.constant(source.n, True), False))
            moved = [as_logged(signal, 0.0) for signal in errors.signals]
            errors = ErrorTests(chunked.mapped(lambda *own: np.transpose(own), *moved), rows)
        if min(map(independence.serial_correlation, errors.series_sums)) >= _CHANCE or independence.is_sorted(
            picked(actual if places is None else as_logged(actual, 0.0), rows)
        ):
            return None
        count = min(self._size, _MOST_PERIODS)
        starts = np.arange(1, count) * self._size // count
        starts = starts if rows is None else chunked.take(rows.rows, starts)
        codes = chunked.mapped(
            lambda own: np.asarray(np.searchsorted(starts, own, "right"), code_type(count)),
            chunked.numbered(source.n) if places is None else places,
        )
        return Grouping(materialised(codes), count)


def possible_units(columns: Columns, time: str | None) -> list[str]:
    """The first columns in which a search might find groups, here or beside other runs' rows."""
    roles, found = columns.roles, []
    ids = [name for name in roles.id if name != time]
    barred = {"actual", time, *roles.scored, *roles.scales, *(ids if len(ids) == 1 else ())}
    for name, kind in columns.kinds.items():
        if name in barred or (kind == "float" and _kind(columns, name) == "float"):
            continue
        column, words = columns.field(name), _words(name)
        if columns.n > independence.SAMPLE:
            column = chunked.take(column, chunked.evenly_spread(columns.n, independence.SAMPLE))
        count = column[:].n_unique()
        # A few rows say little of how many values other runs have.
        is_many = count >= min(_FEWEST_UNITS, columns.n / 2) and not _HOURS.fullmatch(words)
        if is_many or (count > 1 and _UNITS.fullmatch(words)):
            found.append(name)
        if len(found) > _MOST_SUMMED_COLUMNS:
            break
    return found


@np.errstate(all="ignore")
def unit_sums(columns: Columns, names: Sequence[str], rows: Subset | None) -> dict[str, bytes] | None:
    """What it takes to test these columns over several runs. None if only a search of the rows will do."""
    size = columns.n if rows is None else len(rows)
    if size < _FEWEST_SUMMED or len(names) > _MOST_SUMMED_COLUMNS or columns.roles.quantiles:
        return None
    if size > _MOST_SUMMED and any(_UNITS.fullmatch(_words(name)) for name in names):
        return None  # A search tests these on all rows.
    places = np.arange(size) if size <= _MOST_SUMMED else np.unique(chunked.evenly_spread(size, _MOST_SUMMED))
    places = places if rows is None else chunked.take(rows.rows, places)
    errors = chunked.take(columns.field("error"), places).to_numpy()
    if not np.isfinite(errors).all():
        return None
    signals, found = [*map(independence.standardised, (errors, np.abs(errors)))], {}
    for name in names:
        values = chunked.take(columns.field(name), places)
        levels = slicing.by_value(values)
        is_named = _UNITS.fullmatch(_words(name)) or name in columns.roles.id
        if (
            is_named
            or columns.kinds[name] in MOMENTS
            or _are_many_and_narrow(levels.grouping.counts(), "text")
        ):
            # Missing values are the last level.
            buckets = levels.grouping.lookup(np.append(_buckets(levels.values, independence.BUCKETS), 0))[:]
            found[name] = independence.bucket_sums(buckets, signals)
    return found


def _are_many_and_narrow(counts: Codes, kind: str) -> bool:
    fewest = independence.FEWEST_STEPS if kind == "int" else _FEWEST_UNITS
    # Among 15 airlines, a few have most of the flights. Among 40 farms, one may well be large.
    return bool(len(counts) >= fewest and counts.max() / counts.sum() <= min(len(counts) / 100, 1 / 3))


def _strongest(candidates: Sequence[_Candidate | None]) -> _Candidate | None:
    # Among sure ones the coarsest wins, since it also covers the units that lie within it.
    return min(filter(None, candidates), key=lambda s: (max(s.p_value, _SURE), s.count), default=None)


def _kind(source: ColumnSource, name: str) -> str:
    """Whole floats count as integers, since pandas makes floats of integers with a gap."""
    if source.kinds[name] != "float":
        return source.kinds[name]
    head = source.field(name)[: independence.SAMPLE].drop_nans()
    return "int" if (head == head.floor()).all() else "float"


def _words(name: str) -> str:
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


def _periods(column: Field) -> Grouping:
    """Many different times are put into periods of equal length, which spares sorting them."""
    if len(column) > 4 * _MOST_PERIODS and column[:0].dtype.is_temporal():
        ends = slicing.extremes(column).to_physical()
        if not ends.has_nulls():
            times = chunked.mapped(lambda own: own.to_physical().to_numpy().astype(np.float64), column)
            codes = materialised(EqualBins.covering(ends.to_numpy(), _MOST_PERIODS).grouping(times).codes)
            if np.count_nonzero((found := Grouping(codes, _MOST_PERIODS)).counts()) > _MOST_PERIODS // 16:
                return found
    return periods(column)
