"""Sorts the slices of a selection and picks a page of them. Only that page need be scored in full."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evalbook.analysis import slicing
from evalbook.analysis.selection import Selection
from evalbook.analysis.source import ColumnSource
from evalbook.domain import cursors
from evalbook.domain.digests import digest
from evalbook.domain.evaluation import SliceHeading
from evalbook.domain.questions import Slicing
from evalbook.errors import unknown
from evalbook.expressions import grammar
from evalbook.rows.groupings import Grouping, code_type
from evalbook.rows.keeping import kept
from evalbook.rows.per_row import Array
from evalbook.rows.subsets import narrowed
from evalbook.scoring.pairs import Floats
from evalbook.scoring.partition import Partition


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
        grouping = Grouping(kept(grouping.lookup(place)), len(chosen))
    end = start + len(chosen)
    return ChosenSlices(
        selection.partition(weight, grouping, rows),
        [SliceHeading(**slices.describe(index), n=int(counts[index])) for index in chosen.tolist()],
        len(present),
        cursors.encode(listing, end) if end < len(present) else None,
    )


def _levels(source: ColumnSource, field: str, asked: Slicing) -> slicing.Levels:
    """Ids, groups and outputs are labels even if they are numbers, so they are binned only on request."""
    column, roles, bins = source.field(field), source.roles, asked.bins
    if asked.zone != "UTC":
        column = slicing.as_dates_if_midnight(column)
    name = source.find(field)
    is_label = (name in roles.id and name != roles.time) or name in (roles.group, roles.output)
    is_binned = bool(bins) if is_label else bins != 0
    levels = slicing.by_bin(column, bins, asked.zone) if is_binned else slicing.by_value(column)
    return replace(levels, zone=asked.zone)
