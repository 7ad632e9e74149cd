"""Answers about two runs."""

from dataclasses import dataclass
from typing import Any, Literal

from evalbook.domain.evaluation import Interval, SliceHeading, SlicePage
from evalbook.domain.run import Run

Better = Literal["a", "b", "tie"]
Verdict = Literal["a", "b", "tie", "inconclusive"]


@dataclass
class MetricDifference:
    """One metric of both runs. `delta` is b - a, and `better` looks at the values alone."""

    a: float | None
    b: float | None
    delta: float | None
    better: Better | None
    interval: Interval | None
    p_value: float | None
    uncorrected: Interval | None  # The interval if this were the only slice.
    luck: float  # The share of the variance that is the luck of training.

    def is_significant(self, confidence: float) -> bool:
        return self.p_value is not None and self.p_value < 1 - confidence


@dataclass
class Judgement:
    """The differences on some rows, and the verdict of the deciding metric's test."""

    metrics: dict[str, MetricDifference]
    undefined: dict[str, str]
    verdict: Verdict
    rows_needed: int | None  # About how many would settle an inconclusive verdict.


@dataclass
class ComparedSlice(SliceHeading, Judgement):
    pass


@dataclass
class PairedTest(Judgement):
    """All of a comparison that follows from the pairs, and so can be cached."""

    paired_by: Literal["id", "position"]
    n: int
    only_a: int
    only_b: int
    metric: str
    confidence: float
    method: str
    page: SlicePage[ComparedSlice] | None


@dataclass
class Comparison(PairedTest):
    """The test together with the runs' labels."""

    a: Run
    b: Run
    params: dict[str, dict[str, Any]]  # Those that differ.
    summary: str


@dataclass
class QuickTest:
    """The least that a board or a history needs to know of two runs."""

    same_test_set: bool
    p_value: float | None


@dataclass
class Segment(MetricDifference):
    """Rows on which b is significantly worse."""

    where: str
    n: int


@dataclass
class Segments:
    metric: str
    features: list[str]
    segments: list[Segment]
    candidates: int
