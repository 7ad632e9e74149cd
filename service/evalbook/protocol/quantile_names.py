"""The names that forecasting libraries give to a model's quantile columns."""

import re

from evalbook.protocol.values import meant_level

_NUMBER = r"(?P<number>[0-9]*\.?[0-9]+(?:e-[0-9]+)?)"
# -lo-80 and -hi-80 are the ends of an 80% interval, and ql0.9 or -q-90 is the quantile at level 0.9.
_SUFFIX = re.compile(rf"(?P<model>.+)(?P<kind>-lo-|-hi-|-q-|[-_]ql){_NUMBER}")
# AutoGluon's 0.1 goes with its column `mean`, and skforecast's q_0.1 with `pred`.
_LEVEL = re.compile(r"(?P<prefix>q_)?(?P<number>0\.[0-9]+)")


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
