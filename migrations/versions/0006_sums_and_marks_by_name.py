"""Each run's sums, and change marks for each name instead of each project."""

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

MEANS = ("mae", "mse", "mean_error", "mape", "mase", "pinball", "coverage", "interval_width")
ROOTS_OF_MEANS = ("rmse", "rmsle", "rmsse")


def upgrade() -> None:
    op.execute("DELETE FROM jobs WHERE kind = 'score_weeks'")
    # So that the first check, which raises no alert, comes before any new run.
    op.execute("UPDATE jobs SET due_at = 0 WHERE kind = 'wake watches'")
    op.drop_column("watches", "seen")
    _mark_each_name()
    op.add_column("run_details", sa.Column("sums", TEXT))
    _fill_in_sums()
    op.drop_column("runs", "is_plain")
    _make_index_of_rows()
    _drop_id_sets()
    _add_pruning()
    _add_replacement()
    op.add_column("names", sa.Column("baseline_from", sa.Date()))
    op.add_column("names", sa.Column("retired_after", INTEGER))
    op.add_column("names", sa.Column("resumed_at", INTEGER))


def _add_replacement() -> None:
    """A run gets its key set when that is first needed."""

    def required(**columns: sa.types.TypeEngine) -> list[sa.Column]:
        return [sa.Column(name, kind, nullable=False) for name, kind in columns.items()]

    def part_of_key(name: str, kind: sa.types.TypeEngine, target: str) -> sa.Column:
        return sa.Column(name, kind, sa.ForeignKey(target, ondelete="CASCADE"), primary_key=True)

    op.add_column("runs", sa.Column("waited", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("runs", sa.Column("replaces", sa.Boolean(), nullable=False, server_default=sa.true()))
    op.add_column("runs", sa.Column("key_set", TEXT))
    op.execute(
        "UPDATE runs SET waited = true WHERE status = 'finished'"
        " AND (pending > 0 OR seq IN (SELECT run_seq FROM revisions WHERE pending > 0))"
    )
    op.create_index("runs_by_key_set", "runs", ["key_set", "version"])
    op.create_table(
        "key_sets",
        sa.Column("seq", INTEGER, primary_key=True),
        sa.Column("digest", TEXT, nullable=False, unique=True),
        *required(same_as=TEXT, project=TEXT, name=TEXT),
        sa.Column("line", TEXT),
        *required(first=INTEGER, last=INTEGER),
        sa.Column("is_indexed", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("sample", sa.LargeBinary()),
        sqlite_autoincrement=True,
    )
    op.create_index("key_sets_by_name", "key_sets", ["project", "name", "seq"])
    op.create_index("key_sets_by_rows", "key_sets", ["same_as", "seq"])
    op.create_index("key_sets_by_time", "key_sets", ["line", "last", "first"])
    op.create_index("key_sets_to_index", "key_sets", ["line", "is_indexed", "last"])
    sides = (part_of_key(name, TEXT, "key_sets.digest") for name in ("key_set", "other"))
    op.create_table("shared_rows", *sides, *required(mask=sa.LargeBinary()))
    op.create_index("shared_rows_by_other", "shared_rows", ["other"])
    op.create_table(
        "lost_rows", part_of_key("run_seq", INTEGER, "runs.seq"), *required(mask=sa.LargeBinary())
    )


def _add_pruning() -> None:
    op.add_column("names", sa.Column("pruned_before", sa.Date()))
    op.create_table(
        "pruned_runs",
        sa.Column("project", TEXT, primary_key=True),
        sa.Column("name", TEXT, primary_key=True),
        sa.Column("version", INTEGER, primary_key=True),
        sa.Column("dataset", TEXT),
        sa.Column("split", TEXT),
        sa.Column("totals", TEXT, nullable=False),
    )


def _mark_each_name() -> None:
    op.drop_table("change_marks")
    op.create_table(
        "change_marks",
        sa.Column("project", TEXT, primary_key=True),
        sa.Column("name", TEXT, primary_key=True),
        sa.Column("slot", INTEGER, primary_key=True),
        sa.Column("mark", INTEGER, nullable=False),
        sqlite_with_rowid=False,
    )
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    mark = f"abs(random() % {2**40})" if is_sqlite else f"floor(random() * {2**40})"
    op.execute(f"INSERT INTO change_marks SELECT project, name, 0, {mark} FROM names")


def _fill_in_sums() -> None:
    """Only those that follow from the values of a run without weights or outputs. No pair is read."""
    connection, last = op.get_bind(), 0
    page = sa.text(
        "SELECT seq, n, scores FROM runs JOIN run_details ON run_seq = seq"
        " WHERE is_plain AND n > 0 AND status = 'finished' AND seq > :last ORDER BY seq LIMIT 5000"
    )
    while rows := connection.execute(page, {"last": last}).all():
        filled = [{"seq": seq, "sums": _sums(n, scores)} for seq, n, scores in rows]
        connection.execute(sa.text("UPDATE run_details SET sums = :sums WHERE run_seq = :seq"), filled)
        last = rows[-1].seq


def _sums(n: int, scores: str) -> str:
    values = {name: each for name, each in msgspec.json.decode(scores)["metrics"].items() if each is not None}
    means = {name: [[values[name]]] for name in MEANS if name in values}
    means |= {name: [[values[name] * values[name]]] for name in ROOTS_OF_MEANS if name in values}
    if "smape" in values:
        means["smape"] = [[values["smape"] / 2]]
    if values.get("wape") and "mae" in values:
        means["wape"] = [[values["mae"]], [values["mae"] / values["wape"]]]
    return msgspec.json.encode({"weight": [n], "means": means}).decode()


def _make_index_of_rows() -> None:
    """It starts empty, and is filled when it is first needed."""

    def table(name: str, **columns: sa.types.TypeEngine) -> None:
        key = sa.Column("id", INTEGER, primary_key=True, autoincrement=False)
        op.create_table(name, key, *(sa.Column(each, kind, nullable=False) for each, kind in columns.items()))

    def of_set(name: str) -> sa.Column:
        return sa.Column(name, INTEGER, sa.ForeignKey("row_sets.id", ondelete="CASCADE"), primary_key=True)

    blob = sa.LargeBinary()
    table("row_sets", scope=TEXT, size=INTEGER, level=INTEGER)
    table(
        "row_levels", scope=TEXT, size=INTEGER, unused=INTEGER, pages=INTEGER, checksum=INTEGER, ranges=blob
    )
    table("row_pages", checksum=INTEGER, row_keys=blob, row_sets=blob)
    names = (sa.Column(name, TEXT, primary_key=True) for name in ("scope", "owner"))
    op.create_table("row_owners", *names, of_set("row_set"), sqlite_with_rowid=False)
    op.create_table("row_overlaps", of_set("row_set"), of_set("other"), sqlite_with_rowid=False)
    op.create_index("row_sets_by_size", "row_sets", ["scope", "size"])
    op.create_index("row_sets_by_level", "row_sets", ["level"])
    op.create_index("row_levels_by_scope", "row_levels", ["scope"])
    op.create_index("row_owners_by_set", "row_owners", ["row_set"])
    op.create_index("row_overlaps_by_other", "row_overlaps", ["other"])


def _drop_id_sets() -> None:
    """Runs and posts are marked as not yet in the index of rows, which takes their place."""
    op.drop_index("posts_by_set", "posts")
    with op.batch_alter_table("posts") as posts:  # SQLite drops no column that has a foreign key.
        posts.drop_column("id_set")
    for table in ("run_id_sets", "id_overlaps", "id_sets"):
        op.drop_table(table)
    for table in ("runs", "posts"):
        op.add_column(table, sa.Column("indexed", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_index("runs_by_dataset", "runs", ["project", "dataset", "has_ids", "indexed", "seq"])
    op.create_index("posts_by_matching", "posts", ["project", "dataset", "matching"])
    op.create_index("posts_to_index", "posts", ["project", "dataset", "indexed"])
