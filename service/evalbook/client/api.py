"""The whole API as methods. A run is given by a reference, or as a Run."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict
from urllib.parse import quote

from evalbook.client import results
from evalbook.client.backlog import Backlog
from evalbook.client.delivery import Courier, Delivery
from evalbook.client.logger import Logger
from evalbook.client.results import Result, Run, Runs
from evalbook.client.transport import Request
from evalbook.client.waiting import Patient
from evalbook.protocol import limits

if TYPE_CHECKING:
    from typing import Unpack  # Python 3.10 lacks it.

Reference = str | Run


class Dependence(TypedDict, total=False):
    """The options that say how rows depend on each other, and how sure an interval must be."""

    confidence: float
    group: str
    time: str
    horizon: int
    variance: Literal["acf", "bartlett"]


class Slicing(Dependence, total=False):
    """The options that choose rows and cut them into slices."""

    where: str
    average_by: str
    metrics: Sequence[str]
    by: str | Sequence[str]
    bins: int
    sort: str
    limit: int
    cursor: str


class Ranking(TypedDict, total=False):
    """The options of leaderboards, summaries and histories."""

    metric: str
    where: str
    average_by: str
    limit: int
    project: str


class Client(Logger):
    """A server's whole API as methods.

    Only `log` and `open_run` spool. The other methods raise Unreachable or Refused.
    """

    def __repr__(self) -> str:
        return f"Client({self.transport.url!r}, project={self.project!r})"

    def get(self, path: str, **query: Any) -> Any:
        """Any GET route, by its path under /api/v1."""
        return self._call(Request("GET", path, query))

    def run(self, run: Reference, *, project: str | None = None) -> Run:
        return Run(self.get("/resolve", run=self._reference(run, project), project=project))

    def runs(
        self,
        where: str | None = None,
        *,
        sort: str | None = None,
        limit: int | None = None,
        project: str | None = None,
    ) -> Runs:
        """All that match, or the first `limit`."""
        found = self._paged(
            "/runs", "runs", limits.RUNS_PAGE.most, limit, where=where, sort=sort, project=project
        )
        return Runs(map(Run, found))

    def edit(self, run: Reference, **labels: Any) -> Run:
        from evalbook.client.values import plain

        return Run(self._call(Request.json("PATCH", self._path(run), plain(labels))))

    def delete(self, run: Reference) -> None:
        self._call(Request("DELETE", self._path(run)))

    def pairs(
        self, run: Reference, where: str | None = None, *, sort: str | None = None, limit: int | None = 100
    ) -> Result:
        """For all of a large run, `download` is much faster."""
        path = self._path(run) + "/pairs"
        found = self._paged(path, "pairs", limits.PAIRS_PAGE.most, limit, where=where, sort=sort)
        return Result(pairs=list(found))

    def download(self, run: Reference, path: str | os.PathLike[str]) -> Path:
        """As CSV if the path ends in .csv, else as Parquet. The file appears only when it is whole."""
        path = Path(path)
        query = {"format": "csv" if path.suffix.lower() == ".csv" else "parquet", "project": self.project}
        partial = path.with_name(f".{path.name}.partial")
        request = Request("GET", self._path(run) + "/pairs", query)
        try:
            with self.transport.stream(request, self.timeout) as (_, blocks), partial.open("wb") as file:
                file.writelines(blocks)
            return partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def metrics(self, run: Reference, **query: Unpack[Slicing]) -> results.Metrics:
        return results.Metrics(self._sliced(self._path(run) + "/metrics", **query))

    def explain(self, run: Reference, where: str | None = None) -> results.Explanation:
        return results.Explanation(self.get(self._path(run) + "/explain", where=where))

    def compare(
        self,
        a: Reference,
        b: Reference,
        *,
        metric: str | None = None,
        rows: Literal["all", "shared"] | None = None,
        **query: Unpack[Slicing],
    ) -> results.Comparison:
        return results.Comparison(
            self._sliced(
                "/compare", a=self._reference(a), b=self._reference(b), metric=metric, rows=rows, **query
            )
        )

    def compare_pairs(
        self,
        a: Reference,
        b: Reference,
        where: str | None = None,
        *,
        sort: str | None = None,
        limit: int = 100,
        rows: Literal["all", "shared"] | None = None,
    ) -> Result:
        query = {"a": self._reference(a), "b": self._reference(b), "where": where, "sort": sort, "rows": rows}
        return Result(
            pairs=list(self._paged("/compare/pairs", "pairs", limits.PAIRS_PAGE.most, limit, **query))
        )

    def segments(
        self,
        a: Reference,
        b: Reference,
        *,
        metric: str | None = None,
        rows: Literal["all", "shared"] | None = None,
        **query: Unpack[Slicing],
    ) -> results.Segments:
        return results.Segments(
            self.get(
                "/compare/segments",
                a=self._reference(a),
                b=self._reference(b),
                metric=metric,
                rows=rows,
                **query,
            )
        )

    def leaderboard(
        self, *, confidence: float | None = None, **query: Unpack[Ranking]
    ) -> results.Leaderboard:
        return results.Leaderboard(self.get("/leaderboard", confidence=confidence, **query))

    def summary(self, group_by: str | Sequence[str] = "name", **query: Unpack[Ranking]) -> results.Summary:
        return results.Summary(self.get("/summary", group_by=group_by, **query))

    def history(
        self, name: str | None = None, *, cursor: str | None = None, **query: Unpack[Ranking]
    ) -> results.History:
        return results.History(self.get("/history", name=name, cursor=cursor, **query))

    def gate(
        self,
        candidate: Reference,
        baseline: Reference | None = None,
        *,
        rules: Sequence[Mapping[str, Any]],
        rows: Literal["all", "shared"] = "all",
        **query: Unpack[Dependence],
    ) -> results.Gate:
        runs = {
            "candidate": self._reference(candidate),
            "baseline": None if baseline is None else self._reference(baseline),
        }
        return results.Gate(
            self._call(Request.json("POST", "/gate", {**runs, "rules": rules, "rows": rows, **query}))
        )

    def set_alias(self, alias: str, run: Reference) -> Run:
        request = Request.json("PUT", f"/aliases/{quote(alias, safe='')}", {"run": self._reference(run)})
        return Run(self._call(request)["run"])

    def delete_alias(self, alias: str) -> None:
        self._call(Request("DELETE", f"/aliases/{quote(alias, safe='')}"))

    def aliases(self) -> dict[str, Run]:
        return {each["alias"]: Run(each["run"]) for each in self.get("/aliases")["aliases"]}

    def projects(self) -> Result:
        return Result(self.get("/projects"))

    def catalogue(self) -> Result:
        return Result(self.get("/metrics"))

    def sync(self, *, retry_refused: bool = False, adopt: bool = False, name: str | None = None) -> Delivery:
        """Delivers what waits in the spool for this client's server, as far as its token may.

        With `adopt`, runs whose project cannot be told become the latest versions in this client's project.
        """
        courier = Courier(self._spool(), Patient(self.transport, self.timeout))
        return courier.deliver_all(retry_refused=retry_refused, adopt=adopt, project=self.project, name=name)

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

    def _backlog(self) -> Backlog:
        return Backlog(self._spool(), Patient(self.transport, self.timeout))

    def _call(self, request: Request) -> Any:
        request.query = {**request.query, "project": request.query.get("project") or self.project}
        return Patient(self.transport, self.timeout).call(request)

    def _path(self, run: Reference) -> str:
        reference = self._reference(run)
        # Proxies and URL libraries rewrite slashes and dots, so such names go by id.
        if "/" in reference or not reference.strip("."):
            return f"/runs/{self.run(run).id}"
        return f"/runs/{quote(reference, safe='')}"

    def _paged(self, path: str, key: str, page_size: int, most: int | None, **query: Any) -> Iterator[Any]:
        def everything() -> Iterator[Any]:
            cursor = None
            while True:
                page = self.get(path, limit=min(page_size, most or page_size), cursor=cursor, **query)
                yield from page[key]
                if not (cursor := page["next"]):
                    return

        return islice(everything(), most)

    def _sliced(self, path: str, **query: Any) -> Any:
        """Without a `limit`, every slice."""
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
