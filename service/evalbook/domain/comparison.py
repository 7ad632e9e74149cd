"""Answers about two runs, or two sets of runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Any, Literal

from evalbook.domain.evaluation import Interval, SliceHeading, SlicePage
from evalbook.domain.marks import Flattened, Hidden, InReply, Omitted
from evalbook.domain.run import Run

Better = Literal["a", "b", "tie"]
Verdict = Literal["a", "b", "tie", "inconclusive"]


@dataclass(frozen=True)
class RunSet:
    """The runs that a search found, such as the seeds and folds of one setting."""

    where: str
    runs: Annotated[list[Run], InReply(convert=len, openapi={"type": "integer", "readOnly": True})]
    test_sets: int
    waiting: Hidden[list[Run]]  # Those with pending rows, also if they have no others and are not in `runs`.


Side = Run | RunSet  # The a or the b of a comparison.


def runs_of(side: Side) -> list[Run]:
    return side.runs if isinstance(side, RunSet) else [side]


@dataclass
class DataScope:
    """The dataset and split that a verdict rests on. Where its runs' labels differ, all are named."""

    dataset: str | None
    split: str | None
    pending: int  # Rows within `where` that still wait for their actuals, on the side that has more.
    pruned_before: Omitted[date | None] = field(
        default=None, kw_only=True
    )  # The later day of any `name@all`.

    @classmethod
    def of(
        cls, sides: Sequence[Side], pending: int, datasets: Sequence[str | None] | None = None
    ) -> "DataScope":
        """`datasets` are those of the rows that were used, if the runs may have others too."""
        labels = [each.labels for side in sides for run in runs_of(side) for each in run.members or [run]]
        datasets = [each.dataset for each in labels] if datasets is None else datasets
        day = max(filter(None, (run.pruned_before for side in sides for run in runs_of(side))), default=None)
        return cls(_named(datasets), _named([each.split for each in labels]), pending, pruned_before=day)


def _named(values: Sequence[str | None]) -> str | None:
    names = sorted(set(filter(None, values)))
    return (", ".join(names) if len(names) <= 3 else f"{names[0]} … {names[-1]}") or None


@dataclass
class MetricDifference:
    """One metric of both runs. `delta` is b - a, and `better` looks at the values alone."""

    a: float | None
    b: float | None
    delta: float | None
    better: Better | None
    interval: Interval | None
    p_value: float | None
    uncorrected: Hidden[Interval | None]  # The interval if this were the only slice.
    luck: Hidden[float]  # The share of the variance that lies between seeds, not between rows.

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
class ComparedSlice(Judgement, SliceHeading):
    pass


@dataclass
class PairedTest(Judgement):
    """The part of a comparison that follows from the pairs alone, and so can be cached."""

    paired_by: Literal["id", "position"]
    n: int
    only_a: int
    only_b: int
    metric: str
    confidence: float
    method: str
    page: Flattened[SlicePage[ComparedSlice] | None]
    differing_columns: Hidden[list[str]]  # Those that the deciding formula reads and the runs disagree on.


@dataclass
class Comparison(DataScope, PairedTest):
    """A paired test, with the labels of its runs and a sentence that sums it up."""

    a: Side
    b: Side
    where: str | None
    params: dict[str, dict[str, Any]]  # Those that differ.
    summary: str
    sum_by: Omitted[list[str] | None] = None  # If it is set, `n` and `pending` count totals.


@dataclass
class QuickTest:
    """Whether two runs differ beyond chance, which is all that a board or a history needs to know."""

    same_test_set: bool
    p_value: float | None
    method: str | None = None


@dataclass
class Segment(MetricDifference):
    """Rows on which b is significantly worse."""

    where: str
    n: int
    better: Hidden[Better | None]


@dataclass
class Segments:
    metric: str
    features: list[str]
    segments: list[Segment]
    candidates: int
    method: str | None = None  # Of the tests, unless there was nothing to search.
