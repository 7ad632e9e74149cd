"""Which rows a question is about, how they are averaged, and which of them depend on each other."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from evalbook.analysis import filters, slicing
from evalbook.analysis.source import ColumnSource
from evalbook.domain.questions import MetricsQuestion
from evalbook.errors import Invalid
from evalbook.expressions import grammar
from evalbook.expressions.tree import Filter, conditions
from evalbook.lazy import lazy
from evalbook.scoring import metrics, variance
from evalbook.scoring.metrics import Metric
from evalbook.scoring.pairs import Codes, Floats, Grouping, Pairs
from evalbook.scoring.partition import Partition
from evalbook.scoring.scorer import Scorer
from evalbook.scoring.variance import Dependence, Estimator


def matching(source: ColumnSource, where: str | None) -> Codes | None:
    """The rows that pass `where`, among those that the source offers. None means all."""
    if not where or not where.strip():
        return source.rows
    tree = grammar.parse(where)
    passed = np.concatenate([_passing(source, tree, part) for part in source.parts()])
    return np.flatnonzero(passed) if source.rows is None else source.rows[passed[source.rows]]


def _passing(source: ColumnSource, tree: Filter, part: int | None) -> Codes:
    columns = {name: source.field(name, part) for name in {each.field for each in conditions(tree)}}
    return filters.passing(tree, columns.__getitem__).to_numpy()


def chosen_metrics(names: Sequence[str], usual: Sequence[Metric], *, quantiles: bool) -> list[Metric]:
    if "all" in names:
        return metrics.available(quantiles=quantiles)
    return [metrics.find(name) for name in dict.fromkeys(names)] or list(usual)


class Selection:
    """The rows of a source that a question selects, ready to be scored and given a standard error."""

    def __init__(self, source: ColumnSource, question: MetricsQuestion) -> None:
        self.source, self.question = source, question
        self.rows = matching(source, question.where)
        self.n = source.n if self.rows is None else len(self.rows)
        roles = source.roles
        self._groupings: dict[str, Grouping] = {}
        self._average_by = self._column(question.average_by, None)
        self._group = self._column(question.uncertainty.group, roles.group)
        self._time = self._column(question.uncertainty.time, roles.time)
        if self._average_by == roles.output:
            self._average_by = None  # Outputs are averaged anyway.
        if self._average_by and not self._group and self._average_by != self._time:
            self._group = self._average_by
        self._averaged = self._crossed([name for name in (self._average_by, roles.output) if name])

    def _column(self, asked: str | None, default: str | None) -> str | None:
        if asked is None:
            return default
        return self.source.find(asked) if asked else None

    def _grouping(self, field: str) -> Grouping:
        if field not in self._groupings:
            self._groupings[field] = slicing.by_value(self.source.field(field)).grouping
        return self._groupings[field]

    def _crossed(self, fields: Sequence[str]) -> Grouping | None:
        crossed = None
        for grouping in map(self._grouping, fields):
            crossed = crossed.cross(grouping)[0] if crossed else grouping
        return crossed

    @lazy
    def dependence(self) -> Dependence:
        asked = self.question.uncertainty
        group = self._grouping(self._group) if self._group else None
        time = self._grouping(self._time) if self._time else None
        if time and time.count == 1:
            time = None
        if not group and not time and self.source.roles.output:
            group = self._samples(self.source.roles.output)
        if not (asked.horizon or asked.variance):
            return Dependence(group, time)
        if group and group.count > 1 and not time:
            raise Invalid(
                "invalid_roles",
                "The Diebold-Mariano test needs the order of grouped rows. Name a column with `time`.",
            )
        return Dependence(None, time, asked.horizon or 1, asked.variance or "acf")

    @lazy
    def cells_are_sampled(self) -> bool:
        """Whether each averaged series lies within one group or period."""
        units = filter(None, (self.dependence.group, self.dependence.time))
        return self._averaged is not None and any(map(self._averaged.lies_within, units))

    def _samples(self, output: str) -> Grouping:
        """The outputs of one sample share its noise. Without ids, they are each output's nth row."""
        if names := [name for name in self.source.roles.id if name != output]:
            return slicing.by_value(pl.Series(self.source.keys(names))).grouping
        outputs = pl.DataFrame({"output": self._grouping(output).codes})
        nth = outputs.select(pl.int_range(pl.len()).over("output")).to_series()
        return Grouping(nth.to_numpy(), self.source.n)

    def partition(
        self, weight: Floats | None, slices: Grouping | None = None, rows: Codes | None = None
    ) -> Partition:
        rows = self.rows if rows is None else rows
        return Partition(self.source.n, weight, rows=rows, slices=slices, averaged=self._averaged)

    def scorer(self, pairs: Pairs, partition: Partition) -> Scorer:
        return Scorer(pairs, partition, f"values of {self._average_by}" if self._average_by else "outputs")

    def estimator(self, partition: Partition) -> Estimator:
        return variance.estimator(partition, self.dependence)
