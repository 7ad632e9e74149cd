"""Watches on a history, and the alerts that they raise."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from evalbook.domain.history import Every
from evalbook.domain.marks import Flattened, Hidden, InReply, Omitted, Shown, Timestamp
from evalbook.domain.questions import Aggregation

State = Literal["learning", "ok", "firing"]
AlertType = Literal["watch.firing", "watch.resolved"]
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


@dataclass(frozen=True)
class Reason:
    """Why one series fires. The names are part of the storage format."""

    kind: Literal["degraded", "max", "min"]
    name: str
    split: str | None
    where: str | None  # Selects the series' slice.
    since: str  # When it got worse, or the point that is past a bound.
    value: float
    reference: float  # The value before it got worse, or the bound.
    segments: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class WatchStatus:
    state: State
    reasons: list[Reason] = field(default_factory=list)  # The first few.
    reason_count: int = 0
    error: str | None = None  # Why some of it could not be judged.


@dataclass(frozen=True)
class Watch:
    """A watch with its settings and state. While there is an `error`, the state stays as it was."""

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
