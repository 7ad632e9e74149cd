"""A project as a folder: runs.parquet with the labels, and pairs/run_id=ID/pairs.parquet for each run."""

from collections import deque
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import orjson
import polars as pl

from evalbook.cli import pair_files
from evalbook.cli.common import say
from evalbook.cli.export import columns, definitions, files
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
_JSON = ("tags", "params", "columns", "line")


def _pairs_path(folder: Path, run_id: str) -> Path:
    return folder / "pairs" / f"run_id={files.checked_id(run_id)}" / "pairs.parquet"


@progress.shown("Exporting")
def write(client: Client, folder: Path) -> dict[str, Any]:
    # A search by a metric waits until every run has it, and a plain list does not.
    for metric in client.own_metrics().metrics:
        client.runs(sort=metric["name"], limit=1)
    everything = client.runs(sort="created_at")
    posts = client.posts().posts[::-1]  # After the runs, so that it has every post that they show.
    runs = [run for run in everything if run.status == "finished"]
    if not runs and not posts:
        raise NotFound("empty", "The project has no finished runs. Check --project.")
    project = [*runs, *posts][0]["project"]
    if len(runs) < len(everything):
        say(f"{len(everything) - len(runs)} open runs are left out. Finish them first to export them.")
    index = folder / "runs.parquet"
    earlier = _read_index(folder) if index.exists() else None
    exported = {row["id"]: row for row in earlier.to_dicts()} if earlier is not None else {}
    for row in [*exported.values()][:1] or files.read_posts(folder)[:1]:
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
    return {"project": project, "runs": len(runs), "fetched": len(new)} | _count_of(posts)


def _count_of(posts: list[dict[str, Any]]) -> dict[str, int]:
    return {"posts": len(posts)} if posts else {}


def _is_current(folder: Path, run: Run, row: dict[str, Any] | None) -> bool:
    if not _pairs_path(folder, run["id"]).exists():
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
    files.fetch(client, route, _pairs_path(folder, run["id"]), revision=run["revision"])


def _index(runs: list[Run], aliases: dict[str, Run]) -> pl.DataFrame:
    metrics = dict.fromkeys((name for run in runs for name in run.metrics), pl.Float64)
    rows = [
        {**run, **run.metrics, "aliases": [name for name, pinned in aliases.items() if pinned.id == run.id]}
        | {name: orjson.dumps(run.get(name)).decode() for name in _JSON}
        for run in runs
    ]
    schema = (
        _PLAIN
        | {"split": pl.String, "pending": pl.Int64, "revision": pl.Int64}
        | dict.fromkeys((*_TIMES, *_JSON), pl.String)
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
        _pairs_path(folder, run_id): orjson.loads(columns)
        for run_id, columns in _read_index(folder).select("id", "columns").rows()
    }
    columns.align({path: roles[path] for path in roles if path.exists()})


def _set_aside(folder: Path, gone: pl.DataFrame) -> None:
    """The folder may be the last copy of a deleted run, so such runs move to an export of their own."""
    if gone.is_empty():
        return
    removed = folder / "removed"
    (removed / "pairs").mkdir(parents=True, exist_ok=True)
    before = [_read_index(removed)] if (removed / "runs.parquet").exists() else []
    _write_index(
        removed, pl.concat([*before, gone], how="diagonal").unique("id", keep="last", maintain_order=True)
    )
    for run_id in gone["id"]:
        source, target = (_pairs_path(each, run_id) for each in (folder, removed))
        if source.exists():
            target.parent.mkdir(exist_ok=True)
            source.replace(target)
            source.parent.rmdir()
        files.logged_path(folder, run_id).unlink(missing_ok=True)  # Its pairs have every actual.
    _align(removed)
    say(f"{len(gone)} runs are no longer in the project. Their export has moved to {removed}.")


def _read_index(folder: Path) -> pl.DataFrame:
    try:
        index = pl.read_parquet((folder / "runs.parquet").read_bytes())
        index.select(*_PLAIN, *_TIMES, *_JSON, "aliases")
        if not (folder / "posts.json").exists():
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


@progress.shown("Importing")
def read(client: Client, folder: Path) -> dict[str, Any]:
    exported = _read_index(folder).to_dicts()
    posts = files.read_posts(folder)
    if not exported and not posts:
        raise Invalid("invalid_export", f"{folder} holds no runs or actuals. Export the project again.")
    client.project = client.project or [*exported, *posts][0]["project"]
    pairs = {row["id"]: _as_logged(folder, row) for row in exported}
    definitions.read_metrics(client, folder)  # Before the runs, so that each is scored once.
    # An import into another project gives new ids, but keeps the microsecond of creation.
    present = {(_created(run), run.name): run for run in client.runs("status = 'finished'")}
    known = {run.id for run in present.values()}
    pinned = client.aliases()
    waiting = deque(posts)
    added: dict[str, dict[str, Any]] = {}
    with progress.shown("Pairs", len(exported), "runs") as work:
        for row in work.each(exported):
            while waiting and _created(waiting[0]) < row["created_at"]:
                files.send_post(client, folder, waiting.popleft())
            run = present.get((row["created_at"], row["name"])) or _log(client, row, pairs[row["id"]])
            if run.id not in known:
                added[run["id"]] = row
            for alias in set(row["aliases"]) - set(pinned):
                client.set_alias(alias, run)
        for post in waiting:
            files.send_post(client, folder, post)
    for run in client.runs("status = 'finished'") if added else ():
        if run["id"] in added and run["fingerprint"] != added[run["id"]]["fingerprint"]:
            say(
                f"The pairs of {quoted(run.name)} were edited after the export, or other actuals have been"
                " posted for it, so it is on another test set now."
            )
    definitions.read_watches(client, folder)
    return {"project": client.project, "runs": len(exported), "added": len(added)} | _count_of(posts)


def _created(document: Mapping[str, Any]) -> datetime:
    return datetime.fromisoformat(document["created_at"])


def _as_logged(folder: Path, row: dict[str, Any]) -> pl.LazyFrame:
    """The run's pairs, with the actuals that it had before any post."""
    count = row["n"] + row["pending"]
    path, logged = _pairs_path(folder, row["id"]), files.logged_path(folder, row["id"])
    pairs = _scan(path, count)
    names = pairs.collect_schema().names()
    if logged.exists():
        actual = orjson.loads(row["columns"])["actual"]
        pairs = pl.concat([pairs.drop(actual), _scan(logged, count)], how="horizontal").select(names)
    return pair_files.as_float32(pairs, [name for name in columns.float32(path) if name in names])


def _scan(path: Path, count: int) -> pl.LazyFrame:
    try:
        rows = columns.as_stored(path)
        if rows.select(pl.len()).collect().item() == count:
            return rows
    except (OSError, LookupError, pl.exceptions.PolarsError):
        pass
    raise files.incomplete(path)


def _log(client: Client, row: dict[str, Any], pairs: pl.LazyFrame) -> Run:
    row = row | {name: orjson.loads(row[name]) for name in _JSON}
    labels = {
        name: row[name]
        for name in ("name", "dataset", "step", "unit", "note", "evaluated_at", "tags", "params", "dropped")
    }
    # A split that the dataset implies stays implied, so that it follows an edit of the dataset.
    if row["split"] != splits.implied_by(row["dataset"]):
        labels["split"] = row["split"] or ""
    restore = {name: row[name] for name in ("id", "version", "created_at", "line")}
    if row["columns"].get("id") and pairs.null_count().collect()[row["columns"]["actual"]].item():
        labels["actuals"] = "dataset"
    labels |= {"project": client.project, "restore": restore}
    return pair_files.send(client, labels, pairs, row["n"] + row["pending"], row["columns"])
