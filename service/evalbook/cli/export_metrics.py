"""A project's own metrics in an export, as metrics.json."""

from pathlib import Path

import orjson

from evalbook.cli import export_json
from evalbook.cli.common import say
from evalbook.client import Client
from evalbook.errors import quoted

_SETTINGS = ("formula", "better", "unit")


def wait_for_values(client: Client) -> None:
    """A search by a metric waits until every run has it, and a plain list does not."""
    for metric in client.own_metrics().metrics:
        client.runs(sort=metric["name"], limit=1)


def write(client: Client, folder: Path) -> None:
    export_json.write(folder / "metrics.json", _defined(client))


def read(client: Client, folder: Path) -> None:
    """Adds those that the project lacks."""
    path = folder / "metrics.json"
    if not path.exists():
        return
    try:
        entries = dict(orjson.loads(path.read_bytes()))
        exported = {name: {key: entry[key] for key in _SETTINGS} for name, entry in entries.items()}
    except (ValueError, TypeError, KeyError) as error:
        raise export_json.unreadable(path, error) from None
    present = _defined(client)
    for name, settings in exported.items():
        if name not in present:
            client.define_metric(name, restore=True, **settings)
        elif present[name] != settings:
            say(f"The project keeps its own definition of {quoted(name)}. The export's is in {path}.")


def _defined(client: Client) -> dict[str, dict[str, str | None]]:
    return {each["name"]: {key: each[key] for key in _SETTINGS} for each in client.own_metrics().metrics}
