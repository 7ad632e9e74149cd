"""Watches, their alerts, and the metrics that projects define."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _required(kind: sa.types.TypeEngine, *names: str) -> list[sa.Column]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def upgrade() -> None:
    op.create_table(
        "metric_definitions",
        *_required(TEXT, "project", "name", "formula", "better"),
        sa.Column("unit", TEXT),
        sa.PrimaryKeyConstraint("project", "name"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "watches",
        *_required(TEXT, "project", "name", "rule", "secret", "verdict"),
        *_required(INTEGER, "changed_at", "checked_at"),
        *(sa.Column(name, TEXT) for name in ("webhook", "error", "seen")),
        sa.PrimaryKeyConstraint("project", "name"),
    )
    op.create_table(
        "alerts",
        *_required(TEXT, "id", "project", "watch", "type", "text", "reasons", "delivery"),
        *_required(INTEGER, "at", "attempts"),
        sa.Column("error", TEXT),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("alerts_by_time", "alerts", ["project", "at", "id"])
    op.create_index("alerts_by_delivery", "alerts", ["delivery", "project", "watch", "at"])
