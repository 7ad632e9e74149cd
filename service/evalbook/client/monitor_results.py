"""Replies about models in production: posts of actuals, histories, watches and alerts."""

from datetime import date, datetime
from typing import Any, Literal, TypedDict

from evalbook import wording
from evalbook.client import printing
from evalbook.client.results import Result
from evalbook.protocol import tables
from evalbook.protocol.tables import Row

_FEW_PERIODS = 10


class Post(Result):
    """What a post of actuals did. If it is spooled or refused, it has no counts, and `reason` says why."""

    _table = tables.POST
    id: str | None
    dataset: str
    status: Literal["stored", "dry_run", "spooled", "refused"]

    def title(self) -> str:
        if "added" not in self:
            return f"Actuals for {self.dataset}: {self.status}. {self['reason']}"
        if self.status == "dry_run":
            return f"Actuals for {self.dataset}: a dry run, so nothing is stored."
        return f"Actuals for {self.dataset}: stored as {self.id}."

    def remarks(self) -> list[str]:
        kept = [
            "Unmatched actuals are kept for later runs. If you expected none, check the ids and the dataset."
        ]
        return [*self.get("notes", ()), *(kept if self.get("unmatched") else ())]


class Posts(Result):
    """Posts of actuals, newest first."""

    _table = tables.POSTS
    posts: list[Row]


class Pruned(Result):
    """What pruning deleted, or in a dry run would delete."""

    runs: int
    posts: int
    kept: int

    def rows(self) -> list[Row]:
        return [dict(self)]

    def title(self) -> str:
        did = "Would delete" if self._asked["dry_run"] else "Deleted"
        runs = wording.counted(self.runs, "run")
        return f"{did} {runs} of {self._asked['name']} from before {self._asked['before']}."

    def remarks(self) -> list[str]:
        return (
            ["Pinned runs are kept, and so are those with pending rows unless you say otherwise."]
            if self.kept
            else []
        )


class ModelSettings(TypedDict, total=False):
    """What can be set for a model."""

    baseline_from: date | str | None
    retired: bool
    exported_at: datetime  # Only for an import.


class Models(Result):
    """A row for each name and split, with those that need attention first."""

    _table = tables.MODELS
    models: list[Row]


class History(Result):
    """A metric over time, as one series for each name, split and slice."""

    _table = tables.HISTORY
    series: list[Row]

    def add_older(self, page: Row) -> None:
        """Adds the points of the next page of the same history."""
        known = {(each["name"], each.get("split"), each.get("where")): each for each in self.series}
        for older in page["series"]:
            if newer := known.get((older["name"], older.get("split"), older.get("where"))):
                newer["points"] = older["points"] + newer["points"]
            else:
                self.series.append(older)
        self.series.sort(key=lambda each: each["name"])
        self["next"] = page["next"]

    def printed_rows(self) -> list[Row]:
        return [self._printed(row) for row in self.rows()]

    def table(self, most: int | None = printing.SHOWN_ROWS) -> printing.Cells:
        """Returns the newest points of each series, since they say how it is doing now."""
        rows = printing.without_empty(self.printed_rows(), *self._table.optional)
        if most is None or len(rows) <= most:
            return super().table(most)
        lengths = [len(each["points"]) for each in self.series]
        each_gets = most
        while each_gets > 1 and sum(min(length, each_gets) for length in lengths) > most:
            each_gets -= 1
        table, end = printing.cells([], rows), 0
        for length in lengths:
            end += length
            if length > each_gets:
                table.append(printing.gap(f"{length - each_gets:,} earlier", table))
            table += printing.cells(rows[end - min(length, each_gets) : end], rows[:1])[1:]
        return table

    def remarks(self) -> list[str]:
        remarks = [remark for each in self.series for remark in self._verdict(each)]
        if times := sorted({each["time"] for each in self.series if each.get("time")}):
            remarks.append(f"Rows are put into periods by `{'` or `'.join(times)}`.")
        if day := self.get("pruned_before"):
            remarks.append(f"This history lacks the runs from before {day} that were pruned.")
        lines = {(each["name"], each.get("split")): each for each in self.series}.values()
        if replaced := sum(each.get("replaced_rows", 0) for each in lines):
            remarks.append(f"Left out for being logged again: {wording.counted(replaced, 'row')}.")
        for line in lines:
            who = line["name"] + (f" on {line['split']}" if line.get("split") else "")
            if line.get("state") == "stale":
                remarks.append(f"{who} is stale: its rows or actuals have stopped arriving.")
            elif line.get("state") == "retired":
                remarks.append(f"{who} is retired.")
            if line.get("baseline_from"):
                remarks.append(f"{who} is judged from {line['baseline_from']} on.")
        remarks += [
            f"{line['name']} changed {each['field']} from {each['from']} to {each['to']} ({each['period']})."
            for line in lines
            for each in line.get("changes", ())[-3:]
        ]
        if unfit := sum(each.get("left_out", 0) for each in lines):
            remarks.append(
                f"Left out for having no column to fit the question: {wording.counted(unfit, 'run')}."
            )
        return remarks

    def _printed(self, row: Row) -> Row:
        shown = {"name": row["name"], "split": row.get("split")}
        if "slice" in row:
            shown["slice"] = "(missing)" if row["slice"] is None else str(row["slice"])
        if "period" in row:
            row["interval"] = None if row.get("low") is None else [row["low"], row["high"]]
            names = ["period", "n", "pending", "value", "interval"]
            last = {"note": None if row.get("decides", True) else "not tested"}
        else:
            names = ["version", "evaluated_at", "step", "pending", "value", "test_set_changed"]
            last = {"regression": _regression(row)}
        return shown | {self["metric"] if name == "value" else name: row.get(name) for name in names} | last

    def _verdict(self, series: Row) -> list[str]:
        who = series["name"] + (f" on {series['split']}" if series.get("split") else "")
        who += f" where {series['where']}" if series.get("where") else ""
        if degraded := series.get("degraded"):
            change = wording.degradation(
                self["metric"], degraded["since"], degraded["before"], degraded["after"], degraded["p_value"]
            )
            return [f"{who} is {change}.", *filter(None, [degraded.get("text")])]
        valued = [point for point in series["points"] if point["value"] is not None]
        if not valued and any(point.get("n") for point in series["points"]):
            return [f"{who} is not tested: its {self['metric']} is undefined throughout."]
        if not series.get("time"):
            return []  # Each run's own row says whether it was tested.
        if series.get("learning"):
            return [f"{who} is not tested: it has too few periods that can be judged."]
        judged = sum(point.get("decides", True) for point in valued)
        verdict = f"{who} shows no lasting worsening in its {wording.counted(judged, 'period')}."
        advice = " So few can hide one: try a shorter `every`." if judged < _FEW_PERIODS else ""
        return [verdict + advice]


def _regression(point: Row) -> Any:
    return "not tested" if point.get("tested_against", "") is None else point["regression"]


class Watch(Result):
    """A watch with its state. Only the reply that creates it has the `secret`."""

    _table = tables.WATCHES
    watch: str
    state: Literal["learning", "ok", "firing"]

    def printed_rows(self) -> list[Row]:
        return _without_unset(self.rows())

    def remarks(self) -> list[str]:
        secret = (
            [f"Alerts are signed with {self['secret']}, which is shown only now."]
            if self.get("secret")
            else []
        )
        return [*_watch_remarks(self), *secret]


class Watches(Result):
    """A project's watches."""

    _table = tables.WATCHES
    watches: list[Row]

    def printed_rows(self) -> list[Row]:
        return _without_unset(self.rows())

    def remarks(self) -> list[str]:
        return [remark for watch in self.watches for remark in _watch_remarks(watch)]


def _without_unset(rows: list[Row]) -> list[Row]:
    """Leaves out the columns that are None in every row. A bound of 0 stays."""
    used = {name for row in rows for name, value in row.items() if value is not None}
    return [{name: value for name, value in row.items() if name in used} for row in rows]


def _watch_remarks(watch: Row) -> list[str]:
    remarks = [wording.firing(watch["metric"], reason) for reason in watch.get("reasons", ())]
    remarks += [f"It cannot be checked. {watch['error']}"] if watch.get("error") else []
    return [f"{watch['watch']}: {remark}" for remark in remarks]


class Alerts(Result):
    """Changes of the watches' states, newest first."""

    _table = tables.ALERTS
    alerts: list[Row]

    def printed_rows(self) -> list[Row]:
        return [
            {"raised_at": alert["at"]}
            | {name: alert.get(name) for name in ("watch", "type", "delivery", "error")}
            | {"text": " ".join(alert["text"].split())}
            for alert in self.alerts
        ]
