"""A project as a folder: runs.parquet with the labels, and pairs/run_id=ID/pairs.parquet for each run."""

import re
from datetime import datetime
from pathlib import Path
from typing import Any

import orjson
import polars as pl

from evalbook.cli import pair_files
from evalbook.cli.common import progress, say
from evalbook.client import Client
from evalbook.client.results import Run
from evalbook.errors import Conflict, Invalid, NotFound, quoted
from evalbook.protocol import splits

_PLAIN: dict[str, Any] = {
    **dict.fromkeys(("id", "project", "name", "fingerprint", "dataset", "unit", "note"), pl.String),
    **dict.fromkeys(("version", "n", "dropped", "step"), pl.Int64),
}
_TIMES = ("evaluated_at", "created_at")
_JSON = ("tags", "params", "columns", "line")


def _pairs_path(folder: Path, run_id: str) -> Path:
    if not re.fullmatch("[0-9a-f]{32}", run_id):
        raise Invalid("invalid_export", f"{quoted(run_id)} is not a run's id. Export the project again.")
    return folder / "pairs" / f"run_id={run_id}" / "pairs.parquet"


def write(client: Client, folder: Path) -> dict[str, Any]:
    everything = client.runs(sort="created_at")
    runs = [run for run in everything if run.status == "finished"]
    if not runs:
        raise NotFound("empty", "The project has no finished runs. Check --project.")
    if len(runs) < len(everything):
        say(f"{len(everything) - len(runs)} open runs are left out. Finish them first to export them.")
    index = folder / "runs.parquet"
    earlier = _read_index(folder) if index.exists() else None
    if earlier is not None and earlier["project"][0] != runs[0]["project"]:
        raise Conflict(
            "not_empty", f"{folder} holds project {quoted(earlier['project'][0])}. Choose another folder."
        )
    new = [run for run in runs if not _pairs_path(folder, run["id"]).exists()]
    with progress("Exporting", len(new)) as advance:
        for run in new:
            path = _pairs_path(folder, run["id"])
            path.parent.mkdir(parents=True, exist_ok=True)
            client.download(run, path)
            advance()
    if earlier is not None:
        _set_aside(folder, earlier.filter(~pl.col("id").is_in([run["id"] for run in runs])))
    _write_index(folder, _index(runs, client.aliases()))
    return {"project": runs[0]["project"], "runs": len(runs), "fetched": len(new)}


def _index(runs: list[Run], aliases: dict[str, Run]) -> pl.DataFrame:
    metrics = dict.fromkeys((name for run in runs for name in run.metrics), pl.Float64)
    rows = [
        {**run, **run.metrics, "aliases": [name for name, pinned in aliases.items() if pinned.id == run.id]}
        | {name: orjson.dumps(run.get(name)).decode() for name in _JSON}
        for run in runs
    ]
    schema = (
        _PLAIN
        | {"split": pl.String}
        | dict.fromkeys((*_TIMES, *_JSON), pl.String)
        | {"aliases": pl.List(pl.String)}
        | metrics
    )
    frame = pl.DataFrame({name: [row.get(name) for row in rows] for name in schema}, schema=schema)
    return frame.with_columns(
        pl.col(_TIMES).str.to_datetime("%Y-%m-%dT%H:%M:%S%.fZ", time_unit="us", time_zone="UTC")
    )


def _write_index(folder: Path, index: pl.DataFrame) -> None:
    partial = folder / ".runs.parquet.partial"
    index.write_parquet(partial)
    partial.replace(folder / "runs.parquet")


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
    say(f"{len(gone)} runs are no longer in the project. Their export has moved to {removed}.")


def _read_index(folder: Path) -> pl.DataFrame:
    try:
        index = pl.read_parquet((folder / "runs.parquet").read_bytes())
        index.select(*_PLAIN, *_TIMES, *_JSON, "aliases").row(0)
    except (OSError, IndexError, pl.exceptions.PolarsError) as error:
        raise Invalid(
            "invalid_export", f"{folder} is not an export ({error}). Give a folder made by `evalbook export`."
        ) from None
    if "split" not in index.columns:  # Release 0.1.0 had none.
        return index.with_columns(split=pl.Series(map(splits.implied_by, index["dataset"]), dtype=pl.String))
    return index


def read(client: Client, folder: Path) -> dict[str, Any]:
    exported = _read_index(folder).to_dicts()
    client.project = client.project or exported[0]["project"]
    pairs = {run["id"]: _scan(_pairs_path(folder, run["id"]), run["n"]) for run in exported}
    # An import into another project gives new ids, but keeps the microsecond of creation.
    present = {
        (datetime.fromisoformat(run["created_at"]), run["fingerprint"]): run
        for run in client.runs("status = 'finished'")
    }
    known = {run.id for run in present.values()}
    pinned = client.aliases()
    added = 0
    with progress("Importing", len(exported)) as advance:
        for row in exported:
            run = present.get((row["created_at"], row["fingerprint"]))
            if run is None or run.name != row["name"]:
                run = _log(client, row, pairs[row["id"]])
                if run.id not in known:
                    added += 1
            for alias in set(row["aliases"]) - set(pinned):
                client.set_alias(alias, run)
            advance()
    return {"project": client.project, "runs": len(exported), "added": added}


def _scan(path: Path, count: int) -> pl.LazyFrame:
    try:
        rows = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        if rows.select(pl.len()).collect().item() == count:
            return rows
    except (OSError, pl.exceptions.PolarsError):
        pass
    raise Invalid("invalid_export", f"{path} is missing or incomplete. Nothing was imported; export again.")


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
    run = pair_files.send(
        client, labels | {"project": client.project, "restore": restore}, pairs, row["n"], row["columns"]
    )
    if run["fingerprint"] != row["fingerprint"]:
        say(
            f"The pairs of {quoted(run.name)} were edited after the export, so it is on another test set now."
        )
    return run
