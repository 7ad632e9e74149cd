"""Why two sides cannot be compared, and the nearest comparisons that can be made."""

import re
from dataclasses import dataclass

from evalbook.domain.comparison import Side
from evalbook.domain.questions import CompareQuestion, Wanted
from evalbook.domain.run import Run
from evalbook.errors import Conflict, Problem
from evalbook.expressions.literals import write_value
from evalbook.services.caller import Caller
from evalbook.services.compare import comparison
from evalbook.services.runs import search

_OTHER_ROWS = ("ids_differ", "no_shared_ids", "lengths_differ", "actuals_differ", "test_sets_differ")
_SHARING = ("ids_differ", "test_sets_differ")
# The last sentence of a message may name a parameter, for which the page has a button.
_API_ADVICE = re.compile(r" (?:Compare|Log both) [^.]*rows=shared[^.]*\.$")


@dataclass(frozen=True)
class Mismatch:
    different_test_sets: bool
    detail: str
    shared: int  # The rows that both have, if they can be compared on those.
    instead: list[tuple[Run, Run]]


def explain(caller: Caller, a: Side, b: Side, duo: tuple[Wanted, Wanted], conflict: Conflict) -> Mismatch:
    instead = []
    if isinstance(a, Run) and isinstance(b, Run) and a.n and b.n and a.fingerprint != b.fingerprint:
        instead += [(other, b) for other in _version_beside(caller, a.name, b)]
        instead += [(a, other) for other in _version_beside(caller, b.name, a)]
    return Mismatch(
        conflict.code in _OTHER_ROWS,
        _API_ADVICE.sub("", conflict.detail),
        _rows_compared(caller, *duo) if conflict.code in _SHARING else 0,
        [(first, second) for first, second in instead if _rows_compared(caller, first.id, second.id)],
    )


def _version_beside(caller: Caller, name: str, run: Run) -> list[Run]:
    """The latest other run of this name on the run's test set, if there is one."""
    where = f"name = {write_value(name)} and fingerprint = '{run.fingerprint}' and id != '{run.id}'"
    return search.list_runs(caller, where).runs[:1]


def _rows_compared(caller: Caller, a: Wanted, b: Wanted) -> int:
    try:
        return comparison.compare(caller, a, b, CompareQuestion(rows="shared")).n
    except Problem:
        return 0
