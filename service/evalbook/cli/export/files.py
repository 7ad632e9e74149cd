"""Reads and writes the single files of an export, and those that hold posted actuals.

posts.json lists the posts, oldest first, and posts/ID.parquet holds each one's rows. logged/ID.parquet holds
the actuals that a run had before any post. links.json says which posts reached each run.
"""

import re
from collections.abc import Mapping, Sized
from datetime import datetime
from pathlib import Path
from typing import Any

import orjson
import polars as pl

from evalbook.client import Client
from evalbook.client.inputs import frames
from evalbook.client.transport import Request
from evalbook.client.whole_files import replacing
from evalbook.errors import Invalid, quoted
from evalbook.protocol import frame

_COUNTS = ("added", "changed", "unchanged", "unmatched", "runs")


def checked_id(id: str) -> str:
    """The id, if it is safe as part of a path."""
    if not re.fullmatch("[0-9a-f]{32}", id):
        raise Invalid("invalid_export", f"{quoted(id)} is not an id. Export the project again.")
    return id


def logged_path(folder: Path, run_id: str) -> Path:
    return folder / "logged" / f"{checked_id(run_id)}.parquet"


def _post_path(folder: Path, post_id: str) -> Path:
    return folder / "posts" / f"{checked_id(post_id)}.parquet"


def fetch(client: Client, route: str, path: Path, only: str | None = None, **query: Any) -> None:
    """Downloads a Parquet file, whole or not at all. With `only`, it has that column alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    request = Request("GET", route, {"format": "parquet", "project": client.project, **query})
    with replacing(path) as partial:
        client.transport.save(request, client.timeout, partial)
        if only:
            pl.read_parquet(partial.read_bytes(), columns=[only]).write_parquet(partial)


def scan(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


def write_posts(client: Client, folder: Path, posts: list[dict[str, Any]]) -> None:
    """The file of a post that has been undone stays, since it may be the last copy, but is not listed."""
    for post in posts:
        if not (path := _post_path(folder, post["id"])).exists():
            fetch(client, f"/actuals/{post['id']}/pairs", path)
    write_json(folder / "posts.json", posts)


def read_posts(folder: Path) -> list[dict[str, Any]]:
    path = folder / "posts.json"
    if not path.exists():
        return []
    try:
        posts: list[dict[str, Any]] = orjson.loads(path.read_bytes())
        for post in posts:
            path = _post_path(folder, post["id"])
            scan(path).select(pl.len()).collect()
    except (OSError, ValueError, KeyError, TypeError, pl.exceptions.PolarsError):
        raise incomplete(path) from None
    return posts


def post_files(folder: Path) -> list[str]:
    """The ids of all posts that the folder has held, also those that were undone since."""
    return [path.stem for path in (folder / "posts").glob("*.parquet")]


def links_of(client: Client) -> dict[str, Any]:
    links: dict[str, Any] = {}
    cursor = None
    while True:
        page = client.get("/links", cursor=cursor)
        links |= {entry.pop("run"): entry for entry in page["links"]}
        if not (cursor := page["next"]):
            return links


def read_links(folder: Path) -> tuple[dict[str, Any] | None, datetime | None]:
    """Each run's links, and when they were exported. Releases up to 0.2.0 wrote neither."""
    path = folder / "links.json"
    if not path.exists():
        return None, None
    try:
        written = orjson.loads(path.read_bytes())
        links = {id: entry | {"posts": list(entry["posts"])} for id, entry in written["runs"].items()}
        return links, datetime.fromisoformat(written["at"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise incomplete(path) from None


def incomplete(path: Path) -> Invalid:
    return Invalid("invalid_export", f"{path} is missing or incomplete. Nothing was imported; export again.")


def send_post(client: Client, folder: Path, post: Mapping[str, Any], runs: list[str] | None) -> Any:
    """It reaches these runs, or with None those that it fits. The server passes over one that it has."""
    columns = {"output": "", **post["columns"]}
    restore = {"id": post["id"], "created_at": post["created_at"], "previous": columns.pop("previous")}
    restore |= {"counts": {name: post[name] for name in _COUNTS}, "runs": runs}
    said = {name: post[name] for name in ("dataset", "split", "on", "correct") if post[name] is not None}
    header = frames.header({**said, "project": client.project, "columns": columns, "restore": restore})
    body = [header, _post_path(folder, post["id"]).read_bytes()]
    request = Request("POST", "/actuals", {}, body, {"Content-Type": frame.CONTENT_TYPE})
    return client.transport.call(request, client.timeout)


def write_json(path: Path, entries: Sized) -> None:
    """Whole or not at all. With no entries, it only empties a file that an earlier export left."""
    if len(entries) or path.exists():
        with replacing(path) as partial:
            partial.write_bytes(orjson.dumps(entries, option=orjson.OPT_INDENT_2))
