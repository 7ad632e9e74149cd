"""Adds up rows into the totals that `sum_by` asks for, which are then scored as rows are."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl

from evalbook.domain.questions import MetricsQuestion, averaged_columns
from evalbook.errors import Conflict, Invalid, quoted
from evalbook.metrics.pairs import Feature, MissingFeature, Pairs
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Array, Field, Subset, picked
from evalbook.out_of_core.groupings import Codes, Grouping
from evalbook.pair_queries import repeats, slicing
from evalbook.pair_queries.columns import Columns, ColumnSource, FrameColumns
from evalbook.pair_queries.pending import pending_rows
from evalbook.pair_queries.pooling import SidePairs
from evalbook.pair_queries.selection import Selection, matching
from evalbook.protocol.roles import Roles


class _Totals(FrameColumns):
    def find(self, field: str) -> str:
        try:
            return super().find(field)
        except Invalid:
            raise Invalid(
                "unknown_column", f"The totals have no column {quoted(field)}. Add it to `sum_by`."
            ) from None


def select(
    source: ColumnSource,
    question: MetricsQuestion,
    sides: Sequence[SidePairs],
    runs: Sequence[Columns],
    waiting: Sequence[Columns] | None = None,
) -> tuple[Selection, Sequence[SidePairs]]:
    """The rows or totals to score, and each side's pairs for them.

    A total is left out if `waiting` has a pending row of it. By default, those of the `runs` count.
    """
    if not question.sum_by:
        return Selection(source, question, sides), sides
    names = _combination(source, question)
    keys = [f"key{index}" for index in range(len(names))]  # Users' names could clash with ours.
    first = sides[0].repeats[0]
    values = {"actual": first.actual} | ({} if first.weight is None else {"weight": first.weight})
    for s, side in enumerate(sides):
        values |= {f"{s}.{r}": pairs.predicted for r, pairs in enumerate(side.repeats)}
    labels: dict[str, Field] = dict(zip(keys, map(source.field, names), strict=True))
    origins = source.test_sets
    if not origins and runs[0].is_table:
        origins = slicing.by_value(source.field("version")).grouping
    if origins:
        labels["run"] = chunked.mapped(lambda codes: pl.Series(codes, dtype=pl.Int64), origins.codes)
    sums = _summed(matching(source, question.where), labels, values)
    for whole in [run.whole for run in runs if run.pending] if waiting is None else waiting:
        late = _pending(whole, question.where, names)
        shared = [key for key in keys if key in late.columns]
        late = late.cast({key: sums.schema[key] for key in shared}, strict=False)
        sums = sums.join(late, on=shared or pl.lit(0), how="anti", nulls_equal=True, maintain_order="left")
    spans_runs = origins is not None and sums.n_unique(keys) < len(sums)
    if origins and spans_runs:
        added = _across_runs(sums, keys, repeats.families(source, origins, names))
        sums, spans_runs = added, len(added) < len(sums)
    actual = sums["actual"].to_numpy()
    weight = None if first.weight is None else (sums["weight"] / sums["rows"]).to_numpy()

    def total(column: str) -> Pairs:
        predicted = sums[column].to_numpy()

        def read(feature: Feature) -> Array:
            if feature.field == "residual":
                return chunked.mapped(np.subtract, actual, predicted)
            raise MissingFeature(f"totals have no column {quoted(feature.field)}")

        return Pairs(actual, predicted, weight, None, {}, None, read, are_totals=True)

    sides = [
        replace(side, repeats=[total(f"{s}.{r}") for r in range(len(side.repeats))])
        for s, side in enumerate(sides)
    ]
    frame = sums.select(*map(pl.Expr.alias, map(pl.col, keys), names), "actual", predicted="0.0")
    totals = _Totals("the totals", _roles(source.roles, names), frame)
    if source.test_sets and not spans_runs:
        totals.test_sets = Grouping(sums["run"].to_numpy(), source.test_sets.count)  # type: ignore[assignment]
    selection = Selection(totals, replace(question, where=None), sides)
    selection.remarks.append(f"The rows are totals by {' and '.join(names)}")
    return selection, sides


def _across_runs(sums: pl.DataFrame, keys: list[str], families: Codes | None) -> pl.DataFrame:
    """Adds the sums of runs that hold different rows. Of runs that repeat each other, each nth goes apart."""
    family, repeat = pl.lit(0), pl.lit(0)
    if families is not None:
        family = pl.lit(pl.Series(families)).gather(pl.col("run"))
        repeat = pl.col("run").rank("dense").over(*keys, "family")
    sums = sums.with_columns(family=family).with_columns(repeat=repeat)
    if families is not None:
        is_even = pl.len() == pl.col("family").n_unique() * pl.col("repeat").max()
        if not sums.group_by(keys).agg(even=is_even)["even"].all():
            raise Conflict(
                "uneven_repeats",
                "Some rows of a total were predicted more often than others, so `sum_by` cannot add them."
                " Choose runs that hold each row equally often.",
            )
    added = pl.exclude("run", "family").sum()
    return sums.group_by(*keys, "repeat", maintain_order=True).agg(added, pl.col("run").min())


def count_pending(waiting: Sequence[Columns], question: MetricsQuestion) -> int:
    """How many totals have a pending row."""
    return len(pending_totals(waiting, question)) if waiting else 0


def pending_totals(waiting: Sequence[Columns], question: MetricsQuestion) -> pl.DataFrame:
    """A row for each total that has a pending row. `key0` and so on hold the columns of `sum_by`."""
    names = [*averaged_columns(question.sum_by), *always_apart(waiting[0])]
    late = [_pending(whole, question.where, names) for whole in waiting]
    return pl.concat(late, how="diagonal_relaxed").unique()


def _combination(source: ColumnSource, question: MetricsQuestion) -> list[str]:
    """The columns asked for, and those that tell apart several forecasts of one actual."""
    asked = [source.find(name) for name in averaged_columns(question.sum_by)]
    for name in asked:
        if name == "actual" or name not in source.kinds:
            raise Invalid("invalid_parameter", f"`sum_by` needs a column of labels, not {quoted(name)}.")
    return list(dict.fromkeys([*asked, *always_apart(source)]))


def always_apart(source: ColumnSource) -> list[str]:
    windows = [name for name in ("cutoff", "fold") if name in source.kinds]
    windows = windows or [name for name in source.roles.id if name == "horizon"]
    return [*filter(None, [*windows, source.roles.output])]


def _roles(roles: Roles, names: list[str]) -> Roles:
    """Totals of series are series too, and keep their order in time."""
    time = next((name for name in (roles.time, "cutoff") if name in names), None)
    series = [name for name in names if name not in (time, roles.output, "cutoff", "fold", "horizon")]
    group = roles.group if roles.group in names else series[0] if roles.group and series else None
    return Roles("actual", "predicted", names, group=group, time=time, output=roles.output)


def _summed(rows: Subset | None, labels: dict[str, Field], values: dict[str, Array]) -> pl.DataFrame:
    """A row for each combination of labels, in their order."""
    slices = slicing.by_values(list(labels.values()))
    grouping = slices.grouping.take(rows)
    sums = pl.DataFrame(
        dict(zip(labels, slices.values(), strict=True))
        | {name: grouping.sums(picked(column, rows)) for name, column in values.items()}
    )
    if "weight" in values:
        sums = sums.with_columns(rows=pl.Series(grouping.counts()))
    return sums if rows is None else sums.filter(grouping.counts() > 0)


def _pending(whole: Columns, where: str | None, names: Sequence[str]) -> pl.DataFrame:
    """The combinations in which a row has no actual yet, as far as the run has their columns."""
    labels: dict[str, Field] = {"any": chunked.mapped(pl.Series, chunked.constant(whole.n, True))}
    for index, name in enumerate(names):
        with suppress(Invalid):
            labels[f"key{index}"] = whole.field(name)
    return _summed(pending_rows(whole, where), labels, {})
