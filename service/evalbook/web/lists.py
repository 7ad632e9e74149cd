"""What the pages about many runs share: their search, their messages, and how they print values."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from flask import g, request
from marshmallow import Schema
from werkzeug.datastructures import MultiDict

from evalbook import wording
from evalbook.api import parsing
from evalbook.domain import cursors
from evalbook.domain.run import Run
from evalbook.domain.standings import Board, BoardEntry
from evalbook.errors import Conflict, nearest
from evalbook.expressions import grammar
from evalbook.expressions.literals import write_field, write_value
from evalbook.pair_queries import listing
from evalbook.protocol import parameters
from evalbook.services.models import table
from evalbook.services.runs import search
from evalbook.web.helpers import AGGREGATION, Answer, attempt, link, plainly

RUNS_SHOWN = 50

_RUNS_DESCRIBED = 5
_LABELLING = {"id", "group", "time", "output"}
_FILTER_SIGN = re.compile(r"""[=<>!'"`(]|\s(is|in|i?like)\s""", re.IGNORECASE)


@dataclass(frozen=True)
class RunsTable:
    """One page of the runs table."""

    runs: list[Run]
    skipped: int
    total: int

    @property
    def previous(self) -> str | None:
        place = min(self.skipped, self.total) - RUNS_SHOWN
        return cursors.encode("runs", place) if place > 0 else None

    @property
    def next(self) -> str | None:
        place = self.skipped + RUNS_SHOWN
        return cursors.encode("runs", place) if place < self.total else None

    def digits(self, columns: Sequence[str]) -> dict[str, int]:
        return {
            name: digits_apart((run.scores.metrics.get(name) for run in self.runs), 7) for name in columns
        }


def asked_filter() -> str | None:
    """The page's search. Words with no test among them are looked for in names."""
    text = request.args.get("where", "").strip()
    if not text or _FILTER_SIGN.search(text):
        return text or None
    patterns = ("%" + re.sub(r"[%_\\]", r"\\\g<0>", word) + "%" for word in text.split())
    return " and ".join(f"name ilike {write_value(pattern)}" for pattern in patterns)


def asked_with_filter(schema: type[Schema], *names: str) -> dict[str, Any]:
    given = [(name, value) for name, value in request.args.items(multi=True) if name in names and value]
    given = [(name, asked_filter() or "" if name == "where" else value) for name, value in given]
    return parsing.parameters(schema(only=names), MultiDict(given))


def settings(taken: parameters.Parameters) -> dict[str, Any]:
    """The page's state, as the parameters of its links to the API."""
    found: dict[str, Any] = {}
    for parameter in taken:
        values = [value for value in request.args.getlist(parameter.name) if value]
        found[parameter.name] = values if parameter.takes_several else next(iter(values), None)
    return found | {"where": asked_filter()}


def attempt_plainly(answer: Callable[[], Answer]) -> tuple[Answer | None, str | None]:
    """Like `attempt`, but also for runs that do not go together, which another search can mend."""
    try:
        return attempt(answer)
    except Conflict as problem:
        return None, plainly(problem.detail)


def absent_project() -> dict[str, Any] | None:
    """For a project without runs, the one that was probably meant and whether there are others."""
    names = [each.name for each in search.list_projects(g.caller)]
    if g.caller.project in names:
        return None
    return {"meant": nearest(g.caller.project, names, cutoff=0.75), "has_others": bool(names)}


def columns_of(runs: Sequence[Run]) -> list[str]:
    """The columns to average or total by, as the first few of a page's runs have them."""
    found = (
        column
        for run in runs[:_RUNS_DESCRIBED]
        for column in listing.describe(table.columns_of(g.caller.database, run))
    )
    usable = (each for each in found if each.kind != "empty" and {*each.roles} <= _LABELLING)
    return list(dict.fromkeys(each.field for each in usable))


def digits_apart(values: Iterable[float | None], most: int = 12) -> int:
    """The fewest digits, from four on, at which different values read differently."""
    distinct = {value for value in values if value is not None}
    counts = {n: len({wording.number(value, n) for value in distinct}) for n in range(4, most + 1)}
    return max(counts, key=counts.__getitem__)


def bars(values: Sequence[float | None], better: str) -> list[float]:
    """The lengths of bars, up to 100. Where higher is better, a value below zero has no bar."""
    sizes = [max(value or 0, 0) if better == "higher" else abs(value or 0) for value in values]
    longest = max(sizes, default=0) or 1
    return [round(100 * (size / longest), 1) for size in sizes]


def group_filter(fields: Sequence[str], key: Any, *narrower: str | None) -> str | None:
    """The search for a group's runs. There is none if its key holds a list."""
    values = key if len(fields) > 1 else [key]
    if any(isinstance(value, list | dict) for value in values):
        return None
    tests = [
        f"{_written(field)} " + ("is null" if value is None else f"= {write_value(value)}")
        for field, value in zip(fields, values, strict=True)
    ]
    return " and ".join([*tests, *(f"({each})" for each in narrower if each)])


def _written(field: str) -> str:
    return field if re.fullmatch(r"[^\W\d][\w.]*", field) else write_field(grammar.field_name(field))


def on_split(split: str | None) -> str:
    return f"split = {write_value(split)}" if split else "split is null"


def board_comparison(board: Board, entry: BoardEntry, asked: dict[str, Any]) -> str | None:
    """The page that sets an entry against its board's best, asked as the board was."""
    best, fields = board.entries[0], [name.strip() for each in asked["group_by"] for name in each.split(",")]
    kept = {name: asked[name] for name in ("metric", *AGGREGATION, *parameters.names(parameters.SLICING))}
    if entry.lost is not None:
        if any(each.lost for each in board.entries) and board.entry_count > 2:
            return None  # Two alone may share more rows, and so have other values than here.
        kept["rows"] = "shared"
    if not fields:
        return link("run_pages.compare", a=best.run.id, b=entry.run.id, **kept)
    a, b = (group_filter(fields, each.key, asked["where"], on_split(board.split)) for each in (best, entry))
    return link("run_pages.compare", a_runs=a, b_runs=b, **kept) if a and b else None
