"""What is known and set about a model, which is all the runs of one name."""

from dataclasses import dataclass, field
from datetime import date
from typing import Literal

from evalbook.domain.history import Cause, Period, State
from evalbook.domain.marks import Hidden, Omitted, Timestamp


@dataclass(frozen=True)
class ModelSettings:
    name: str
    baseline_from: date | None = None  # Earlier points are shown, but not judged.
    retired: bool = False  # Until the name logs again.


@dataclass(frozen=True)
class Silence:
    """Why a model is stale. `since` is when such data last arrived."""

    kind: Literal["no_rows", "no_actuals"]
    since: int
    allowed: int  # Microseconds.


@dataclass
class ModelRow:
    """One name and split. `last_row` and `last_actual` say when such data last arrived."""

    name: str
    split: str | None
    state: State | None = None  # None if its history cannot be read.
    value: float | None = None
    usual: float | None = None
    since: str | None = None
    cause: Cause | None = None
    drifted: list[str] = field(default_factory=list)
    last_row: Timestamp | None = None
    last_actual: Timestamp | None = None
    n: int = 0
    pending: int = 0
    baseline_from: date | None = None
    error: Omitted[str | None] = None
    pruned_before: Omitted[date | None] = None  # Only if its history lacks the runs that were pruned.
    id: Hidden[str | None] = None  # Of its `name@all`.
    period: Hidden[date | None] = None  # Of `value`.
    unit: Hidden[str | None] = None
    text: Hidden[str] = ""  # The cause, in whole sentences.
    rise: Hidden[float | None] = None  # Of an error, as a share of the usual one.
    recent: Hidden[list[Period]] = field(default_factory=list)
    silences: Hidden[list[Silence]] = field(default_factory=list)

    @property
    def needs_attention(self) -> bool:
        is_troubled = self.cause or self.error or self.drifted or self.state == "stale"
        return bool(is_troubled) and self.state != "retired"


@dataclass(frozen=True)
class Models:
    metric: str
    models: list[ModelRow]


@dataclass(frozen=True)
class AllModelSettings:
    models: list[ModelSettings]
