"""What pruning has kept, as pruned.json: each name's day, and the daily totals of its pruned runs."""

from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import orjson

from evalbook.cli.export import files
from evalbook.client import Client
from evalbook.client.results import Run
from evalbook.client.transport import Request
from evalbook.errors import Conflict, quoted

Row = dict[str, Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_BYTES_AT_ONCE = 1 << 20


def fetch(client: Client, exported: Iterable[Run]) -> list[Row]:
    """Without the totals of an exported run, which was pruned after it was listed."""
    found, cursor, listed = [], None, _identities(exported)
    while True:
        page = client.get("/pruned", cursor=cursor)
        for entry in page["names"]:
            totals = [each for each in entry["totals"] if _identity(entry, each) not in listed]
            found.append(entry | {"project": page["project"], "totals": totals})
        if not (cursor := page["next"]):
            return found


def read(folder: Path) -> list[Row]:
    path = folder / "pruned.json"
    try:
        entries: list[Row] = orjson.loads(path.read_bytes()) if path.exists() else []
        return [
            {key: each[key] for key in ("project", "name", "before", "totals", "replaced")}
            for each in entries
        ]
    except (ValueError, KeyError, TypeError):
        raise files.incomplete(path) from None


def needed(client: Client, entries: list[Row]) -> list[Row]:
    """A project that still has the pairs of all of a name's pruned runs keeps them, and needs no totals."""
    if not entries:
        return []
    here = _identities(client.runs("status = 'finished'"))
    known = here | {_identity(entry, each) for entry in fetch(client, ()) for each in entry["totals"]}
    pruned = {_identity(entry, each) for entry in entries for each in entry["totals"]}
    whole, lacking = ({name for name, _ in each} for each in (pruned & here, pruned - known))
    for entry in entries:
        if entry["name"] in whole & lacking:
            raise Conflict(
                "import_differs",
                f"Nothing was imported. The source has pruned {quoted(entry['name'])} before"
                f" {entry['before']}, and only some of those runs are here. Prune it here too, or import into"
                " an empty project.",
            )
    return [entry for entry in entries if entry["name"] not in whole]


def send(client: Client, entries: list[Row], runs: Mapping[str, Run]) -> None:
    """After the runs, since old rows are refused from then on. `runs` has them by their exported ids."""
    for entry in entries:
        said = {"project": client.project, "name": entry["name"], "before": entry["before"]}
        replaced = {runs[id]["id"]: mask for id, mask in entry["replaced"].items() if id in runs}
        for totals in _in_parts(entry["totals"]):
            body = said | {"totals": totals, "replaced": replaced}
            client.transport.call(Request.json("POST", "/pruned", body), client.timeout)
            replaced = {}


def _in_parts(totals: Collection[Row]) -> list[list[Row]]:
    parts: list[list[Row]] = [[]]
    size = 0
    for each in totals:
        if size > _BYTES_AT_ONCE:
            parts.append([])
            size = 0
        parts[-1].append(each)
        size += len(orjson.dumps(each))
    return parts


def _identities(runs: Iterable[Run]) -> set[tuple[str, datetime]]:
    """An import gives a run another id, but keeps the microsecond of its creation."""
    return {(run.name, datetime.fromisoformat(run["created_at"])) for run in runs}


def _identity(entry: Row, totals: Row) -> tuple[str, datetime]:
    return entry["name"], _EPOCH + timedelta(microseconds=totals["created_at"])
