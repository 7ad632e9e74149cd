"""What the pages about many runs share: their search, their messages, and how they print values."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from flask import g, request
from marshmallow import Schema
from werkzeug.datastructures import MultiDict

from evalbook import wording
from evalbook.api import parsing
from evalbook.domain import cursors
from evalbook.domain.run import Run
from evalbook.domain.standings import Board, BoardEntry
from evalbook.errors import Conflict, NotFound, nearest
from evalbook.expressions import grammar
from evalbook.expressions.literals import write_field, write_value
from evalbook.pair_queries import listing
from evalbook.protocol import parameters
from evalbook.services import references
from evalbook.services.models import table
from evalbook.services.runs import search
from evalbook.services.runs.folding import folded_page
from evalbook.web.helpers import AGGREGATION, Answer, attempt, here, link, plainly

RUNS_SHOWN = 50

_RUNS_DESCRIBED = 5
_LABELLING = {"id", "group", "time", "output"}
_FILTER_SIGN = re.compile(r"[=<>]|[\s`](is|in|i?like)[\s(']", re.IGNORECASE)
_ID_CHARS = 32


class RunsTable:
    """The page of the runs table that the address asks for."""

    def __init__(self, where: str | None, sort: str | None) -> None:
        skipped, after = cursors.decode(request.args.get("cursor"), "runs")
        if not all(type(each) is int and 0 <= each < 2**63 for each in after):
            raise cursors.unfit()
        self.opened = request.args.getlist("open")
        page = folded_page(g.caller, where, sort, self.opened, skipped, RUNS_SHOWN, *after[:2])
        self.rows, self.skipped, self._up_to = page.rows, page.skipped, page.up_to
        self.row_count, self.run_count, self._following = page.row_count, page.run_count, page.following

    def _cursor(self, place: int, first: int = 0) -> str | None:
        return cursors.encode("runs", place, [self._up_to, first]) if 0 < place < self.row_count else None

    @property
    def previous(self) -> str | None:
        return self._cursor(self.skipped - RUNS_SHOWN)

    @property
    def next(self) -> str | None:
        return self._cursor(self.skipped + RUNS_SHOWN, self._following)

    def toggled(self, name: str) -> str:
        """This page, with a folded name opened or closed."""
        return here(open=sorted({*self.opened} ^ {name}), cursor=self._cursor(self.skipped))

    def digits(self, columns: Sequence[str]) -> dict[str, int]:
        metrics = [row.run.scores.metrics for row in self.rows]
        return {name: digits_apart((each.get(name) for each in metrics), 7) for name in columns}


def asked_filter() -> str | None:
    """The page's search. Unless it tests a field, its words are looked for in runs' names as printed."""
    text = request.args.get("where", "").strip()
    if not text or (_FILTER_SIGN.search(text) and not _is_in_a_name(text)):
        return text or None
    return " and ".join(map(_word_filter, text.split()))


def _name_like(text: str, end: str = "%") -> str:
    return "name ilike " + write_value("%" + re.sub(r"[%_\\]", r"\\\g<0>", text) + end)


def _is_in_a_name(text: str) -> bool:
    """A name such as `ridge alpha=0.1` looks like a test."""
    part = _name_like(re.sub(r"@\w+$", "", text))
    found, _ = attempt(lambda: search.list_runs(g.caller, part, limit=1).runs)
    return bool(found)


def _word_filter(word: str) -> str:
    """A part of a name, or a reference such as `ridge@2`, `@champion` or an id."""
    tests = [_name_like(word)]
    name, at, suffix = word.rpartition("@")
    if at and re.fullmatch(r"[0-9]{1,18}", suffix):
        tests.append(f"{_name_like(name, end='')} and version = {int(suffix)}")
    elif name and suffix == "all":
        tests.append(_name_like(name, end=""))
    elif at or len(word) == _ID_CHARS:
        with suppress(NotFound, Conflict):
            tests.append(f"id = {write_value(references.resolve(g.caller, word).id)}")
    return f"({' or '.join(tests)})" if len(tests) > 1 else tests[0]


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
    kept["confidence"] = asked["confidence"]
    if entry.lost is not None:
        if any(each.lost for each in board.entries) and board.entry_count > 2:
            return None  # Two alone may share more rows, and so have other values than here.
        kept["rows"] = "shared"
    if not fields:
        return link("run_pages.compare", a=best.run.id, b=entry.run.id, **kept)
    a, b = (group_filter(fields, each.key, asked["where"], on_split(board.split)) for each in (best, entry))
    return link("run_pages.compare", a_runs=a, b_runs=b, **kept) if a and b else None
