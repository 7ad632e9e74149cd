"""Watches, and their alerts."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "watches",
        *(sa.Column(name, TEXT, nullable=False) for name in ("project", "name", "settings")),
        sa.PrimaryKeyConstraint("project", "name"),
    )
