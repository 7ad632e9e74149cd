"""Answers about one run."""

from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Generic, TypeVar

from evalbook.domain.marks import Flattened, InReply, Omitted
from evalbook.domain.run import Scores

Interval = tuple[float, float]
Slice = TypeVar("Slice")

# `ssr` is the sum of squared errors, and `sst` that of the actuals' squared distances from their mean.
_SUMS = ("total_weight", "sum_error", "sum_abs_error", "ssr", "sum_actual", "mean_actual", "sst")


@dataclass
class SliceHeading:
    """A slice's value, a `where` that selects it, and its number of rows."""

    value: Any
    where: str
    n: int


@dataclass
class ScoredSlice(Scores, SliceHeading):
    pass


@dataclass
class SlicePage(Generic[Slice]):
    slices: list[Slice]
    slice_count: int
    next: str | None


@dataclass
class LevelScores:
    """How one quantile level did. `hit_rate` is the share of actuals at or below it."""

    level: float
    pinball: float | None
    hit_rate: float | None


@dataclass
class Evaluation(Scores):
    """A run's metrics, each with its interval."""

    n: int
    intervals: dict[str, Interval | None]
    confidence: float
    method: str
    quantiles: Omitted[list[LevelScores] | None] = None
    crossings: Omitted[int | None] = None  # Rows whose quantiles are out of order.
    page: Flattened[SlicePage[ScoredSlice] | None] = None
    pending: int = 0  # Rows that are not in `n`, because their actuals have yet to come.
    sum_by: Omitted[list[str] | None] = None  # If it is set, `n` and `pending` count totals.
    pruned_before: Omitted[date | None] = None


@dataclass
class Working(Scores):
    """The calculation shown: the sums behind the metrics, and the first few rows that went into them."""

    n: int
    weighted: bool
    output: Any
    sums: Annotated[dict[str, float | None], InReply(keys=_SUMS)]
    rows: list[dict[str, float | None]]


@dataclass
class Step:
    name: str
    title: str
    formula: str
    working: str
    value: float | None
    reading: str  # What the value means, in a plain sentence.


@dataclass
class Explanation(Working):
    """The working, put into steps and plain words."""

    unit: str | None
    readings: dict[str, str]  # What each metric's value means, in a plain sentence.
    steps: list[Step]
    pending: int = 0


@dataclass
class PairPage:
    pairs: list[dict[str, Any]]
    next: str | None


@dataclass
class ColumnDescription:
    """A stored column. `field` is what queries call it."""

    name: str
    field: str
    kind: str
    roles: list[str]


@dataclass
class Definition:
    """A metric as the catalogue describes it."""

    name: str
    label: str
    formula: str
    unit: Annotated[str | None, InReply(openapi={"readOnly": True})]
    own: bool  # Whether the project defined it.
    better: str
    undefined: Annotated[list[str], InReply(openapi={"readOnly": True})]  # When it has no value.
    needs_quantiles: bool
    searchable: bool
