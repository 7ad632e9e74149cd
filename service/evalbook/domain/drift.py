"""A model's inputs and predictions over time."""

from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal

from evalbook.domain.marks import Hidden

Kind = Literal["shift", "missing", "constant", "new_values", "absent"]


@dataclass(slots=True)
class Profile:
    """One column in one period, from a sample of its `n` rows. `absent` and `missing` are shares of them."""

    period: date
    n: int = 0
    decides: bool = True
    absent: float = 0.0  # In runs that lack the column.
    missing: float = 0.0
    distinct: int = 0
    mean: float | None = None
    p5: float | None = None
    median: float | None = None
    p95: float | None = None
    commonest: str | None = None  # Of text.
    sampled: Hidden[int] = 0
    known: Hidden[int] = 0  # The sampled rows that have a value.
    varied: Hidden[float] = 0.0  # The share of those that differ from the commonest value.
    trimmed_mean: Hidden[float | None] = None
    ends: Hidden[tuple[float, float] | None] = None  # The least and the greatest number.
    shares: Hidden[dict[str, float]] = field(default_factory=dict)  # Of each text, unless there are many.


@dataclass
class ColumnDrift:
    """One column of one name, split and slice. It is `learning` while too few periods decide."""

    name: str
    split: str | None
    column: str
    drifted: bool = False
    kind: Kind | None = None
    since: date | None = None
    text: str | None = None
    learning: bool = False
    slice: Any = None
    where: str | None = None  # Selects the rows of the slice.
    points: list[Profile] = field(default_factory=list)


@dataclass
class Drift:
    columns: list[ColumnDrift]
