"""Replies as objects: dicts whose keys are attributes too, that print as tables and become data frames."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar

from evalbook import wording
from evalbook.client import printing
from evalbook.client.reports import HasPage
from evalbook.protocol import limits, tables
from evalbook.protocol.tables import Row, dataset_and_split, only, side_name

AnyResult = TypeVar("AnyResult", bound="Result")

_HEADLINE = ("mae", "rmse", "r2")


class Result(dict[str, Any]):
    """A reply as a dict whose keys are attributes too, and which prints as a table."""

    _table = tables.FIRST_LIST
    _asked: Mapping[str, Any] = {}

    def asked_with(self: AnyResult, query: Mapping[str, Any]) -> AnyResult:
        """Remembers the question's parameters, which name some columns of the table."""
        self._asked = query
        return self

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def title(self) -> str:
        """The line that is printed above the table."""
        return ""

    def remarks(self) -> list[str]:
        """The lines that are printed under the table."""
        return []

    def rows(self) -> list[Row]:
        """The result's table, as CSV and data frames have it."""
        return list(self._table.rows(self, self._asked))

    def printed_rows(self) -> list[Row]:
        """The table as it is printed, which may have fewer columns."""
        rows = self.rows()
        return [only(row, *self._table.printed) for row in rows] if self._table.printed else rows

    def to_pandas(self) -> Any:
        return importlib.import_module("pandas").DataFrame(self.rows())

    def to_polars(self) -> Any:
        return importlib.import_module("polars").DataFrame(
            self.rows(), infer_schema_length=None, strict=False
        )

    def table(self, most: int | None = printing.SHOWN_ROWS) -> printing.Cells:
        rows = printing.without_empty(self.printed_rows(), *self._table.optional)
        table = printing.cells(rows[:most], rows)
        if most is not None and len(rows) > most:
            table.append(printing.gap(f"{len(rows) - most:,} more", table))
        return table

    def text(self, most: int | None = printing.SHOWN_ROWS) -> str:
        return printing.as_text(self.title(), self.table(most), self.remarks())

    def __repr__(self) -> str:
        return self.text()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self.text())

    def _repr_html_(self) -> str:
        return printing.as_html(self.title(), self.table(), self.remarks())


class Run(HasPage, Result):
    """One logged evaluation. If it is spooled or refused, it has no id or metrics, and `reason` says why."""

    _table = tables.METRICS
    id: str | None
    name: str
    version: int | None
    status: Literal["finished", "open", "spooled", "refused"]
    metrics: dict[str, float | None]
    undefined: dict[str, str]

    def title(self) -> str:
        if self.id is None:
            return f"{self.name}: {self.status}. {self.get('reason', '')}"
        dropped = f", {self['dropped']:,} dropped" if self["dropped"] else ""
        state = "" if self.status == "finished" else ", still open"
        pairs = wording.pairs(self["n"], self.get("pending")) + dropped
        revision = f", revision {self['revision']}" if self.get("revision", 1) > 1 else ""
        about = pairs + dataset_and_split(self) + revision + state
        if "runs" in self:
            about += f", from {wording.counted(self['runs'], 'run')}"
        return f"{tables.reference(self)} in {self['project']}: {about}"

    def _page(self) -> tuple[str, Mapping[str, Any]] | None:
        return (f"/runs/{self.id}", self._asked) if self.id else None

    def _repr_html_(self) -> str:
        return super()._repr_html_() + (self._framed() if self.get("n") else "")


def _listed_name(run: Run) -> str:
    name = run.name if run.version is None else f"{run.name}@{run.version}"
    return name if run.status == "finished" else f"{name} ({run.status})"


class _RunList(Result):
    _table = tables.RUNS


class Runs(list[Run]):
    """A list of runs that prints and converts as a result does."""

    def result(self, columns: Sequence[str] = ()) -> Result:
        """Returns the table that is printed, with these fields beside the usual ones."""
        revised = ["revision"] if any(run.get("revision", 1) > 1 for run in self) else []
        shown = ["run", "n", "pending", *revised, *_HEADLINE, *columns, "dataset", "split", "evaluated_at"]
        rows = []
        for run, flat in zip(self, self._whole().rows(), strict=True):
            whole_params = {f"params.{key}": value for key, value in run.get("params", {}).items()}
            row = run | whole_params | flat | {"run": _listed_name(run)}
            rows.append({name: row.get(name) for name in shown})
        return Result(runs=printing.without_empty(rows, "split", "pending"))

    def to_pandas(self) -> Any:
        return self._whole().to_pandas()

    def to_polars(self) -> Any:
        return self._whole().to_polars()

    def _whole(self) -> Result:
        return _RunList(runs=self)

    def __repr__(self) -> str:
        return self.result().text()

    def _repr_html_(self) -> str:
        return self.result()._repr_html_()


class Metrics(Result):
    """A run's metrics with their intervals, overall or by slice."""

    _table = tables.METRICS
    n: int
    metrics: dict[str, float | None]
    intervals: dict[str, list[float] | None]
    undefined: dict[str, str]

    def title(self) -> str:
        level = wording.percent(self["confidence"], 4)
        scored = wording.pairs(self.n, self.get("pending"), "total" if self.get("sum_by") else "pair")
        if not self.n:
            return f"{scored}."
        return f"{scored}. Intervals at {level}: {self['method']}."

    def printed_rows(self) -> list[Row]:
        rows = [_without(row, "where") for row in self._table.rows(self, {})]
        brief = ("value", "n", *_HEADLINE, "mean_error", "mape")
        if "slices" not in self or not rows or len(rows[0]) < 10 or not rows[0].keys() >= set(brief):
            return rows
        return [only(row, *brief) for row in rows]


class Explanation(Result):
    """The working behind a run's metrics, step by step."""

    _table = tables.STEPS

    def remarks(self) -> list[str]:
        return tables.pending_remarks(self)


class Comparison(HasPage, Result):
    """How two runs differ on the same rows, with a verdict."""

    _table = tables.COMPARISON
    verdict: Literal["a", "b", "tie", "inconclusive"]
    summary: str
    metrics: dict[str, dict[str, Any]]

    def title(self) -> str:
        return self.summary

    def _page(self) -> tuple[str, Mapping[str, Any]]:
        # By id, since a name may mean a newer run by now.
        return "/compare", {**self._asked, **{side: self[side].get("id") for side in "ab"}}

    def _repr_html_(self) -> str:
        return super()._repr_html_() + self._framed()

    def remarks(self) -> list[str]:
        return tables.comparison_remarks(self)

    def printed_rows(self) -> list[Row]:
        if "slices" in self:  # A terminal has room for only the metric that decides.
            rows = [
                only(each, "value", "n") | each["metrics"][self["metric"]] | only(each, "verdict")
                for each in self["slices"]
            ]
        else:
            rows = self.rows()
        return [_told_apart(row) for row in rows if row["a"] is not None or row["b"] is not None]


def _without(row: Row, column: str) -> Row:
    return {name: value for name, value in row.items() if name != column}


def _told_apart(row: Row) -> Row:
    """Writes a and b with as many digits as it takes to tell them apart."""
    return row | dict(zip("ab", wording.apart(row["a"], row["b"], 5), strict=True))


class Segments(Result):
    """The parts of the data in which run b is worse than run a."""

    _table = tables.SEGMENTS
    segments: list[Row]

    def title(self) -> str:
        found = wording.counted(len(self.segments), "segment")
        return f"{found} where b is worse on {self['metric']}, of {self['candidates']:,} searched."


class Moves(Result):
    """The runs that an alias has been pinned to."""

    moves: list[Row]

    def printed_rows(self) -> list[Row]:
        return [
            {
                "run": move.get("reference") or move["run"] or "(deleted)",
                "moved_at": move["at"],
                "by": move["by"],
            }
            for move in self.moves
        ]


class Gate(Result):
    """A run judged by rules, which is true only on a pass."""

    _table = tables.RULES
    outcome: Literal["pass", "fail", "inconclusive"]
    markdown: str

    def __bool__(self) -> bool:
        """So that `assert client.gate(...)` holds only on a pass."""
        return self.outcome == "pass"

    def title(self) -> str:
        against = f" against {side_name(self['baseline'])}" if self.get("baseline") else ""
        return f"Gate: {self.outcome}, for {side_name(self['candidate'])}{against}{dataset_and_split(self)}"

    def remarks(self) -> list[str]:
        notes = list(self.get("notes") or ())
        return notes if any("pending" in note for note in notes) else notes + tables.pending_remarks(self)


class _Standings(Result):
    """A leaderboard or summary. These have no pages, so a long one is cut short."""

    def _is_cut(self) -> bool:
        raise NotImplementedError

    def remarks(self) -> list[str]:
        if self._asked.get("limit") or not self._is_cut():
            return []
        return [
            f"A reply has room for only {limits.RUNS_PAGE.most:,} entries or boards, and there are more. Get"
            " them all as CSV, with `Client.csv` or --format csv, or narrow `where`, or give a `limit`."
        ]

    def _check_whole(self) -> None:
        if remarks := _Standings.remarks(self):
            raise ValueError(remarks[0])

    def to_pandas(self) -> Any:
        self._check_whole()
        return super().to_pandas()

    def to_polars(self) -> Any:
        self._check_whole()
        return super().to_polars()


class Leaderboard(_Standings):
    """Runs or sets of runs in rank order, on one board for each test set."""

    _table = tables.LEADERBOARD
    boards: list[Row]

    def _is_cut(self) -> bool:
        lacks_entries = any(len(board["entries"]) < board["entry_count"] for board in self.boards)
        return lacks_entries or len(self.boards) < self["board_count"]

    def title(self) -> str:
        parts = (
            [f"The last columns give {self['metric']} by {' and '.join(self['by'])}."] if "by" in self else []
        )
        parts += [f"Skill is against {self['baseline']}."] if "baseline" in self else []
        return " ".join(parts)

    def remarks(self) -> list[str]:
        metric, entries = self["metric"], [entry for board in self.boards for entry in board["entries"]]
        causes = (
            each.get("reason", "").rstrip(".") or each["run"].get("undefined", {}).get(metric)
            for each in entries
            if each["value"] is None
        )
        undefined = [f"{metric} is undefined: {cause}." for cause in dict.fromkeys(causes) if cause]
        reasons = (entry.get("skill_reason") for entry in entries)
        skill = [f"Skill: {reason.rstrip('.')}." for reason in dict.fromkeys(reasons) if reason]
        return [*undefined, *skill, *super().remarks()]

    def printed_rows(self) -> list[Row]:
        rows = []
        for board in self.boards:
            rows += [self._printed(board, entry, self._asked.get("group_by")) for entry in board["entries"]]
            for pinned in board.get("pinned") or ():
                rows.append(self._printed(board, pinned, None) | {"pinned": f"@{pinned['alias']}"})
        return rows

    def _printed(self, board: Row, entry: Row, grouped: Any) -> Row:
        metric, better = self["metric"], entry.get("better_version")
        row = tables.entry_row(self, board, entry, "key" if grouped else None)
        who = ("key", "runs") if grouped else ("name", "runs" if "runs" in row else "version")
        names = ("dataset", "split", "n", *(["lost"] if "lost" in row else []), "pending", "rank", *who)
        printed = {"test_set": row["test_set"][:8]} | {name: row.get(name) for name in names}
        printed |= {metric: row["value"], "tied_with_best": row.get("tied_with_best")}
        printed["better_version"] = better and f"@{better['version']}: {wording.number(better['value'], 5)}"
        printed |= only(entry, "skill", "skill_interval")
        if entry.get("skill_interval"):
            printed["skill_interval"] = wording.interval(entry["skill_interval"])
        return printed | {self._heading(each): each["metrics"][metric] for each in entry.get("slices", ())}

    def _heading(self, part: Row) -> str:
        """Returns a slice's heading, such as horizon=3. A bin or a combination goes by its filter."""
        value = part["value"]
        return str(part["where"]) if isinstance(value, (list, dict)) else f"{self['by'][0]}={value}"


class Summary(_Standings):
    """A metric summarised over groups of runs, such as seeds or folds."""

    _table = tables.SUMMARY
    groups: list[Row]

    def _is_cut(self) -> bool:
        return bool(len(self.groups) < self["group_count"])

    def printed_rows(self) -> list[Row]:
        rows = [_without(row, "metric") for row in self._table.rows(self, {})]
        # An empty cell, which is how False prints, would be too easy to miss.
        return [row | {"comparable": "no"} if row.get("comparable") is False else row for row in rows]


class MetricDefinition(Result):
    """A metric of the project."""

    _table = tables.DEFINITION
    name: str
    formula: str


class MetricDefinitions(Result):
    """The metrics that a project has defined."""

    _table = tables.DEFINITIONS
    metrics: list[Row]
