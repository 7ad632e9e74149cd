"""Pairs up the rows of two runs, and checks that they are one test set."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import polars as pl

from evalbook.domain.questions import Rows
from evalbook.errors import Conflict, Invalid, quoted
from evalbook.formats.column_names import find_column
from evalbook.lazy import lazy
from evalbook.metrics.pairs import Pairs
from evalbook.out_of_core import chunked, hashing, joins, spill
from evalbook.out_of_core.chunked import Array, Field, Floats, Keys, Subset, materialised, picked
from evalbook.pair_queries import zones
from evalbook.pair_queries.columns import Columns, clock_column, clock_part
from evalbook.wording import apart, counted, number

_HARMLESS_ROUNDING = 0.01  # As a share of the larger RMSE.


class Reordering:
    """`in_b` has each of a's rows' place in b, or -1. A row with -1 is never scored."""

    def __init__(self, in_b: Array, rows_of_b: int) -> None:
        self.in_b, self._rows_of_b = in_b, rows_of_b
        self._fits = max(len(in_b), rows_of_b) <= spill.ROWS_IN_MEMORY

    @lazy
    def in_a(self) -> Array:
        rows = chunked.mapped(lambda own: own.astype(np.int32), chunked.numbered(len(self.in_b)))
        return spill.permuted(rows, self.in_b, self._rows_of_b, np.int32(-1))

    def numbers(self, column: Array) -> Array:
        if not self._fits:
            return spill.permuted(column, self.in_a, len(self.in_b), 0.0)
        whole = column[:]
        return materialised(chunked.mapped(lambda places: whole.take(places, mode="clip"), self.in_b))

    def field(self, column: Field) -> Field:
        """A row that b lacks is missing here, since a stand-in would move the edges of bins."""
        if len(column) > chunked.CHUNK_LENGTH:  # Text can be of any size, so few rows are enough not to fit.
            return spill.permuted_field(column, self.in_a, len(self.in_b))
        whole = column[:]
        return chunked.mapped(lambda places: whole.gather(pl.Series(places).replace(-1, None)), self.in_b)


class AlignedRuns:
    """A ColumnSource for two runs, in the row order of a. It has the columns of both."""

    test_sets = None

    def __init__(self, a: Columns, b: Columns, rows: Rows = "all", keys: Sequence[Array] = ()) -> None:
        """`keys` has those of a's rows and of b's, where their ids alone do not tell rows apart."""
        self.a, self.b = a, b
        self.n = a.n
        self.paired_by: Literal["id", "position"] = "id" if a.roles.id and b.roles.id else "position"
        self.reordering: Reordering | None = None  # None if the orders are the same.
        self.rows: Subset | None = None  # Those that both runs have. None means all.
        if keys:
            self._pair_by_keys(keys[0], keys[1], shared=rows == "shared")
        elif self.paired_by == "id":
            self._pair_by_id(shared=rows == "shared")
        else:
            self._pair_by_position()
        self.shared_count = a.n if self.rows is None else len(self.rows)
        self.roles = replace(a.roles, group=a.roles.group or b.roles.group, time=a.roles.time or b.roles.time)
        self.holders = _holders(a, b)
        self.order: Array | None = None
        self._read: dict[str | None, Array] = {}
        self._fields_of_b: dict[str, Field] = {}
        if self.paired_by == "position" and not keys:
            self._check_order_of_columns()

    @property
    def kinds(self) -> dict[str, str]:
        return {field: holder.kinds[field] for field, holder in self.holders.items() if field in holder.kinds}

    @property
    def views(self) -> Sequence["AlignedRuns"]:
        return [self, self._view_of_b] if self._view_of_b else [self]

    @lazy
    def _view_of_b(self) -> "AlignedRuns | None":
        """So that it makes no difference to a test which of the two runs is called a."""
        a, b = self.a, self.b
        roles = replace(self.roles, group=b.roles.group or a.roles.group, time=b.roles.time or a.roles.time)
        if not self.reordering and roles == self.roles and not self._differing_columns():
            return None
        other = copy(self)
        other.roles, other.holders = roles, _holders(b, a)
        other.order = self.reordering.in_b if self.reordering else None
        return other

    def _differing_columns(self) -> list[str]:
        a, b = self.a, self.b
        shared = [name for name in self.holders if name in a.names and name in b.names]
        return [name for name in shared if a.content([name]) != b.content([name])]

    def _check_order_of_columns(self) -> None:
        """Equal actuals do not prove equal rows: overlapping windows of a backtest repeat each actual."""
        a, b = self.a, self.b
        for name in self._differing_columns():
            if name in (*a.roles.scored, a.roles.output, b.roles.output) or a.kind(name) != b.kind(name):
                continue
            first, second = a.stored(name), b.stored(name)
            if (row := _first_moved(a.stored(a.roles.actual), first, second)) is not None:
                raise Conflict(
                    "order_differs",
                    f"In row {row + 1:,}, {quoted(name)} is {quoted(first[row : row + 1][0])} in {_name(a)}"
                    f" and {quoted(second[row : row + 1][0])} in {_name(b)}, so their rows are in different"
                    " orders. Log both with ids, or in one order.",
                )

    def _pair_by_id(self, shared: bool) -> None:
        a, b = self.a, self.b
        if a.content(a.roles.key) != b.content(b.roles.key):
            self._pair_by_keys(a.keys(a.roles.key), b.keys(self._key_of_b), shared=shared)

    def _pair_by_keys(self, keys_a: Array, keys_b: Array, *, shared: bool) -> None:
        a, b = self.a, self.b
        if chunked.are_equal(keys_a, keys_b):
            return
        self.reordering = Reordering(joins.match(keys_a, keys_b), b.n)
        present = Subset(chunked.mapped(lambda places: places >= 0, self.reordering.in_b))
        common = len(present)
        if common == a.n == b.n:
            return
        self._check_zones()
        if not (shared and common):
            raise self._ids_differ(self.reordering, common)
        self.rows = present if common < a.n else None

    @property
    def _key_of_b(self) -> list[str]:
        ours, theirs = self.a.roles.key, self.b.roles.key
        return ours if {*ours} == {*theirs} else theirs

    def _check_zones(self) -> None:
        """Not for runs that agree in every id and actual, which proves that the bare times are in UTC."""
        zones.refuse_mixed(self.a, self.a.roles.key, self.b, self._key_of_b, ", and log the run again")

    def _ids_differ(self, reordering: Reordering, common: int) -> Conflict:
        a, b = self.a, self.b
        holder, other, places = (a, b, reordering.in_b) if common < a.n else (b, a, reordering.in_a)
        row = chunked.first_true(chunked.mapped(lambda own: own < 0, places)) or 0
        fix = (
            f"Compare their {counted(common, 'common row')} with rows=shared."
            if common
            else "They share no id."
        )
        return Conflict(
            "ids_differ" if common else "no_shared_ids",
            f"The {holder.describe_row(row)} is in {_name(holder)} but not in {_name(other)}. {fix}",
        )

    def _pair_by_position(self) -> None:
        a, b = self.a, self.b
        if a.n != b.n:
            raise Conflict(
                "lengths_differ",
                f"{_name(a)} has {counted(a.n, 'pair')} and {_name(b)} has {b.n:,}, so row"
                f" {min(a.n, b.n) + 1:,} has no partner. Log both on one test set, or with ids so that"
                " rows=shared can pair them.",
            )

    def find(self, field: str) -> str:
        for run in () if field in self.holders else (self.a, self.b):
            with suppress(Invalid):  # A model's table has second names for its time and its labels.
                if (found := run.find(field)) in self.holders or clock_column(run, found) in self.holders:
                    return found
        return find_column(field, list(self.holders))

    def field(self, field: str) -> Field:
        field = self.find(field)
        if field not in self.holders:
            return clock_part(self, field)
        if self.holders[field] is self.a or not self.reordering:
            return self.holders[field].field(field)
        if field not in self._fields_of_b:
            self._fields_of_b[field] = self.reordering.field(self.b.field(field))
        return self._fields_of_b[field]

    def keys(self, names: Sequence[str]) -> Array:
        return self.a.keys(names)

    def pairs(self, of_a: Pairs | None = None) -> tuple[Pairs, Pairs]:
        self._check_outputs()
        of_a = of_a or self.a.pairs()
        own_actual = of_a.actual
        of_a = replace(of_a, actual=self._agreed("actual", own_actual))
        if self.a.roles.weight or self.b.roles.weight:
            weight = self._agreed(
                "weight", chunked.constant(self.n, 1.0) if of_a.weight is None else of_a.weight
            )
            of_a = replace(of_a, weight=weight)
        of_b = self.b.pairs(of_a, self.reordering.numbers if self.reordering else None)
        if self.b.roles.actual in self._read:
            self._check_rounding(own_actual, of_a, of_b)
        self._read.clear()
        return of_a, of_b

    def _check_rounding(self, own_actual: Array, of_a: Pairs, of_b: Pairs) -> None:
        """A float32 copy of large actuals can be further from them than the predictions are."""
        columns = (
            self._of_b(self.b.roles.actual, own_actual),
            own_actual,
            of_a.actual,
            of_a.predicted,
            of_b.predicted,
        )

        @np.errstate(all="ignore")
        def sizes(copy: Floats, own: Floats, actual: Floats, *predicted: Floats) -> list[Any]:
            gaps = [copy - own, *(each - actual for each in predicted)]
            return [np.abs(gaps[0]).max(initial=0), *(gap @ gap for gap in gaps)]

        found = np.array(list(chunked.each(sizes, *(picked(each, self.rows) for each in columns))))
        rounding, *errors = np.hypot.reduce(np.sqrt(found[:, 1:]))
        if 0 < max(errors) * _HARMLESS_ROUNDING < rounding:
            raise Conflict(
                "actuals_differ",
                f"The actuals of {_name(self.a)} and {_name(self.b)} differ by up to"
                f" {number(found[:, 0].max())}, which is too much beside their errors. One was"
                " rounded to float32: log it again in float64.",
            )

    def _have_equal(self, role: str) -> bool:
        a, b = self.a, self.b
        return a.content([getattr(a.roles, role)]) == b.content([getattr(b.roles, role)])

    def _of_b(self, name: str | None, stand_in: Array) -> Array:
        """A column of b in a's order, which is all ones if it has no name."""
        if name not in self._read:
            values = self.b.numbers(name) if name else chunked.constant(self.n, 1.0)
            if name and self.reordering:
                values = self.reordering.numbers(values)
            if self.rows is not None:
                values = chunked.mapped(np.where, self.rows.mask, values, stand_in)
            self._read[name] = values
        return self._read[name]

    def check_scales(self, of_a: Pairs) -> None:
        """Or the same errors over a larger scale would pass for a better model."""
        if of_a.scale is not None and self.b.roles.scale:
            self._agreed("scale", of_a.scale)
        if of_a.squared_scale is not None and self.b.roles.squared_scale:
            self._agreed("squared_scale", of_a.squared_scale)

    def _check_outputs(self) -> None:
        a, b = self.a, self.b
        first, second = a.roles.output, b.roles.output
        if a.content([first]) == b.content([second]) or (first and second and self.paired_by == "id"):
            return
        if not (first and second and chunked.are_equal(a.keys([first]), b.keys([second]))):
            raise Conflict(
                "outputs_differ",
                f"{_name(a)} and {_name(b)} differ in their outputs. Log both with the same `output`.",
            )

    def _agreed(self, role: str, first: Array) -> Array:
        """The column that both runs have for this role, from the more precise of the two."""
        if not self.reordering and self._have_equal(role):
            return first
        second = self._of_b(getattr(self.b.roles, role), first)
        if chunked.are_equal(first, second):
            return first
        row = hashing.first_disagreement(first, second)
        if row is None:
            differing = picked(first, Subset(chunked.mapped(np.not_equal, first, second)))
            return second if hashing.is_single_precision(differing[:1000]) else first
        if role == "weight" and not (self.a.roles.weight and self.b.roles.weight):
            has, lacks = (self.a, self.b) if self.a.roles.weight else (self.b, self.a)
            raise Conflict(
                "weights_differ",
                f"{_name(has)} is weighted by {quoted(has.roles.weight)} and {_name(lacks)} has no weights,"
                " so their metrics measure different things. Log both with the same weights, or with none.",
            )
        self._check_zones()
        in_a, in_b = apart(first[row : row + 1][0], second[row : row + 1][0], 7)
        raise Conflict(
            f"{role}s_differ",
            f"The {role} of {self.a.describe_row(row)} is {in_a} in {_name(self.a)} and {in_b} in"
            f" {_name(self.b)}, so they are not on one test set. Score both models on the same rows"
            + (", in the same order or with ids." if self.paired_by == "position" else "."),
        )


def _first_moved(actual: Field, first: Field, second: Field) -> int | None:
    """The first row in which two columns differ, if they only swap values among rows of equal actuals."""
    differs = chunked.mapped(lambda own, other: own.ne_missing(other).to_numpy(), first, second)

    def hashes(actuals: pl.Series, values: pl.Series) -> Keys:
        return pl.DataFrame({"actual": actuals, "value": values}).hash_rows().to_numpy()

    totals = {hashing.total(chunked.mapped(hashes, actual, column)) for column in (first, second)}
    return chunked.first_true(differs) if len(totals) == 1 else None


def _holders(a: Columns, b: Columns) -> dict[str, Columns]:
    """Each field, and the run that it is read from."""
    holders = dict.fromkeys(a.stored_fields, a)
    holders |= {field: b for field in b.stored_fields if field not in holders}
    for each in (a, b):
        # Rows chosen by one run's predictions would make any test of the two meaningless.
        predictions = {each.roles.predicted, *each.roles.quantiles.values()}
        for field, name in each.stored_fields.items():
            if name in predictions:
                holders.pop(field, None)
    return holders


def _name(columns: Columns) -> str:
    return quoted(columns.title)
