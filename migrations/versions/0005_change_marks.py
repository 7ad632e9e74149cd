"""Marks that show when a project's runs have changed."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "change_marks",
        sa.Column("project", TEXT, primary_key=True),
        sa.Column("slot", INTEGER, primary_key=True),
        sa.Column("mark", INTEGER, nullable=False),
        sqlite_with_rowid=False,
    )
