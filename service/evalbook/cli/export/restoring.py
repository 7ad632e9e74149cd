"""An import: each run gets the actuals that it had in the source, whatever its labels would give it today."""

from collections import defaultdict, deque
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import orjson
import polars as pl

from evalbook.cli import pair_files
from evalbook.cli.common import say
from evalbook.cli.export import columns, definitions, files, totals
from evalbook.cli.export.folder import JSON, count_of, pairs_path, read_index
from evalbook.client import Client
from evalbook.client.results import Run
from evalbook.domain.digests import digest
from evalbook.errors import Conflict, Invalid, listed, quoted
from evalbook.protocol import progress, splits

Row = dict[str, Any]


@progress.shown("Importing")
def read(client: Client, folder: Path) -> dict[str, Any]:
    exported = read_index(folder).to_dicts()
    posts = files.read_posts(folder)
    pruned = totals.read(folder)
    if not (exported or posts or pruned):
        raise Invalid("invalid_export", f"{folder} holds no runs or actuals. Export the project again.")
    client.project = client.project or [*exported, *posts, *pruned][0]["project"]
    pruned = totals.needed(client, pruned)
    work = _Import(client, folder, exported, posts)
    definitions.read_metrics(client, folder)  # Before the runs, so that each is scored once.
    work.undo_posts()
    work.add_in_order()
    differing = work.settle_actuals()
    work.pin()
    work.restore_totals(pruned)
    work.restore_models()
    definitions.read_watches(client, folder)
    if differing:
        raise Conflict(
            "import_differs",
            f"The rest was imported, but {listed(differing)} could not be given the"
            " exported actuals. Either the run was here already, and has since been moved or had other posts"
            " on one side, or its file was edited. Import into an empty project, or delete the run here and"
            " import again. If the file was edited, export again.",
        )
    return {"project": client.project, "runs": len(exported), "added": len(work.added)} | count_of(posts)


class _Import:
    """Runs and posts may have other ids in the target, so both are looked up by their exported ones."""

    def __init__(self, client: Client, folder: Path, exported: list[Row], posts: list[Row]) -> None:
        self._client, self._folder, self._exported, self._posts = client, folder, exported, posts
        self._pairs = {row["id"]: _pairs(folder, row, as_logged=True) for row in exported}
        self._links, self._exported_at = files.read_links(folder)
        # An import into another project gives new ids, but keeps the microsecond of creation.
        present = {(_created(run), run.name): run for run in client.runs("status = 'finished'")}
        self._known = {run.id for run in present.values()}
        found = {row["id"]: present.get((row["created_at"], row["name"])) for row in exported}
        self._runs = {id: run for id, run in found.items() if run}
        self._post_ids: dict[str, str] = {}
        self.added: set[str] = set()

    def undo_posts(self) -> None:
        """Undoes what an earlier import posted and the source has undone since."""
        ours = {id for post in self._posts for id in self._ids_here(post["id"])}
        extra = [post for post in self._client.posts().posts if post["id"] not in ours]
        if not extra:
            return
        # The folder keeps the file of a post that it listed once. A new folder tells only by its time.
        once = {id for post in files.post_files(self._folder) for id in self._ids_here(post)}
        links = files.links_of(self._client)
        reached = {id for run in self._runs.values() for id in links.get(run["id"], {}).get("posts", ())}
        for post in extra:
            is_older = self._exported_at is not None and _created(post) < self._exported_at
            if post["id"] in once or (post.get("imported") and post["id"] in reached and is_older):
                self._undo(post)

    def _ids_here(self, exported: str) -> tuple[str, str]:
        return exported, digest([exported, self._client.project])

    def _undo(self, post: Row) -> None:
        (latest,) = self._client.posts(post["dataset"], limit=1).posts
        if latest["id"] != post["id"]:
            raise Conflict(
                "import_differs",
                f"The source has undone post {post['id']} to {quoted(post['dataset'])}, but post"
                f" {latest['id']} came after it here. Undo that one, or import into an empty project.",
            )
        self._client.undo_actuals(post["id"])
        say(f"Undid post {post['id']} to {quoted(post['dataset'])}, as the source has.")

    def add_in_order(self) -> None:
        """In the order in which they came, which gives the runs their revisions back."""
        reached = defaultdict(list)
        for run_id, links in (self._links or {}).items():
            for post_id in links["posts"]:
                reached[post_id].append(run_id)

        def send(post: Row) -> None:
            runs = [self._runs[id]["id"] for id in reached[post["id"]] if id in self._runs]
            stored = files.send_post(self._client, self._folder, post, None if self._links is None else runs)
            self._post_ids[post["id"]] = stored["id"]

        waiting = deque(self._posts)
        with progress.shown("Pairs", len(self._exported), "runs") as work:
            for row in work.each(self._exported):
                while waiting and _created(waiting[0]) < row["created_at"]:
                    send(waiting.popleft())
                if row["id"] not in self._runs:
                    self._log(row, self._pairs[row["id"]], self._posts_of(row))
            for post in waiting:
                send(post)

    def _posts_of(self, row: Row) -> list[str] | None:
        """None for an older release's export, which does not say."""
        if self._links is None:
            return None
        reached = self._links.get(row["id"], {}).get("posts", ())
        return [self._post_ids[id] for id in reached if id in self._post_ids]

    def settle_actuals(self) -> list[str]:
        """Gives the runs that still differ. A new one that its posts do not explain brings its actuals."""
        now = {run["id"]: run for run in self._client.runs("status = 'finished'")}
        differing = []
        for row in self._exported:
            run = now.get(self._runs[row["id"]]["id"], self._runs[row["id"]])
            if _differs(run, row) and row["id"] in self.added:
                self._client.delete(run)
                run = self._log(row, _pairs(self._folder, row, as_logged=False), [])
            if _differs(run, row):
                differing.append(f"{run.name}@{run['version']}")
        return differing

    def restore_totals(self, pruned: list[Row]) -> None:
        totals.send(self._client, pruned, self._runs)

    def restore_models(self) -> None:
        added = {row["name"] for row in self._exported if row["id"] in self.added}
        definitions.read_models(self._client, self._folder, sorted(added), self._exported_at)

    def pin(self) -> None:
        pinned = set(self._client.aliases())
        for row in self._exported:
            for alias in set(row["aliases"]) - pinned:
                self._client.set_alias(alias, self._runs[row["id"]])

    def _log(self, row: Row, pairs: pl.LazyFrame, posts: list[str] | None) -> Run:
        row = row | {name: orjson.loads(row[name]) for name in JSON}
        names = ("name", "dataset", "step", "unit", "note", "evaluated_at", "tags", "params", "dropped")
        labels = {name: row[name] for name in names}
        # A split that the dataset implies stays implied, so that it follows an edit of the dataset.
        if row["split"] != splits.implied_by(row["dataset"]):
            labels["split"] = row["split"] or ""
        restore = {name: row[name] for name in ("id", "version", "created_at", "line")}
        restore["links"] = {} if posts is None else {"posts": posts}
        links = (self._links or {}).get(row["id"], {})
        if links.get("replace") is False:
            labels["replace"] = False
        if links.get("waited"):
            restore["links"]["waited"] = True
        if links.get("shares") is not None:
            restore["links"]["shares"] = [self._runs[id]["id"] for id in links["shares"] if id in self._runs]
        if row["columns"].get("id") and pairs.null_count().collect()[row["columns"]["actual"]].item():
            labels["actuals"] = "dataset"
        labels |= {"project": self._client.project, "restore": restore}
        run = pair_files.send(self._client, labels, pairs, row["n"] + row["pending"], row["columns"])
        self._runs[row["id"]] = run
        if run.id not in self._known:
            self.added.add(row["id"])
        return run


def _created(document: Mapping[str, Any]) -> datetime:
    return datetime.fromisoformat(document["created_at"])


def _differs(run: Run, row: Row) -> bool:
    return any(run[name] != row[name] for name in ("fingerprint", "n", "pending"))


def _pairs(folder: Path, row: Row, *, as_logged: bool) -> pl.LazyFrame:
    """The run's pairs, with its latest actuals or with those that it had before any post."""
    count = row["n"] + row["pending"]
    path, logged = pairs_path(folder, row["id"]), files.logged_path(folder, row["id"])
    pairs = _scan(path, count)
    names = pairs.collect_schema().names()
    if as_logged and logged.exists():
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
