"""Checks the arrays that a job passes, and gathers them into a Frame of named columns with roles."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from evalbook.client.inputs.axes import check_axes, output_names
from evalbook.client.inputs.columns import Column, as_column, as_numbers
from evalbook.client.inputs.frames import Frame
from evalbook.client.inputs.values import plain
from evalbook.protocol import limits
from evalbook.protocol.roles import LABELS, NOT_NEGATIVE, OPTIONAL, PAIR, SCALES
from evalbook.protocol.values import CHUNK_ROWS, is_level, meant_level, out_of_range


def to_frame(actual: Any, predicted: Any, extras: Mapping[str, Any], labels: Mapping[str, Any]) -> Frame:
    """A run's checked rows. Its labels say whether values may be missing, and whether actuals come later."""
    later = "actuals" in labels
    given, roles = _gathered(actual, predicted, extras)
    if "predicted" not in roles:
        if "0.5" not in roles.get("quantiles", ()):
            raise TypeError("Give `predicted`, or a 0.5 quantile to stand in for it.")
        roles["predicted"] = roles["quantiles"]["0.5"]
    if (later or "actual" not in roles) and not any(roles.get("id", ())):
        raise TypeError("Give `actual` for every row. If actuals come later, give `id` and `dataset`.")
    return _checked(given, roles, extras.get("output"), labels.get("missing") == "drop", later)


def actuals_frame(actual: Any, extras: Mapping[str, Any], drop_missing: bool) -> Frame:
    given, roles = _gathered(actual, None, extras)
    if "actual" not in roles or not any(roles.get("id", ())):
        raise TypeError("Give `actual`, and in `id` the ids of the rows that it belongs to.")
    return _checked(given, roles, extras.get("output"), drop_missing)


def _leading(roles: Mapping[str, Any]) -> str:
    """The role whose shape and labels the other arguments must agree with."""
    return "actual" if "actual" in roles else "predicted"


def _gathered(
    actual: Any, predicted: Any, extras: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays by column name, as they were given, and their roles."""
    given = named_columns(extras.get("features"), "features")
    roles: dict[str, Any] = {}
    arguments = {"actual": actual, "predicted": predicted} | {role: extras.get(role) for role in OPTIONAL}
    for role, value in arguments.items():
        if value is not None and role != "output":
            roles[role] = _add_column(given, role, value)
    if "id" not in roles and len(named := [name for name in given if name.lower() == "id"]) == 1:
        roles["id"] = named  # The server takes this column as the id, so repeats should raise here.
    for level, value in _by_level(extras.get("quantiles")).items():
        roles.setdefault("quantiles", {})[level] = _add_column(given, f"q{level}", value)
    return given, roles


def _checked(
    given: dict[str, Any], roles: dict[str, Any], output: Any, drop_missing: bool, later: bool = False
) -> Frame:
    leading = _leading(roles)
    first = roles[leading]
    if not first:
        raise ValueError(f"`{leading}` is empty text. Give an array, or the name of a column in `features`.")
    if output is not None and as_numbers(leading, given[first]).values.ndim == 1:
        roles["output"] = _add_column(given, "output", output)
    names = None if "output" in roles else output
    check_axes({first: given[first]} | given, names)
    scored = [*map(roles.get, PAIR), *roles.get("quantiles", {}).values(), roles.get("weight")]
    numeric = [*scored, *map(roles.get, SCALES)]
    labelling = [*roles.get("id", ()), *map(roles.get, LABELS)]
    columns = {
        name: as_numbers(name, values) if name in numeric else as_column(name, values, name in labelling)
        for name, values in given.items()
    }
    _check_shapes(columns, roles)
    required = {name: columns[name].values for name in scored if name}
    if later and "actual" in roles:
        required[first] = np.where(np.isnan(required[first]), 0, required[first])
    if not drop_missing:
        _check_finite(required)
    for role in NOT_NEGATIVE:
        if roles.get(role):
            _check_range(role, columns[roles[role]].values, required)
    _check_labelling({name: columns[name] for name in labelling if name})
    if columns[first].values.ndim == 2:
        if isinstance(given[first], list | tuple) and hasattr(given[first][0], "shape") and output is None:
            raise ValueError(
                f"`{leading}` is a list of arrays. Concatenate them if they are batches, or stack them if"
                " each is one row's outputs."
            )
        names = output_names(given[first]) if names is None else names
        columns, roles["output"] = _one_row_an_output(columns, first, names), "output"
    return Frame(columns, roles)


def _by_level(quantiles: Any) -> dict[str, Any]:
    if quantiles is None:
        return {}
    if not hasattr(quantiles, "items"):
        raise TypeError("`quantiles` must be a dict from levels to arrays, such as {0.1: low, 0.9: high}.")
    found: dict[str, Any] = {}
    for given, values in quantiles.items():
        try:
            level = repr(meant_level(float(plain(given))))
        except (TypeError, ValueError):
            level = ""
        if not is_level(level):
            raise ValueError(f"A quantile's level must be between 0 and 1, not {given}.")
        if level in found:
            raise ValueError(f"`quantiles` has the level {level} twice. Give it once.")
        found[level] = values
    if len(found) > limits.QUANTILES.most:
        raise ValueError(f"A run holds at most {limits.QUANTILES.most} quantiles. Log fewer.")
    return found


def has_named_columns(ids: Any) -> bool:
    return isinstance(ids, Mapping) or hasattr(ids, "columns") or getattr(ids, "nlevels", 1) > 1


def named_columns(table: Any, argument: str) -> dict[str, Any]:
    if table is None:
        return {}
    if not isinstance(table, Mapping) and not hasattr(table, "columns"):
        raise TypeError(
            f"`{argument}` must be a dict of arrays or a data frame, so that its columns have names."
        )
    names = table if isinstance(table, Mapping) else getattr(table, "column_names", table.columns)
    if len(set(map(str, names))) < len(names):
        raise ValueError(f"Two columns of `{argument}` have one name. Rename one of them.")
    return {str(name): table[name] for name in names}


def _add_column(given: dict[str, Any], role: str, value: Any) -> Any:
    """Adds a role's array to the columns, unless it names one that is there. Gives the name or names."""
    if role == "id" and getattr(value, "nlevels", 1) > 1:  # A pandas MultiIndex.
        value = {
            name or f"id_{level}": value.get_level_values(level) for level, name in enumerate(value.names)
        }
    if role == "id" and has_named_columns(value):
        parts = named_columns(value, "id")
        given.update(parts)
        return list(parts)
    if (
        role == "id"
        and isinstance(value, list | tuple)
        and 0 < len(value) <= len(given)
        and all(isinstance(each, str) and each in given for each in value)
    ):
        return list(value)
    if isinstance(value, str):
        if value and value not in given:
            raise ValueError(f"`{role}` names the column {value!r}, which is not in `features`.")
        return [value] if role == "id" else value
    name = unused_name(role, given)
    given[name] = value
    return [name] if role == "id" else name


def unused_name(name: str, columns: Mapping[str, Any]) -> str:
    return unused_name(name + "_", columns) if name in columns else name


def _check_shapes(columns: dict[str, Column], roles: dict[str, Any]) -> None:
    leading = _leading(roles)
    shape = columns[roles[leading]].values.shape
    if len(shape) > 2 or not all(shape):
        raise ValueError(
            f"`{leading}` has shape {shape}. Give at least one row, of one value or one for each output."
        )
    for name, column in columns.items():
        allowed = [shape] if name == roles.get("predicted") else [shape, shape[:1]]
        if column.values.shape not in allowed:
            raise ValueError(
                f"`{name}` has shape {column.values.shape}, but `{leading}` has {shape}. Make them agree."
            )
    if len(columns) > limits.COLUMNS.most or np.prod(shape) > limits.RUN_ROWS.most:
        raise ValueError(
            f"A run holds at most {limits.RUN_ROWS.most:,} pairs and {limits.COLUMNS.most:,} columns."
            " Log fewer."
        )


def _check_finite(required: dict[str, Any]) -> None:
    for name, values in required.items():
        finite = np.isfinite(values)
        if not finite.all():
            row = np.argwhere(~finite)[0][0]
            raise ValueError(
                f"`{name}` is missing or not finite at index {row}. Correct it, or pass missing='drop'."
            )


def _check_range(role: str, values: Any, required: dict[str, Any]) -> None:
    # One column for each output, so that values for a row and values for each output line up.
    wrong = out_of_range(values).reshape(len(values), -1)
    if not wrong.any():
        return
    # The server drops incomplete pairs first, and does not judge them.
    for other in required.values():
        wrong = wrong & np.isfinite(other).reshape(len(other), -1)
    if wrong.any():
        row = np.argwhere(wrong)[0][0]
        raise ValueError(
            f"`{role}` is negative or infinite at index {row}. It must be finite, and 0 or more."
        )


def _check_labelling(columns: dict[str, Column]) -> None:
    for name, column in columns.items():
        values = column.values.ravel()
        if values.dtype.kind in "fMO":
            missing = values != values  # Only NaN and NaT differ from themselves.
            if values.dtype.kind == "O":
                missing |= values == None  # noqa: E711 (It compares each cell.)
            if missing.any():
                raise ValueError(f"`{name}` is missing at index {missing.argmax()}. Fill it in.")


def _one_row_an_output(columns: dict[str, Column], first: str, names: Any) -> dict[str, Column]:
    rows, outputs = columns[first].values.shape
    named = as_column("output", range(outputs) if names is None else list(names), exact=True)
    labels = named.values
    if len(set(labels.tolist())) != outputs or len(labels) != outputs or "output" in columns:
        raise ValueError(f"`output` must give {outputs} distinct names, and no feature may be called output.")
    long = {
        name: Column(
            column.values.ravel() if column.values.ndim == 2 else column.values.repeat(outputs), column.utc
        )
        for name, column in columns.items()
    }
    return long | {"output": Column(np.tile(labels, rows), named.utc)}


def check_whole_run(frame: Frame, drop_repeats: bool = False) -> None:
    """Checks the weights and the ids, which can only be judged for all rows together."""
    if (weight := frame.roles.get("weight")) and not frame.columns[weight].values.any():
        raise ValueError("Every weight is 0. At least one must be above 0.")
    names = [name for name in (*frame.roles.get("id", ()), frame.roles.get("output")) if name]
    # The server checks ids too. For a large run, checking twice would cost more than sending it.
    if any(frame.roles.get("id", ())) and len(frame) <= CHUNK_ROWS:
        first = frame.columns[names[0]].values
        if first.dtype.kind in "iu" and (first[1:] > first[:-1]).all():
            return  # Integers that only rise cannot repeat.
        first_rows: dict[tuple[Any, ...], int] = {}
        keys = zip(*(frame.columns[name].values.tolist() for name in names), strict=True)
        for row, key in enumerate(keys):
            if (earlier := first_rows.setdefault(key, row)) != row:
                _check_repeat(frame, key, earlier, row, drop_repeats)


def _check_repeat(frame: Frame, key: tuple[Any, ...], earlier: int, row: int, drop_repeats: bool) -> None:
    twice = f"The id {', '.join(map(repr, key))} occurs twice"
    if not drop_repeats:
        if not frame.roles.keys() >= {*PAIR}:
            raise ValueError(f"{twice}, and must name one row. repeats='drop' leaves out exact repeats.")
        raise ValueError(
            f"{twice}. Samplers pad this way; repeats='drop' leaves out rows that repeat exactly."
            " With id='' rows pair by position."
        )
    for name, column in frame.columns.items():
        a, b = column.values[earlier], column.values[row]
        if a != b and (a == a or b == b):  # Two gaps are alike.
            raise ValueError(f"{twice}, with different values of `{name}`. Give each row its own id.")
