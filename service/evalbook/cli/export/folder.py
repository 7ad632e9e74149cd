"""A project as a folder: runs.parquet with the labels, and pairs/run_id=ID/pairs.parquet for each run."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import orjson
import polars as pl

from evalbook.cli.common import say
from evalbook.cli.export import columns, definitions, files, totals
from evalbook.client import Client
from evalbook.client.results import Run
from evalbook.client.whole_files import replacing
from evalbook.errors import Conflict, Invalid, NotFound, quoted
from evalbook.protocol import progress, splits

_PLAIN: dict[str, Any] = {
    **dict.fromkeys(("id", "project", "name", "fingerprint", "dataset", "unit", "note"), pl.String),
    **dict.fromkeys(("version", "n", "dropped", "step"), pl.Int64),
}
_TIMES = ("evaluated_at", "created_at")
JSON = ("tags", "params", "columns", "line")


def pairs_path(folder: Path, run_id: str) -> Path:
    return folder / "pairs" / f"run_id={files.checked_id(run_id)}" / "pairs.parquet"


@progress.shown("Exporting")
def write(client: Client, folder: Path) -> dict[str, Any]:
    # A search by a metric waits until every run has it, and a plain list does not.
    for metric in client.own_metrics().metrics:
        client.runs(sort=metric["name"], limit=1)
    everything = client.runs(sort="created_at")
    posts = client.posts().posts[::-1]  # After the runs, so that it has every post that they show.
    links = files.links_of(client)
    runs = [run for run in everything if run.status == "finished"]
    pruned = totals.fetch(client, runs)
    if not (runs or posts or pruned):
        raise NotFound("empty", "The project has no finished runs. Check --project.")
    project = [*runs, *posts, *pruned][0]["project"]
    if len(runs) < len(everything):
        say(f"{len(everything) - len(runs)} open runs are left out. Finish them first to export them.")
    index = folder / "runs.parquet"
    earlier = read_index(folder) if index.exists() else None
    exported = {row["id"]: row for row in earlier.to_dicts()} if earlier is not None else {}
    for row in [*exported.values()][:1] or files.read_posts(folder)[:1] or totals.read(folder)[:1]:
        if row["project"] != project:
            raise Conflict(
                "not_empty", f"{folder} holds project {quoted(row['project'])}. Choose another folder."
            )
    posted_to = {post["dataset"] for post in posts}
    new = [run for run in runs if not _is_current(folder, run, exported.get(run["id"]))]
    with progress.shown("Pairs", len(new), "runs") as work:
        for run in work.each(new):
            _fetch_run(client, folder, run, run["dataset"] in posted_to)
    files.write_posts(client, folder, posts)
    files.write_json(folder / "pruned.json", pruned)
    files.write_json(folder / "links.json", {"at": datetime.now(UTC), "runs": links})
    if earlier is not None:
        _set_aside(
            folder,
            earlier.filter(
                ~pl.col("id").is_in(pl.Series([run["id"] for run in runs], dtype=pl.String).implode())
            ),
        )
    _write_index(folder, _index(runs, client.aliases()))
    _align(folder)
    definitions.write(client, folder)
    return {"project": project, "runs": len(runs), "fetched": len(new)} | count_of(posts)


def count_of(posts: list[dict[str, Any]]) -> dict[str, int]:
    return {"posts": len(posts)} if posts else {}


def _is_current(folder: Path, run: Run, row: dict[str, Any] | None) -> bool:
    if not pairs_path(folder, run["id"]).exists():
        return False
    if row is None:  # An export that was cut short has left the file, at a revision that is not known.
        return bool(run["revision"] == 1)
    # A run that moves takes the actuals that were posted to it as its own.
    moved = row["dataset"] != run["dataset"] and files.logged_path(folder, run["id"]).exists()
    return row["revision"] == run["revision"] and not moved


def _fetch_run(client: Client, folder: Path, run: Run, has_posts: bool) -> None:
    """By revision, so that the file agrees with the index even if a post arrives meanwhile."""
    route, logged = f"/runs/{run['id']}/pairs", files.logged_path(folder, run["id"])
    if has_posts and run["columns"].get("id"):
        files.fetch(client, route, logged, only=run["columns"]["actual"], revision=0)
    else:
        logged.unlink(missing_ok=True)
    files.fetch(client, route, pairs_path(folder, run["id"]), revision=run["revision"])


def _index(runs: list[Run], aliases: dict[str, Run]) -> pl.DataFrame:
    metrics = dict.fromkeys((name for run in runs for name in run.metrics), pl.Float64)
    rows = [
        {**run, **run.metrics, "aliases": [name for name, pinned in aliases.items() if pinned.id == run.id]}
        | {name: orjson.dumps(run.get(name)).decode() for name in JSON}
        for run in runs
    ]
    schema = (
        _PLAIN
        | {"split": pl.String, "pending": pl.Int64, "revision": pl.Int64}
        | dict.fromkeys((*_TIMES, *JSON), pl.String)
        | {"aliases": pl.List(pl.String)}
        | metrics
    )
    frame = pl.DataFrame({name: [row.get(name) for row in rows] for name in schema}, schema=schema)
    return frame.with_columns(
        pl.col(_TIMES).str.to_datetime("%Y-%m-%dT%H:%M:%S%.fZ", time_unit="us", time_zone="UTC")
    )


def _write_index(folder: Path, index: pl.DataFrame) -> None:
    with replacing(folder / "runs.parquet") as partial:
        index.write_parquet(partial)


def _align(folder: Path) -> None:
    roles = {
        pairs_path(folder, run_id): orjson.loads(columns)
        for run_id, columns in read_index(folder).select("id", "columns").rows()
    }
    columns.align({path: roles[path] for path in roles if path.exists()})


def _set_aside(folder: Path, gone: pl.DataFrame) -> None:
    """The folder may be the last copy of a deleted run, so such runs move to an export of their own."""
    if gone.is_empty():
        return
    removed = folder / "removed"
    (removed / "pairs").mkdir(parents=True, exist_ok=True)
    before = [read_index(removed)] if (removed / "runs.parquet").exists() else []
    _write_index(
        removed, pl.concat([*before, gone], how="diagonal").unique("id", keep="last", maintain_order=True)
    )
    for run_id in gone["id"]:
        source, target = (pairs_path(each, run_id) for each in (folder, removed))
        if source.exists():
            target.parent.mkdir(exist_ok=True)
            source.replace(target)
            source.parent.rmdir()
        files.logged_path(folder, run_id).unlink(missing_ok=True)  # Its pairs have every actual.
    _align(removed)
    say(f"{len(gone)} runs are no longer in the project. Their export has moved to {removed}.")


def read_index(folder: Path) -> pl.DataFrame:
    try:
        index = pl.read_parquet((folder / "runs.parquet").read_bytes())
        index.select(*_PLAIN, *_TIMES, *JSON, "aliases")
        if not any((folder / name).exists() for name in ("posts.json", "pruned.json")):
            index.row(0)
    except (OSError, IndexError, pl.exceptions.PolarsError) as error:
        raise Invalid(
            "invalid_export", f"{folder} is not an export ({error}). Give a folder made by `evalbook export`."
        ) from None
    # Release 0.1.0 had none of these.
    if "split" not in index.columns:
        index = index.with_columns(split=pl.Series(map(splits.implied_by, index["dataset"]), dtype=pl.String))
    if "revision" not in index.columns:
        index = index.with_columns(pending=pl.lit(0, pl.Int64), revision=pl.lit(1, pl.Int64))
    return index
