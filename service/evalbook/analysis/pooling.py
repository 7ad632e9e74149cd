"""Puts the runs of two sides together: repeats side by side, and test sets one after another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from evalbook.analysis.alignment import AlignedRuns
from evalbook.analysis.columns import Columns
from evalbook.analysis.source import ColumnSource
from evalbook.errors import Conflict, Invalid, quoted
from evalbook.formats.kinds import NUMBERS
from evalbook.lazy import lazy
from evalbook.scoring.pairs import Codes, Grouping, Keys, Pairs, code_type
from evalbook.scoring.repeats import Repeats
from evalbook.scoring.scorer import Scorer


class Matchup(NamedTuple):
    """The runs that each side has on one test set."""

    a: Sequence[Columns]
    b: Sequence[Columns]


@dataclass(frozen=True)
class Side:
    """One side's predictions for all the pooled rows, as many times over as it has repeats.

    Where test sets have different numbers of runs, a run stands in several of the `repeats`, so that by
    their `shares` all runs of a test set count the same.
    """

    repeats: list[Pairs]
    shares: list[float]
    fewest: int  # Of the runs on a test set that has several.

    @classmethod
    def of(cls, by_test_set: Sequence[Sequence[Pairs]]) -> "Side":
        counts = {len(runs) for runs in by_test_set}
        cuts = sorted({Fraction(step, count) for count in counts for step in range(count + 1)})
        return cls(
            [_joined([runs[int(cut * len(runs))] for runs in by_test_set]) for cut in cuts[:-1]],
            [float(high - low) for low, high in pairwise(cuts)],
            min(counts - {1}, default=1),
        )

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
        np.concatenate([part.actual for part in parts]),
        np.concatenate([part.predicted for part in parts]),
        np.concatenate(weights) if weights else None,
        np.concatenate(scales) if len(scales) == len(parts) else None,
        {level: np.concatenate([part.quantiles[level] for part in parts]) for level in levels},
        np.concatenate(squared_scales) if len(squared_scales) == len(parts) else None,
        lambda feature: np.concatenate([part.read(feature) for part in parts]),
    )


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
        self._starts = np.cumsum(sizes) - sizes
        self.test_sets = Grouping(
            np.arange(len(sizes), dtype=code_type(len(sizes))).repeat(sizes), len(sizes)
        )
        self.kinds = {
            name: kind for name in first.kinds if (kind := _common_kind([s.kinds.get(name) for s in sources]))
        }
        self.rows = self._concatenated([source.rows for source in sources])
        self.order = self._concatenated([source.order for source in sources])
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

    def _concatenated(self, places: Sequence[Codes | None]) -> Codes | None:
        if all(each is None for each in places):
            return None
        own = zip(places, self._sources, self._starts, strict=True)
        return np.concatenate([start + (np.arange(s.n) if each is None else each) for each, s, start in own])

    @lazy
    def views(self) -> Sequence[ColumnSource]:
        if all(len(source.views) == 1 for source in self._sources):
            return [self]
        return [self, _Pooled([source.views[-1] for source in self._sources])]

    def find(self, field: str) -> str:
        field = self._sources[0].find(field)
        if field in self._sources[0].kinds and field not in self.kinds:
            raise Invalid(
                "unknown_column",
                f"The column {quoted(field)} is missing on some of the test sets, or holds another kind of"
                " value there. Choose runs that all have it.",
            )
        return field

    def field(self, field: str, part: int | None = None) -> pl.Series:
        field = self.find(field)
        pieces = [source.field(field).to_frame() for source in self._sources]
        return pl.concat(pieces, how="vertical_relaxed").to_series()

    def parts(self) -> Sequence[int | None]:
        return [None]

    def keys(self, names: Sequence[str]) -> Keys:
        return np.concatenate([source.keys(names) for source in self._sources])
