"""Which rows a question is about, how they are averaged, and which of them depend on each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalbook.domain import cursors
from evalbook.domain.digests import digest
from evalbook.domain.evaluation import SliceHeading
from evalbook.domain.questions import MetricsQuestion, Slicing, averaged_columns
from evalbook.errors import Invalid, unknown
from evalbook.expressions import grammar
from evalbook.expressions.tree import fields_of
from evalbook.lazy import lazy
from evalbook.metrics import registry
from evalbook.metrics.pairs import Pairs
from evalbook.metrics.partition import Partition
from evalbook.metrics.registry import Catalogue, Metric
from evalbook.metrics.scorer import Scorer
from evalbook.out_of_core import chunked, groupings
from evalbook.out_of_core.chunked import Array, Field, Floats, Subset, materialised, narrowed
from evalbook.out_of_core.groupings import Grouping, code_type
from evalbook.out_of_core.joins import has_repeats
from evalbook.pair_queries import dependence, filters, slicing, stacking
from evalbook.pair_queries.columns import ColumnSource
from evalbook.pair_queries.pooling import SidePairs
from evalbook.statistics import variance
from evalbook.statistics.variance import Dependence, Estimator


def matching(source: ColumnSource, where: str | None) -> Subset | None:
    """The rows that pass `where`, among those that the source offers. None means all."""
    if not where or not where.strip():
        return source.rows
    tree = grammar.parse(where)
    if not fields_of(tree):
        raise Invalid("invalid_where", "`where` names no column. Write a test such as abs_error > 5.")
    names = list(fields_of(tree))

    def passing(*columns: pl.Series) -> NDArray[np.bool_]:
        return filters.passing(tree, dict(zip(names, columns, strict=True)).__getitem__).to_numpy()

    return narrowed(source.rows, chunked.mapped(passing, *map(source.field, names)))


def chosen_metrics(
    names: Sequence[str], usual: Sequence[Metric], catalogue: Catalogue, *, quantiles: bool
) -> list[Metric]:
    if "all" in names:
        return catalogue.available(quantiles=quantiles)
    return [catalogue[name] for name in dict.fromkeys(names)] or list(usual)


def particular(question: MetricsQuestion, pairs: Pairs) -> list[Metric]:
    """The metrics that only some runs have, unless the question names those that it wants."""
    return registry.particular(pairs) if "all" in question.metrics or not question.metrics else []


def _by_value(column: Field) -> Grouping:
    return slicing.by_value(column).grouping


class Selection:
    """The rows of a source that a question selects, ready to be scored and given a standard error.

    The errors of the one or two `sides` show any dependence that no role declares.
    """

    def __init__(self, source: ColumnSource, question: MetricsQuestion, sides: Sequence[SidePairs]) -> None:
        self.source, self.question, self._sides = source, question, sides
        self._runs = sum(len(side.repeats) for side in sides)
        self.rows = matching(source, question.where)
        self.n = source.n if self.rows is None else len(self.rows)
        self.folds = source.test_sets  # The rows of each have a model of their own, with its own luck.
        self.remarks: list[str] = []  # What the reader of a test should know besides its method.
        roles = source.roles
        self._groupings: dict[tuple[ColumnSource, str], Grouping] = {}
        asked = dict.fromkeys(map(source.find, averaged_columns(question.average_by)))
        self._average_by = [name for name in asked if name != roles.output]  # Outputs are averaged anyway.
        self._averaged = self._crossed([name for name in (*self._average_by, roles.output) if name])

    def _column(self, asked: str | None, default: str | None) -> str | None:
        if asked is None:
            return default
        return self.source.find(asked) if asked else None

    def _grouping(
        self, field: str, view: ColumnSource | None = None, group: Callable[[Field], Grouping] = _by_value
    ) -> Grouping:
        view = view or self.source
        if (view, field) not in self._groupings:
            self._groupings[view, field] = group(view.field(field))
        return self._groupings[view, field]

    def _crossed(self, fields: Sequence[str]) -> Grouping | None:
        crossed = None
        for grouping in map(self._grouping, fields):
            crossed = crossed.cross(grouping)[0] if crossed else grouping
        return crossed

    @lazy
    def _known_dependences(self) -> list[Dependence]:
        """One for each view."""
        return [self._known_dependence(view) for view in self.source.views]

    def _known_dependence(self, view: ColumnSource) -> Dependence:
        asked = self.question.uncertainty
        group_name, time_name = (
            self._column(asked.group, view.roles.group),
            self._column(asked.time, view.roles.time),
        )
        if not group_name:
            # Not each combination: the cutoffs of one series share its luck.
            group_name = next((name for name in self._average_by if name != time_name), None)
        group = self._grouping(group_name, view, dependence.groups) if group_name else None
        exact = asked.horizon or asked.variance
        time = (
            self._grouping(time_name, view, _by_value if exact else dependence.periods) if time_name else None
        )
        if time and time.count == 1:
            time = None
        reason = ""
        if not group and not time and view.roles.output:
            group = self._samples(view.roles.output)
        elif not group and not time and (group := self._recurring_rows):
            reason = "a row that recurs in several test sets is one unit"
        if not exact:
            return Dependence(group, time, reason=reason)
        if group and group.count > 1 and not time:
            raise Invalid(
                "invalid_roles",
                "The Diebold-Mariano test needs the order of grouped rows. Name a column with `time`.",
            )
        return Dependence(None, time, asked.horizon or 1, asked.variance or "acf")

    @lazy
    def _recurring_rows(self) -> Grouping | None:
        source = self.source
        if source.test_sets is None:
            return None
        if not source.roles.id:
            found = dependence.recurring(source.field("actual"), source.test_sets)
            known = (
                "rows are recognised by their actuals"
                if found
                else "overlap between the test sets can go unnoticed"
            )
            self.remarks.append(f"Without ids, {known}")
            return found
        keys = materialised(source.keys(source.roles.id))
        return dependence.groups(chunked.mapped(pl.Series, keys)) if has_repeats(keys) else None

    @lazy
    def _dependences(self) -> list[Dependence]:
        known, source, asked = self._known_dependences, self.source, self.question.uncertainty
        if "" in (asked.group, asked.time) or asked.horizon or asked.variance:
            return _distinct(known)
        # All rows are looked at, so that a slice gets the same test as a filter that selects it.
        scorers = self.scorers(Partition(source.n, runs=self._runs))
        table = dependence.signals(scorers, source.rows)
        if table is None:
            return _distinct(known)
        searches = (dependence.Search(view, table, scorers[0].pairs.actual) for view in source.views)
        found = [*filter(None, map(dependence.Search.beside, searches, known))]
        if found:
            self.remarks.append(dependence.SWITCH_OFF)
        return _distinct([*known, *found])

    @lazy
    def cells_are_sampled(self) -> bool:
        """Whether each averaged series lies within one group or period."""
        ways = [each for way in self._known_dependences for each in (way.group, way.time) if each]
        return self._averaged is not None and any(map(self._averaged.lies_within, ways))

    def _samples(self, output: str) -> Grouping:
        """The outputs of one sample share its noise. Without ids, they are each output's nth row."""
        if names := [name for name in self.source.roles.id if name != output]:
            return dependence.groups(chunked.mapped(pl.Series, self.source.keys(names)))
        return dependence.nth_rows(self._grouping(output))

    def partition(
        self, weight: Array | None, slices: Grouping | None = None, rows: Subset | None = None
    ) -> Partition:
        rows = self.rows if rows is None else rows
        n, output, within = self.source.n, self.source.roles.output, None
        if self._average_by and weight is not None:
            within = self._grouping(output) if output else groupings.single(n)
        return Partition(
            n,
            weight,
            rows=rows,
            slices=slices,
            averaged=self._averaged,
            weighted_within=within,
            runs=self._runs,
        )

    def scorers(self, partition: Partition) -> list[Scorer]:
        """One for each side."""
        columns = " and ".join(self._average_by)
        averaged_over = f"values of {columns}" if columns else "outputs"
        return [
            side.combined([Scorer(pairs, partition, averaged_over) for pairs in side.repeats])
            for side in self._sides
        ]

    def estimator(self, partition: Partition, fewest_terms: int = 1, *, folds: bool = True) -> Estimator:
        """`folds` says that each pooled test set has a model of its own, with its own luck."""
        ways = [replace(way, fewest_terms=fewest_terms) for way in self._dependences]
        return variance.estimator(partition, ways, self.folds if folds else None)


def _distinct(ways: Sequence[Dependence]) -> list[Dependence]:
    return [way for index, way in enumerate(ways) if way not in ways[:index]]


@dataclass(frozen=True)
class ChosenSlices:
    """A page of slices that have yet to be scored. `total` counts those of all pages."""

    partition: Partition
    headings: list[SliceHeading]
    total: int
    next: str | None


def choose(
    selection: Selection,
    asked: Slicing,
    weight: Array | None,
    sort_keys: Sequence[str],
    sort_values: Callable[[str, Partition], Floats],
) -> ChosenSlices:
    """Slices sort by `value`, by `n`, or by one of `sort_keys`, for which `sort_values` gives each's."""
    slices = slicing.crossed([_levels(selection.source, field, asked) for field in asked.by])
    grouping, rows, page = slices.grouping, selection.rows, asked.page
    counts = grouping.counts(rows)
    present = np.flatnonzero(counts)
    key, descending = grammar.parse_sort(page.sort or "value")[0]
    standing: NDArray[Any]
    if key == "value":
        standing = present
    elif key == "n":
        standing = counts[present]
    elif key in sort_keys:
        standing = sort_values(key, selection.partition(weight, grouping))[present]
    else:
        raise unknown("sort", key, ["value", "n", *sort_keys])
    ordered = present[np.argsort(-standing if descending else standing, kind="stable")]
    listing = digest([asked.by, asked.bins, asked.zone, page.sort, selection.question.where])[:8]
    start, _ = cursors.decode(page.cursor, listing)
    chosen = ordered[start : start + page.limit]
    if not np.array_equal(chosen, np.arange(grouping.count)):
        place = np.full(grouping.count, len(chosen), dtype=code_type(len(chosen)))
        place[chosen] = np.arange(len(chosen))
        if len(chosen) < len(present):
            rows = narrowed(rows, grouping.lookup(place < len(chosen)))
        grouping = Grouping(materialised(grouping.lookup(place)), len(chosen))
    end = start + len(chosen)
    return ChosenSlices(
        selection.partition(weight, grouping, rows),
        [SliceHeading(**slices.describe(index), n=int(counts[index])) for index in chosen.tolist()],
        len(present),
        cursors.encode(listing, end) if end < len(present) else None,
    )


def _levels(source: ColumnSource, field: str, asked: Slicing) -> slicing.Levels:
    """Ids, groups, outputs and runs' labels name things even as numbers, so only `bins` bins them."""
    column, roles, bins = source.field(field), source.roles, asked.bins
    if asked.zone != "UTC":
        column = slicing.as_dates_if_midnight(column)
    name = source.find(field)
    is_label = (name in roles.id and name != roles.time) or name in (roles.group, roles.output)
    is_label |= stacking.is_label(name) and name not in source.kinds
    is_binned = bool(bins) if is_label else bins != 0
    levels = slicing.by_bin(column, bins, asked.zone) if is_binned else slicing.by_value(column)
    return replace(levels, zone=asked.zone)
