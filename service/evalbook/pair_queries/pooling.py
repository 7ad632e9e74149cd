"""Puts the runs of two sides together: repeats side by side, and test sets one after another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from evalbook.errors import Conflict, Invalid, quoted
from evalbook.formats.kinds import MOMENTS, NUMBERS
from evalbook.lazy import lazy
from evalbook.metrics.pairs import Pairs
from evalbook.metrics.scorer import Repeats, Scorer
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Array, Field, Subset, materialised
from evalbook.out_of_core.groupings import Grouping, code_type
from evalbook.pair_queries.alignment import AlignedRuns
from evalbook.pair_queries.columns import Columns, ColumnSource

_MOST_HELD_TIMES = 1 << 22


class RunsOnTestSet(NamedTuple):
    """The runs that each side has on one test set."""

    a: Sequence[Columns]
    b: Sequence[Columns]


@dataclass(frozen=True)
class SidePairs:
    """One side's predictions for all the pooled rows, as many times over as it has repeats.

    Where test sets have different numbers of runs, a run stands in several of the `repeats`, so that by
    their `shares` all runs of a test set count the same.
    """

    repeats: list[Pairs]
    shares: list[float]
    fewest: int  # Of the runs on a test set that has several.

    @classmethod
    def of(cls, by_test_set: Sequence[Sequence[Pairs]]) -> "SidePairs":
        counts = {len(runs) for runs in by_test_set}
        cuts = sorted({Fraction(step, count) for count in counts for step in range(count + 1)})
        return cls(
            [_joined([runs[int(cut * len(runs))] for runs in by_test_set]) for cut in cuts[:-1]],
            [float(high - low) for low, high in pairwise(cuts)],
            min(counts - {1}, default=1),
        )

    @property
    def levels(self) -> tuple[float, ...]:
        """Of the quantiles, if all runs have the same."""
        first, *others = {pairs.levels for pairs in self.repeats}
        return () if others else first

    def combined(self, scorers: Sequence[Scorer]) -> Scorer:
        return scorers[0] if len(scorers) == 1 else Repeats(scorers, self.shares, self.fewest)


def _joined(parts: Sequence[Pairs]) -> Pairs:
    if len(parts) == 1:
        return parts[0]
    weights = [part.weight for part in parts if part.weight is not None]
    if 0 < len(weights) < len(parts):
        raise Conflict(
            "weights_differ",
            "Only some of the test sets have weights, so they cannot be pooled. Log all with weights, or"
            " none.",
        )
    scales = [part.scale for part in parts if part.scale is not None]
    squared_scales = [part.squared_scale for part in parts if part.squared_scale is not None]
    levels = parts[0].levels if len({part.levels for part in parts}) == 1 else ()
    return Pairs(
        _one_after_another([part.actual for part in parts]),
        _one_after_another([part.predicted for part in parts]),
        _one_after_another(weights) if weights else None,
        _one_after_another(scales) if len(scales) == len(parts) else None,
        {level: _one_after_another([part.quantiles[level] for part in parts]) for level in levels},
        _one_after_another(squared_scales) if len(squared_scales) == len(parts) else None,
        lambda feature: _one_after_another([part.read(feature) for part in parts]),
    )


def _one_after_another(columns: Sequence[Array]) -> Array:
    """Small pieces are copied together, since reading many of them for each span would be slow."""
    whole = chunked.joined(columns)
    return materialised(whole) if len(whole) < chunked.FEW_ROWS * len(columns) else whole


def pooled(test_sets: Sequence[ColumnSource]) -> ColumnSource:
    return test_sets[0] if len(test_sets) == 1 else _Pooled(test_sets)


def read_repeats(runs: Sequence[Columns], first: Pairs) -> list[Pairs]:
    """The pairs of runs on one test set, in the order of the first, whose pairs are given."""
    return [first, *(AlignedRuns(runs[0], run).pairs(first)[1] for run in runs[1:])]


def _common_kind(kinds: Sequence[str | None]) -> str | None:
    found = set(kinds) - {"empty"} or {"empty"}
    if found == {*NUMBERS}:
        return "float"
    return found.pop() if len(found) == 1 else None


class _Pooled:
    """A ColumnSource for the rows of several test sets. It has the columns that all of them have."""

    def __init__(self, sources: Sequence[ColumnSource]) -> None:
        self._sources = sources
        first, *others = sources
        sizes = [source.n for source in sources]
        self.n = sum(sizes)
        dtype = code_type(len(sizes))
        self.test_sets = Grouping(
            chunked.in_pieces(sizes, lambda index, rows: np.full(rows.stop - rows.start, index, dtype)),
            len(sizes),
        )
        self.kinds = {
            name: kind for name in first.kinds if (kind := _common_kind([s.kinds.get(name) for s in sources]))
        }
        self.rows = self.order = None
        if any(source.rows is not None for source in sources):
            masks = [chunked.constant(s.n, True) if s.rows is None else s.rows.mask for s in sources]
            self.rows = Subset(chunked.joined(masks))
        if any(source.order is not None for source in sources):
            self.order = _places_in_turn(sources)
        if len({source.roles.output for source in sources}) > 1:
            raise Conflict(
                "outputs_differ", "The runs differ in their outputs. Log all with the same `output`."
            )
        self.roles = replace(
            first.roles,
            id=first.roles.id if all(s.roles.id == first.roles.id for s in others) else [],
            group=self._declared([source.roles.group for source in sources]),
            time=self._declared([source.roles.time for source in sources]),
        )

    def _declared(self, names: Sequence[str | None]) -> str | None:
        return next((name for name in names if name in self.kinds), None)

    @property
    def views(self) -> Sequence[ColumnSource]:
        return [self, self._view_of_b] if self._view_of_b else [self]

    @lazy
    def _view_of_b(self) -> ColumnSource | None:
        if all(len(source.views) == 1 for source in self._sources):
            return None
        return _Pooled([source.views[-1] for source in self._sources])

    def find(self, field: str) -> str:
        field = self._sources[0].find(field)
        if field in self._sources[0].kinds and field not in self.kinds:
            raise Invalid(
                "unknown_column",
                f"The column {quoted(field)} is missing on some of the test sets, or holds another kind of"
                " value there. Choose runs that all have it.",
            )
        return field

    def field(self, field: str) -> Field:
        columns = [source.field(self.find(field)) for source in self._sources]
        if self.kinds.get(self.find(field)) in MOMENTS and self.n <= _MOST_HELD_TIMES:
            columns = [
                each[:] for each in columns
            ]  # Times are read in several passes, and are slow to decode.
        dtype = pl.concat([each[:0].to_frame() for each in columns], how="vertical_relaxed").dtypes[0]
        return chunked.in_pieces([*map(len, columns)], lambda index, rows: columns[index][rows].cast(dtype))

    def keys(self, names: Sequence[str]) -> Array:
        return chunked.joined([source.keys(names) for source in self._sources])


def _places_in_turn(sources: Sequence[ColumnSource]) -> Array:
    """Each row's place as it was logged, after all the places of the sources before its own."""
    places, start = [], 0
    for source in sources:
        own = chunked.numbered(source.n) if source.order is None else source.order
        places.append(chunked.mapped(partial(np.add, np.int64(start)), own))
        start += int(max(chunked.each(np.max, own))) + 1
    return chunked.joined(places)
