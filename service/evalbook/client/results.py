"""Replies as objects: dicts whose keys are attributes too, that print as tables and become data frames."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar

from evalbook import wording
from evalbook.client import printing
from evalbook.client.reports import HasPage
from evalbook.protocol import limits
from evalbook.protocol.labels import flattened

Row = dict[str, Any]
AnyResult = TypeVar("AnyResult", bound="Result")

_HEADLINE = ("mae", "rmse", "r2")


class Result(dict[str, Any]):
    """A reply as a dict whose keys are attributes too, and which prints as a table."""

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
        return ""

    def remarks(self) -> list[str]:
        """The lines that are printed under the table."""
        return []

    def rows(self) -> list[Row]:
        """The result's main table: by default its first list."""
        return next((value for value in self.values() if isinstance(value, list)), [dict(self)])

    def shown_rows(self) -> list[Row]:
        """The main table as it is printed, which may have fewer columns."""
        return self.rows()

    def to_pandas(self) -> Any:
        return importlib.import_module("pandas").DataFrame(self.rows())

    def to_polars(self) -> Any:
        return importlib.import_module("polars").DataFrame(
            self.rows(), infer_schema_length=None, strict=False
        )

    def table(self, most: int | None = printing.SHOWN_ROWS) -> list[list[str]]:
        rows = self.shown_rows()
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


def _flat(run: Row) -> Row:
    nested = {
        key: value for kind in ("params", "tags") for key, value in flattened(f"{kind}.", run.get(kind, {}))
    }
    plain = {key: value for key, value in run.items() if not isinstance(value, dict)}
    return {**plain, **run["metrics"], **nested}


def _whole_params(run: Row) -> Row:
    return {f"params.{key}": value for key, value in run.get("params", {}).items()}


def reference(run: Row) -> str:
    return f"{run['name']}@{run['version']}"


def without_empty(rows: list[Row], *optional: str) -> list[Row]:
    """Leaves out each optional column that says nothing in any row."""
    empty = {name for name in optional if not any(row.get(name) for row in rows)}
    return [{name: value for name, value in row.items() if name not in empty} for row in rows]


def _side(side: Row) -> str:
    if "runs" not in side:
        return reference(side)
    runs, test_sets = wording.counted(side["runs"], "run"), wording.counted(side["test_sets"], "test set")
    return f"{side['where']} ({runs}, {test_sets})"


def _data(result: Row) -> str:
    """The dataset and the split that a result rests on, to follow other text."""
    return "".join(f", {label} {result[label]}" for label in ("dataset", "split") if result.get(label))


def _pending(rows: int) -> str:
    return f"This leaves out {wording.counted(rows, 'pending row')}."


def _scores(result: Row) -> list[Row]:
    intervals = result.get("intervals")
    rows = []
    for name, value in result["metrics"].items():
        row = {"metric": name, "value": value}
        if intervals:
            row["interval"] = intervals[name]
        if result["undefined"]:
            row["undefined"] = result["undefined"].get(name)
        rows.append(row)
    return rows


class Run(HasPage, Result):
    """One logged evaluation. If it is spooled or refused, it has no id or metrics, and `reason` says why."""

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
        return f"{self.name}@{self.version} in {self['project']}: {pairs}{_data(self)}{revision}{state}"

    def rows(self) -> list[Row]:
        return _scores(self)

    def _page(self) -> tuple[str, Mapping[str, Any]] | None:
        return (f"/runs/{self.id}", self._asked) if self.id else None

    def _repr_html_(self) -> str:
        return super()._repr_html_() + (self._framed() if self.get("n") else "")


def _listed_name(run: Run) -> str:
    name = run.name if run.version is None else f"{run.name}@{run.version}"
    return name if run.status == "finished" else f"{name} ({run.status})"


class Runs(list[Run]):
    """A list of runs that prints and converts as a result does."""

    def result(self, columns: Sequence[str] = ()) -> Result:
        revised = ["revision"] if any(run.get("revision", 1) > 1 for run in self) else []
        shown = ["run", "n", "pending", *revised, *_HEADLINE, *columns, "dataset", "split", "evaluated_at"]
        rows = [_whole_params(run) | _flat(run) | {"run": _listed_name(run)} for run in self]
        return Result(
            runs=without_empty([{name: row.get(name) for name in shown} for row in rows], "split", "pending")
        )

    def to_pandas(self) -> Any:
        return Result(runs=[*map(_flat, self)]).to_pandas()

    def to_polars(self) -> Any:
        return Result(runs=[*map(_flat, self)]).to_polars()

    def __repr__(self) -> str:
        return self.result().text()

    def _repr_html_(self) -> str:
        return self.result()._repr_html_()


class Metrics(Result):
    """A run's metrics with their intervals, overall or by slice."""

    n: int
    metrics: dict[str, float | None]
    intervals: dict[str, list[float] | None]
    undefined: dict[str, str]

    def title(self) -> str:
        level = wording.percent(self["confidence"], 4)
        return f"{wording.pairs(self.n, self.get('pending'))}. Intervals at {level}: {self['method']}."

    def rows(self) -> list[Row]:
        if "slices" not in self:
            return _scores(self)
        return [{"value": each["value"], "n": each["n"], **each["metrics"]} for each in self["slices"]]

    def shown_rows(self) -> list[Row]:
        rows = self.rows()
        brief = ("value", "n", *_HEADLINE, "mean_error", "mape")
        if "slices" not in self or not rows or len(rows[0]) < 10 or not rows[0].keys() >= set(brief):
            return rows
        return [{name: row[name] for name in brief} for row in rows]


class Explanation(Result):
    """The working behind a run's metrics, step by step."""

    def remarks(self) -> list[str]:
        return [_pending(self["pending"])] if self.get("pending") else []

    def rows(self) -> list[Row]:
        return [
            {name: step[name] for name in ("title", "working", "value", "reading")} for step in self["steps"]
        ]


class Comparison(HasPage, Result):
    """How two runs differ on the same rows, with a verdict."""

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
        remarks = [f"a is {_side(self['a'])} and b is {_side(self['b'])}{_data(self)}."]
        if self["only_a"] or self["only_b"]:
            remarks.append(f"{self['only_a']:,} pairs are only in a, and {self['only_b']:,} only in b.")
        if self.get("pending"):
            remarks.append(_pending(self["pending"]))
        if self.get("rows_needed"):
            remarks.append(f"About {self['rows_needed']:,} rows would settle a difference of this size.")
        return remarks

    def rows(self) -> list[Row]:
        if "slices" not in self:
            return [{"metric": name, **entry} for name, entry in self.metrics.items()]
        return [
            {
                "value": each["value"],
                "n": each["n"],
                **each["metrics"][self["metric"]],
                "verdict": each["verdict"],
            }
            for each in self["slices"]
        ]

    def shown_rows(self) -> list[Row]:
        return [_told_apart(row) for row in self.rows() if row["a"] is not None or row["b"] is not None]


def _told_apart(row: Row) -> Row:
    return row | dict(zip("ab", wording.apart(row["a"], row["b"], 5), strict=True))


class Segments(Result):
    """The parts of the data in which run b is worse than run a."""

    segments: list[Row]

    def title(self) -> str:
        found = wording.counted(len(self.segments), "segment")
        return f"{found} where b is worse on {self['metric']}, of {self['candidates']:,} searched."

    def rows(self) -> list[Row]:
        return self.segments


class Moves(Result):
    """The runs that an alias has been pinned to."""

    moves: list[Row]

    def shown_rows(self) -> list[Row]:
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

    outcome: Literal["pass", "fail", "inconclusive"]
    markdown: str

    def __bool__(self) -> bool:
        """So that `assert client.gate(...)` holds only on a pass."""
        return self.outcome == "pass"

    def title(self) -> str:
        against = f" against {_side(self['baseline'])}" if self.get("baseline") else ""
        return f"Gate: {self.outcome}, for {_side(self['candidate'])}{against}{_data(self)}"

    def remarks(self) -> list[str]:
        notes = list(self.get("notes") or ())
        if self.get("pending") and not any("pending" in note for note in notes):
            notes.append(_pending(self["pending"]))
        return notes

    def shown_rows(self) -> list[Row]:
        return without_empty(self.rows(), "rows_needed")

    def rows(self) -> list[Row]:
        names = ("outcome", "metric", "where", "baseline", "candidate", "rows_needed", "reason")
        rows = []
        for rule in self["rules"]:
            not_passed = [part for part in rule.get("slices", ()) if part["outcome"] != "pass"]
            # A slice takes from its rule whatever it does not say itself, except the rows it needs.
            rows += [
                {name: (rule | {"rows_needed": None} | each).get(name) for name in names}
                for each in (rule, *not_passed)
            ]
        return rows


class _Standings(Result):
    """A table that has no pages, and so may be longer than a reply."""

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

    boards: list[Row]

    def _is_cut(self) -> bool:
        lacks_entries = any(len(board["entries"]) < board["entry_count"] for board in self.boards)
        return lacks_entries or len(self.boards) < self["board_count"]

    def rows(self) -> list[Row]:
        grouped = self._is_grouped()
        return [self._row(board, entry, grouped) for board in self.boards for entry in board["entries"]]

    def title(self) -> str:
        parts = (
            [f"The last columns give {self['metric']} by {' and '.join(self['by'])}."] if "by" in self else []
        )
        parts += [f"Skill is against {self['baseline']}."] if "baseline" in self else []
        return " ".join(parts)

    def remarks(self) -> list[str]:
        reasons = (entry.get("skill_reason") for board in self.boards for entry in board["entries"])
        skill = [f"Skill: {reason.rstrip('.')}." for reason in dict.fromkeys(reasons) if reason]
        return [*skill, *super().remarks()]

    def shown_rows(self) -> list[Row]:
        rows, grouped = [], self._is_grouped()
        for board in self.boards:
            for entry in board["entries"]:
                row = self._row(board, entry, grouped)
                if better := entry.get("better_version"):
                    row["better_version"] = f"@{better['version']}: {wording.number(better['value'], 5)}"
                if entry.get("skill_interval"):
                    row["skill_interval"] = wording.interval(entry["skill_interval"])
                rows.append(row)
            for pinned in board.get("pinned") or ():
                rows.append(self._row(board, pinned, False) | {"pinned": f"@{pinned['alias']}"})
        return without_empty(rows, "dataset", "split", "pending", "better_version")

    def _is_grouped(self) -> bool:
        entries = [entry for board in self.boards for entry in board["entries"]]
        return any(entry.get("key") is not None or entry.get("runs", 1) > 1 for entry in entries)

    def _row(self, board: Row, entry: Row, grouped: bool) -> Row:
        if grouped:
            who = {"key": entry["key"], "runs": entry["runs"]}
        else:
            who = {"name": entry["run"]["name"], "version": entry["run"]["version"]}
        return {
            "test_set": board["fingerprint"][:8],
            "dataset": board.get("dataset"),
            "split": board.get("split"),
            "n": board["n"],
            "pending": (entry if grouped else entry["run"]).get("pending"),
            "rank": entry.get("rank"),
            **who,
            self["metric"]: entry["value"],
            "tied_with_best": entry.get("tied_with_best"),
            "better_version": (entry.get("better_version") or {}).get("version"),
            **{name: entry[name] for name in ("skill", "skill_interval") if name in entry},
            **{self._heading(each): each["metrics"][self["metric"]] for each in entry.get("slices", ())},
        }

    def _heading(self, part: Row) -> str:
        """Such as horizon=3. A bin or a combination goes by the filter that selects it."""
        value = part["value"]
        return str(part["where"]) if isinstance(value, (list, dict)) else f"{self['by'][0]}={value}"


class Summary(_Standings):
    """A metric summarised over groups of runs, such as seeds or folds."""

    groups: list[Row]

    def _is_cut(self) -> bool:
        return bool(len(self.groups) < self["group_count"])

    def rows(self) -> list[Row]:
        return [each | {"best": each["best"] and reference(each["best"])} for each in self.groups]

    def shown_rows(self) -> list[Row]:
        # An empty cell, which is how False prints, would be too easy to miss.
        rows = [row | {"comparable": "no"} if row.get("comparable") is False else row for row in self.rows()]
        return without_empty(rows, "split", "undefined", "dropped", "pending")


class MetricDefinition(Result):
    """A metric of the project."""

    name: str
    formula: str

    def rows(self) -> list[Row]:
        return [{name: self[name] for name in ("name", "formula", "better", "unit")}]

    def shown_rows(self) -> list[Row]:
        return without_empty(self.rows(), "unit")


class MetricDefinitions(Result):
    """The metrics that a project has defined."""

    metrics: list[Row]

    def rows(self) -> list[Row]:
        return [
            {name: metric[name] for name in ("name", "formula", "better", "unit")} for metric in self.metrics
        ]

    def shown_rows(self) -> list[Row]:
        return without_empty(self.rows(), "unit")
