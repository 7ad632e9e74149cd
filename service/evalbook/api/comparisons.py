"""Routes that set two runs against each other."""

from typing import Any

from flask import Response

from evalbook.api import csv_tables, questions, reports
from evalbook.api.pairs import page_in_parts
from evalbook.api.routing import Routes
from evalbook.api.schemas import queries
from evalbook.api.schemas.replies.comparison import ComparisonSchema, SegmentsSchema
from evalbook.api.schemas.replies.evaluation import PairPageSchema
from evalbook.api.schemas.reports import CompareOrReport
from evalbook.domain.comparison import Comparison, Segments
from evalbook.domain.evaluation import PairPage
from evalbook.domain.questions import Page, SegmentSearch
from evalbook.services.caller import Caller
from evalbook.services.compare import comparison

route = Routes("comparisons", "Is b really better than a, and where?")


@route(
    "GET",
    "/compare",
    ComparisonSchema,
    CompareOrReport,
    downloads=reports.HTML,
    table=csv_tables.COMPARED_SLICES,
)
def compare(caller: Caller, **query: Any) -> Comparison | Response:
    """Compare two runs, or two sets of runs

    `delta` is b - a. Slices are corrected for their number.
    """
    if query.get("format") == "html":
        return reports.report("comparison", caller)
    a, b = questions.side(query, "a"), questions.side(query, "b")
    return comparison.compare(caller, a, b, questions.for_comparison(query), questions.slicing(query))


@route("GET", "/compare/pairs", PairPageSchema, queries.ComparePairsQuery)
def compare_pairs(caller: Caller, a: str, b: str, **query: Any) -> PairPage | Response:
    """The rows that got worse or better most, side by side"""
    asked = a, b, questions.pick(Page, query), query.get("where"), query.get("rows", "all")
    if parts := comparison.large_page(caller, *asked):
        return page_in_parts(parts)
    return comparison.compare_pairs(caller, *asked)


@route("GET", "/compare/segments", SegmentsSchema, queries.SegmentsQuery)
def compare_segments(caller: Caller, **query: Any) -> Segments:
    """Search the features for where b is worse than a"""
    search = SegmentSearch(query.get("by", ()), query["limit"])
    a, b = questions.side(query, "a"), questions.side(query, "b")
    return comparison.find_segments(caller, a, b, questions.for_comparison(query), search)
