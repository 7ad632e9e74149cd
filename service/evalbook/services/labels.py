"""A run's labels, as they are set when it is logged or edited."""

import secrets
from collections.abc import Mapping
from typing import Any

import orjson

from evalbook import times
from evalbook.protocol import limits
from evalbook.store import values
from evalbook.store.runs import RunRecord
from evalbook.times import now


def new_run(project: str, labels: Mapping[str, Any]) -> RunRecord:
    """An open run with no pairs, which gets its seq and version when it is stored."""
    moment = now()
    run = RunRecord(
        seq=0,
        id=secrets.token_hex(16),
        project=project,
        name=labels["name"],
        version=0,
        status="open",
        n=0,
        dropped=labels.get("dropped", 0),
        fingerprint=None,
        dataset=None,
        step=None,
        evaluated_at=moment,
        created_at=moment,
        scored_with=None,
        labels={"unit": None, "note": None, "tags": {}, "params": {}, "columns": {}},
        scores={"metrics": {}, "undefined": {}},
    )
    apply(run, labels)
    run.labels["params"] = labels.get("params") or {}  # Here a null is a value, not a removal.
    return run


def apply(run: RunRecord, changes: Mapping[str, Any]) -> None:
    """Tags and params merge by key, and null removes one key or all."""
    for name in ("name", "dataset", "step"):
        if name in changes:
            setattr(run, name, changes[name])
    if changes.get("evaluated_at"):
        run.evaluated_at = times.microseconds(changes["evaluated_at"])
    run.labels |= {name: changes[name] for name in ("unit", "note") if name in changes}
    for name in ("tags", "params"):
        if name in changes:
            given = changes[name]
            merged = {} if given is None else run.labels[name] | given
            run.labels[name] = {k: v for k, v in merged.items() if v is not None or k not in given}
            _check_size(name, run.labels[name])


def _check_size(name: str, entries: Mapping[str, Any]) -> None:
    limits.LABEL_BYTES.enforce(len(orjson.dumps(entries)), f"bytes of {name}", "Keep large values elsewhere.")
    keys = [key for key, _ in values.flattened("", entries)]
    limits.LABEL_KEYS.enforce(len(keys), f"keys in {name}", "Keep the ones you will search by.")
    limits.NAME_CHARS.enforce(max(map(len, keys), default=0), f"characters in a key of {name}", "Shorten it.")
