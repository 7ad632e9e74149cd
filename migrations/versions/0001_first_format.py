"""The first storage format."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
WHOLE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def required(kind: sa.types.TypeEngine, *names: str) -> list[sa.Column]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def of_run(name: str = "run_seq", ondelete: str | None = "CASCADE") -> sa.Column:
    return sa.Column(name, WHOLE, sa.ForeignKey("runs.seq", ondelete=ondelete), nullable=False)


def upgrade() -> None:
    op.create_table(
        "names",
        *required(TEXT, "project", "name"),
        *required(WHOLE, "last_version"),
        sa.PrimaryKeyConstraint("project", "name"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "runs",
        sa.Column("seq", WHOLE, primary_key=True),
        *required(TEXT, "id", "project", "name", "status"),
        *required(WHOLE, "version", "n", "dropped", "evaluated_at", "created_at"),
        sa.Column("fingerprint", TEXT),
        sa.Column("dataset", TEXT),
        sa.Column("step", WHOLE),
        sa.Column("scored_with", TEXT),
        sqlite_autoincrement=True,
    )
    op.create_index("runs_by_id", "runs", ["id"], unique=True)
    op.create_index("runs_by_name", "runs", ["project", "name", "version"], unique=True)
    op.create_index("runs_by_creation", "runs", ["project", "created_at", "seq"])
    op.create_index("runs_by_history", "runs", ["project", "name", "evaluated_at", "version"])
    op.create_index("runs_by_scoring", "runs", ["project", "scored_with"])
    op.create_table(
        "run_details",
        of_run(),
        *required(TEXT, "labels", "scores"),
        sa.Column("layout", TEXT),
        sa.PrimaryKeyConstraint("run_seq"),
    )
    op.create_table(
        "run_values",
        of_run(),
        *required(TEXT, "field", "project", "kind", "prefix"),
        *required(sa.Double(), "number"),
        sa.Column("text", TEXT),
        sa.PrimaryKeyConstraint("run_seq", "field"),
        sqlite_with_rowid=False,
    )
    op.create_index("run_values_in_order", "run_values", ["project", "field", "number", "prefix", "run_seq"])
    op.create_table(
        "batches",
        of_run(),
        *required(WHOLE, "number"),
        *required(TEXT, "digest"),
        sa.Column("layout", TEXT),
        sa.PrimaryKeyConstraint("run_seq", "number"),
    )
    op.create_table(
        "chunks",
        *required(TEXT, "hash", "encoding"),
        *required(sa.LargeBinary(), "data"),
        sa.PrimaryKeyConstraint("hash"),
    )
    op.create_table(
        "run_chunks",
        of_run(),
        sa.Column("hash", TEXT, sa.ForeignKey("chunks.hash"), nullable=False),
        sa.PrimaryKeyConstraint("run_seq", "hash"),
        sqlite_with_rowid=False,
    )
    op.create_index("run_chunks_by_hash", "run_chunks", ["hash"])
    op.create_table(
        "request_keys",
        *required(TEXT, "project", "key", "digest", "run_id"),
        sa.PrimaryKeyConstraint("project", "key"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "aliases",
        *required(TEXT, "project", "name"),
        of_run(ondelete=None),
        sa.PrimaryKeyConstraint("project", "name"),
    )
    op.create_index("aliases_by_run", "aliases", ["run_seq"])
    op.create_table(
        "results",
        *required(TEXT, "key"),
        of_run("run_a"),
        of_run("run_b"),
        *required(WHOLE, "position"),
        *required(sa.LargeBinary(), "value"),
        sa.PrimaryKeyConstraint("key"),
    )
    for column in ("run_a", "run_b", "position"):
        op.create_index(f"results_by_{column}", "results", [column])
    op.create_table(
        "tokens",
        *required(TEXT, "hash", "name", "role"),
        sa.Column("project", TEXT),
        *required(WHOLE, "created_at"),
        sa.Column("expires_at", WHOLE),
        sa.Column("revoked_at", WHOLE),
        sa.PrimaryKeyConstraint("hash"),
    )
    op.create_table(
        "sessions",
        *required(TEXT, "hash"),
        sa.Column("token_hash", TEXT, sa.ForeignKey("tokens.hash"), nullable=False),
        *required(WHOLE, "expires_at"),
        sa.PrimaryKeyConstraint("hash"),
    )
    if op.get_bind().dialect.name == "postgresql":
        # Floats do not compress, and trying is most of the cost of a write.
        op.execute("ALTER TABLE chunks ALTER COLUMN data SET STORAGE EXTERNAL")
