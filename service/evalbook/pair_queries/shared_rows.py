"""Finds the rows that several sides all have, however each side has cut them into runs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, cast

import numpy as np
import polars as pl

from evalbook.domain.digests import digest
from evalbook.domain.layout import Layout, StoredColumn
from evalbook.domain.run import Run
from evalbook.domain.test_sets import identify
from evalbook.lazy import lazy
from evalbook.out_of_core import chunked, hashing, joins, spill
from evalbook.out_of_core.chunked import Array, Field, Keys, PerRow, Read, Subset, materialised, picked
from evalbook.pair_queries import zones
from evalbook.pair_queries.columns import Columns
from evalbook.pair_queries.row_keys import DAY, NO_TIME, RowKeys
from evalbook.protocol.values import CHUNK_ROWS

_NEVER = 2**61  # As `evaluated_at`, it lies after every row's time, and so implies no cutoff.
_SAMPLED_ROWS = 1_000_000


@dataclass(frozen=True, eq=False)
class RunRows:
    """The rows that one run brings to a side. In a model's table, `scored` has its labels as columns too."""

    run: Run
    stored: Columns
    scored: Columns
    in_table: bool = False

    def keys(self, evaluated_at: int | None = None) -> Array:
        """The rows' keys as if the run were evaluated at this time. None leaves the day out of them."""
        labels = replace(self.run.labels, evaluated_at=_NEVER if evaluated_at is None else evaluated_at)
        waited = self.run.waited and evaluated_at is not None
        return RowKeys(self.stored, replace(self.run, labels=labels, waited=waited)).keys()

    @lazy
    def known(self) -> Subset | None:
        """The rows that have actuals, or None if all have."""
        if not (self.run.pending and self.stored.count_pending()):
            return None
        return Subset(chunked.mapped(np.isfinite, self.stored.numbers(self.stored.roles.actual)))

    @property
    def actuals(self) -> Array:
        """As keys, which a float32 copy of them shares."""
        return chunked.mapped(hashing.single_precision, self.stored.numbers(self.stored.roles.actual))


Side = Sequence[RunRows]
SideKeys = list[Array]  # For each of a side's runs.


@dataclass(frozen=True)
class Piece:
    """Shared rows that the same runs hold. For each side: those runs, which are repeats, and their rows."""

    runs: list[list[RunRows]]
    columns: list[list[Columns]]


@dataclass(frozen=True)
class Sharing:
    """The rows that all sides have, and how many others each has. Rows with equal `keys` are one row."""

    pieces: list[Piece]
    lost: list[int]
    keys: list[SideKeys]


def share(sides: Sequence[Side]) -> Sharing:
    """Matches rows in the strictest way that finds any."""
    for keys in _ways_to_match(sides):
        if (found := _share_by(sides, keys)).pieces:
            break
    else:
        a, b = sides[0][0].stored, sides[-1][0].stored
        zones.refuse_mixed(a, a.roles.key, b, b.roles.key, ", and log the run again")
    return found


def are_periods(side: Side) -> bool:
    """Whether a side's test sets are periods of one model. Folds each have a model with its own luck."""
    runs = [each.run for each in side]
    if any("fold" in name.lower() for run in runs for name in (*run.labels.params, *run.labels.tags)):
        return False
    test_sets = dict(zip(identify(runs), side, strict=True)).values()
    days = {each.run.labels.evaluated_at // DAY for each in test_sets}
    if side[0].in_table or all(run.waited for run in runs) or 2 * len(days) > max(len(test_sets), 2):
        return True
    starts, ends = zip(*(RowKeys(each.stored, each.run).span for each in test_sets), strict=True)
    return bool(max(starts) > min(ends) > NO_TIME)


def folds_of(sides: Sequence[Side], held_by: Sequence[Sequence[Side]]) -> list[int]:
    """A number for the fold of each piece, given each side's runs on it. It is empty if there are none."""
    found: list[int] = []
    for index, side in enumerate(sides):
        names = dict(zip(side, identify([each.run for each in side]), strict=True))
        # A seed that lacks a few rows is no fold of its own.
        own = [names[max(runs[index], key=lambda each: each.run.n)] for runs in held_by]
        numbers = {name: number for number, name in enumerate(dict.fromkeys(own))}
        if len(numbers) > max(len(set(found)), 1) and not are_periods(side):
            found = [numbers[name] for name in own]
    return found


def _ways_to_match(sides: Sequence[Side]) -> Iterator[list[SideKeys]]:
    everyone = [each for side in sides for each in side]
    names = dict(zip(everyone, identify([each.run for each in everyone]), strict=True))
    covered = [frozenset(names[each] for each in side) for side in sides]
    by_dataset = any(len({each.run.labels.dataset for each in side}) > 1 for side in sides)

    def each_run(keys: Callable[[RunRows], Array]) -> list[SideKeys]:
        return [[materialised(keys(each)) for each in side] for side in sides]

    def in_dataset(keys: list[SideKeys]) -> list[SideKeys]:
        if not by_dataset:
            return keys
        return [
            [_within(each.run.labels.dataset or "", own) for each, own in zip(side, of_side, strict=True)]
            for side, of_side in zip(sides, keys, strict=True)
        ]

    def ids(each: RunRows) -> Array:
        first, own = everyone[0].stored.roles.key, each.stored.roles.key
        return each.stored.keys(first if {*first} == {*own} else own)

    def positions(each: RunRows) -> Array:
        return _within(names[each], chunked.mapped(hashing.integer_keys, chunked.numbered(each.stored.n)))

    have_ids, in_table = all(each.run.has_ids for each in everyone), any(side[0].in_table for side in sides)
    if have_ids and not in_table and all(len(own) == 1 for own in covered):
        yield each_run(ids)  # As for two runs.
        return
    # Folds that are drawn several times overlap by design, and are matched whole.
    same_folds = len(set(covered)) == 1 and not in_table and not any(map(are_periods, sides))
    if have_ids and not same_folds:
        keys = in_dataset(each_run(RunRows.keys))
        if any(map(_days_count, sides, keys)):
            keys = in_dataset(each_run(lambda each: _dated_keys(each, sides[0])))
            if all(each.known is None for each in everyone) and any(map(_actuals_differ, sides, keys)):
                keys = [[*map(_with_actuals, side, own)] for side, own in zip(sides, keys, strict=True)]
        yield keys
        # The sides may have different times, such as those of logging, for rows that their ids name alone.
        keys = in_dataset(each_run(ids))
        are_unique = not any(joins.has_repeats(chunked.joined(own)) for own in keys)
        if are_unique and not _actuals_differ(everyone, [own for side in keys for own in side]):
            yield keys
    yield each_run(lambda each: _within(names[each], ids(each)) if have_ids else positions(each))


def _within(scope: str, keys: Array) -> Array:
    salt = hashing.text_keys(pl.Series([scope]))
    return chunked.mapped(lambda own: hashing.combine_keys([own, salt]), keys)


def _with_actuals(rows: RunRows, keys: Array) -> Array:
    return chunked.mapped(lambda *own: hashing.combine_keys(own), keys, rows.actuals)


def _recurring(keys: SideKeys, values: SideKeys) -> pl.DataFrame:
    """For a sample of the keys that occur several times: whether their values differ, and the largest."""
    joined = chunked.joined(keys)
    step = np.uint64(len(joined) // _SAMPLED_ROWS + 1)

    def sample(own: Keys, value: Keys) -> pl.DataFrame:
        return pl.DataFrame({"key": own, "value": value}).filter(hashing.mix(own.copy()) % step == 0)

    groups = pl.concat(chunked.each(sample, joined, chunked.joined(values))).group_by("key")
    value = pl.col("value")
    return groups.agg(pl.len(), differs=value.min() != value.max(), most=value.max()).filter(
        pl.col("len") > 1
    )


def _actuals_differ(side: Side, keys: SideKeys) -> bool:
    """Whether runs only number their rows alike. Zeros are too common to say anything."""
    known = [each.known for each in side]
    keys = [*map(picked, keys, known)]
    differs = _recurring(
        keys, [picked(each.actuals, own) for each, own in zip(side, known, strict=True)]
    ).filter(pl.col("most") > 0)["differs"]
    return bool(2 * differs.sum() > len(differs))


def _days_count(side: Side, keys: SideKeys) -> bool:
    """Whether a side needs the day of `evaluated_at` to tell its rows apart.

    Otherwise the day is left out, since it says only when each side happened to log.
    """
    if not joins.has_repeats(chunked.joined(keys)):
        return False
    if _actuals_differ(side, keys):
        return True
    # In a set, the same rows on another day are a repeat, unless they are forecasts from another cutoff.
    if not side[0].in_table and not all(RowKeys(each.stored, each.run).time_column for each in side):
        return False
    dated = [each.keys(each.run.labels.evaluated_at) for each in side]
    return bool(_recurring(keys, dated)["differs"].any())


def _dated_keys(rows: RunRows, first_side: Side) -> Array:
    """A run across midnight from one of the first side takes that one's day, if more rows then match."""
    at = rows.run.labels.evaluated_at
    own_day = [each for each in first_side if each.run.labels.evaluated_at // DAY == at // DAY]
    near = [
        each
        for each in first_side
        if abs(each.run.labels.evaluated_at - at) < DAY // 2 or each.run.fingerprint == rows.run.fingerprint
    ]
    if rows in first_side or {*near} <= {*own_day}:
        return rows.keys(at)

    def matches(other: RunRows) -> int:
        keys = (_with_actuals(each, each.keys(other.run.labels.evaluated_at)) for each in (rows, other))
        return sum(chunked.each(lambda places: int((places >= 0).sum()), joins.match(*keys)))

    best = max([*own_day, *near], key=matches)
    return rows.keys(best.run.labels.evaluated_at if 2 * matches(best) > min(rows.run.n, best.run.n) else at)


def _share_by(sides: Sequence[Side], keys: list[SideKeys]) -> Sharing:
    places = [(index, each) for index, side in enumerate(sides) for each in side]
    marks, distinct, shared = _holders(keys)
    ends = [0, *accumulate(each.stored.n for _, each in places)]
    pieces: dict[int, Piece] = defaultdict(lambda: Piece([[] for _ in sides], [[] for _ in sides]))
    for (index, each), (start, end) in zip(places, pairwise(ends), strict=True):
        own = _between(marks, start, end)
        for mark in dict.fromkeys(np.concatenate(list(chunked.each(np.unique, own))).tolist()):
            if mark:
                rows = Subset(chunked.mapped(partial(np.equal, np.uint64(mark)), own))
                pieces[mark].runs[index].append(each)
                pieces[mark].columns[index].append(only(each.scored, rows))
    for piece in pieces.values():
        for repeats in piece.columns:
            # The others are paired with the first, which works in any order only if that one has ids.
            repeats.sort(key=lambda columns: not columns.roles.id)
    return Sharing(list(pieces.values()), [count - shared for count in distinct], keys)


def _between(column: PerRow[Read], start: int, end: int) -> PerRow[Read]:
    return chunked.computed(end - start, lambda rows: column[start + rows.start : start + rows.stop])


def _holders(keys: list[SideKeys]) -> tuple[Array, list[int], int]:
    """For every row a hash of the runs that hold it, or 0 if a side lacks it.

    With it come the number of distinct rows on each side, and of those that all sides have.
    """
    runs = [(side, own) for side, of_side in enumerate(keys) for own in of_side]
    sizes = [len(own) for _, own in runs]
    total, count = sum(sizes), spill.count_for(2 * sum(sizes))
    side_of = np.array([side for side, _ in runs], np.int32)
    mark_of = hashing.mix(np.arange(1, len(runs) + 1, dtype=np.uint64)) >> np.uint64(1)
    distinct, shared = np.zeros(len(keys), int), 0

    def frame(own: Keys, rows: Keys) -> pl.DataFrame:
        return joins.with_bucket(own, count).with_columns(row=rows)

    def marked() -> Iterator[tuple[Keys, Keys]]:
        nonlocal distinct, shared
        frames = chunked.each(frame, chunked.joined([own for _, own in runs]), chunked.numbered(total))
        for bucket in spill.spilled(frames, count) if count > 1 else [pl.concat(frames).lazy()]:
            found = bucket.sort("key", "row").collect()
            key, rows = found["key"].to_numpy(), found["row"].to_numpy()
            if not len(key):
                continue
            run = np.searchsorted(np.cumsum(sizes), rows, side="right")
            side = side_of[run]
            is_new = np.append(True, key[1:] != key[:-1])
            is_new_on_side = is_new | np.append(True, side[1:] != side[:-1])
            starts = np.flatnonzero(is_new)
            on_all = np.add.reduceat(is_new_on_side, starts, dtype=int) == len(keys)
            distinct += np.bincount(side[is_new_on_side], minlength=len(keys))
            shared += int(on_all.sum())
            yield rows, (np.add.reduceat(mark_of[run], starts) * on_all)[np.cumsum(is_new) - 1]

    marks = spill.scattered(total, marked(), np.uint64(0))
    return marks, distinct.tolist(), shared


def only(whole: Columns, rows: Subset | None) -> Columns:
    if rows is None or len(rows) == whole.n:
        return whole
    which = hashing.total(chunked.mapped(lambda own: hashing.mix(own.astype(np.uint64) + 1), rows.rows))
    return _SomeRows(whole, len(rows), str(which), lambda column: picked(column, rows))


def stretch(whole: Columns, start: int, end: int) -> Columns:
    return _SomeRows(whole, end - start, f"{start}:{end}", lambda column: _between(column, start, end))


class _SomeRows(Columns):
    """The rows that `cut` leaves of each column. `which` is equal only for the same choice of rows."""

    def __init__(self, whole: Columns, n: int, which: str, cut: Callable[[Any], Any]) -> None:
        super().__init__(whole.title, whole.roles, whole.names, n)
        self._whole, self._which, self._cut = whole, which, cut

    @lazy
    def _layout(self) -> Layout:
        whole = self._whole.layout
        columns = {
            name: StoredColumn(column.kind, [digest([column.chunks, self._which])])
            for name, column in whole.columns.items()
        }
        return Layout(self.n, columns, whole.float32)

    @property
    def layout(self) -> Layout:
        """No such chunks are stored. Their names are equal only if their values are, as hashes would be."""
        return self._layout

    @lazy
    def kinds(self) -> dict[str, str]:
        return self._whole.kinds

    def find(self, field: str) -> str:
        return self._whole.find(field)

    def field(self, field: str) -> Field:
        return cast(Field, self._cut(self._whole.field(field)))

    def stored(self, name: str) -> Field:
        return cast(Field, self._cut(self._whole.stored(name)))

    def numbers(self, name: str) -> Array:
        return materialised(self._cut(self._whole.numbers(name)))

    def series(self, name: str, part: int | None = None) -> pl.Series:
        rows = slice(None) if part is None else slice(part * CHUNK_ROWS, (part + 1) * CHUNK_ROWS)
        return self.stored(name)[rows]
