"""Jobs, a cache that is keyed on content, splits, the moves of aliases, and posted actuals."""

import json
import re

import sqlalchemy as sa
from alembic import op
from blake3 import blake3

revision = "0002"
down_revision = "0001"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
WHOLE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def required(kind: sa.types.TypeEngine, *names: str) -> list[sa.Column]:
    return [sa.Column(name, kind, nullable=False) for name in names]


SPLITS = {
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout", "tst"), "test"),
}


def split_of(dataset: str | None) -> str | None:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", dataset or "").lower()) or [""]
    return SPLITS.get("".join(words)) or SPLITS.get("".join(words[-2:])) or SPLITS.get(words[-1])


def new_columns(seq: int, dataset: str | None, labels: str, layout: str | None) -> dict:
    roles = json.loads(labels)["columns"]
    in_order = None
    if layout:
        stored = json.loads(layout)["columns"]
        content = [stored.get(roles.get(role)) for role in ("actual", "weight", "output")]
        in_order = blake3(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest(16)
    return {
        "seq": seq,
        "split": split_of(dataset),
        "in_order": in_order,
        "has_ids": bool(roles.get("id")),
        "is_plain": not (roles.get("weight") or roles.get("output")),
    }


def describe_runs() -> None:
    op.add_column("runs", sa.Column("in_order", TEXT))
    op.add_column("runs", sa.Column("split", TEXT))
    op.add_column("runs", sa.Column("has_ids", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("runs", sa.Column("is_plain", sa.Boolean, nullable=False, server_default=sa.true()))
    page = sa.text(
        "SELECT seq, dataset, labels, layout FROM runs JOIN run_details ON run_seq = seq"
        " WHERE seq > :after ORDER BY seq LIMIT 500"
    )
    fill = sa.text(
        "UPDATE runs SET split = :split, in_order = :in_order, has_ids = :has_ids, is_plain = :is_plain"
        " WHERE seq = :seq"
    )
    connection, after = op.get_bind(), 0
    while rows := connection.execute(page, {"after": after}).all():
        connection.execute(fill, [new_columns(*row) for row in rows])
        after = rows[-1].seq


def owner(name: str, target: str, kind: sa.types.TypeEngine = TEXT) -> sa.Column:
    """A part of the primary key, whose row takes this one with it."""
    return sa.Column(name, kind, sa.ForeignKey(target, ondelete="CASCADE"), primary_key=True)


def make_room_for_actuals() -> None:
    op.create_table(
        "revisions",
        owner("run_seq", "runs.seq", WHOLE),
        sa.Column("revision", WHOLE, primary_key=True),
        *required(WHOLE, "n", "pending"),
        *required(TEXT, "fingerprint", "in_order", "content", "scored_with", "scores", "layout"),
    )
    op.create_table(
        "id_sets",
        sa.Column("name", TEXT, primary_key=True),
        *required(TEXT, "project", "dataset"),
        *required(WHOLE, "created_at", "low", "high"),
        *required(sa.LargeBinary(), "sample"),
        *required(TEXT, "hash"),
        *required(sa.LargeBinary(), "data"),
    )
    op.create_index("id_sets_by_dataset", "id_sets", ["project", "dataset"])
    op.create_table("id_overlaps", owner("name", "id_sets.name"), owner("other", "id_sets.name"))
    op.create_index("id_overlaps_by_other", "id_overlaps", ["other"])
    op.create_table(
        "run_id_sets",
        owner("run_seq", "runs.seq", WHOLE),
        sa.Column("matching", TEXT, primary_key=True),
        sa.Column("id_set", TEXT, sa.ForeignKey("id_sets.name")),
    )
    op.create_index("run_id_sets_by_set", "run_id_sets", ["id_set"])
    op.create_table(
        "posts",
        sa.Column("id", TEXT, primary_key=True),
        *required(TEXT, "project", "dataset"),
        *required(WHOLE, "number", "created_at", "changed"),
        *required(TEXT, "matching"),
        sa.Column("id_set", TEXT, sa.ForeignKey("id_sets.name"), nullable=False),
        *required(TEXT, "details", "layout"),
    )
    op.create_index("posts_in_order", "posts", ["project", "dataset", "number"], unique=True)
    op.create_index("posts_by_correction", "posts", ["project", "dataset", "changed"])
    op.create_index("posts_by_set", "posts", ["id_set"])
    op.create_table("run_posts", owner("run_seq", "runs.seq", WHOLE), owner("post_id", "posts.id"))
    op.create_index("run_posts_by_post", "run_posts", ["post_id"])
    op.create_table(
        "post_chunks",
        owner("post_id", "posts.id"),
        sa.Column("hash", TEXT, sa.ForeignKey("chunks.hash"), primary_key=True),
    )
    op.create_index("post_chunks_by_hash", "post_chunks", ["hash"])


def upgrade() -> None:
    describe_runs()
    make_room_for_actuals()
    op.create_table(
        "alias_moves",
        *required(TEXT, "project", "alias"),
        *required(WHOLE, "at"),
        *(sa.Column(name, TEXT) for name in ("run_id", "reference", "by")),
        sa.PrimaryKeyConstraint("project", "alias", "at"),
    )
    op.add_column("runs", sa.Column("pending", WHOLE, nullable=False, server_default="0"))
    op.add_column("runs", sa.Column("revision", WHOLE, nullable=False, server_default="1"))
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
