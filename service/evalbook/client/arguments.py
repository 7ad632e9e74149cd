"""What a job may pass beside its pairs, and the checks on its labels."""

from collections.abc import Mapping
from datetime import UTC, date, datetime
from typing import Any, Literal, TypedDict

from evalbook.protocol import limits


class Labels(TypedDict, total=False):
    project: str | None
    dataset: str | None
    step: int | None
    unit: str | None
    note: str | None
    evaluated_at: datetime | date | str | None
    tags: Mapping[str, Any] | None
    params: Mapping[str, Any] | None
    missing: Literal["refuse", "drop"] | None


class Extras(TypedDict, total=False):
    """Arrays beside the pair. A role may instead be the name of a column in `features`."""

    id: Any  # For several columns: a list of names, a dict or a data frame.
    weight: Any
    group: Any
    time: Any
    output: Any  # For two-dimensional arrays, the outputs' names.
    scale: Any
    quantiles: Mapping[float, Any]
    features: Any  # A dict of arrays, or a data frame.


class LogArguments(Labels, Extras, total=False):
    pass


def labels_of(name: str, project: str | None, given: dict[str, Any]) -> dict[str, Any]:
    from evalbook.client.values import plain

    moment = given.get("evaluated_at") or datetime.now(UTC)
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    if not isinstance(moment, date):
        raise TypeError("`evaluated_at` must be a datetime, a date or ISO 8601 text.")
    labels = {
        **given,
        "name": name,
        "project": given.get("project") or project,
        "evaluated_at": moment,
    }
    labels = {key: plain(value) for key, value in labels.items() if value is not None}
    _check_labels(labels | {"name": name})
    if "tags" in labels:
        labels["tags"] = {key: str(value) for key, value in labels["tags"].items() if value is not None}
    return labels


def _check_labels(labels: dict[str, Any]) -> None:
    """Here, since a server that is down cannot say what is wrong."""
    longest = {"project": limits.PROJECT_CHARS.most, "note": limits.NOTE_CHARS.most}
    for key, value in labels.items():
        wanted = {"step": int, "tags": dict, "params": dict}.get(key, str)
        if not isinstance(value, wanted) or isinstance(value, bool):
            raise TypeError(f"`{key}` must be a {wanted.__name__}, not {type(value).__name__}.")
        if isinstance(value, str) and len(value) > (most := longest.get(key, limits.NAME_CHARS.most)):
            raise ValueError(f"`{key}` is longer than {most:,} characters. Shorten it.")
        if key in ("name", "project") and (not str(value).strip() or min(str(value)) < " "):
            raise ValueError(f"`{key}` must be printable text, and not blank.")
    if labels.get("missing", "drop") not in ("refuse", "drop"):
        raise ValueError("`missing` must be 'refuse' or 'drop'.")
