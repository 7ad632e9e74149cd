"""The tables of watches and their alerts."""

from sqlalchemy import Index
from sqlalchemy.orm import Mapped, mapped_column

from evalbook.domain.watches import AlertType, Delivery, Reason, WatchRule, WatchStatus
from evalbook.store.models import Base, TextKey
from evalbook.store.types import TEXT, Json


class Watch(Base):
    __tablename__ = "watches"

    project: Mapped[TextKey]
    name: Mapped[TextKey]
    rule: Mapped[WatchRule] = mapped_column(Json(WatchRule))
    webhook: Mapped[str | None]
    secret: Mapped[str]  # Not hashed, since alerts are signed with it.
    verdict: Mapped[WatchStatus] = mapped_column(Json(WatchStatus))
    error: Mapped[str | None]
    seen: Mapped[str | None]  # A digest of all that the last check rested on.
    changed_at: Mapped[int]
    checked_at: Mapped[int]  # Rises with every write, which shows a slow check that it was overtaken.


class Alert(Base):
    """A change of state. Those whose delivery is pending are the outbox. It outlives its watch."""

    __tablename__ = "alerts"
    __table_args__ = (
        Index("alerts_by_time", "project", "at", "id"),
        Index("alerts_by_delivery", "delivery", "project", "watch", "at"),
    )

    id: Mapped[TextKey]
    project: Mapped[str]
    watch: Mapped[str]
    type: Mapped[AlertType] = mapped_column(TEXT)
    at: Mapped[int]
    text: Mapped[str]
    reasons: Mapped[list[Reason]] = mapped_column(Json(list[Reason]))
    delivery: Mapped[Delivery] = mapped_column(TEXT)
    attempts: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]
