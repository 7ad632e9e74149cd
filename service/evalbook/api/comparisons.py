"""Routes that set two runs against each other: comparisons and the gate."""

from typing import Any

from flask import Response

from evalbook.api import downloads, questions
from evalbook.api.pairs import page_in_parts
from evalbook.api.routing import Routes, entered, needs
from evalbook.api.schemas import queries
from evalbook.domain.comparison import Comparison, Segments
from evalbook.domain.evaluation import PairPage
from evalbook.domain.gate import GateResult, Rule
from evalbook.domain.questions import Page, SegmentSearch, Uncertainty
from evalbook.protocol import tables
from evalbook.services import references
from evalbook.services.caller import Caller
from evalbook.services.compare import comparison
from evalbook.services.compare.gate import gate

comparison_routes = Routes("comparisons", "Is b really better than a, and where?")
gate_routes = Routes("gate", "May the candidate ship?")


@comparison_routes(
    "GET",
    "/compare",
    Comparison,
    queries.CompareQuery,
    downloads=downloads.HTML,
    table=tables.COMPARISON,
)
def compare(caller: Caller, **query: Any) -> Comparison | Response:
    """Compare two runs, or two sets of runs

    `delta` is b - a. Slices are corrected for their number.
    """
    if query.get("format") == "html":
        return downloads.report("comparison", caller)
    a, b = questions.side(query, "a"), questions.side(query, "b")
    return comparison.compare(caller, a, b, questions.for_comparison(query), questions.slicing(query))


@comparison_routes("GET", "/compare/pairs", PairPage, queries.ComparePairsQuery)
def compare_pairs(caller: Caller, a: str, b: str, **query: Any) -> PairPage | Response:
    """The rows that got worse or better most, side by side"""
    asked = a, b, questions.pick(Page, query), query.get("where"), query.get("rows", "all")
    if parts := comparison.large_page(caller, *asked):
        return page_in_parts(parts)
    return comparison.compare_pairs(caller, *asked)


@comparison_routes("GET", "/compare/segments", Segments, queries.SegmentsQuery)
def compare_segments(caller: Caller, **query: Any) -> Segments:
    """Search the features for where b is worse than a"""
    search = SegmentSearch(query.get("by", ()), query["limit"])
    a, b = questions.side(query, "a"), questions.side(query, "b")
    return comparison.find_segments(caller, a, b, questions.for_comparison(query), search)


@gate_routes("POST", "/gate", GateResult, body=queries.GateRequest)
@needs("read")
def run_gate(caller: Caller, body: dict[str, Any]) -> GateResult:
    """Judge a candidate by rules"""
    return references.despite_deletions(gate)(
        entered(caller.narrowed(body)),
        questions.side(body, "candidate", "field"),
        questions.optional_side(body, "baseline", "field"),
        [Rule(**rule) for rule in body["rules"]],
        questions.pick(Uncertainty, body),
        body.get("rows", "all"),
        body.get("allow_pending", False),
    )
