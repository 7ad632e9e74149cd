"""Finds each role's column, as given or by its usual name, and refuses tables where the names mislead."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from evalbook.errors import Invalid, listed, quoted
from evalbook.formats.column_names import find_column, fitting, squeezed
from evalbook.formats.sheet import ReadOptions
from evalbook.protocol.roles import PAIR, SINGLE, USUAL_NAMES, Roles
from evalbook.protocol.values import meant_level

_NIXTLA_EXTRA = re.compile(r"(?i)^(unique[\W_]?id|ds|cutoff|y|index)$|(-lo-|-hi-|-q-|[-_]ql)[\d.]+$|-median$")
_SURELY_A_LEVEL = re.compile(r"quantile|percentile|^tau$|^outputtypeid$")
_ONLY_A_LEVEL = re.compile(r"(?:quantile|percentile)s?(?:level)?|tau|outputtypeid")
_PERHAPS_A_LEVEL = re.compile(r"level|prob|^q$|^p$")
_LATER = " If the actuals come later, log the run with ids, a `dataset` and `actuals=dataset`."


def resolve(names: Sequence[str], asked: Mapping[str, Any]) -> Roles:
    """The column for each role. Raises if the actual or the prediction is missing or unclear."""
    found: dict[str, Any] = {}
    for role in (*PAIR, *SINGLE):
        if asked.get(role):
            found[role] = find_column(asked[role], names)
    found["id"] = list(dict.fromkeys(find_column(name, names) for name in asked.get("id") or () if name))
    levels = sorted((asked.get("quantiles") or {}).items(), key=lambda item: float(item[0]))
    found["quantiles"] = {repr(meant_level(float(level))): find_column(name, names) for level, name in levels}
    found |= {role: columns for role, columns in _unasked(names).items() if role not in asked}
    taken = {*found["id"], *found["quantiles"].values()}
    taken |= {found.get(role) for role in (*PAIR, *SINGLE)}
    for role in PAIR:
        if role not in found:
            free = [name for name in names if name not in taken]
            stand_in = found["quantiles"].get("0.5") if role == "predicted" else None
            found[role] = only_fit(role, free, names, stand_in, _LATER if role == "actual" else "")
            taken.add(found[role])
    if found["actual"] == found["predicted"]:
        raise Invalid(
            "invalid_roles",
            f"Column {quoted(found['actual'])} is both `actual` and `predicted`. Name two columns.",
        )
    return Roles(**found)


def guess(names: Sequence[str], asked: Mapping[str, Any]) -> dict[str, Any]:
    """The roles that are clear, in a table whose others may not be."""
    found: dict[str, Any] = {}
    for role in PAIR:
        fits = fitting(role, names)
        if len(fits) == 1:
            found[role] = fits[0]
    found.update(_unasked(names))
    found.update(asked)
    return {role: columns for role, columns in found.items() if columns}


def _unasked(names: Sequence[str]) -> dict[str, Any]:
    """The roles that a column takes by its name alone."""
    found: dict[str, Any] = {}
    for role, usual in USUAL_NAMES.items():
        alike = [name for name in names if squeezed(name) == squeezed(usual)]
        if len(alike) == 1:
            found[role] = alike if role == "id" else alike[0]
    return found


def forecast_columns(free: Sequence[str], names: Sequence[str]) -> list[str]:
    """In Nixtla's layout, each model has a column that is named after it."""
    is_nixtla = {"uniqueid", "ds", "y"} <= set(map(squeezed, names))
    return [name for name in free if is_nixtla and not _NIXTLA_EXTRA.search(name)]


def only_fit(
    role: str, free: Sequence[str], names: Sequence[str], stand_in: str | None, advice: str = ""
) -> str:
    fits = fitting(role, free)
    if not fits and stand_in:
        return stand_in
    if not fits and role == "predicted":
        fits = forecast_columns(free, names)
    if len(fits) == 1:
        return fits[0]
    if fits:
        raise Invalid(
            "ambiguous_column",
            f"{len(fits)} columns could be `{role}`: {listed(fits)}. Name one with the option `{role}`.",
        )
    raise Invalid(
        "missing_column",
        f"No column looks like `{role}`. The columns are {listed(names)}. Name it with the option"
        f" `{role}`; a file also needs a header row.{advice}",
    )


def refuse_misleading_names(frame: pl.DataFrame, roles: Roles, options: ReadOptions) -> None:
    if not options.columns.get("actual") and not options.line:
        _refuse_a_coordinate(frame, roles)
    for column in frame:
        if column.name not in (*roles.scored, roles.output):
            _refuse_levels_in_rows(column, frame, roles)


def _refuse_a_coordinate(frame: pl.DataFrame, roles: Roles) -> None:
    """Beside x, y may be a place, unless the prediction is named after it or nothing else is a number."""
    names = {squeezed(name) for name in frame.columns}
    named_after_y = squeezed(roles.predicted).startswith(("y", "ŷ")) or roles.predicted.lower().endswith("_y")
    if squeezed(roles.actual) != "y" or "x" not in names or named_after_y:
        return
    taken = {*roles.scored, *roles.labelling, *roles.scales}
    others = [
        column.name
        for column in frame
        if column.dtype.is_numeric()
        and column.name not in taken
        and squeezed(column.name) not in ("x", "index")
    ]
    if others:
        raise Invalid(
            "ambiguous_column",
            f"Beside x, the column {quoted(roles.actual)} may be a coordinate, so `actual` could also be"
            f" {listed(others)}. Name it with the option `actual`.",
        )


def _refuse_levels_in_rows(column: pl.Series, frame: pl.DataFrame, roles: Roles) -> None:
    """In this layout a forecast has a row for each level, so the levels have the same forecasts."""
    name = squeezed(column.name)
    sure = _SURELY_A_LEVEL.search(name)
    if not (sure or _PERHAPS_A_LEVEL.search(name)):
        return
    levels = column.cast(pl.Float64, strict=False) if column.dtype == pl.String else column
    if not levels.dtype.is_numeric() or not levels.is_between(0, 100 if sure else 1, closed="none").all():
        return
    commonest = levels.drop_nulls().alias("level").value_counts(sort=True)["level"].head(2)
    if len(commonest) < 2:
        return
    forecasts = _forecasts(frame, roles, column.name)
    first, second = (forecasts.filter(levels == level) for level in commonest)
    # The last forecast may lack a level, if the file was cut into batches.
    if len(first) - len(second) <= 1 and second.is_in(first.implode()).all():
        raise Invalid(
            "ambiguous_layout",
            f"The table seems to have a row for each quantile level, in column {quoted(column.name)}, and"
            " they would be scored as separate predictions. Give each level a column and name it with the"
            " option `quantile`. If the rows are predictions of their own, leave the column out with"
            " `ignore`.",
        )


def _forecasts(frame: pl.DataFrame, roles: Roles, level: str) -> pl.Series:
    """What the rows of one forecast would share: its actual, or until that is known, its other columns."""
    if not frame[roles.actual].has_nulls():
        return frame[roles.actual]
    rest = pl.DataFrame([frame[name] for name in roles.key if name != level])
    if _ONLY_A_LEVEL.fullmatch(squeezed(level)) and rest.width and not rest.is_duplicated().any():
        # The ids may only number the rows.
        taken = (level, *roles.key, *roles.scored, "index")
        rest = pl.DataFrame([column for column in frame if column.name not in taken])
    return rest.hash_rows() if rest.width else pl.zeros(len(frame), eager=True)
