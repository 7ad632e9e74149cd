"""The list of runs as people read it, where a model's daily runs are one row until it is opened."""

from collections.abc import Collection
from dataclasses import dataclass

from evalbook.domain.run import Run
from evalbook.expressions import grammar
from evalbook.services.caller import Caller
from evalbook.services.runs import rescoring
from evalbook.services.runs.search import searching
from evalbook.store import runs
from evalbook.store.search import paging, standings

MANY_TEST_SETS = 6  # More than the usual five folds.


@dataclass(frozen=True)
class ListedRun:
    run: Run
    stands_for: int  # The runs of a folded name, if this is the first of them. Otherwise 0.
    is_inside: bool  # It follows the first run of a name that was opened.


@dataclass(frozen=True)
class FoldedPage:
    rows: list[ListedRun]
    skipped: int
    row_count: int
    run_count: int
    up_to: int  # The newest run's seq. Other pages pass it on, so that a new run shifts no row.
    following: int  # The next page's first seq, or 0. It starts there even if earlier runs are deleted.


def folded_page(
    caller: Caller,
    where: str | None,
    sort: str | None,
    opened: Collection[str],
    skipped: int,
    limit: int,
    up_to: int = 0,
    first: int = 0,
) -> FoldedPage:
    """A folded name stands where its first run does. A list of only one name is not folded."""
    order = grammar.parse_sort(sort or "-created_at")
    with searching(caller, where, [name for name, _ in order]) as (fields, tests):
        up_to = up_to or standings.last_seq(fields.connection)
        tests = [*tests, paging.up_to(up_to)]
        total = paging.count(fields, tests)
        daily = paging.names_with_many_test_sets(fields, tests, MANY_TEST_SETS)
        folded = {name: count for name, count in daily.items() if count < total}
        hidden = sum(count - 1 for name, count in folded.items() if name not in opened)
        # The later runs of an opened name may lie anywhere in the order.
        needed = total if folded.keys() & opened else skipped + limit + 1 + hidden
        names = paging.names_in_order(fields, tests, order, needed)
        rows: dict[str | int, list[int]] = {}
        for seq, name in names.items():
            rows.setdefault(name if name in folded else seq, []).append(seq)
        listed = [seq for key, seqs in rows.items() for seq in (seqs if key in opened else seqs[:1])]
        if first in listed[:skipped]:
            skipped = listed.index(first)
        elif skipped >= len(listed):  # A page past the end is the last one.
            skipped = max(len(listed) - 1, 0) // limit * limit
        following = next(iter(listed[skipped + limit :]), 0)
        found = runs.by_seqs(fields.connection, listed[skipped : skipped + limit])
    # A run may have been moved to another project between those queries.
    found = rescoring.without_outdated(caller, [run for run in found if run.project == caller.project])
    shown = []
    for run in found:
        is_inside = run.name in rows and rows[run.name][0] != run.seq
        shown.append(ListedRun(run, 0 if is_inside else folded.get(run.name, 0), is_inside))
    return FoldedPage(shown, skipped, total - hidden, total, up_to, following)
