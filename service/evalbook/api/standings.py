"""Routes about many runs at once."""

from typing import Any

from evalbook.api import questions
from evalbook.api.routing import Routes
from evalbook.api.schemas import queries
from evalbook.domain.drift import Drift
from evalbook.domain.history import History, Timeline
from evalbook.domain.questions import Entries, Ranking
from evalbook.domain.standings import Leaderboard, Summary
from evalbook.protocol import tables
from evalbook.services.caller import Caller
from evalbook.services.history import model_settings
from evalbook.services.history.drift import drift
from evalbook.services.history.series import history
from evalbook.services.rankings.leaderboard import leaderboard
from evalbook.services.rankings.summary import summary

standing_routes = Routes("standings", "Which model leads, and since when?")


@standing_routes("GET", "/leaderboard", Leaderboard, queries.LeaderboardQuery, table=tables.LEADERBOARD)
def read_leaderboard(
    caller: Caller, confidence: float, boards: int, entries: Entries, **query: Any
) -> Leaderboard:
    """Rank runs, sets of runs or whole models, on one board for each test set or on shared rows"""
    return leaderboard(
        caller,
        questions.pick(Ranking, query),
        confidence,
        boards,
        entries,
        group_by=query.get("group_by", ()),
        baseline=query.get("baseline"),
        slicing=questions.all_slices(query),
        rows=query.get("rows", "all"),
    )


@standing_routes("GET", "/summary", Summary, queries.SummaryQuery, table=tables.SUMMARY)
def read_summary(caller: Caller, group_by: list[str], **query: Any) -> Summary:
    """A metric over seeds or folds"""
    return summary(caller, questions.pick(Ranking, query), group_by)


@standing_routes("GET", "/history", History, queries.HistoryQuery, table=tables.HISTORY)
def read_history(caller: Caller, confidence: float, **query: Any) -> History:
    """A metric over time, run by run or period by period, and since when it has been worse"""
    ranking, timeline = questions.pick(Ranking, query), questions.pick(Timeline, query)
    return history(caller, ranking, query.get("name", ()), confidence, query.get("cursor"), timeline)


@standing_routes("GET", "/drift", Drift, queries.DriftQuery, table=tables.DRIFT)
def read_drift(caller: Caller, limit: int, **query: Any) -> Drift:
    """Which of a model's inputs and predictions have left their usual scatter, also on pending rows"""
    model_settings.require_known(caller, query.get("name", ()))
    return drift(caller, query.get("name", ()), questions.pick(Timeline, query), query.get("where"), limit)
