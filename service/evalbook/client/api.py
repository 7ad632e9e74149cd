"""The whole API as methods. A run is given by a reference, or as a Run."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import quote

from evalbook.client import results
from evalbook.client.drift_result import Drift
from evalbook.client.monitor_results import (
    Alerts,
    History,
    Models,
    ModelSettings,
    Post,
    Posts,
    Pruned,
    Watch,
    Watches,
)
from evalbook.client.options import (
    Among,
    Boards,
    Dependence,
    Ranking,
    Revised,
    SegmentSearch,
    Slicing,
    Timeline,
    WatchSettings,
)
from evalbook.client.posts import Poster
from evalbook.client.results import Result, Run, Runs
from evalbook.client.retries import WaitAndRetry
from evalbook.client.spool.delivery import Deliverer, Delivery
from evalbook.client.transport import Request
from evalbook.client.whole_files import replacing
from evalbook.protocol import limits

if TYPE_CHECKING:
    from datetime import date
    from typing import Unpack  # Python 3.10 lacks it.

Reference = str | Run

_PAGE_SIZE = 100


class Client(Poster):
    """A server's whole API as methods.

    Only `log`, `open_run` and `actuals` spool. The other methods raise Unreachable or Refused.
    """

    def __repr__(self) -> str:
        return f"Client({self.transport.url!r}, project={self.project!r})"

    def run(
        self,
        run: Reference,
        *,
        project: str | None = None,
        revision: int | None = None,
        **among: Unpack[Among],
    ) -> Run:
        """Returns a run. With `revision`, it is as it was before later actuals changed it."""
        reference = self._reference(run, project)
        found = self.get("/resolve", run=reference, project=project, revision=revision, **among)
        self._backlog().warn_of_posts([found["dataset"]], found["project"])
        return self._run(found, revision=revision)

    def runs(
        self,
        where: str | None = None,
        *,
        sort: str | None = None,
        limit: int | None = None,
        project: str | None = None,
        **among: Unpack[Among],
    ) -> Runs:
        """Returns the runs that match a search: all, or the first `limit`."""
        found = self._paged(
            "/runs", "runs", limits.RUNS_PAGE.most, limit, where=where, sort=sort, project=project, **among
        )
        return Runs(map(self._run, found))

    def edit(self, run: Reference, **labels: Any) -> Run:
        """Sets a run's labels, `split` and `dataset` too. To narrow a name, pass the result of `run`."""
        from evalbook.client.inputs.values import as_params, plain

        if "params" in labels:
            labels["params"] = as_params(labels["params"])
        return self._run(self._call(Request.json("PATCH", self._path(run), plain(labels))))

    def delete(self, run: Reference, **among: Unpack[Among]) -> None:
        self._call(Request("DELETE", self._path(run, among), among))

    def prune(self, name: str, before: date | str, *, pending: bool = False, dry_run: bool = False) -> Pruned:
        """Deletes the name's runs whose rows all lie before a day in UTC, and keeps their daily totals."""
        body = {"name": name, "before": str(before), "pending": pending, "dry_run": dry_run}
        return Pruned(self._call(Request.json("POST", "/prune", body))).asked_with(body)

    def pairs(
        self,
        run: Reference,
        where: str | None = None,
        *,
        sort: str | None = None,
        limit: int | None = None,
        revision: int | None = None,
        **among: Unpack[Among],
    ) -> Result:
        """Returns the pairs that match: all, or the first `limit`. `download` is faster for a large run."""
        path = self._path(run, among) + "/pairs"
        found = self._paged(
            path, "pairs", limits.PAIRS_PAGE.most, limit, where=where, sort=sort, revision=revision, **among
        )
        return Result(pairs=list(found))

    def download(
        self,
        run: Reference,
        path: str | os.PathLike[str],
        *,
        revision: int | None = None,
        **among: Unpack[Among],
    ) -> Path:
        """Saves a run's pairs as Parquet, or as CSV if the path ends in .csv. No partial file is left."""
        path = Path(path)
        query = {"format": "csv" if path.suffix.lower() == ".csv" else "parquet", "project": self.project}
        request = Request("GET", self._path(run, among) + "/pairs", {**query, "revision": revision, **among})
        with replacing(path) as partial:
            self.transport.save(request, self.timeout, partial)
        return path

    def metrics(self, run: Reference, **query: Unpack[Revised]) -> results.Metrics:
        self._warn_of_posts(query.get("dataset"))
        return results.Metrics(self._sliced(self._path(run, query) + "/metrics", **query)).asked_with(query)

    def explain(
        self, run: Reference, where: str | None = None, *, revision: int | None = None, **among: Unpack[Among]
    ) -> results.Explanation:
        return results.Explanation(
            self.get(self._path(run, among) + "/explain", where=where, revision=revision, **among)
        )

    def compare(
        self,
        a: Reference | None = None,
        b: Reference | None = None,
        *,
        a_runs: str | None = None,
        b_runs: str | None = None,
        metric: str | None = None,
        rows: Literal["all", "shared"] | None = None,
        **query: Unpack[Slicing],
    ) -> results.Comparison:
        """Compares two sides, each a run or a search such as `a_runs="params.depth = 3"`."""
        sides = self._side("a", a, a_runs) | self._side("b", b, b_runs)
        self._check_actuals(sides, query)
        asked: dict[str, Any] = {"metric": metric, "rows": rows, **sides, **query}
        found = results.Comparison(self._sliced("/compare", **asked))
        return found.served_by(self.transport, self.timeout, **{"project": self.project, **asked})

    def compare_pairs(
        self,
        a: Reference,
        b: Reference,
        where: str | None = None,
        *,
        sort: str | None = None,
        limit: int | None = None,
        rows: Literal["all", "shared"] | None = None,
        **among: Unpack[Among],
    ) -> Result:
        query = {"a": self._reference(a), "b": self._reference(b), "where": where, "sort": sort, "rows": rows}
        return Result(
            pairs=list(
                self._paged("/compare/pairs", "pairs", limits.PAIRS_PAGE.most, limit, **query, **among)
            )
        )

    def segments(
        self,
        a: Reference | None = None,
        b: Reference | None = None,
        *,
        a_runs: str | None = None,
        b_runs: str | None = None,
        metric: str | None = None,
        rows: Literal["all", "shared"] | None = None,
        **query: Unpack[SegmentSearch],
    ) -> results.Segments:
        sides = self._side("a", a, a_runs) | self._side("b", b, b_runs)
        self._check_actuals(sides, query)
        return results.Segments(self.get("/compare/segments", metric=metric, rows=rows, **sides, **query))

    def leaderboard(
        self,
        *,
        entries: Literal["latest", "all", "models"] | None = None,
        group_by: str | Sequence[str] | None = None,
        confidence: float | None = None,
        **query: Unpack[Boards],
    ) -> results.Leaderboard:
        self._warn_of_posts(query.get("dataset"), query.get("project"))
        asked = {"entries": entries, "group_by": group_by, "confidence": confidence, **query}
        found = self.get("/leaderboard", boards=limits.RUNS_PAGE.most, **asked)
        return results.Leaderboard(found).asked_with(asked)

    def summary(self, group_by: str | Sequence[str] = "name", **query: Unpack[Ranking]) -> results.Summary:
        self._warn_of_posts(query.get("dataset"), query.get("project"))
        asked = {"group_by": group_by, **query}
        return results.Summary(self.get("/summary", **asked)).asked_with(asked)

    def gate(
        self,
        candidate: Reference | None = None,
        baseline: Reference | None = None,
        *,
        candidate_runs: str | None = None,
        baseline_runs: str | None = None,
        rules: Sequence[Mapping[str, Any]],
        rows: Literal["all", "shared"] = "all",
        allow_pending: bool = False,
        **query: Unpack[Dependence],
    ) -> results.Gate:
        """Judges a run by rules. Pending rows make it inconclusive, unless `allow_pending`."""
        from evalbook.client.inputs.values import plain

        sides = self._side("candidate", candidate, candidate_runs)
        if baseline is not None or baseline_runs is not None:
            sides |= self._side("baseline", baseline, baseline_runs)
        self._check_actuals(sides, query)
        body = _given(
            {"rules": rules, "rows": rows, "allow_pending": allow_pending or None, **sides, **query}
        )
        return results.Gate(self._call(Request.json("POST", "/gate", plain(body))))

    def set_alias(self, alias: str, run: Reference, **among: Unpack[Among]) -> Run:
        request = Request.json(
            "PUT", _named("aliases", alias), {"run": self._reference(run), **_given(among)}
        )
        return self._run(self._call(request)["run"])

    def delete_alias(self, alias: str) -> None:
        self._call(Request("DELETE", _named("aliases", alias)))

    def aliases(self) -> dict[str, Run]:
        return {each["alias"]: self._run(each["run"]) for each in self.get("/aliases")["aliases"]}

    def alias_moves(self, alias: str) -> results.Moves:
        """Who pinned the alias to which run, and when. Newest first."""
        return results.Moves(self.get(_named("aliases", alias) + "/moves"))

    def history(
        self, name: str | Sequence[str] | None = None, *, cursor: str | None = None, **query: Unpack[Timeline]
    ) -> History:
        """A point for each run, or with `every` for each calendar period. Without a `limit`, all of them."""
        self._warn_of_posts(query.get("dataset"), query.get("project"))
        history = History(self.get("/history", name=name, cursor=cursor, **query))
        while history.get("next") and not query.get("limit"):
            history.add_older(self.get("/history", name=name, cursor=history["next"], **query))
        return history

    def drift(self, name: str | Sequence[str] | None = None, **query: Unpack[Timeline]) -> Drift:
        """The predictions and each feature over time, drifted ones first. It needs no actuals."""
        return Drift(self.get("/drift", name=name, **query))

    def models(
        self,
        name: str | Sequence[str] | None = None,
        *,
        metric: str | None = None,
        every: Literal["day", "week", "month", "quarter"] | None = None,
        zone: str | None = None,
        project: str | None = None,
        **among: Unpack[Among],
    ) -> Models:
        """A row for each name and split, with those that need attention first."""
        self._warn_of_posts(among.get("dataset"), project)
        asked = {"name": name, "metric": metric, "every": every, "zone": zone, "project": project}
        return Models(self.get("/models", **asked, **among))

    def edit_model(self, name: str, **settings: Unpack[ModelSettings]) -> Result:
        """Gives a model a new baseline, or retires it. None and False undo that."""
        return Result(self._call(Request.json("PATCH", "/models", {"name": name, **settings})))

    def posts(self, dataset: str | None = None, *, limit: int | None = None) -> Posts:
        """The posts of actuals, or one dataset's, newest first."""
        return Posts(posts=list(self._paged("/actuals", "posts", _PAGE_SIZE, limit, dataset=dataset)))

    def undo_actuals(self, post: str | Post) -> None:
        """Undoes a dataset's latest post, given by its id or as `actuals` returned it."""
        if not isinstance(post, str) and post.get("status", "stored") != "stored":
            raise ValueError(f"That post is not on the server: its status is {post['status']}.")
        for each in [post] if isinstance(post, str) else reversed(post.get("parts") or [post["id"]]):
            self._call(Request("DELETE", _named("actuals", each)))

    def watch(self, watch: str, **settings: Unpack[WatchSettings]) -> Watch:
        """Creates a watch, or replaces all its settings. Given no settings, it only reads the watch."""
        from evalbook.client.inputs.values import plain

        if not settings:
            return Watch(self.get(_named("watches", watch)))
        return Watch(self._call(Request.json("PUT", _named("watches", watch), plain(settings))))

    def watches(self) -> Watches:
        return Watches(self.get("/watches"))

    def delete_watch(self, watch: str) -> None:
        self._call(Request("DELETE", _named("watches", watch)))

    def alerts(self, watch: str | None = None, *, limit: int | None = None) -> Alerts:
        """Returns the alerts of every watch, or of one, newest first."""
        return Alerts(alerts=list(self._paged("/alerts", "alerts", _PAGE_SIZE, limit, watch=watch)))

    def define_metric(
        self,
        name: str,
        formula: str,
        better: Literal["lower", "higher", "nearer zero"] = "lower",
        *,
        unit: str | None = None,
        project: str | None = None,
        restore: bool = False,
    ) -> results.MetricDefinition:
        """Creates a metric or replaces it. Every run of the project gets it, old ones too.

        `restore` is for an import, which must not fail on the limit of the project's total.
        """
        body = {"formula": formula, "better": better, "unit": unit} | ({"restore": True} if restore else {})
        request = Request.json("PUT", _named("metrics", name), body)
        request.query = {"project": project}
        return results.MetricDefinition(self._call(request))

    def own_metrics(self, *, project: str | None = None) -> results.MetricDefinitions:
        catalogue = self.get("/metrics", project=project)["metrics"]
        return results.MetricDefinitions(metrics=[metric for metric in catalogue if metric.get("own")])

    def delete_metric(self, name: str, *, project: str | None = None) -> None:
        self._call(Request("DELETE", _named("metrics", name), {"project": project}))

    def projects(self) -> Result:
        return Result(self.get("/projects"))

    def catalogue(self) -> Result:
        return Result(self.get("/metrics"))

    def sync(self, *, retry_refused: bool = False, adopt: bool = False, name: str | None = None) -> Delivery:
        """Delivers what waits in the spool for this client's server, as far as its token may.

        With `adopt`, runs whose project cannot be told become the latest versions in this client's project.
        """
        spool = Deliverer(self._spool(), WaitAndRetry(self.transport, self.timeout))
        return spool.deliver_all(retry_refused=retry_refused, adopt=adopt, project=self.project, name=name)

    def spooled(self, name: str | None = None) -> Result:
        """The runs in the spool for this client's server: waiting, held or refused."""
        return Result(runs=[run.row for run in self._backlog().runs(name)])

    def discard(self, name: str) -> Result:
        """Deletes this name's runs from the spool, except those of other projects, and lists them."""
        if not name:
            raise ValueError("Give the name of the runs to discard.")
        backlog = self._backlog()
        runs = backlog.own_runs(name, self.project)
        backlog.discard(runs)
        return Result(runs=[run.row for run in runs])

    def get(self, path: str, **query: Any) -> Any:
        """Returns the JSON of any GET route, given by its path under /api/v1."""
        return self._call(Request("GET", path, query))

    def csv(self, path: str, **query: Any) -> str:
        """Returns a whole table as CSV, given by its path under /api/v1, such as "/runs"."""
        return self._text(path, query | {"format": "csv"})

    def markdown(self, path: str, **query: Any) -> str:
        """Returns a table of `csv` as Markdown. For "/compare", the verdict comes before it."""
        return self._text(path, query | {"format": "markdown"})

    def _text(self, path: str, query: dict[str, Any]) -> str:
        self._warn_of_posts(query.get("dataset"), query.get("project"))
        request = Request("GET", path, query | {"project": query.get("project") or self.project})
        with self.transport.stream(request, self.timeout) as (_, blocks):
            return b"".join(blocks).decode()

    def _warn_of_posts(self, dataset: str | None, project: str | None = None) -> None:
        backlog = self._backlog()
        backlog.warn_of_posts(
            [dataset] if dataset else backlog.datasets_with_posts(), project or self.project
        )

    def _call(self, request: Request) -> Any:
        request.query = {**request.query, "project": request.query.get("project") or self.project}
        return WaitAndRetry(self.transport, self.timeout).call(request)

    def _paged(self, path: str, key: str, page_size: int, most: int | None, **query: Any) -> Iterator[Any]:
        def everything() -> Iterator[Any]:
            cursor = None
            while True:
                page = self.get(path, limit=min(page_size, most or page_size), cursor=cursor, **query)
                yield from page[key]
                if not (cursor := page.get("next")):
                    return

        return islice(everything(), most)

    def _run(self, reply: Mapping[str, Any], **asked: Any) -> Run:
        return Run(reply).served_by(self.transport, self.timeout, **asked)

    def _side(self, side: str, run: Reference | None, search: str | None) -> dict[str, str]:
        if run is not None and search is None:
            return {side: self._reference(run)}
        if run is None and search is not None:
            self._backlog().warn_of_any()
            return {f"{side}_runs": search}
        raise TypeError(f"Give either `{side}` or `{side}_runs`.")

    def _check_actuals(self, sides: Mapping[str, str], query: Among) -> None:
        """Raises if a side is on a dataset whose actuals, as posted here, have not reached the server."""
        backlog, split, only = self._backlog(), query.get("split"), query.get("dataset")
        if not (datasets := backlog.datasets_with_posts()):
            return
        for side, given in sides.items():
            if side.endswith("_runs"):
                for dataset in datasets if only is None else datasets & {only}:
                    if self.runs(given, limit=1, split=split, dataset=dataset):
                        backlog.check_actuals_arrived(dataset, self.project)
                continue
            run = self.get("/resolve", run=given, split=split, dataset=only)
            if "runs" in run and run["dataset"] is None:  # It is `name@all`, and may have several.
                name = run["name"].replace("'", "''")
                self._check_actuals({f"{side}_runs": f"name = '{name}'"}, query)
            elif run["dataset"] in datasets:
                backlog.check_actuals_arrived(run["dataset"], run["project"])

    def _path(self, run: Reference, among: Among | None = None) -> str:
        reference = self._reference(run)
        # Proxies and URL libraries rewrite slashes and dots, so such names go by id.
        if "/" in reference or not reference.strip("."):
            among = among or {}
            return f"/runs/{self.run(run, split=among.get('split'), dataset=among.get('dataset')).id}"
        return _named("runs", reference)

    def _sliced(self, path: str, **query: Any) -> Any:
        """Gets a reply with the slices of all its pages, unless the query has a `limit`."""
        if not query.get("by") or query.get("limit"):
            return self.get(path, **query)
        query["limit"] = limits.SLICES_PAGE.most
        document = self.get(path, **query)
        while document["next"]:
            page = self.get(path, **query | {"cursor": document["next"]})
            document |= {"slices": document["slices"] + page["slices"], "next": page["next"]}
        return document

    def _reference(self, run: Reference, project: str | None = None) -> str:
        if not isinstance(run, str):
            if run["id"] is None:
                raise ValueError(
                    f"The run {run['name']!r} is {run['status']}, and not on the server yet."
                    " Call sync() first."
                )
            return str(run["id"])
        self._backlog().check_is_latest(run, project or self.project)
        return run


def _named(collection: str, name: str) -> str:
    """The path of one member of a collection, such as /watches/drift."""
    return f"/{collection}/{quote(name, safe='')}"


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
