"""Replies about many runs: leaderboards and summaries."""

from typing import Any, TypeVar

from evalbook import wording
from evalbook.client.results import Result, Row, reference, without_empty
from evalbook.protocol import limits

Some = TypeVar("Some", bound="_Standings")


class _Standings(Result):
    """A table that has no pages, and so may be longer than a reply."""

    _limit: int | None = None

    def asked_with(self: Some, limit: int | None) -> Some:
        self._limit = limit
        return self

    def _is_cut(self) -> bool:
        raise NotImplementedError

    def remarks(self) -> list[str]:
        if self._limit or not self._is_cut():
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
