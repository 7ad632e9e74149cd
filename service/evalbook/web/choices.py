"""Which columns a page offers for plotting and slicing, and which it starts with."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from flask import request

from evalbook.domain.evaluation import ColumnDescription
from evalbook.domain.plots import SeriesList
from evalbook.domain.run import Run
from evalbook.formats import kinds
from evalbook.pair_queries import listing, totals
from evalbook.services.caller import Caller
from evalbook.services.inspect import plots
from evalbook.services.models import table
from evalbook.web.helpers import attempt

_FEW_PAIRS = 30
_MOST_LABELS = 8


@dataclass(frozen=True)
class Choices:
    features: list[str]
    sliceable: list[str]  # Totals keep only the columns that tell them apart.
    over: str | None  # The x of the trend.
    against: str | None  # The x of the residuals.
    by: list[str]
    labels: list[str]  # The columns that a table of rows shows beside the pair.
    forecast: SeriesList | None
    series: str | None  # The one that the trend shows. Empty text means all.


def choices_for(caller: Caller, *runs: Run) -> Choices:
    # The runs of a name may go together only once `where` has left some out.
    narrowed, _ = attempt(lambda: table.narrowed(caller, runs, request.args.get("where"))[0])
    if narrowed and all(run.n for run in narrowed):
        runs = tuple(narrowed)
    columns = _columns(caller, runs)
    describing = {"group", "time", "output", *(["id"] if len(runs[0].roles.id) > 1 else [])}
    features = [
        column
        for column in columns
        if column.kind != "empty" and (not column.roles or describing & {*column.roles})
    ]
    fields = [column.field for column in features]
    poor = {field for run in runs for field in plots.poor_defaults(caller, run)}
    good = [column for column in features if column.field not in poor]
    categories = [column for column in good if column.kind in ("text", "bool")]
    numbers = [column for column in good if column not in categories and column.name != "index"]
    dated_ids = [column for column in features if "id" in column.roles and column.kind in kinds.MOMENTS]
    time = _first([*(column for column in features if "time" in column.roles), *dated_ids])
    outputs = [column for column in features if "output" in column.roles]
    is_small = runs[0].n <= _FEW_PAIRS
    by = _first([*outputs, *(column for column in categories if not column.roles), *good])
    usual_by = [by] if by and not is_small else []
    over = _chosen("over", [*fields, "actual", ""], time or _first(numbers) or ("" if is_small else "actual"))
    forecast = _forecast(caller, runs, over) if over and over == time else None
    names = list(forecast.filters) if forecast else []
    ids, weights = ([each.field for each in columns if role in each.roles] for role in ("id", "weight"))
    chosen_by = [*filter(None, request.args.getlist("by"))] if "by" in request.args else usual_by
    sliceable = fields
    if summed := [*filter(None, request.args.getlist("sum_by"))]:
        sliceable = [
            *dict.fromkeys([*summed, *totals.always_apart(table.columns_of(caller.database, runs[0]))])
        ]
        chosen_by = [field for field in chosen_by if field in (*sliceable, "actual")]
    return Choices(
        features=fields,
        sliceable=sliceable,
        over=over,
        against=_chosen("against", [*fields, "actual", "predicted"], "predicted"),
        by=chosen_by,
        labels=[*dict.fromkeys([*(ids if runs[0].has_ids else ["row"]), *weights, *fields])][:_MOST_LABELS],
        forecast=forecast,
        series=_chosen("series", [*names, ""], names[0] if names else ""),
    )


def _columns(caller: Caller, runs: Sequence[Run]) -> list[ColumnDescription]:
    """Those of any of the runs. One run's feature can be another's prediction, which is no feature."""
    found: dict[str, ColumnDescription] = {}
    for run in runs:
        for column in listing.describe(table.columns_of(caller.database, run)):
            known = found.setdefault(column.field, column)
            known.roles = [*dict.fromkeys([*known.roles, *column.roles])]
    return list(found.values())


def _forecast(caller: Caller, runs: Sequence[Run], time: str) -> SeriesList | None:
    """A series is a group or an output, or else the rows that share their ids other than the time."""
    run = next((run for run in runs if run.roles.time), runs[0])
    columns = _columns(caller, [run])
    named = [each.field for each in columns if {"group", "output"} & {*each.roles}]
    ids = [each.field for each in columns if "id" in each.roles]
    fields = named or [field for field in ids if time in ids and field != time]
    if not fields:
        return None
    found, _ = attempt(lambda: plots.series(caller, run, fields, request.args.get("where")))
    # The filter may name a column that only the other run has.
    return found or plots.series(caller, run, fields, None)


def _first(columns: Iterable[ColumnDescription]) -> str | None:
    return next((column.field for column in columns), None)


def _chosen(name: str, allowed: Sequence[str], default: str | None) -> str | None:
    return request.args[name] if request.args.get(name) in allowed else default
