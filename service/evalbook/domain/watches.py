"""Watches on a history, and the alerts that they raise."""

from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Any, Literal

from evalbook.domain.history import Every
from evalbook.domain.marks import Flattened, Hidden, InReply, Omitted, Shown, Timestamp
from evalbook.domain.questions import Aggregation

State = Literal["learning", "ok", "firing"]
Kind = Literal["degraded", "max", "min", "no_rows", "no_actuals", "drift"]
Ending = Literal["back", "baseline", "retired", "no_rows", "deleted", "settings"]
AlertType = Literal["watch.firing", "watch.recovered", "watch.resolved", "watch.error"]
Format = Literal["standard", "teams", "text"]
Delivery = Literal["none", "pending", "delivered", "failed", "cancelled"]


@dataclass(frozen=True)
class WatchRule(Aggregation):
    """A history, and what in it makes a watch fire. The names are part of the storage format."""

    names: Hidden[tuple[str, ...]] = ()  # Empty for every name.
    metric: str = "rmse"
    split: str | None = None
    dataset: str | None = None
    where: str | None = None
    every: Annotated[Every | None, InReply(openapi={"type": "string"})] = None
    zone: str = "UTC"
    by: str | None = None
    min_worsening: float = 0.0
    max: float | None = None
    min: float | None = None
    stale_after: str | None = None  # A span or `never`. None follows each name's own rhythm.
    drift: bool = False
    format: Format = "standard"


@dataclass(frozen=True)
class Reason:
    """Why one series fires. The names are part of the storage format."""

    kind: Kind
    name: str
    split: str | None
    where: str | None  # Selects the series' slice.
    since: str  # When it got worse, the point that is past a bound, or when data last arrived.
    value: float | None = None
    reference: float | None = None  # The value before it got worse, or the bound.
    segments: list[str] = field(default_factory=list)
    column: str | None = None  # The one that has drifted.
    cause: str | None = None
    text: str | None = None  # The sentence about the cause or the drift.
    ended: Ending | None = None  # Only in the alert that tells of its end.
    last_value: Hidden[float | None] = None  # Its value before it ended.
    alerted: Hidden[float | None] = None  # Its worsening when an alert last named it.
    held: Hidden[bool] = False  # Runs that it rested on are gone, so its history cannot say when it ends.
    moved: Hidden[tuple[str, float, float] | None] = (
        None  # A figure of the column, before and after it drifted.
    )

    @property
    def identity(self) -> tuple[str | None, ...]:
        return self.kind, self.name, self.split, self.where, self.column


@dataclass(frozen=True)
class NewestValue:
    split: str | None
    where: str | None
    value: float


@dataclass(frozen=True)
class NameStatus:
    """What the last check of one name left. The names are part of the storage format."""

    reasons: list[Reason] = field(default_factory=list)
    values: list[NewestValue] = field(default_factory=list)
    judged: bool = False  # Whether any of its series has enough points.
    error: str | None = None
    unreadable: bool = False  # The error leaves it unwatched.
    seen: str | None = None  # A digest of all that the check rested on.
    stale_at: int | None = None  # When it will be stale, unless data arrives.
    runs: int = 0
    last_seq: int = 0  # With `runs`, it shows that some were deleted.
    baseline_from: date | None = None
    already_silent: list[Reason] = field(default_factory=list)  # Since before watches told of silence.


@dataclass(frozen=True)
class WatchStatus:
    """The names are part of the storage format."""

    state: State
    reasons: list[Reason] = field(default_factory=list)  # The first few.
    reason_count: int = 0
    error: str | None = None  # Why some of it could not be judged.
    names: dict[str, NameStatus] | None = None  # None until the first check after an upgrade from 0.2.0.
    failing_since: int | None = None  # Since when every check has been put off.


@dataclass(frozen=True)
class Watch:
    """A watch with its settings and state. A name with an `error` keeps the reasons that it had."""

    watch: str
    project: str
    rule: Flattened[WatchRule]
    # The rest of such a URL is often a secret.
    webhook: Annotated[str | None, InReply(openapi={"description": "Only its host."})]
    state: State
    reasons: list[Reason]
    reason_count: int
    error: str | None
    changed_at: Timestamp
    checked_at: Timestamp
    secret: Omitted[str | None] = None  # Known only at the moment of creation.

    @property
    def name(self) -> Shown[Any]:
        """The names of the runs that it watches: one as text, several as a list, or None for all."""
        names = self.rule.names
        return names[0] if len(names) == 1 else list(names) or None


@dataclass(frozen=True)
class Alert:
    id: str
    watch: str
    type: AlertType
    at: Timestamp
    text: str
    reasons: list[Reason]
    delivery: Delivery
    attempts: int
    error: str | None  # Of the last attempt.


@dataclass(frozen=True)
class AlertPage:
    alerts: list[Alert]
    next: str | None
