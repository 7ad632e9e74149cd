"""The keyword arguments that several methods of the client share."""

from collections.abc import Sequence
from typing import Literal, TypedDict


class Among(TypedDict, total=False):
    """The options that narrow the runs which a name or a search can mean."""

    split: str | None  # Empty text means the runs that have none.
    dataset: str | None


class Dependence(Among, total=False):
    """The options that say how rows depend on each other, and how sure an interval must be."""

    confidence: float
    group: str
    time: str
    horizon: int
    variance: Literal["acf", "bartlett"]


class Slicing(Dependence, total=False):
    """The options that choose rows and cut them into slices."""

    where: str
    average_by: str | Sequence[str]
    metrics: Sequence[str]
    by: str | Sequence[str]
    bins: int
    zone: str
    sort: str
    limit: int
    cursor: str


class Revised(Slicing, total=False):
    """The options for one run's metrics."""

    revision: int


class Ranking(Among, total=False):
    """The options of leaderboards, summaries and histories."""

    metric: str
    where: str
    average_by: str | Sequence[str]
    limit: int
    project: str


class Boards(Ranking, total=False):
    """The options of a leaderboard."""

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


class WatchSettings(Among, total=False):
    """The history that a watch follows, when it fires, and whom it tells."""

    name: str | Sequence[str]
    metric: str
    where: str
    average_by: str | Sequence[str]
    every: Literal["day", "week", "month", "quarter"]
    zone: str
    by: str
    min_worsening: float
    max: float
    min: float
    webhook: str
