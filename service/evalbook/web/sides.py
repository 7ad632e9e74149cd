"""The two sides of a comparison on a page: their names, and the ways on when they cannot be compared."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from flask import request

from evalbook.domain.comparison import RunSet, Side, runs_of
from evalbook.domain.questions import CompareQuestion, RunSearch, Wanted
from evalbook.domain.run import Run
from evalbook.errors import Conflict, Mixed, Problem
from evalbook.expressions.literals import write_value
from evalbook.protocol.labels import flattened
from evalbook.reports import sentences
from evalbook.services.caller import Caller
from evalbook.services.compare import comparison
from evalbook.services.runs import search
from evalbook.web.helpers import both, here, only_split, plainly, shown
from evalbook.wording import counted

_OTHER_ROWS = ("ids_differ", "no_shared_ids", "lengths_differ", "actuals_differ", "test_sets_differ")
_SHARING = ("ids_differ", "test_sets_differ")
_MOST_NAMED = 3
_MOST_STEPS = 6
_SUGGESTED_RUNS = 200

Way = tuple[str, str]  # A link's text and its address.


def titles(a: Side, b: Side) -> tuple[str, str]:
    """A set is named by its models and by the labels that set it apart, since its search may be only ids."""
    first, second = _title(a, b), _title(b, a)
    return (first, second) if first != second else (_versions(a), _versions(b))


def names_in_summary(a: Side, b: Side) -> tuple[str, str]:
    if not (isinstance(a, RunSet) or isinstance(b, RunSet)):
        return sentences.names_of(a, b)
    first, second = (
        f"{title} ({counted(len(side.runs), 'run')})" if isinstance(side, RunSet) else title
        for title, side in zip(titles(a, b), (a, b), strict=True)
    )
    return first, second


def _title(side: Side, other: Side) -> str:
    if isinstance(side, Run):
        return side.reference
    theirs = _common_labels(other)
    apart = [f"{key} {value}" for key, value in _common_labels(side).items() if theirs.get(key) != value]
    names = _few([*dict.fromkeys(run.name for run in side.runs)])
    return f"{names} with {_few(apart)}" if apart else names


def _common_labels(side: Side) -> dict[str, str]:
    """The params, tags and step that all the side's runs share."""

    def of(run: Run) -> dict[str, str]:
        step = {} if run.labels.step is None else {"step": run.labels.step}
        labels: dict[str, Any] = {**run.labels.tags, **dict(flattened("", run.labels.params)), **step}
        return {key: "none" if value is None else shown(value, 15) for key, value in labels.items()}

    first, *others = map(of, runs_of(side))
    return {key: value for key, value in first.items() if all(each.get(key) == value for each in others)}


def _versions(side: Side) -> str:
    return _few([run.reference for run in sorted(runs_of(side), key=lambda run: run.seq)])


def _few(parts: Sequence[str]) -> str:
    more = len(parts) - _MOST_NAMED
    return ", ".join(parts[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def suggestions(caller: Caller) -> list[str]:
    """What a side could be: the names of the newest runs, and all the versions of each that has several."""
    runs = search.list_runs(caller, limit=_SUGGESTED_RUNS).runs
    several = {f"{run.name}@all" for run in runs if run.version > 1}
    return sorted({run.name for run in runs} | several)


def typed(caller: Caller, wanted: str) -> str:
    """A side as the form for choosing shows it: by its reference, since an address may hold its id."""
    try:
        found = comparison.find_side(caller, wanted)
    except Problem:
        return wanted
    return found.reference if isinstance(found, Run) and found.id == wanted else wanted


def narrower_sets(caller: Caller, a: Wanted, b: Wanted) -> list[Way]:
    """The ways on when the sides cannot even be found: one split, one step, or no run on both sides."""
    found = {}
    for name, wanted in (("a", a), ("b", b)):
        try:
            found[name] = comparison.find_side(caller, wanted)
        except Mixed as mixed:
            if mixed.label == "split":
                return [only_split(split) for split in mixed.values]
            where = wanted.where if isinstance(wanted, RunSearch) else None
            return [
                (f"Only step {step} of {name}", here(**{f"{name}_runs": both(where, f"step = {step}")}))
                for step in mixed.values[:_MOST_STEPS]
            ]
        except Conflict:
            return []
    twice = set.intersection(*({run.id for run in runs_of(side)} for side in found.values()))
    others = f"id not in ({', '.join(map(write_value, sorted(twice)))})"
    return [
        (
            f"Leave {counted(len(twice), 'run')} out of {name}",
            here(**{f"{name}_runs": both(side.where, others)}),
        )
        for name, side in found.items()
        if isinstance(side, RunSet) and 0 < len(twice) < len(side.runs)
    ]


@dataclass(frozen=True)
class Mismatch:
    """Why two sides cannot be compared, and the nearest comparisons that can be made."""

    different_test_sets: bool
    detail: str
    ways: list[Way]


def explain_mismatch(
    caller: Caller, a: Side, b: Side, duo: tuple[Wanted, Wanted], conflict: Conflict
) -> Mismatch:
    ways = []
    if conflict.code in _SHARING and (shared := _rows_compared(caller, *duo)):
        ways.append((f"Compare the rows they share ({shared:,})", here(rows="shared")))
    elif any(request.args.getlist("sum_by")) and _rows_compared(caller, *duo):
        ways.append(("Compare single rows, not totals", here(sum_by=None, rows="shared")))
    if isinstance(a, Run) and isinstance(b, Run):
        ways += [
            (f"Compare {first} with {second}", here(**changes))
            for first, second, changes in _nearby(caller, a, b)
            if _rows_compared(caller, changes["a"], changes["b"])
        ]
    return Mismatch(conflict.code in _OTHER_ROWS, plainly(conflict.detail), ways)


def _nearby(caller: Caller, a: Run, b: Run) -> list[tuple[str, str, dict[str, str]]]:
    """Other versions on one test set, and the whole of two models that are logged day by day."""
    duos = []
    if a.n and b.n and a.fingerprint != b.fingerprint:
        duos += [(other, b) for other in _version_beside(caller, a.name, b)]
        duos += [(a, other) for other in _version_beside(caller, b.name, a)]
    found = [(first.reference, second.reference, {"a": first.id, "b": second.id}) for first, second in duos]
    are_alike = a.has_ids and b.has_ids and a.labels.dataset == b.labels.dataset
    if are_alike and a.name != b.name and max(a.version, b.version) > 1 and not (a.members and b.members):
        whole_a, whole_b = f"{a.name}@all", f"{b.name}@all"
        found.append((whole_a, whole_b, {"a": whole_a, "b": whole_b, "rows": "shared", "project": a.project}))
    return found


def _version_beside(caller: Caller, name: str, run: Run) -> list[Run]:
    """The latest other run of this name on the run's test set, if there is one."""
    where = f"name = {write_value(name)} and fingerprint = '{run.fingerprint}' and id != '{run.id}'"
    return search.list_runs(caller, where).runs[:1]


def _rows_compared(caller: Caller, a: Wanted, b: Wanted) -> int:
    try:
        return comparison.compare(caller, a, b, CompareQuestion(rows="shared")).n
    except Problem:
        return 0
