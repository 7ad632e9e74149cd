"""A run's labels, as they are set when it is logged or edited."""

import secrets
from collections.abc import Mapping
from typing import Any

from evalbook import times
from evalbook.domain.run import Labels, Run
from evalbook.protocol.labels import check_size
from evalbook.protocol.masking import masked


def new_run(project: str, given: Mapping[str, Any]) -> Run:
    """An open run with no pairs."""
    now = times.now()
    labels = Labels(evaluated_at=now)
    apply(labels, {name: value for name, value in given.items() if name != "params"})
    # Here a null is a value, not a removal. Secrets are masked when the run is registered.
    labels.params = given.get("params") or {}
    check_size("params", {key: value for key, value in labels.params.items() if value is not None})
    return Run(
        id=secrets.token_hex(16),
        project=project,
        name=given["name"],
        created_at=now,
        labels=labels,
        dropped=given.get("dropped", 0),
    )


def apply(labels: Labels, changes: Mapping[str, Any]) -> None:
    for name in ("dataset", "step", "unit", "note"):
        if name in changes:
            setattr(labels, name, changes[name])
    if "replace" in changes:
        labels.replace = False if changes["replace"] is False else None
    if "split" in changes:
        labels.given_split = changes["split"]
    if changes.get("evaluated_at"):
        labels.evaluated_at = times.microseconds(changes["evaluated_at"])
    if "tags" in changes:
        labels.tags = _merged("tags", labels.tags, changes["tags"])
    if "params" in changes:
        labels.params = masked(_merged("params", labels.params, changes["params"]))


def _merged(name: str, before: dict[str, Any], given: dict[str, Any] | None) -> dict[str, Any]:
    """Null removes one key, or all of them if it stands for the whole object."""
    if given is None:
        return {}
    removed = {key for key, value in given.items() if value is None}
    merged = {key: value for key, value in (before | given).items() if key not in removed}
    check_size(name, merged)
    return merged
