"""Scores the totals of `sum_by` within the points of a history, so that no total spans two points."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import polars as pl

from evalbook.domain.history import Explanation
from evalbook.domain.layout import Layout, StoredColumn
from evalbook.domain.questions import MetricsQuestion, averaged_columns
from evalbook.metrics.registry import Metric
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Array, Field, Subset, picked
from evalbook.pair_queries import totals
from evalbook.pair_queries.columns import Columns
from evalbook.services.history import causes
from evalbook.services.inspect.scores import ScoredSet

_POINT = "(point of the history)"


class _WithPoints(Columns):
    """Some rows, with the number of each one's point as one more column."""

    def __init__(self, rows: Columns, points: Array, whole: Columns | None = None) -> None:
        super().__init__(rows.title, rows.roles, [*rows.names, _POINT], rows.n)
        self._rows, self._whole = rows, whole
        self.pending, self.is_table = rows.pending, rows.is_table
        self._points = chunked.mapped(lambda own: pl.Series(_POINT, own, pl.Int64), points)
        self.kinds = rows.kinds | {_POINT: "int"}

    @property
    def layout(self) -> Layout:
        layout = self._rows.layout
        return replace(layout, columns=layout.columns | {_POINT: StoredColumn("int", [])})

    @property
    def whole(self) -> Columns:
        return self._whole or self

    def find(self, field: str) -> str:
        return field if field == _POINT else self._rows.find(field)

    def field(self, field: str) -> Field:
        return self._points if field == _POINT else self._rows.field(field)

    def stored(self, name: str) -> Field:
        return self._points if name == _POINT else self._rows.stored(name)

    def series(self, name: str, part: int | None = None) -> pl.Series:
        return self._rows.series(name, part)

    def numbers(self, name: str) -> Array:
        return self._rows.numbers(name)


def with_points(rows: Columns, points: Array) -> Columns:
    """`points` has a number for each row, also for the pending ones."""
    if not rows.pending:
        return _WithPoints(rows, points)
    known = Subset(chunked.mapped(np.isfinite, rows.whole.numbers(rows.roles.actual)))
    return _WithPoints(rows, picked(points, known), _WithPoints(rows.whole, points))


def _by_point(question: MetricsQuestion) -> MetricsQuestion:
    return replace(question, sum_by=(*averaged_columns(question.sum_by), _POINT))


def scored(runs: Sequence[Columns], question: MetricsQuestion) -> tuple[ScoredSet, Array]:
    """The totals of runs that come from `with_points`, and the point of each."""
    found = ScoredSet([[run] for run in runs], _by_point(question))
    sums = cast(Columns, found.selection.source)
    points = sums.field(_POINT)[:].to_numpy()
    # A point is neither a unit whose errors are alike nor a segment to blame.
    del sums.kinds[_POINT]
    group = None if sums.roles.group == _POINT else sums.roles.group
    sums.roles = replace(sums.roles, group=group, id=[name for name in sums.roles.id if name != _POINT])
    return found, points


def pending(whole: Columns, points: Array, question: MetricsQuestion) -> Counter[int]:
    """How many totals of each point wait for an actual."""
    late = totals.pending_totals([_WithPoints(whole, points)], _by_point(question))
    return Counter(late[f"key{len(averaged_columns(question.sum_by))}"])


def cause(
    runs: Sequence[Columns],
    question: MetricsQuestion,
    metric: Metric,
    before: Sequence[int],
    after: Sequence[int],
) -> Explanation:
    """Why the totals of some points are worse than those of earlier ones."""
    found, points = scored(runs, question)
    inside, late = (np.isin(points[:], each) for each in ([*before, *after], after))
    if not late.any():
        return causes.UNREAD
    return causes.find(found, [cast(Columns, found.selection.source)], metric, inside, late)
