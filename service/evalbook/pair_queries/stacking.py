"""The rows of many runs as one table: which column of each run goes where, and what roles the table has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import orjson
import polars as pl

from evalbook.domain.layout import Layout
from evalbook.domain.run import Run
from evalbook.errors import Conflict, quoted
from evalbook.formats import kinds
from evalbook.protocol.labels import exact, flattened
from evalbook.protocol.roles import Roles

TIME = "time"
LABEL_PREFIXES = ("params.", "tags.")
OF_ROW = "run."  # As in run.version, which tests rows after replacement, where `version` chooses runs.

Sources = list[str | None]  # What each run calls a column, or None if it lacks it.


@dataclass(frozen=True)
class Stack:
    """A table's columns. Those in `labels` have one value for each run."""

    roles: Roles
    sources: dict[str, Sources]
    kinds: dict[str, str]
    float32: list[str]
    labels: dict[str, pl.Series]


def is_label(name: str) -> bool:
    return name == "version" or name.startswith(LABEL_PREFIXES)


def stack(runs: Sequence[Run], layouts: Sequence[Layout]) -> Stack:
    """Columns with a role are matched by it, and take the newest run's name. Others are matched by name."""
    sources: dict[str, Sources] = {}
    roles = _roles(runs, sources)
    in_roles = [set(each) for each in zip(*sources.values(), strict=True)]
    for name in dict.fromkeys(name for layout in reversed(layouts) for name in layout.columns):
        own: Sources = [
            name if name in layout.columns and name not in taken else None
            for layout, taken in zip(layouts, in_roles, strict=True)
        ]
        if any(own):
            _place(sources, name, own)
    roles = replace(roles, group=_declared(runs, "group", sources), time=_declared(runs, "time", sources))
    order = {name: place for place, name in enumerate(layouts[-1].columns)}
    sources = dict(sorted(sources.items(), key=lambda each: order.get(each[1][-1] or "", len(order))))
    held = {
        name: [(layout, own) for layout, own in zip(layouts, each, strict=True) if own]
        for name, each in sources.items()
    }
    return Stack(
        roles,
        sources,
        {name: kinds.widest(each.columns[own].kind for each, own in held[name]) for name in sources},
        [name for name in sources if all(own in each.float32 for each, own in held[name])],
        labels(runs),
    )


def roles(runs: Sequence[Run]) -> Roles:
    """Those of the table, as far as they follow from the runs' roles alone."""
    found = {role: {getattr(run.roles, role) for run in runs} for role in ("group", "time")}
    shared = {role: names.pop() for role, names in found.items() if len(names) == 1}
    return replace(_roles(runs, {}), **shared)


def _place(sources: dict[str, Sources], name: str, own: Sources) -> str:
    """Adds a column under its name, or as columns.NAME if that is taken."""
    while is_label(name) or sources.get(name, own) != own:
        name = f"columns.{name}"
    sources[name] = own
    return name


def _roles(runs: Sequence[Run], sources: dict[str, Sources]) -> Roles:
    """The roles that all the runs have. Their columns are added to `sources`."""

    def column(of: Callable[[Roles], str | None]) -> str | None:
        own = [of(run.roles) for run in runs]
        return _place(sources, own[-1], own) if own[-1] and all(own) else None

    _require_in_all_or_none(runs, "weight")
    _require_in_all_or_none(runs, "output")
    newest = runs[-1].roles
    named: dict[str, Any] = {
        role: column(lambda roles, role=role: getattr(roles, role))  # type: ignore[misc]
        for role in ("actual", "predicted", "weight", "output", "scale", "squared_scale")
    }
    if all(run.roles.levels == newest.levels for run in runs):
        named["quantiles"] = {
            level: column(lambda roles, level=level: roles.quantiles[level])  # type: ignore[misc]
            for level in newest.quantiles
        }
    if all(len(run.roles.id) == len(newest.id) for run in runs):
        ids = [newest.id if {*run.roles.id} == {*newest.id} else run.roles.id for run in runs]
        named["id"] = [_place(sources, own[-1], list(own)) for own in zip(*ids, strict=True)]
    return Roles(**named)


def _require_in_all_or_none(runs: Sequence[Run], role: str) -> None:
    newest = runs[-1]
    others = [run for run in runs if bool(getattr(run.roles, role)) != bool(getattr(newest.roles, role))]
    if others:
        has, lacks = (newest, others[-1]) if getattr(newest.roles, role) else (others[-1], newest)
        raise Conflict(
            f"{role}s_differ",
            f"{quoted(has.reference)} has {role}s and {quoted(lacks.reference)} has none, so their rows"
            f" cannot be scored together. Keep to some runs with `where`, as in"
            f" version > {others[-1].version}.",
        )


def _declared(runs: Sequence[Run], role: str, sources: dict[str, Sources]) -> str | None:
    """The newest column with a role that says which rows depend on each other, if every run has it."""
    names = dict.fromkeys(getattr(run.roles, role) for run in reversed(runs))
    return next((name for name in names if name in sources and all(sources[name])), None)


def labels(runs: Sequence[Run]) -> dict[str, pl.Series]:
    of_runs = [
        dict([*flattened("params.", exact(run.labels.params)), *flattened("tags.", run.labels.tags)])
        for run in runs
    ]
    names = sorted({name for own in of_runs for name in own})
    return {
        "version": pl.Series("version", [run.version for run in runs], pl.Int64),
        **{name: _label(name, [own.get(name) for own in of_runs]) for name in names},
    }


def _label(name: str, values: list[Any]) -> pl.Series:
    """Values of several kinds, lists and objects become text, as JSON writes them."""
    types = {type(value) for value in values if value is not None}
    if types in ({bool}, {float}, {int, float}) or (
        types == {int} and max(filter(None, [1, *values])) < 2**63
    ):
        return pl.Series(name, values, pl.Float64 if float in types else None, strict=False)
    texts = [
        each if each is None or isinstance(each, str) else orjson.dumps(each).decode() for each in values
    ]
    return pl.Series(name, texts, pl.String)
