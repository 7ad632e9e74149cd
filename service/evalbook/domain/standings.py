"""Answers about many runs: leaderboards, summaries and histories."""

from dataclasses import dataclass
from typing import Any

from evalbook.domain.run import Run


@dataclass
class BoardEntry:
    rank: int | None
    run: Run
    value: float | None
    tied_with_best: bool | None
    p_value: float | None


@dataclass
class Board:
    """The ranking on one test set."""

    fingerprint: str
    n: int
    entry_count: int
    entries: list[BoardEntry]


@dataclass
class OverallStanding:
    """How one name does over all the boards on which it has a rival."""

    name: str
    boards: int
    mean_rank: float
    win_rate: float


@dataclass
class Leaderboard:
    metric: str
    confidence: float
    boards: list[Board]
    board_count: int
    overall: list[OverallStanding] | None


@dataclass
class Group:
    """The runs that share a `key`. `count` of them have a value, and `undefined` have none."""

    key: Any
    count: int
    undefined: int
    mean: float | None = None
    std: float | None = None
    min: float | None = None
    max: float | None = None
    best: Run | None = None


@dataclass
class Summary:
    metric: str
    groups: list[Group]
    group_count: int


@dataclass
class Point:
    """One run in a history."""

    run: str
    version: int
    evaluated_at: int
    step: int | None
    value: float | None
    fingerprint: str
    previous: str | None = None
    test_set_changed: bool = False
    regression: bool = False
    p_value: float | None = None


@dataclass
class Series:
    name: str
    points: list[Point]


@dataclass
class History:
    metric: str
    series: list[Series]
    next: str | None
