"""Jobs, and a cache that is keyed on the content of runs."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
WHOLE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def required(kind: sa.types.TypeEngine, *names: str) -> list[sa.Column]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def upgrade() -> None:
    op.add_column("runs", sa.Column("content", TEXT))
    # An id names a run's content as surely as a digest does. It is only shared with no other run.
    op.execute("UPDATE runs SET content = id WHERE status = 'finished'")
    op.drop_table("results")  # The cache fills again by itself.
    op.create_table(
        "results",
        *required(TEXT, "key"),
        *required(WHOLE, "position"),
        *required(sa.LargeBinary(), "value"),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("results_by_position", "results", ["position"])
    op.create_table(
        "result_owners",
        sa.Column("run_seq", WHOLE, sa.ForeignKey("runs.seq", ondelete="CASCADE"), nullable=False),
        sa.Column("key", TEXT, sa.ForeignKey("results.key", ondelete="CASCADE"), nullable=False),
        sa.PrimaryKeyConstraint("run_seq", "key"),
        sqlite_with_rowid=False,
    )
    op.create_index("result_owners_by_key", "result_owners", ["key"])
    op.create_table(
        "jobs",
        *required(TEXT, "kind", "subject"),
        sa.Column("payload", TEXT),
        *required(WHOLE, "due_at", "attempts", "requests"),
        sa.PrimaryKeyConstraint("kind", "subject"),
    )
    op.create_index("jobs_by_due", "jobs", ["due_at"])
