"""A project's watches in an export, as watches.json. A webhook and its secret never leave the server."""

from pathlib import Path

import orjson

from evalbook.cli import export_json
from evalbook.cli.common import say
from evalbook.client import Client
from evalbook.errors import quoted

_SETTINGS = (
    *("name", "metric", "split", "dataset", "where", "average_by"),
    *("every", "zone", "by", "min_worsening", "max", "min"),
)


def write(client: Client, folder: Path) -> None:
    watches = {
        watch["watch"]: {name: watch[name] for name in (*_SETTINGS, "webhook")}
        for watch in client.watches()["watches"]
    }
    export_json.write(folder / "watches.json", watches)


def read(client: Client, folder: Path) -> None:
    """Adds those that the project lacks."""
    path = folder / "watches.json"
    if not path.exists():
        return
    try:
        watches = dict(orjson.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise export_json.unreadable(path, error) from None
    present = {watch["watch"] for watch in client.watches()["watches"]}
    for watch, settings in watches.items():
        if watch in present:
            continue
        client.watch(watch, **{name: settings.get(name) for name in _SETTINGS})
        if settings.get("webhook"):
            say(f"The watch {quoted(watch)} has no webhook here. Set it again to have its alerts posted.")
