"""The gate: rules that a candidate must keep, and what came of each."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

from evalbook.domain.comparison import DataScope, Side
from evalbook.domain.evaluation import Interval
from evalbook.domain.marks import Flattened, Omitted
from evalbook.domain.questions import Aggregation, AverageBy

Outcome = Literal["fail", "inconclusive", "pass"]

WORST_FIRST: tuple[Outcome, ...] = get_args(Outcome)


@dataclass(frozen=True, kw_only=True)
class Rule(Aggregation):
    """Limits on one metric of the candidate, and on how much worse than the baseline it may be."""

    metric: str
    max: Omitted[float | None] = None
    min: Omitted[float | None] = None
    max_worsening: Omitted[float | None] = None  # A fraction of the baseline's value.
    max_worsening_absolute: Omitted[float | None] = None
    by: Omitted[list[str] | None] = None  # Every slice must pass.
    veto_by: Omitted[list[str] | None] = None  # No slice may fail.
    bins: Omitted[int | None] = None
    zone: Omitted[str | None] = None
    where: Omitted[str | None] = None
    average_by: Omitted[AverageBy] = None  # A reply shows only the settings that are made.
    sum_by: Omitted[AverageBy] = None
    min_rows: Omitted[int | None] = None

    @property
    def has_limits(self) -> bool:
        return self.max is not None or self.min is not None

    @property
    def compares(self) -> bool:
        return self.max_worsening is not None or self.max_worsening_absolute is not None


@dataclass
class CheckResult:
    """What came of a rule on some rows."""

    n: int
    candidate: float | None
    baseline: float | None
    delta: float | None
    interval: Interval | None
    outcome: Outcome
    reason: str
    rows_needed: int | None


@dataclass
class SliceResult(CheckResult):
    slice: Any
    where: str


@dataclass
class RuleResult(CheckResult):
    rule: Flattened[Rule]
    slices: Omitted[list[SliceResult] | None] = None
    undecided: Omitted[list[Any] | None] = None  # The slices that neither passed nor vetoed.
    method: Omitted[str | None] = None  # Of the test against the baseline.


@dataclass
class GateResult(DataScope):
    outcome: Outcome
    candidate: Side
    baseline: Side | None
    n: int  # The candidate's pairs that were judged against the baseline.
    only_candidate: int
    notes: list[str]
    confidence: float
    rules: list[RuleResult]
    markdown: str = ""


def worst(checks: Iterable[CheckResult]) -> Outcome:
    return min((check.outcome for check in checks), key=WORST_FIRST.index)
