"""Which rows a question is about, how they are sliced and averaged, and which depend on each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from evalbook.analysis import filters, slicing
from evalbook.analysis.slicing import Levels
from evalbook.errors import Invalid, unknown
from evalbook.expressions import grammar
from evalbook.expressions.tree import Filter, conditions
from evalbook.lazy import lazy
from evalbook.scoring import metrics, variance
from evalbook.scoring.metrics import Metric
from evalbook.scoring.pairs import Codes, Floats, Grouping, Pairs, code_type
from evalbook.scoring.partition import Partition
from evalbook.scoring.scorer import Scorer
from evalbook.scoring.variance import Dependence, Estimator
from evalbook.services import cache
from evalbook.services.alignment import Aligned
from evalbook.services.columns import CHUNK_ROWS, Columns
from evalbook.services.scope import Document
from evalbook.store import search


@dataclass(frozen=True)
class Query:
    """An empty `group` or `time` switches the run's role off."""

    where: str | None = None
    average_by: str | None = None
    metrics: Sequence[str] = ()
    confidence: float = 0.95
    group: str | None = None
    time: str | None = None
    horizon: int | None = None
    variance: Literal["acf", "bartlett"] | None = None
    metric: str = "rmse"
    rows: Literal["all", "shared"] = "all"
    by: Sequence[str] = ()
    bins: int | None = None
    sort: str | None = None
    limit: int = 1000
    cursor: str | None = None

    @property
    def alpha(self) -> float:
        return 1 - self.confidence

    def unsliced(self) -> "Query":
        return replace(self, by=(), bins=None, sort=None, limit=0, cursor=None)

    def chosen(self, quantiles: bool, default: Sequence[Metric]) -> list[Metric]:
        if "all" in self.metrics:
            return metrics.available(quantiles=quantiles)
        return [metrics.find(name) for name in dict.fromkeys(self.metrics)] or list(default)


def matching(source: Columns | Aligned, text: str | None) -> Codes | None:
    """The rows that pass `where`, among those that the source offers. None means all."""
    rows = source.rows if isinstance(source, Aligned) else None
    if not text or not text.strip():
        return rows
    tree = grammar.parse(text)
    # A column that has to be reordered cannot be read a part at a time.
    whole = isinstance(source, Aligned) and source.in_b is not None
    parts = [None] if whole else list(range(-(-source.n // CHUNK_ROWS)))
    passed = np.concatenate([_passing(source, tree, part) for part in parts])
    return np.flatnonzero(passed) if rows is None else rows[passed[rows]]


def _passing(source: Columns | Aligned, tree: Filter, part: int | None) -> Codes:
    columns = {name: source.field(name, part) for name in {each.field for each in conditions(tree)}}
    return filters.passing(tree, columns.__getitem__).to_numpy()


def levels_of(source: Columns | Aligned, field: str, bins: int | None) -> Levels:
    """Ids, groups and outputs are labels even if they are numbers, so they are binned only on request."""
    column, roles = source.field(field), source.roles
    is_label = column.name in (roles.group, roles.output) or (
        column.name in roles.id and column.name != roles.time
    )
    return slicing.by_value(column) if bins == 0 or (is_label and not bins) else slicing.by_bin(column, bins)


@dataclass(frozen=True)
class SlicePage:
    partition: Partition
    headings: list[Document]  # The value, where and n of each slice on the page.
    total: int
    following: str | None

    def document(self, details: Callable[[int], Document]) -> Document:
        slices = [heading | details(index) for index, heading in enumerate(self.headings)]
        return {"slices": slices, "slice_count": self.total, "next": self.following}


class Study:
    def __init__(self, source: Columns | Aligned, query: Query) -> None:
        self.source, self.query = source, query
        self.rows = matching(source, query.where)
        self.n = source.n if self.rows is None else len(self.rows)
        roles = source.roles
        self._groupings: dict[str, Grouping] = {}
        self._average_by = query.average_by and source.find(query.average_by)
        self._group = roles.group if query.group is None else query.group and source.find(query.group)
        self._time = roles.time if query.time is None else query.time and source.find(query.time)
        if self._average_by == roles.output:
            self._average_by = None
        if self._average_by and not self._group and self._average_by != self._time:
            self._group = self._average_by
        averaged = [self._grouping(name) for name in (self._average_by, roles.output) if name]
        self._averaged = (
            averaged[0].cross(averaged[1])[0] if len(averaged) == 2 else next(iter(averaged), None)
        )

    def _grouping(self, field: str) -> Grouping:
        if field not in self._groupings:
            self._groupings[field] = slicing.by_value(self.source.field(field)).grouping
        return self._groupings[field]

    @lazy
    def dependence(self) -> Dependence:
        query = self.query
        group = self._grouping(self._group) if self._group else None
        time = self._grouping(self._time) if self._time else None
        if time and time.count == 1:
            time = None
        if not group and not time and self.source.roles.output:
            group = self._samples(self.source.roles.output)
        if not (query.horizon or query.variance):
            return Dependence(group, time)
        if group and group.count > 1 and not time:
            raise Invalid(
                "invalid_roles",
                "The Diebold-Mariano test needs the order of grouped rows. Name a column with `time`.",
            )
        return Dependence(None, time, query.horizon or 1, query.variance or "acf")

    @lazy
    def cells_are_sampled(self) -> bool:
        units = filter(None, (self.dependence.group, self.dependence.time))
        return self._averaged is not None and any(map(self._averaged.lies_within, units))

    def _samples(self, output: str) -> Grouping:
        """The outputs of one sample share its noise. Without ids, they are each output's nth row."""
        columns = self.source.a if isinstance(self.source, Aligned) else self.source
        if names := [name for name in columns.roles.id if name != output]:
            return slicing.by_value(pl.Series(columns.keys(names))).grouping
        nth = pl.DataFrame({"output": self._grouping(output).codes}).select(
            pl.int_range(pl.len()).over("output")
        )
        return Grouping(nth.to_series().to_numpy(), columns.n)

    def partition(
        self, weight: Floats | None, slices: Grouping | None = None, rows: Codes | None = None
    ) -> Partition:
        rows = self.rows if rows is None else rows
        return Partition(self.source.n, weight, rows=rows, slices=slices, averaged=self._averaged)

    def scorer(self, pairs: Pairs, partition: Partition) -> Scorer:
        return Scorer(pairs, partition, f"values of {self._average_by}" if self._average_by else "outputs")

    def estimator(self, partition: Partition) -> Estimator:
        return variance.estimator(partition, self.dependence)

    def slices(self) -> slicing.Slices:
        return slicing.crossed([levels_of(self.source, field, self.query.bins) for field in self.query.by])

    def slice_page(
        self,
        slices: slicing.Slices,
        weight: Floats | None,
        sort_keys: Sequence[str],
        sort_by: Callable[[str, Partition], Floats],
    ) -> SlicePage:
        """Only the rows of the page's slices are scored in full."""
        query, grouping = self.query, slices.grouping
        counts = grouping.take(self.rows).counts()
        present = np.flatnonzero(counts)
        ((key, descending), *_) = grammar.parse_sort(query.sort or "value")
        if key not in ("value", "n", *sort_keys):
            raise unknown("sort", key, ["value", "n", *sort_keys])
        standing = present if key == "value" else counts[present]
        if key not in ("value", "n"):
            standing = sort_by(key, self.partition(weight, grouping))[present]  # type: ignore[assignment]
        ordered = present[np.argsort(-standing if descending else standing, kind="stable")]
        signature = cache.digest([query.by, query.bins, query.sort, query.where])[:8]
        start = search.decode_cursor(query.cursor, signature)[0] if query.cursor else 0
        chosen = ordered[start : start + query.limit]
        rows = self.rows
        if not np.array_equal(chosen, np.arange(grouping.count)):
            place = np.full(grouping.count, len(chosen), dtype=code_type(len(chosen)))
            place[chosen] = np.arange(len(chosen))
            grouping = Grouping(place[grouping.codes], len(chosen))
            if len(chosen) < len(present):
                on_page = grouping.codes < len(chosen)
                rows = np.flatnonzero(on_page) if rows is None else rows[on_page[rows]]
        end = start + len(chosen)
        return SlicePage(
            self.partition(weight, grouping, rows),
            [slices.describe(index) | {"n": int(counts[index])} for index in chosen.tolist()],
            len(present),
            search.encode_cursor(signature, end) if end < len(present) else None,
        )
