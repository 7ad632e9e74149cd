"""Answers about many runs: leaderboards and summaries."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from evalbook.domain.evaluation import Interval, ScoredSlice
from evalbook.domain.marks import Flattened, Hidden, InReply, Omitted
from evalbook.domain.run import Run


@dataclass
class BetterVersion:
    """The best of an entry's older versions on its test set. `run` is an id."""

    run: str
    version: int
    value: float


@dataclass
class Skill:
    """The skill score, 1 - value / the baseline's. `reason` says why it, or its interval, is missing."""

    value: Annotated[float | None, InReply(name="skill")] = None
    interval: Annotated[Interval | None, InReply(name="skill_interval")] = None
    reason: Annotated[str | None, InReply(name="skill_reason")] = None


@dataclass
class BoardEntry:
    """One run, or the set of `runs` that share a `key`, of which `run` is then the best."""

    rank: int | None
    run: Run
    value: float | None
    tied_with_best: bool | None
    p_value: float | None
    better_version: BetterVersion | None = None
    key: Any = None
    runs: int = 1
    pending: int = 0
    lost: Omitted[int | None] = None  # On a board of shared rows, its rows that another entry lacks.
    skill: Flattened[Skill | None] = None
    slices: Omitted[list[ScoredSlice] | None] = None
    method: str | None = None  # Of the test against the best.
    reason: Omitted[str | None] = None  # Why the totals of `sum_by` cannot be made.


@dataclass
class PinnedEntry:
    alias: str
    run: Run
    value: float | None


@dataclass
class Board:
    """The ranking on one test set or, for sets of runs, on the same several."""

    fingerprint: str
    dataset: str | None
    split: str | None
    levels: list[float] | None  # Of the quantiles, if the metric rests on them.
    n: int
    test_sets: int
    entry_count: int
    entries: list[BoardEntry]
    pinned: list[PinnedEntry]
    # Where the same names meet on many test sets, as daily runs do, the newest board counts the others.
    earlier_boards: Hidden[int] = 0
    is_earlier: Hidden[bool] = False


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
    overall: Omitted[list[OverallStanding] | None]
    baseline: Omitted[str | None] = None
    by: Omitted[list[str] | None] = None


@dataclass
class Group:
    """The runs that share a `key` and a split. `count` of them have a value, and `undefined` have none."""

    key: Any
    split: str | None
    pooled: float | None
    n: int
    pending: int
    dropped: int
    test_sets: int
    comparable: bool
    count: int
    undefined: int
    mean: float | None = None
    std: float | None = None
    min: float | None = None
    max: float | None = None
    best: Run | None = None
    earlier_steps: Omitted[int | None] = None  # The runs left out, since their trial has a later step.
    reason: Omitted[str | None] = None  # Why the totals of `sum_by` cannot be made.
    steps: Hidden[list[int | None]] = field(default_factory=list)  # Those of the runs that count.
    # By name, if no search for the key and a step would find just the runs that count.
    versions: Hidden[dict[str, list[int]]] = field(default_factory=dict)


@dataclass
class Summary:
    metric: str
    groups: list[Group]
    group_count: int
