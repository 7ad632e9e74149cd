"""The keyword arguments that the client's questions share. A test holds them to protocol/parameters.py."""

from collections.abc import Sequence
from typing import Literal, TypedDict


class Among(TypedDict, total=False):
    """Which runs a name or a search chooses among: those of one split or dataset."""

    split: str | None  # Empty text means the runs that have none.
    dataset: str | None


class Aggregation(TypedDict, total=False):
    """The options that say how rows are combined into a metric's value."""

    average_by: str | Sequence[str]
    sum_by: str | Sequence[str]


class Dependence(Among, total=False):
    """The options that say how rows depend on each other, and how sure an interval must be."""

    confidence: float
    group: str
    time: str
    horizon: int
    variance: Literal["acf", "bartlett"]


class SegmentSearch(Dependence, total=False):
    """The options of a search for the segments where b is worse."""

    where: str
    by: str | Sequence[str]
    limit: int


class Slicing(Dependence, Aggregation, total=False):
    """The options that choose rows and cut them into slices."""

    where: str
    metrics: Sequence[str]
    by: str | Sequence[str]
    bins: int
    zone: str
    sort: str
    limit: int
    cursor: str


class Revised(Slicing, total=False):
    """The options for one run's metrics: slicing, and which revision of its pairs to score."""

    revision: int


class Ranking(Among, Aggregation, total=False):
    """The options of leaderboards, summaries and histories."""

    metric: str
    where: str
    limit: int
    project: str


class Boards(Ranking, total=False):
    """The options of a leaderboard, which has one board (a ranking) for each test set."""

    rows: Literal["all", "shared"]
    baseline: str
    by: str | Sequence[str]
    bins: int
    zone: str


class Timeline(Ranking, total=False):
    """The options of a history."""

    every: Literal["day", "week", "month", "quarter"]
    zone: str
    x: Literal["evaluated_at", "step"]
    by: str
    confidence: float


class WatchSettings(Among, Aggregation, total=False):
    """The history that a watch follows, when it fires, and whom it tells."""

    name: str | Sequence[str]
    metric: str
    where: str
    every: Literal["day", "week", "month", "quarter"]
    zone: str
    by: str
    min_worsening: float
    max: float
    min: float
    stale_after: str
    drift: bool
    format: Literal["standard", "teams", "text"]
    webhook: str
