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
    average_by: str
    metrics: Sequence[str]
    by: str | Sequence[str]
    bins: int
    sort: str
    limit: int
    cursor: str


class Ranking(Among, total=False):
    """The options of leaderboards, summaries and histories."""

    metric: str
    where: str
    average_by: str
    limit: int
    project: str
