"""Two runs, or sets of runs, against each other: the verdict, and where and on which rows they differ."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from evalbook.concurrency import admitted_as_heavy
from evalbook.domain.comparison import (
    ComparedSlice,
    Comparison,
    DataScope,
    PairedTest,
    RunSet,
    Segments,
    Side,
    runs_of,
)
from evalbook.domain.evaluation import PairPage, SlicePage
from evalbook.domain.plots import Trend
from evalbook.domain.questions import (
    CompareQuestion,
    Page,
    Rows,
    RunSearch,
    SegmentSearch,
    Slicing,
    Wanted,
    averaged_columns,
)
from evalbook.domain.run import Run
from evalbook.domain.test_sets import identify
from evalbook.errors import Conflict, Mixed, NotFound, listed, quoted
from evalbook.pair_queries import listing, plot_data
from evalbook.protocol import limits
from evalbook.protocol.labels import flattened
from evalbook.reports import sentences
from evalbook.services.cache import cached
from evalbook.services.caller import Caller
from evalbook.services.compare import segments, sets, sharing
from evalbook.services.compare.paired_test import PairedSets
from evalbook.services.inspect import pairs
from evalbook.services.models import table
from evalbook.services.runs import rescoring, search
from evalbook.store import runs
from evalbook.store.search import paging


def compare(
    caller: Caller,
    wanted_a: Wanted,
    wanted_b: Wanted,
    question: CompareQuestion,
    slicing: Slicing | None = None,
    names: tuple[str, str] | None = None,
) -> Comparison:
    """`names` are what the summary calls the sides, in place of their references or searches."""
    a, b = find_sides(caller, wanted_a, wanted_b)
    sides, of_rows = narrowed(caller, [a, b], question)
    matched = match(caller, sides, question.rows)
    tested = paired_test(caller, matched, of_rows, slicing)
    scope = DataScope.of(sides, pending_within(caller, sides, of_rows), matched.datasets)
    where = question.where if question.where and question.where.strip() else None
    sum_by = list(averaged_columns(question.sum_by))
    summary = [
        sentences.summary(*(names or sentences.names_of(a, b)), tested, caller.metrics[tested.metric]),
        sentences.differing_columns(tested),
        sentences.rests_on(scope, where, sum_by),
    ]
    return Comparison(
        **vars(tested),
        **vars(scope),
        a=up_to_date(caller, a),
        b=up_to_date(caller, b),
        where=where,
        params=_differing_params(*sides),
        summary=" ".join(filter(None, summary)),
        sum_by=sum_by or None,
    )


def narrowed(
    caller: Caller, sides: Sequence[Side], question: CompareQuestion
) -> tuple[list[Side], CompareQuestion]:
    """The sides once `where` has chosen the runs of any `name@all`, and the question about their rows."""
    chosen, where = table.narrowed(caller, sides, question.where)
    return chosen, question if where == question.where else replace(question, where=where)


def all_runs(sides: Sequence[Side]) -> list[list[Run]]:
    """Each side's runs, with those that have no actuals at all. It is empty unless some rows are pending."""
    whole = [
        [*(run for run in side.runs if run.n), *(run for run in side.waiting if not run.n)]
        if isinstance(side, RunSet)
        else [side]
        for side in sides
    ]
    return whole if any(run.pending for side in whole for run in side) else []


def match(caller: Caller, sides: Sequence[Side], rows: Rows) -> sets.RunsByTestSet:
    matched = sharing.match(caller, runs_of(sides[0]), runs_of(sides[1]), rows)
    return replace(matched, all_runs=all_runs(sides), rows=rows)


def pending_within(caller: Caller, sides: Sequence[Side], question: CompareQuestion) -> int:
    """On the side that has more. With `rows=shared`, a row that the other side lacks is not waited for."""
    whole = all_runs(sides)
    if whole and (question.sum_by or (question.rows == "shared" and len(sides) > 1)):
        return sharing.pending_within(caller, whole, question)
    return max(
        (sum(table.pending_within(caller, run, question.where) for run in own) for own in whole), default=0
    )


def paired_test(
    caller: Caller, matched: sets.RunsByTestSet, question: CompareQuestion, slicing: Slicing | None
) -> PairedTest:
    """The test of b against a. The slices are cached apart from the whole, which their pages share."""
    paired = functools.cache(lambda: matched.paired(caller, question))
    page = _slices(caller, matched, question, slicing, paired) if slicing else None
    tested = matched.cached(caller, ["compare", question], PairedTest, lambda: paired().test())
    more_a, more_b = matched.left_out
    return replace(tested, page=page, only_a=tested.only_a + more_a, only_b=tested.only_b + more_b)


def deciding_slices(
    caller: Caller, a: Side, b: Side, question: CompareQuestion, slicing: Slicing
) -> SlicePage[ComparedSlice]:
    """The slices of `compare`, with no other metric than the one that gives their verdicts."""
    (a, b), question = narrowed(caller, [a, b], question)
    matched, alone = (
        match(caller, [a, b], question.rows),
        replace(question, metrics=[question.metric]),
    )
    return _slices(caller, matched, alone, slicing, lambda: matched.paired(caller, alone))


def _slices(
    caller: Caller,
    matched: sets.RunsByTestSet,
    question: CompareQuestion,
    slicing: Slicing,
    paired: Callable[[], PairedSets],
) -> SlicePage[ComparedSlice]:
    asked = ["slices", question, slicing]
    return matched.cached(caller, asked, SlicePage[ComparedSlice], lambda: paired().by_slice(slicing))


def find_segments(
    caller: Caller, wanted_a: Wanted, wanted_b: Wanted, question: CompareQuestion, search: SegmentSearch
) -> Segments:
    (a, b), question = narrowed(caller, find_sides(caller, wanted_a, wanted_b), question)
    matched = match(caller, [a, b], question.rows)
    return matched.cached(
        caller,
        ["segments", question, search],
        Segments,
        lambda: segments.find(matched.paired(caller, question), search),
    )


def compare_pairs(
    caller: Caller,
    reference_a: str,
    reference_b: str,
    page: Page,
    where: str | None = None,
    rows: Rows = "all",
) -> PairPage:
    a, b, where = _both(caller, reference_a, reference_b, where)

    def compute() -> PairPage:
        return listing.side_by_side(sharing.aligned(caller, a, b, rows), where, page)

    return cached(caller, [a, b], ["page", where, rows, page], PairPage, compute)


def large_page(
    caller: Caller, reference_a: str, reference_b: str, page: Page, where: str | None, rows: Rows
) -> Iterator[PairPage] | None:
    """The page of `compare_pairs` a few rows at a time, or None if it is sure to be small."""
    a, b, where = _both(caller, reference_a, reference_b, where)
    both = [table.columns_of(caller.database, run) for run in (a, b)]

    def parts() -> Iterator[PairPage]:
        with admitted_as_heavy():
            yield from listing.side_by_side_in_parts(sharing.aligned(caller, a, b, rows), where, page)

    return None if pairs.is_small(page, *both) else parts()


def compare_trend(
    caller: Caller,
    reference_a: str,
    reference_b: str,
    x: str | None = None,
    where: str | None = None,
    rows: Rows = "all",
) -> Trend:
    a, b, where = _both(caller, reference_a, reference_b, where)

    def compute() -> Trend:
        aligned = sharing.aligned(caller, a, b, rows)
        of_a, of_b = aligned.pairs()
        return plot_data.trend(aligned, x, where, {"a": of_a, "b": of_b})

    return cached(caller, [a, b], ["trend", x, where, rows], Trend, compute)


def _both(
    caller: Caller, reference_a: str, reference_b: str, where: str | None
) -> tuple[Run, Run, str | None]:
    found = [table.find(caller, each, to_judge=True) for each in (reference_a, reference_b)]
    (a, b), where = table.narrowed(caller, found, where)
    sets.require_actuals([a, b])
    return a, b, where


def _params(side: Side) -> dict[str, Any]:
    """A side's params. Of a set, those that all its runs share, which leaves out the seed."""
    first, *others = (dict(flattened("", run.labels.params)) for run in runs_of(side))
    return {key: value for key, value in first.items() if all(_same(value, each.get(key)) for each in others)}


def _differing_params(a: Side, b: Side) -> dict[str, dict[str, Any]]:
    of_a, of_b = _params(a), _params(b)
    return {
        key: {"a": of_a.get(key), "b": of_b.get(key)}
        for key in sorted({*of_a, *of_b})
        if not _same(of_a.get(key), of_b.get(key))
    }


def _same(first: Any, second: Any) -> bool:
    """Whether two params are equal. To Python True is 1, but to a user it is not."""
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)


def find_side(caller: Caller, wanted: Wanted) -> Side:
    return (
        _search(caller, wanted)
        if isinstance(wanted, RunSearch)
        else table.find(caller, wanted, to_judge=True)
    )


def find_sides(caller: Caller, wanted_a: Wanted, wanted_b: Wanted) -> tuple[Side, Side]:
    a, b = find_side(caller, wanted_a), find_side(caller, wanted_b)
    of_a = {run.seq for run in runs_of(a)}
    twice = next((run for run in runs_of(b) if run.seq in of_a), None)
    if twice and (isinstance(a, RunSet) or isinstance(b, RunSet)):
        raise Conflict(
            "run_on_both_sides",
            f"{quoted(twice.reference)} is on both sides. Narrow a search to leave it out.",
        )
    return a, b


def up_to_date(caller: Caller, side: Side) -> Side:
    """The side with its stored metrics up to date, to be shown."""
    return side if isinstance(side, RunSet) else table.with_scores(caller, side, from_sums_alone=True)


def _search(caller: Caller, wanted: RunSearch) -> RunSet:
    with search.searching(caller, wanted.where, ()) as (fields, tests):
        seqs, _ = paging.page(
            fields, [*tests, runs.FINISHED], [("created_at", False)], limits.SET_RUNS.most + 1, None
        )
        limits.SET_RUNS.enforce(len(seqs), "runs in a set", "Narrow the search.")
        found = [run for run in runs.by_seqs(fields.connection, seqs) if run.project == caller.project]
    found = rescoring.without_outdated(caller, found)
    if not found:
        raise NotFound(
            "run_not_found",
            f"No finished run matches {quoted(wanted.where)} in project {quoted(caller.project)}. Try the"
            " search on /runs.",
        )
    splits = sorted({run.labels.split or "" for run in found})
    if len(splits) > 1:
        raise Mixed(
            "mixed_splits",
            f"The runs that match {quoted(wanted.where)} are on the splits {listed(splits)}. Choose one, as"
            f" in split={next(filter(None, splits))}.",
            "split",
            splits,
        )
    scored = [run for run in found if run.n] or found[:1]
    sets.refuse_checkpoints(scored)
    return RunSet(wanted.where, scored, len(set(identify(scored))), [run for run in found if run.pending])
