"""Replies as flat tables, for `format=csv`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson
import polars as pl
from flask import Response, request
from marshmallow import Schema, validate

from evalbook.api import downloads
from evalbook.api.schemas import fields
from evalbook.concurrency import admitted_as_heavy
from evalbook.errors import Invalid
from evalbook.formats.writing import as_csv, by_rows
from evalbook.protocol import limits
from evalbook.protocol.labels import flattened

CSV = "text/csv"

Row = dict[str, Any]

_ALL = 2**30
_RUN = ("id", "project", "name", "version", "status", "dataset", "split", "step", "n", "pending", "dropped")
_RUN_MORE = ("revision", "fingerprint", "unit", "note", "evaluated_at", "created_at")


@dataclass(frozen=True)
class Table:
    """How a route's reply becomes rows."""

    name: str
    rows: Callable[[Row, Row], Iterator[Row]]  # From a reply and its query.
    columns: Sequence[str]  # These come first, and head even an empty table.
    sizes: Mapping[str, int] = field(default_factory=lambda: {"limit": _ALL})
    needs_by: bool = False

    def download(self, query: Row, answer: Callable[[Row], Row]) -> Response:
        """Every page, unless the request has a `limit` of its own."""
        if self.needs_by and not query.get("by"):
            raise Invalid("invalid_parameter", "This CSV file has a row for each slice. Add `by`.")
        query = query | {name: size for name, size in self.sizes.items() if name not in request.args}
        page = answer(query)
        parts = [self._cells(page, query)]
        if not page.get("next") or "limit" in request.args:
            return self._file(parts)
        if self.needs_by:  # Each page of slices goes over all rows again, so few large ones are quicker.
            query["limit"] *= 5
        with admitted_as_heavy():
            while page.get("next"):
                page = answer(query | {"cursor": page["next"]})
                parts.append(self._cells(page, query))
            return self._file(parts)

    def _file(self, parts: list[pl.DataFrame]) -> Response:
        table = pl.concat(parts, how="diagonal")
        names = sorted(table.columns, key=lambda name: (name.startswith("tags."), name.startswith("params.")))
        cells = pl.DataFrame([table[name] for name in names])
        disposition = {"Content-Disposition": f"attachment; filename={self.name}.csv"}
        return downloads.send(as_csv(by_rows(cells)), CSV, disposition)

    def _cells(self, page: Row, query: Row) -> pl.DataFrame:
        """As columns of text, a page takes a fraction of the memory of its rows."""
        rows = list(self.rows(page, query))
        names = dict.fromkeys([*self.columns, *(name for row in rows for name in row)])
        return pl.DataFrame([pl.Series(n, [_text(row.get(n)) for row in rows], pl.String) for n in names])


def with_format(query: type[Schema]) -> type[Schema]:
    """Adds `csv` to the formats that a query has."""
    own = query().fields.get("format")
    known = [c for v in (own.validators if own else ()) if isinstance(v, validate.OneOf) for c in v.choices]
    about = f"{own.metadata.get('description', '') if own else ''} `csv` gives the whole table, flat."
    choice = fields.choice(*(known or ["json"]), "csv", about=about.strip())
    return type(query.__name__, (query,), {"format": choice})


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else orjson.dumps(value).decode()


def _only(source: Row, *names: str) -> Row:
    return {name: source[name] for name in names if name in source}


def _ends(prefix: str, interval: Sequence[float] | None) -> Row:
    low, high = interval or (None, None)
    return {f"{prefix}low": low, f"{prefix}high": high}


def _with_metrics(row: Row, metrics: Row) -> Row:
    """A project's own metric may be named like another column."""
    return row | {f"metrics.{name}" if name in row else name: value for name, value in metrics.items()}


def _with_run(row: Row, run: Row) -> Row:
    row = row | {name: run[name] for name in (*_RUN, *_RUN_MORE) if name not in row}
    labels = dict([*flattened("params.", run["params"]), *flattened("tags.", run["tags"])])
    return _with_metrics(row, run["metrics"]) | labels


def _with_key(names: Sequence[str], key: Any, row: Row) -> Row:
    """A column for each field that was grouped or sliced by."""
    parts = zip(names, key if len(names) > 1 else [key], strict=True)
    return {f"by.{name}" if name in row else name: part for name, part in parts} | row


def _runs(page: Row, _: Row) -> Iterator[Row]:
    return (_with_run({}, run) for run in page["runs"])


def _entries(reply: Row, query: Row) -> Iterator[Row]:
    metric = reply["metric"]
    for board in reply["boards"]:
        for entry in board["entries"]:
            row = {"test_set": board["fingerprint"], **_only(board, "dataset", "split", "n")}
            row |= {"metric": metric, **_only(entry, "rank", "value", "tied_with_best", "p_value", "pending")}
            if "baseline" in reply:
                row |= _only(entry, "skill", "skill_reason") | _ends("skill_", entry.get("skill_interval"))
            row |= {f"{metric} where {s['where']}": s["metrics"][metric] for s in entry.get("slices", ())}
            if query.get("group_by"):
                yield _with_key(query["group_by"], entry["key"], row | {"runs": entry["runs"]})
            else:
                row["better_version"] = (entry["better_version"] or {}).get("version")
                yield _with_run(_only(entry["run"], "name", "version") | row, entry["run"])


def _groups(reply: Row, query: Row) -> Iterator[Row]:
    for group in reply["groups"]:
        best = group["best"] and f"{group['best']['name']}@{group['best']['version']}"
        row = {"metric": reply["metric"], **group, "best": best}
        yield _with_key(query["group_by"], row.pop("key"), row)


def _points(reply: Row, _: Row) -> Iterator[Row]:
    for series in reply["series"]:
        about = _only(series, "name", "split", *(("slice", "where") if series["where"] else ()))
        since = (series["degraded"] or {}).get("since")
        for point in series["points"]:
            row = about | {"metric": reply["metric"], **point}
            ends = _ends("", row.pop("interval")) if "interval" in row else {}
            yield row | ends | {"degraded_since": since}


def _slices(reply: Row, query: Row) -> Iterator[Row]:
    for each in reply["slices"]:
        yield _with_key(query["by"], each["value"], _with_metrics(_only(each, "where", "n"), each["metrics"]))


def _compared_slices(reply: Row, query: Row) -> Iterator[Row]:
    for each in reply["slices"]:
        row = _only(each, "where", "n", "verdict")
        for metric, change in each["metrics"].items():
            parts = _only(change, "a", "b", "delta") | _ends("", change["interval"])
            row |= {f"{metric}.{name}": value for name, value in (parts | _only(change, "p_value")).items()}
        yield _with_key(query["by"], each["value"], row)


_SLICE_PAGES = {"limit": limits.SLICES_PAGE.most}

RUNS = Table("runs", _runs, (*_RUN, *_RUN_MORE), {"limit": limits.RUNS_PAGE.most})
LEADERBOARD = Table("leaderboard", _entries, ("test_set", "rank"), {"limit": _ALL, "boards": _ALL})
SUMMARY = Table("summary", _groups, ("metric",))
HISTORY = Table("history", _points, ("name", "split", "metric"))
SLICES = Table("slices", _slices, ("where",), _SLICE_PAGES, needs_by=True)
COMPARED_SLICES = Table("compared-slices", _compared_slices, ("where",), _SLICE_PAGES, needs_by=True)
