"""Which columns of a backtest are models, and which of them are each model's quantiles."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from evalbook.errors import listed
from evalbook.protocol.values import meant_level

_NUMBER = r"(?P<number>[0-9]*\.?[0-9]+(?:e-[0-9]+)?)"
# -lo-80 and -hi-80 are the ends of an 80% interval, and ql0.9 or -q-90 is the quantile at level 0.9.
_SUFFIX = re.compile(rf"(?P<model>.+)(?P<kind>-lo-|-hi-|-q-|[-_]ql){_NUMBER}")
# AutoGluon's 0.1 goes with its column `mean`, and skforecast's q_0.1 with `pred`.
_LEVEL = re.compile(r"(?P<prefix>q_)?(?P<number>0\.[0-9]+)")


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


def split_name(column: str, interval_width: float | None) -> tuple[str, float | None]:
    """The model that a column belongs to, and the level if it is a quantile."""
    if column.endswith("-median"):
        return column.removesuffix("-median"), 0.5
    if column in ("yhat_lower", "yhat_upper"):
        width = interval_width or 0.8  # Prophet's default. Its table does not say.
        name, level = "yhat", 0.5 + width / (2 if column == "yhat_upper" else -2)
    elif column in ("lower_bound", "upper_bound"):
        if interval_width is None:
            raise ValueError(
                f"{column!r} does not say how wide its interval is. Give `interval_width`, such as 0.8"
                " for the quantiles 0.1 and 0.9, or put both bounds in `ignore`."
            )
        name, level = "pred", 0.5 + interval_width / (2 if column == "upper_bound" else -2)
    elif match := _LEVEL.fullmatch(column):
        name, level = "pred" if match["prefix"] else "mean", float(match["number"])
    elif match := _SUFFIX.fullmatch(column):
        name, number = match["model"], float(match["number"])
        percents = {"-lo-": 0.5 - number / 200, "-hi-": 0.5 + number / 200, "-q-": number / 100}
        level = percents.get(match["kind"], number)
    else:
        return column, None
    if not 0 < level < 1:
        raise ValueError(f"{column!r} would be the {level:g} quantile. Rename it, or put it in `ignore`.")
    return name, meant_level(round(level, 12))  # Without float noise: 0.49999999999999994 is 0.5.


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
