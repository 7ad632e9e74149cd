"""Chunks whose bytes are in an object store."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _required(kind: sa.types.TypeEngine, *names: str) -> list[sa.Column]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def upgrade() -> None:
    op.add_column("chunks", sa.Column("object", TEXT))
    op.create_table(
        "object_store",
        sa.Column("one", INTEGER, primary_key=True, autoincrement=False),
        *_required(TEXT, "url", "store_id", "turns", "swept_to"),
        *_required(INTEGER, "grace_seconds", "swept_at"),
        sa.Column("contested_at", INTEGER),
    )
    op.create_table(
        "unused_objects",
        sa.Column("name", TEXT, primary_key=True),
        *_required(INTEGER, "since"),
        sqlite_with_rowid=False,
    )
    op.create_index("unused_objects_by_time", "unused_objects", ["since"])
