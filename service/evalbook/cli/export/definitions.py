"""A project's own metrics, watches and settings of models, as metrics.json, watches.json and models.json.

A webhook and its secret never leave the server. An import adds the definitions that the project lacks.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import orjson

from evalbook.cli.common import say
from evalbook.cli.export.files import write_json
from evalbook.client import Client, Refused
from evalbook.errors import Invalid, quoted
from evalbook.protocol import parameters

_METRIC = ("formula", "better", "unit")
_MODEL = ("baseline_from", "retired")
_WATCH = parameters.names(parameters.without(parameters.WATCH, "webhook"))


def write(client: Client, folder: Path) -> None:
    write_json(folder / "metrics.json", _metrics(client))
    write_json(folder / "watches.json", _watches(client))
    write_json(folder / "models.json", _models(client))


def read_metrics(client: Client, folder: Path) -> None:
    path = folder / "metrics.json"
    exported = _read(path, _METRIC)
    present = _metrics(client) if exported else {}
    for name, entry in exported.items():
        settings = {key: entry[key] for key in _METRIC}
        if name not in present:
            client.define_metric(name, restore=True, **settings)
        elif present[name] != settings:
            say(f"The project keeps its own definition of {quoted(name)}. The export's is in {path}.")


def read_models(client: Client, folder: Path, added: Collection[str], exported_at: datetime | None) -> None:
    """`added` has the names that this import gave runs."""
    if exported_at:
        for name in added:
            client.edit_model(name, exported_at=exported_at)
    exported = _read(folder / "models.json", _MODEL)
    present = _models(client) if exported else {}
    for name, entry in exported.items():
        if name not in present:
            try:
                client.edit_model(name, baseline_from=entry["baseline_from"], retired=entry["retired"])
            except Refused as refusal:
                if refusal.code != "model_not_found":  # All its runs were deleted before the export.
                    raise


def read_watches(client: Client, folder: Path) -> None:
    exported = _read(folder / "watches.json")
    present = _watches(client) if exported else {}
    for watch, settings in exported.items():
        if watch not in present:
            client.watch(watch, **{name: settings.get(name) for name in _WATCH})
            if settings.get("webhook"):
                say(f"The watch {quoted(watch)} has no webhook here. Set it again to have its alerts posted.")


def _metrics(client: Client) -> dict[str, dict[str, Any]]:
    return {each["name"]: {key: each[key] for key in _METRIC} for each in client.own_metrics().metrics}


def _models(client: Client) -> dict[str, dict[str, Any]]:
    models = client.get("/models/settings")["models"]
    return {each["name"]: {key: each[key] for key in _MODEL} for each in models}


def _watches(client: Client) -> dict[str, dict[str, Any]]:
    watches = client.watches()["watches"]
    return {each["watch"]: {key: each[key] for key in (*_WATCH, "webhook")} for each in watches}


def _read(path: Path, required: Sequence[str] = ()) -> dict[str, Any]:
    try:
        entries = dict(orjson.loads(path.read_bytes())) if path.exists() else {}
        return {name: entry | {key: entry[key] for key in required} for name, entry in entries.items()}
    except (ValueError, TypeError, KeyError) as error:
        raise Invalid(
            "invalid_export", f"{path} cannot be read ({error}). Export the project again."
        ) from None
