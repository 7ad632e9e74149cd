"""What a job may pass beside its pairs, and the checks on its labels."""

import re
import reprlib
from collections.abc import Mapping, Sequence
from datetime import date, datetime, timezone
from typing import Any, Literal, TypedDict

from evalbook.errors import TooLarge
from evalbook.protocol import labels as rules
from evalbook.protocol import limits

_TIME_ADVICE = "Give a datetime, a date, or ISO 8601 text such as '2026-01-31T12:00:00Z'."
_WANTED = {bool: "True or False", int: "a whole number", dict: "a dict or a config object", str: "text"}


class Labels(TypedDict, total=False):
    """What describes a run, as opposed to its rows."""

    project: str | None
    dataset: str | None
    split: str | None  # By default what the dataset's name implies. Empty text switches that off.
    step: int | None
    unit: str | None
    note: str | None
    evaluated_at: datetime | date | str | None
    replace: bool | None  # False keeps the same rows of earlier versions, as repeats.
    tags: Mapping[str, Any] | None
    params: Mapping[str, Any] | None
    missing: Literal["refuse", "drop"] | None
    repeats: Literal["refuse", "drop"] | None
    actuals: Literal["dataset"] | None  # Missing ones are posted later. Leaving `actual` out implies it.


class Extras(TypedDict, total=False):
    """Arrays beside the pair. A role may instead be the name of a column in `features`."""

    id: Any  # For several columns: a list of names, a dict or a data frame.
    weight: Any
    group: Any
    time: Any
    output: Any  # For two-dimensional arrays, the outputs' names.
    scale: Any
    squared_scale: Any
    quantiles: Mapping[float, Any]
    features: Any  # A dict of arrays, or a data frame.


class LogArguments(Labels, Extras, total=False):
    """Every optional argument of `log`."""


class ColumnNames(TypedDict, total=False):
    """Roles by the names of a table's columns. Empty text says that there is none."""

    actual: str | None
    predicted: str | None
    id: str | Sequence[str] | None
    weight: str | None
    group: str | None
    time: str | None
    output: str | None
    scale: str | None
    squared_scale: str | None
    quantiles: Mapping[float, str] | None
    features: Sequence[str] | None  # By default all other columns.


class TableArguments(Labels, ColumnNames, total=False):
    """The optional arguments of `log_spark` and `open_partitioned`."""


class BacktestLayout(TypedDict, total=False):
    """How to read a backtest. Columns are given by name, and empty text says that there is none."""

    season: int | None  # The steps in a season of `train`, or 1.
    unscaled: Literal["keep", "drop"] | None  # For rows whose scale is 0 or unknown.
    models: Sequence[str] | None
    features: Sequence[str] | None
    ignore: Sequence[str] | None
    actual: str | None
    series: str | Sequence[str] | None
    cutoff: str | None
    fold: str | None  # Names the windows of a table without cutoffs.
    time: str | None
    weight: str | None
    level_column: str | None  # For a table with a row for each quantile level.
    model_column: str | None  # For a table with a row for each model.
    interval_width: float | None  # Of Prophet's or skforecast's interval.


class BacktestArguments(Labels, BacktestLayout, total=False):
    """The optional arguments of `log_backtest`."""


class PostArguments(TypedDict, total=False):
    """The optional arguments that `actuals` shares with `log`."""

    project: str | None
    split: str | None  # Only the runs on this split.
    missing: Literal["refuse", "drop"] | None


def check_arguments(given: Mapping[str, Any], known: type, advice: str = "Params go in `params`.") -> None:
    """Raises for a keyword that the TypedDict `known` lacks."""
    if unknown := given.keys() - known.__annotations__.keys():
        raise TypeError(f"Unknown argument {min(unknown)!r}. {advice}")


def without_labels(given: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in given.items() if key not in Labels.__annotations__}


def labels_of(name: str, project: str | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """The labels among a call's arguments, checked and ready for JSON."""
    from evalbook.client.inputs.values import as_params, plain

    moment = given.get("evaluated_at") or datetime.now(timezone.utc)
    if isinstance(moment, str):
        try:
            moment = _read_time(moment)
        except ValueError:
            raise ValueError(f"`evaluated_at` is {moment!r}, which is not a time. {_TIME_ADVICE}") from None
    if not isinstance(moment, date) or plain(moment) is None:
        raise TypeError(f"`evaluated_at` is {moment!r}, which is not a time. {_TIME_ADVICE}")
    labels = {key: value for key, value in given.items() if key in Labels.__annotations__}
    labels |= {"name": name, "project": given.get("project") or project, "evaluated_at": moment}
    labels = {
        key: as_params(value) if key == "params" else plain(value)
        for key, value in labels.items()
        if value is not None
    }
    if isinstance(labels.get("tags"), dict):
        labels["tags"] = {key: str(value) for key, value in labels["tags"].items() if value is not None}
    check_labels(labels | {"name": name})
    return awaiting_actuals(labels) if "actuals" in labels else labels


def awaiting_actuals(labels: dict[str, Any]) -> dict[str, Any]:
    if not labels.get("dataset"):
        raise TypeError(
            "Give `actual` for every row. If actuals come later, give the `dataset` they are for."
        )
    return labels | {"actuals": "dataset"}


def check_labels(labels: Mapping[str, Any]) -> None:
    """The client checks too, since a server that is down cannot say what is wrong."""
    for key, value in labels.items():
        wanted = {"step": int, "replace": bool, "tags": dict, "params": dict}.get(key, str)
        if not isinstance(value, wanted) or isinstance(value, bool) != (wanted is bool):
            raise TypeError(f"`{key}` must be {_WANTED[wanted]}, not {reprlib.repr(value)}.")
        try:
            _check_value(key, value)
        except (ValueError, TooLarge) as error:
            raise ValueError(f"`{key}`: {error}") from None


def _read_time(text: str) -> datetime:
    """Python 3.10 reads only what `isoformat` writes, so the other usual forms are rewritten as that."""
    text = re.sub(r"Z$", "+00:00", text)
    text = re.sub(r"(:\d\d)[.,](\d+)", lambda found: f"{found[1]}.{found[2][:6]:0<6}", text)
    text = re.sub(r"(:[\d.]+[+-]\d\d)(\d\d)?$", lambda found: f"{found[1]}:{found[2] or '00'}", text)
    return datetime.fromisoformat(text)


def _check_value(key: str, value: Any) -> None:
    if isinstance(value, dict):
        rules.check_nested(value)
        # The server does not count a key whose value is null.
        rules.check_size(key, {name: each for name, each in value.items() if each is not None})
    elif isinstance(value, int):
        rules.check_whole(int(value))
    elif key == "actuals":
        if value != "dataset":
            raise ValueError("Must be 'dataset'. The values themselves go in `actual`.")
    elif key in ("missing", "repeats"):
        if value not in ("refuse", "drop"):
            raise ValueError("Must be 'refuse' or 'drop'.")
    else:
        longest = {"project": limits.PROJECT_CHARS, "note": limits.NOTE_CHARS}.get(key, limits.NAME_CHARS)
        longest.enforce(len(value), "characters", "Shorten it.")
        if key in ("name", "project"):
            rules.check_name(value)
        rules.check_text(value)
