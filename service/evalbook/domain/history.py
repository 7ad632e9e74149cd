"""A metric over time."""

from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Any, Literal

from evalbook.domain.evaluation import Interval
from evalbook.domain.marks import Hidden, InReply, Omitted, Shown, Timestamp

Every = Literal["day", "week", "month", "quarter"]
Cause = Literal["bias", "segment", "mix", "harder_data", "other"]
State = Literal["learning", "ok", "degraded", "stale", "retired"]


@dataclass(frozen=True)
class Timeline:
    """How a history is laid out. Without `every`, each run is a point."""

    every: Every | None = None
    zone: str = "UTC"
    x: Literal["evaluated_at", "step"] = "evaluated_at"
    by: str | None = None  # A column of the rows, which gives a series for each of its values.


@dataclass(kw_only=True)
class _Counted:
    n: int = 0
    pending: int = 0
    decides: bool = True  # Whether it counts in the test for degradation. Not if it lacks actuals.


@dataclass
class Point(_Counted):
    """One run in a history."""

    run: str
    version: int
    evaluated_at: Timestamp
    step: int | None
    value: float | None
    fingerprint: str
    dataset: str | None
    previous: str | None = None
    tested_against: str | None = None
    test_set_changed: bool = False
    regression: bool = False
    p_value: float | None = None


@dataclass
class Period(_Counted):
    """The rows of one calendar period. It does not decide if it has only begun."""

    period: date
    value: float | None = None
    interval: Interval | None = None


@dataclass
class Shift:
    """A segment of rows that accounts for a `share` of a degradation. `n` counts its rows after it.

    `rows_before` and `rows_after` are its shares of the rows, by weight.
    """

    where: str
    n: int
    before: float | None
    after: float | None
    share: float
    rows_before: float
    rows_after: float


@dataclass(frozen=True)
class Explanation:
    """Why a metric got worse. `text` says so in whole sentences."""

    cause: Cause = "other"
    text: str = ""
    segments: list[Shift] = field(default_factory=list)


@dataclass
class Degraded:
    """A lasting change for the worse. `since` is a period's first day, or a run's `evaluated_at`."""

    since: str
    before: float
    after: float
    p_value: float
    shape: Literal["step", "creep"] = "step"
    cause: Cause = "other"
    text: str = ""  # The cause, in whole sentences.
    segments: list[Shift] = field(default_factory=list)


@dataclass
class Change:
    """A param that has had another value since some period."""

    period: date
    field: str
    before: Annotated[Any, InReply(name="from")]
    after: Annotated[Any, InReply(name="to")]


@dataclass
class Series:
    """The points of one name, split and slice. It is `learning` while it has too few to be tested."""

    name: str
    split: str | None
    points: list[Point] | list[Period]
    degraded: Degraded | None = None
    learning: bool = True
    slice: Any = None
    where: str | None = None  # Selects the rows of the slice.
    time: str | None = None  # The column that rows were put into periods by, or `evaluated_at`.
    replaced: int = 0  # Runs of which later ones have replaced every row.
    replaced_rows: int = 0
    changes: list[Change] = field(default_factory=list)
    left_out: int = 0  # Runs that have no column to fit the question.
    pruned_before: Omitted[date | None] = None  # Only if it lacks the runs that were pruned.
    baseline_from: Omitted[date | None] = None  # Earlier points do not decide.
    retired: Hidden[bool] = False
    stale: Hidden[bool] = False

    @property
    def state(self) -> Shown[State]:
        if self.retired:
            return "retired"
        if self.stale:
            return "stale"
        if self.degraded:
            return "degraded"
        return "learning" if self.learning else "ok"


@dataclass
class History:
    metric: str
    series: list[Series]
    next: str | None
    pruned_before: Omitted[date | None] = None  # The latest of its series', or of its names' if it has none.
