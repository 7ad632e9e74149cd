"""Which of a run's columns a page offers for plotting and slicing, and which it starts with."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from flask import request

from evalbook.domain.evaluation import ColumnDescription
from evalbook.domain.run import Run

_FEW_PAIRS = 30
_MOST_LABELS = 8


@dataclass(frozen=True)
class Choices:
    features: list[str]
    over: str | None  # The x of the trend.
    against: str | None  # The x of the residuals.
    by: str | None
    labels: list[str]  # The columns that a table of rows shows beside the pair.


def choices_for(run: Run, columns: Sequence[ColumnDescription]) -> Choices:
    describing = {"group", "time", "output", *(["id"] if len(run.roles.id) > 1 else [])}
    features = [
        column
        for column in columns
        if column.kind != "empty" and (not column.roles or describing & {*column.roles})
    ]
    fields = [column.field for column in features]
    categories = [column for column in features if column.kind in ("text", "bool")]
    numbers = [column for column in features if column not in categories and column.name != "index"]
    over = _first([*(column for column in features if "time" in column.roles), *numbers])
    outputs = [column for column in features if "output" in column.roles]
    by = _first([*outputs, *(column for column in categories if not column.roles), *features])
    is_small = run.n <= _FEW_PAIRS
    return Choices(
        features=fields,
        over=_chosen("over", [*fields, "actual", ""], over or ("" if is_small else "actual")),
        against=_chosen("against", [*fields, "actual", "predicted"], "predicted"),
        by=_chosen("by", [*fields, "actual", ""], "" if is_small else by),
        labels=[column.field for column in columns if column in features or "id" in column.roles][
            :_MOST_LABELS
        ],
    )


def _first(columns: Iterable[ColumnDescription]) -> str | None:
    return next((column.field for column in columns), None)


def _chosen(name: str, allowed: Sequence[str], default: str | None) -> str | None:
    return request.args[name] if request.args.get(name) in allowed else default
