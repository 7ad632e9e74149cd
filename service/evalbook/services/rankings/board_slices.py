"""The slices of each entry on a leaderboard, such as its metrics at each horizon."""

from collections.abc import Sequence
from dataclasses import replace

from evalbook.domain.evaluation import ScoredSlice, SlicePage
from evalbook.domain.questions import MetricsQuestion, Ranking, Slicing
from evalbook.domain.standings import BoardEntry
from evalbook.errors import Conflict, Invalid, NotFound, Problem
from evalbook.protocol import limits
from evalbook.services.caller import Caller
from evalbook.services.compare.sets import Lineup, Members, by_test_set


def add_slices(
    caller: Caller, entries: Sequence[tuple[BoardEntry, Members]], ranking: Ranking, slicing: Slicing
) -> None:
    """An entry that lacks the column gets none. If all do, it is taken to be misspelled."""
    limits.SLICED_ENTRIES.enforce(len(entries), "entries to slice", "Lower `limit`, or narrow `where`.")
    problems: list[Problem] = []
    total = 0
    for entry, side in entries:
        try:
            page = _slices(caller, side, ranking, slicing)
        except (Conflict, Invalid, NotFound) as problem:
            problems.append(problem)
            continue
        total += page.slice_count
        limits.SLICES_PAGE.enforce(total, "slices on a leaderboard", "Lower `limit`, or set `bins`.")
        entry.slices = page.slices
    if problems and len(problems) == len(entries):
        raise problems[0]


def _slices(caller: Caller, side: Members, ranking: Ranking, slicing: Slicing) -> SlicePage[ScoredSlice]:
    """With the usual metrics, and the board's if it is not one of them."""
    lineup = Lineup(by_test_set(side))
    usual = MetricsQuestion(average_by=ranking.average_by)
    page = lineup.slices(caller, usual, slicing)
    if page.slices and ranking.metric not in page.slices[0].metrics:
        more = lineup.slices(caller, replace(usual, metrics=[ranking.metric]), slicing)
        for each, extra in zip(page.slices, more.slices, strict=True):
            each.metrics.update(extra.metrics)
            each.undefined.update(extra.undefined)
    return page
