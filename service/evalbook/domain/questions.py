"""What can be asked about runs. A question is also part of its answer's key in the cache."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

Rows = Literal["all", "shared"]
Entries = Literal["latest", "all", "models"]
AverageBy = str | tuple[str, ...] | None  # One column, or several for the mean over each combination.


def averaged_columns(average_by: AverageBy) -> tuple[str, ...]:
    if not average_by:
        return ()
    return (average_by,) if isinstance(average_by, str) else average_by


@dataclass(frozen=True, kw_only=True)
class Aggregation:
    """How rows are combined into a metric's value. Each question or rule that can say so derives from it."""

    average_by: AverageBy = None
    sum_by: AverageBy = None

    @property
    def aggregation(self) -> dict[str, Any]:
        """The settings that are made, to hand on whole. It is empty if the rows are scored as they are."""
        return {each.name: value for each in fields(Aggregation) if (value := getattr(self, each.name))}

    @property
    def aggregated_columns(self) -> list[str]:
        return [name for columns in self.aggregation.values() for name in averaged_columns(columns)]


@dataclass(frozen=True)
class RunSearch:
    """All the finished runs that pass `where`, taken as one set."""

    where: str


Wanted = str | RunSearch  # A side of a comparison. Text is a reference to one run.


@dataclass(frozen=True)
class Page:
    """Which part of a listing is wanted, and in which order."""

    limit: int
    sort: str | None = None
    cursor: str | None = None


@dataclass(frozen=True)
class Slicing:
    """The columns to slice by, and the page of slices that is wanted."""

    by: Sequence[str]
    page: Page
    bins: int | None = None
    zone: str = "UTC"  # Of the calendar, for slices by date.


@dataclass(frozen=True)
class Uncertainty:
    """How intervals and tests are made. An empty `group` or `time` switches the run's role off."""

    confidence: float = 0.95
    group: str | None = None
    time: str | None = None
    horizon: int | None = None
    variance: Literal["acf", "bartlett"] | None = None

    @property
    def alpha(self) -> float:
        return 1 - self.confidence


@dataclass(frozen=True)
class MetricsQuestion(Aggregation):
    """Which metrics, on which rows. Without `metrics`, the usual ones."""

    metrics: Sequence[str] = ()
    where: str | None = None
    uncertainty: Uncertainty = Uncertainty()


@dataclass(frozen=True)
class CompareQuestion(MetricsQuestion):
    """Is b better than a on `metric`?"""

    metric: str = "rmse"
    rows: Rows = "all"


@dataclass(frozen=True)
class SegmentSearch:
    """The features to search for where b is worse; none means all. `limit` segments are wanted."""

    features: Sequence[str] = ()
    limit: int = 10


@dataclass(frozen=True)
class Ranking(Aggregation):
    """One metric of all the finished runs that pass `where`."""

    metric: str = "rmse"
    where: str | None = None
    limit: int = 1000

    def comparison(self, confidence: float = 0.95) -> CompareQuestion:
        """The question that sets two of these runs against each other, on all their rows."""
        return CompareQuestion([self.metric], None, Uncertainty(confidence), self.metric, **self.aggregation)
