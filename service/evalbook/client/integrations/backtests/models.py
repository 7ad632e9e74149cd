"""Which columns of a backtest are models, and which of them are each model's quantiles."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from evalbook.errors import listed
from evalbook.protocol.quantile_names import split_name


@dataclass
class Model:
    """The columns of one model."""

    point: str | None = None
    quantiles: dict[float, str] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return [*([self.point] if self.point else []), *self.quantiles.values()]


def find_models(
    kinds: Mapping[str, str], asked: Sequence[str], interval_width: float | None
) -> dict[str, Model]:
    """`kinds` has the NumPy kind of each column that may be a forecast."""
    found: dict[str, Model] = {}
    for column in kinds:
        name, level = split_name(column, interval_width)
        model = found.setdefault(name, Model())
        if level is None:
            model.point = column
        elif model.quantiles.setdefault(level, column) != column:
            raise ValueError(
                f"{model.quantiles[level]!r} and {column!r} are both the {level} quantile of {name!r}."
                " Leave one out with `ignore`."
            )
    if unknown := [name for name in asked if name not in found]:
        raise ValueError(f"The backtest has no model {unknown[0]!r}. It has {listed(list(found))}.")
    if not found:
        raise ValueError("The backtest has no column of forecasts. Give each model a column of numbers.")
    if asked:
        found = {name: found[name] for name in asked}
    else:
        _check_guess(found, kinds)
    for name, model in found.items():
        if not model.point and 0.5 not in model.quantiles:
            raise ValueError(
                f"The model {name!r} has quantiles, but no point forecast and no median. Add one, or"
                " name the other models in `models`."
            )
    return found


def _check_guess(found: Mapping[str, Model], kinds: Mapping[str, str]) -> None:
    """A price and a forecast are both numbers, so only the other columns can tell them apart."""
    point_only = [name for name, model in found.items() if not model.quantiles and name != "yhat"]
    not_float = [name for name in point_only if kinds[name] != "f"]
    doubtful = (
        point_only if len(point_only) < len(found) else not_float if len(not_float) < len(point_only) else []
    )
    fix = "Name the models in `models`, or the other columns in `features` or `ignore`."
    if doubtful:
        raise ValueError(f"It is not clear whether these columns are models: {listed(doubtful)}. {fix}")
    if len(point_only) > 1:
        logging.getLogger("evalbook").warning(
            "Taken as models: %s. Is one of them not a model? %s", ", ".join(point_only), fix
        )
