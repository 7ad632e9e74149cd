"""Adds up rows into the totals that `sum_by` asks for, which are then scored as rows are."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from evalbook.domain.questions import MetricsQuestion, averaged_columns
from evalbook.errors import Invalid, quoted
from evalbook.metrics.pairs import Feature, MissingFeature, Pairs
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Array, Field, picked
from evalbook.out_of_core.groupings import Grouping
from evalbook.pair_queries import slicing
from evalbook.pair_queries.columns import Columns, ColumnSource, FrameColumns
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
    source: ColumnSource, question: MetricsQuestion, sides: Sequence[SidePairs], runs: Sequence[Columns]
) -> tuple[Selection, Sequence[SidePairs]]:
    """The rows or totals to score, and each side's pairs for them. `runs` has one run of each test set."""
    if not question.sum_by:
        return Selection(source, question, sides), sides
    names = _combination(source, question)
    keys = [f"key{index}" for index in range(len(names))]  # Users' names could clash with ours.
    first = sides[0].repeats[0]
    values = {"actual": first.actual} | ({} if first.weight is None else {"weight": first.weight})
    for s, side in enumerate(sides):
        values |= {f"{s}.{r}": pairs.predicted for r, pairs in enumerate(side.repeats)}
    labels: dict[str, Field] = dict(zip(keys, map(source.field, names), strict=True))
    if source.test_sets:
        # Test sets may share actuals.
        labels["set"] = chunked.mapped(lambda codes: pl.Series(codes, dtype=pl.Int64), source.test_sets.codes)
    sums = _summed(source, question.where, labels, values)
    for index, run in enumerate(runs):
        if run.pending:
            late = _pending(run.whole, question.where, dict(zip(keys, names, strict=True)))
            late = late.with_columns(set=index) if source.test_sets else late
            late = late.cast({key: sums.schema[key] for key in labels})
            sums = sums.join(late, on=list(labels), how="anti", nulls_equal=True, maintain_order="left")
    actual = sums["actual"].to_numpy()
    weight = None if first.weight is None else sums["weight"].to_numpy()

    def total(column: str) -> Pairs:
        predicted = sums[column].to_numpy()

        def read(feature: Feature) -> Array:
            if feature.field == "residual":
                return chunked.mapped(np.subtract, actual, predicted)
            raise MissingFeature(f"totals have no column {quoted(feature.field)}")

        return Pairs(actual, predicted, weight, None, {}, None, read)

    sides = [
        replace(side, repeats=[total(f"{s}.{r}") for r in range(len(side.repeats))])
        for s, side in enumerate(sides)
    ]
    frame = sums.select(*map(pl.Expr.alias, map(pl.col, keys), names), "actual", predicted="0.0")
    totals = _Totals("the totals", _roles(source.roles, names), frame)
    if source.test_sets:
        totals.test_sets = Grouping(sums["set"].to_numpy(), source.test_sets.count)  # type: ignore[assignment]
    selection = Selection(totals, replace(question, where=None), sides)
    selection.remarks.append(f"The rows are totals by {' and '.join(names)}")
    return selection, sides


def _combination(source: ColumnSource, question: MetricsQuestion) -> list[str]:
    """The columns asked for, and those that tell apart several forecasts of one actual."""
    asked = [source.find(name) for name in averaged_columns(question.sum_by)]
    for name in asked:
        if name == "actual" or name not in source.kinds:
            raise Invalid("invalid_parameter", f"`sum_by` needs a column of labels, not {quoted(name)}.")
    windows = [name for name in ("cutoff", "fold") if name in source.kinds]
    windows = windows or [name for name in source.roles.id if name == "horizon"]
    return list(dict.fromkeys(filter(None, [*asked, *windows, source.roles.output])))


def _roles(roles: Roles, names: list[str]) -> Roles:
    """Totals of series are series too, and keep their order in time."""
    time = next((name for name in (roles.time, "cutoff") if name in names), None)
    series = [name for name in names if name not in (time, roles.output, "cutoff", "fold", "horizon")]
    group = roles.group if roles.group in names else series[0] if roles.group and series else None
    return Roles("actual", "predicted", names, group=group, time=time, output=roles.output)


def _summed(
    source: ColumnSource, where: str | None, labels: dict[str, Field], values: dict[str, Array]
) -> pl.DataFrame:
    """A row for each combination of labels, in their order. A total's weight is its rows' mean."""
    rows, slices = matching(source, where), slicing.by_values(list(labels.values()))
    grouping = slices.grouping.take(rows)
    sums = pl.DataFrame(
        dict(zip(labels, slices.values(), strict=True))
        | {name: grouping.sums(picked(column, rows)) for name, column in values.items()}
    )
    if "weight" in values:
        sums = sums.with_columns(sums["weight"] / pl.Series(grouping.counts()))
    return sums if rows is None else sums.filter(grouping.counts() > 0)


def _pending(whole: Columns, where: str | None, names: dict[str, str]) -> pl.DataFrame:
    """The combinations in which a row has no actual yet."""
    labels = {key: whole.field(name) for key, name in names.items()}
    sums = _summed(whole, where, labels, {"actual": whole.numbers(whole.roles.actual)})
    return sums.filter(pl.col("actual").is_nan()).select(list(labels))
