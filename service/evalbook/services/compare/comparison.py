"""Two runs against each other: the verdict, and where and on which rows they differ."""

import functools
from typing import Any

from evalbook.analysis import listing, plots, segments
from evalbook.analysis.alignment import AlignedRuns
from evalbook.analysis.paired import PairedRuns
from evalbook.domain.comparison import ComparedSlice, Comparison, PairedTest, Segments
from evalbook.domain.evaluation import PairPage, SlicePage
from evalbook.domain.plots import Trend
from evalbook.domain.questions import CompareQuestion, Page, Rows, SegmentSearch, Slicing
from evalbook.domain.run import Run
from evalbook.protocol.labels import flattened
from evalbook.reports import sentences
from evalbook.services import references
from evalbook.services.cache import cached
from evalbook.services.caller import Caller
from evalbook.services.runs import rescoring
from evalbook.services.stored_columns import StoredColumns


def compare(
    caller: Caller,
    reference_a: str,
    reference_b: str,
    question: CompareQuestion,
    slicing: Slicing | None = None,
) -> Comparison:
    a, b = _both(caller, reference_a, reference_b)
    tested = paired_test(caller, a, b, question, slicing)
    return Comparison(
        **vars(tested),
        a=rescoring.current(caller.database, a),
        b=rescoring.current(caller.database, b),
        params=_differing_params(a, b),
        summary=sentences.summary(*sentences.names_of(a, b), tested),
    )


def paired_test(
    caller: Caller, a: Run, b: Run, question: CompareQuestion, slicing: Slicing | None
) -> PairedTest:
    """The slices are cached apart from the whole, which all their pages share."""
    database = caller.database
    paired = functools.cache(lambda: PairedRuns(*_columns(caller, a, b), question))
    page = None
    if slicing:
        page = cached(
            database,
            [a, b],
            ["slices", question, slicing],
            SlicePage[ComparedSlice],
            lambda: paired().by_slice(slicing),
        )
    tested = cached(database, [a, b], ["compare", question], PairedTest, lambda: paired().test())
    tested.page = page
    return tested


def find_segments(
    caller: Caller, reference_a: str, reference_b: str, question: CompareQuestion, search: SegmentSearch
) -> Segments:
    a, b = _both(caller, reference_a, reference_b)

    def compute() -> Segments:
        return segments.find(PairedRuns(*_columns(caller, a, b), question), search)

    return cached(caller.database, [a, b], ["segments", question, search], Segments, compute)


def compare_pairs(
    caller: Caller,
    reference_a: str,
    reference_b: str,
    page: Page,
    where: str | None = None,
    rows: Rows = "all",
) -> PairPage:
    a, b = _both(caller, reference_a, reference_b)

    def compute() -> PairPage:
        return listing.side_by_side(AlignedRuns(*_columns(caller, a, b), rows), where, page)

    return cached(caller.database, [a, b], ["pairs", where, rows, page], PairPage, compute)


def compare_trend(
    caller: Caller,
    reference_a: str,
    reference_b: str,
    x: str | None = None,
    where: str | None = None,
    rows: Rows = "all",
) -> Trend:
    a, b = _both(caller, reference_a, reference_b)

    def compute() -> Trend:
        aligned = AlignedRuns(*_columns(caller, a, b), rows)
        of_a, of_b = aligned.pairs()
        return plots.trend(
            aligned, x, where, {"actual": of_a.actual, "a": of_a.predicted, "b": of_b.predicted}
        )

    return cached(caller.database, [a, b], ["trend", x, where, rows], Trend, compute)


def _both(caller: Caller, reference_a: str, reference_b: str) -> tuple[Run, Run]:
    return references.to_judge(caller, reference_a), references.to_judge(caller, reference_b)


def _columns(caller: Caller, a: Run, b: Run) -> tuple[StoredColumns, StoredColumns]:
    return StoredColumns(caller.database, a), StoredColumns(caller.database, b)


def _differing_params(a: Run, b: Run) -> dict[str, dict[str, Any]]:
    of_a, of_b = (dict(flattened("", run.labels.params)) for run in (a, b))
    return {
        key: {"a": of_a.get(key), "b": of_b.get(key)}
        for key in sorted({*of_a, *of_b})
        if not _same(of_a.get(key), of_b.get(key))
    }


def _same(first: Any, second: Any) -> bool:
    """To Python, True is 1. To a user it is not."""
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)
