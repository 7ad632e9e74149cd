"""Routes that set runs against each other."""

from typing import Any

from evalbook.api import replies
from evalbook.api.routing import Routes, needs
from evalbook.api.schemas import queries
from evalbook.services import comparison, gate, history, leaderboard, pairs, segments, summary
from evalbook.services.scope import Document, Scope
from evalbook.services.study import Query

route = Routes("comparisons", "Is b really better than a, where, and since when?")


@route("GET", "/compare", replies.Comparison, queries.CompareQuery)
def compare(scope: Scope, a: str, b: str, **query: Any) -> Document:
    """Compare two runs

    `delta` is b - a. Slices are corrected for their number.
    """
    return comparison.compare(scope, a, b, Query(**query))


@route("GET", "/compare/pairs", replies.PairPage, queries.ComparePairsQuery)
def compare_pairs(scope: Scope, a: str, b: str, **query: Any) -> Document:
    """The rows that got worse or better most, side by side"""
    return pairs.compare_pairs(scope, a, b, Query(**query))


@route("GET", "/compare/segments", replies.Segments, queries.SegmentsQuery)
def compare_segments(scope: Scope, a: str, b: str, **query: Any) -> Document:
    """Search the features for where b is worse than a"""
    return segments.find_segments(scope, a, b, Query(**query))


@route("GET", "/leaderboard", replies.Leaderboard, queries.LeaderboardQuery)
def read_leaderboard(scope: Scope, **query: Any) -> Document:
    """Rank each name's latest version, on one board for each test set"""
    return leaderboard.leaderboard(scope, **query)


@route("GET", "/summary", replies.Summary, queries.SummaryQuery)
def read_summary(scope: Scope, **query: Any) -> Document:
    """A metric over seeds or folds"""
    return summary.summary(scope, **query)


@route("GET", "/history", replies.History, queries.HistoryQuery)
def read_history(scope: Scope, **query: Any) -> Document:
    """A metric over time, with regressions and changes of test set marked"""
    return history.history(scope, **query)


@route("POST", "/gate", replies.Gate, body=queries.GateRequest)
@needs("read")
def run_gate(scope: Scope, body: dict[str, Any]) -> Document:
    """Judge a candidate by rules"""
    scope = scope.within(body.pop("project", None))
    rules = [gate.Rule(**rule) for rule in body.pop("rules")]
    return gate.gate(scope, body.pop("candidate"), body.pop("baseline", None), rules, Query(**body))
