"""The schema. Times are microseconds since 1970 in UTC."""

from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, ClassVar

import msgspec
from sqlalchemy import (
    BigInteger,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Text,
    TypeDecorator,
    false,
    true,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from evalbook.domain.actuals import Post
from evalbook.domain.layout import Layout
from evalbook.domain.run import BatchLayout, BatchState, RunSums, Scores
from evalbook.domain.watches import AlertType, Delivery, Reason, WatchRule, WatchStatus
from evalbook.protocol.roles import Roles

# Text sorts by its bytes, as in SQLite, whatever the server's locale.
TEXT = Text().with_variant(Text(collation="C"), "postgresql")
TextKey = Annotated[str, mapped_column(primary_key=True)]
RunKey = Annotated[int, mapped_column(ForeignKey("runs.seq", ondelete="CASCADE"), primary_key=True)]
GivenKey = Annotated[int, mapped_column(primary_key=True, autoincrement=False)]
RowSetKey = Annotated[int, mapped_column(ForeignKey("row_sets.id", ondelete="CASCADE"), primary_key=True)]

_KEY_ORDER = {"sqlite_with_rowid": False}


class Json(TypeDecorator[Any]):
    """A typed value, kept as JSON text."""

    impl = TEXT
    cache_ok = True

    def __init__(self, kind: Any) -> None:
        super().__init__()
        self.kind = kind
        self._decode = msgspec.json.Decoder(kind).decode

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else msgspec.json.encode(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else self._decode(value)


class Base(DeclarativeBase):
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: TEXT,
        int: BigInteger().with_variant(Integer(), "sqlite"),
        float: Double(),
        bytes: LargeBinary(),
        Layout: Json(Layout),
        BatchLayout: Json(BatchLayout),
        Scores: Json(Scores),
        RunSums: Json(RunSums),
    }


class Name(Base):
    """Outlives its runs, so that a version is never given twice."""

    __tablename__ = "names"
    __table_args__ = _KEY_ORDER

    project: Mapped[TextKey]
    name: Mapped[TextKey]
    last_version: Mapped[int]
    pruned_before: Mapped[date | None]
    baseline_from: Mapped[date | None]
    retired_after: Mapped[int | None]  # It is retired for as long as this is its last version.
    resumed_at: Mapped[int | None]  # When it was imported as a live model. Its silence counts from then.


class PrunedRun(Base):
    """What is left of a run that was pruned: its labels, and the daily totals of the rows that counted."""

    __tablename__ = "pruned_runs"

    project: Mapped[TextKey]
    name: Mapped[TextKey]
    version: Mapped[int] = mapped_column(primary_key=True)
    dataset: Mapped[str | None]
    split: Mapped[str | None]
    totals: Mapped[Any] = mapped_column(Json(Any))


class Run(Base):
    """Kept narrow, so that a search which has to scan it stays quick."""

    __tablename__ = "runs"
    __table_args__ = (
        Index("runs_by_id", "id", unique=True),
        Index("runs_by_name", "project", "name", "version", unique=True),
        Index("runs_by_creation", "project", "created_at", "seq"),
        Index("runs_by_history", "project", "name", "evaluated_at", "version"),
        Index("runs_by_dataset", "project", "dataset", "has_ids", "indexed", "seq"),
        Index("runs_by_scoring", "project", "scored_with"),
        Index("runs_by_key_set", "key_set", "version"),
        {"sqlite_autoincrement": True},
    )

    seq: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str]
    project: Mapped[str]
    name: Mapped[str]
    version: Mapped[int]
    status: Mapped[str]
    n: Mapped[int]
    dropped: Mapped[int]
    pending: Mapped[int] = mapped_column(server_default="0")
    revision: Mapped[int] = mapped_column(server_default="1")
    fingerprint: Mapped[str | None]
    content: Mapped[str | None]
    in_order: Mapped[str | None]
    has_ids: Mapped[bool] = mapped_column(server_default=false())
    indexed: Mapped[bool] = mapped_column(server_default=false())  # Whether posts find it in the index.
    dataset: Mapped[str | None]
    split: Mapped[str | None]
    step: Mapped[int | None]
    evaluated_at: Mapped[int]
    created_at: Mapped[int]
    waited: Mapped[bool] = mapped_column(server_default=false())
    replaces: Mapped[bool] = mapped_column(server_default=true())
    key_set: Mapped[str | None]
    scored_with: Mapped[str | None]  # The signature of its metrics; null while the run is open.

    detail: Mapped["RunDetail"] = relationship(lazy="joined", innerjoin=True, passive_deletes=True)


@dataclass(slots=True)
class Details:
    """The parts of a run that are only ever read whole. Their names are part of the storage format."""

    unit: str | None
    note: str | None
    tags: dict[str, str]
    params: dict[str, Any]
    columns: Roles
    line: dict[str, Any] | None = None
    options: dict[str, Any] | None = None
    intake: BatchState | None = None
    split: str | None = None  # As it was given.
    replace: bool | None = None


class RunDetail(Base):
    """The rest of a run, as JSON."""

    __tablename__ = "run_details"

    run_seq: Mapped[RunKey]
    details: Mapped[Details] = mapped_column("labels", Json(Details))
    scores: Mapped[Scores]
    layout: Mapped[Layout | None] = mapped_column(deferred=True)
    sums: Mapped[RunSums | None] = mapped_column(deferred=True)


class RunValue(Base):
    """The search index: one row for each metric, param and tag of a run."""

    __tablename__ = "run_values"
    __table_args__ = (
        Index("run_values_in_order", "project", "field", "number", "prefix", "run_seq"),
        _KEY_ORDER,
    )

    run_seq: Mapped[RunKey]
    field: Mapped[TextKey]
    project: Mapped[str]
    kind: Mapped[str]
    number: Mapped[float]  # Infinite unless the value is a number, so numbers sort before text.
    prefix: Mapped[str]  # The start of `text`: PostgreSQL cannot index long values.
    text: Mapped[str | None]


class KeySet(Base):
    """The keys and actuals that some runs of a name have, in one order."""

    __tablename__ = "key_sets"
    __table_args__ = (
        Index("key_sets_by_name", "project", "name", "seq"),
        Index("key_sets_by_rows", "same_as", "seq"),
        Index("key_sets_by_time", "line", "last", "first"),
        Index("key_sets_to_index", "line", "is_indexed", "last"),
        {"sqlite_autoincrement": True},
    )

    seq: Mapped[int] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(unique=True)
    same_as: Mapped[str]  # The first set that had these rows, in any order.
    project: Mapped[str]
    name: Mapped[str]
    line: Mapped[str | None]  # Names the project, name, dataset and split. Only such a first set has it.
    first: Mapped[int]  # The span of its rows' times.
    last: Mapped[int]
    is_indexed: Mapped[bool] = mapped_column(server_default=false())
    sample: Mapped[bytes | None]


class SharedRows(Base):
    """The rows of one set that another has too."""

    __tablename__ = "shared_rows"
    __table_args__ = (Index("shared_rows_by_other", "other"),)

    key_set: Mapped[str] = mapped_column(ForeignKey("key_sets.digest", ondelete="CASCADE"), primary_key=True)
    other: Mapped[str] = mapped_column(ForeignKey("key_sets.digest", ondelete="CASCADE"), primary_key=True)
    mask: Mapped[bytes]


class LostRows(Base):
    """The rows of a run that stay replaced, although the run that replaced them has been pruned."""

    __tablename__ = "lost_rows"

    run_seq: Mapped[RunKey]
    mask: Mapped[bytes]


class ChangeMark(Base):
    """Every change of a name's runs puts a new random mark into one of its slots."""

    __tablename__ = "change_marks"
    __table_args__ = _KEY_ORDER

    project: Mapped[TextKey]
    name: Mapped[TextKey]
    slot: Mapped[int] = mapped_column(primary_key=True)
    mark: Mapped[int]


class MetricDefinition(Base):
    """A metric that a project has defined."""

    __tablename__ = "metric_definitions"
    __table_args__ = _KEY_ORDER

    project: Mapped[TextKey]
    name: Mapped[TextKey]
    formula: Mapped[str]
    better: Mapped[str]
    unit: Mapped[str | None]


class Batch(Base):
    """Its layout goes when the run is finished. Its digest stays, to recognise a repeat."""

    __tablename__ = "batches"

    run_seq: Mapped[RunKey]
    number: Mapped[int] = mapped_column(primary_key=True)
    digest: Mapped[str]
    layout: Mapped[BatchLayout | None]


class Chunk(Base):
    __tablename__ = "chunks"

    hash: Mapped[TextKey]
    encoding: Mapped[str]
    data: Mapped[bytes]  # Empty if an object has it.
    object: Mapped[str | None]


class ObjectStore(Base):
    """Where the chunks' objects are. A store that keeps its chunks in the database has no row here."""

    __tablename__ = "object_store"

    one: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)  # Always 1.
    url: Mapped[str]
    store_id: Mapped[str]
    grace_seconds: Mapped[int]
    turns: Mapped[str]  # What the bucket's marker says, unless another copy of this database has had a turn.
    contested_at: Mapped[int | None]  # When that was last noticed.
    swept_at: Mapped[int]
    swept_to: Mapped[str]  # The name that the search for strays has reached.


class UnusedObject(Base):
    """No chunk names it, but a backup may."""

    __tablename__ = "unused_objects"
    __table_args__ = (Index("unused_objects_by_time", "since"), _KEY_ORDER)

    name: Mapped[TextKey]
    since: Mapped[int]


class RunChunk(Base):
    """Keeps a chunk for as long as a run has it."""

    __tablename__ = "run_chunks"
    __table_args__ = (Index("run_chunks_by_hash", "hash"), _KEY_ORDER)

    run_seq: Mapped[RunKey]
    hash: Mapped[str] = mapped_column(ForeignKey("chunks.hash"), primary_key=True)


class RequestKey(Base):
    """An Idempotency-Key. It outlives its run, so that a late retry cannot bring the run back."""

    __tablename__ = "request_keys"
    __table_args__ = _KEY_ORDER

    project: Mapped[TextKey]
    key: Mapped[TextKey]
    digest: Mapped[str]
    run_id: Mapped[str]


class Alias(Base):
    __tablename__ = "aliases"
    __table_args__ = (Index("aliases_by_run", "run_seq"),)

    project: Mapped[TextKey]
    name: Mapped[TextKey]
    run_seq: Mapped[int] = mapped_column(ForeignKey("runs.seq"))


class AliasMove(Base):
    """Outlives the run that it names."""

    __tablename__ = "alias_moves"

    project: Mapped[TextKey]
    alias: Mapped[TextKey]
    at: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[str | None]
    reference: Mapped[str | None]
    by: Mapped[str | None]


class CachedResult(Base):
    __tablename__ = "results"
    __table_args__ = (Index("results_by_position", "position"),)

    key: Mapped[TextKey]
    position: Mapped[int]  # Bytes ever cached up to this one, by which the oldest are evicted.
    value: Mapped[bytes]


class ResultOwner(Base):
    """A run that a cached result was computed from."""

    __tablename__ = "result_owners"
    __table_args__ = (Index("result_owners_by_key", "key"), _KEY_ORDER)

    run_seq: Mapped[RunKey]
    key: Mapped[str] = mapped_column(ForeignKey("results.key", ondelete="CASCADE"), primary_key=True)


class Job(Base):
    """Work for whichever worker comes first. Taking it moves `due_at` ahead, which is the lease."""

    __tablename__ = "jobs"
    __table_args__ = (Index("jobs_by_due", "due_at"),)

    kind: Mapped[TextKey]
    subject: Mapped[TextKey]
    payload: Mapped[Any] = mapped_column(Json(Any), nullable=True)
    due_at: Mapped[int]
    attempts: Mapped[int] = mapped_column(default=0)  # Since it last got anywhere.
    requests: Mapped[int] = mapped_column(default=1)  # Shows whether it was asked for again while it ran.


class Token(Base):
    """Never deleted: one row here is what closes the server to anonymous callers."""

    __tablename__ = "tokens"

    hash: Mapped[TextKey]
    name: Mapped[str]
    role: Mapped[str]
    project: Mapped[str | None]
    created_at: Mapped[int]
    expires_at: Mapped[int | None]
    revoked_at: Mapped[int | None]


class SignIn(Base):
    """A browser's session, which stands in for the token that began it."""

    __tablename__ = "sessions"

    hash: Mapped[TextKey]
    token_hash: Mapped[str] = mapped_column(ForeignKey("tokens.hash"))
    expires_at: Mapped[int]


class Watch(Base):
    __tablename__ = "watches"

    project: Mapped[TextKey]
    name: Mapped[TextKey]
    rule: Mapped[WatchRule] = mapped_column(Json(WatchRule))
    webhook: Mapped[str | None]
    secret: Mapped[str]  # Not hashed, since alerts are signed with it.
    verdict: Mapped[WatchStatus] = mapped_column(Json(WatchStatus))
    error: Mapped[str | None]
    changed_at: Mapped[int]
    checked_at: Mapped[int]  # Rises with every write, which shows a slow check that it was overtaken.


class Alert(Base):
    """News of a watch. Those whose delivery is pending are the outbox. It outlives its watch."""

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


class Revision(Base):
    """A run as it was. Number 0 is what it held before any post, where that differs from number 1."""

    __tablename__ = "revisions"

    run_seq: Mapped[RunKey]
    revision: Mapped[int] = mapped_column(primary_key=True)
    n: Mapped[int]
    pending: Mapped[int]
    fingerprint: Mapped[str]
    in_order: Mapped[str]
    content: Mapped[str]
    scored_with: Mapped[str]
    scores: Mapped[Scores]
    layout: Mapped[Layout]


class RowSet(Base):
    """A distinct set of row keys in the index of rows. Its id is a hash of its scope and keys."""

    __tablename__ = "row_sets"
    __table_args__ = (Index("row_sets_by_size", "scope", "size"), Index("row_sets_by_level", "level"))

    id: Mapped[GivenKey]
    scope: Mapped[str]
    size: Mapped[int]
    level: Mapped[int]


class RowOwner(Base):
    __tablename__ = "row_owners"
    __table_args__ = (Index("row_owners_by_set", "row_set"), _KEY_ORDER)

    scope: Mapped[TextKey]
    owner: Mapped[TextKey]
    row_set: Mapped[RowSetKey]


class RowOverlap(Base):
    """Two sets that share a key. It is there in both directions."""

    __tablename__ = "row_overlaps"
    __table_args__ = (Index("row_overlaps_by_other", "other"), _KEY_ORDER)

    row_set: Mapped[RowSetKey]
    other: Mapped[RowSetKey]


class RowLevel(Base):
    """The sorted keys of some sets. The ids of its pages count up from its own."""

    __tablename__ = "row_levels"
    __table_args__ = (Index("row_levels_by_scope", "scope"),)

    id: Mapped[GivenKey]
    scope: Mapped[str]
    size: Mapped[int]
    unused: Mapped[int]  # The keys of sets that have gone.
    pages: Mapped[int]
    checksum: Mapped[int]
    ranges: Mapped[bytes]  # The first key of each page, and then the last of each.


class RowPage(Base):
    __tablename__ = "row_pages"

    id: Mapped[GivenKey]
    checksum: Mapped[int]
    row_keys: Mapped[bytes]
    row_sets: Mapped[bytes]  # The set of each key.


class PostRow(Base):
    __tablename__ = "posts"
    __table_args__ = (
        Index("posts_in_order", "project", "dataset", "number", unique=True),
        Index("posts_by_correction", "project", "dataset", "changed"),
        Index("posts_by_matching", "project", "dataset", "matching"),
        Index("posts_to_index", "project", "dataset", "indexed"),
    )

    id: Mapped[TextKey]
    project: Mapped[str]
    dataset: Mapped[str]
    number: Mapped[int]  # Its place among the dataset's posts.
    created_at: Mapped[int]
    changed: Mapped[int]
    matching: Mapped[str]
    indexed: Mapped[bool] = mapped_column(server_default=false())
    details: Mapped[Post] = mapped_column(Json(Post))
    layout: Mapped[Layout]


class RunPost(Base):
    """A post that has reached a run."""

    __tablename__ = "run_posts"
    __table_args__ = (Index("run_posts_by_post", "post_id"),)

    run_seq: Mapped[RunKey]
    post_id: Mapped[str] = mapped_column(ForeignKey("posts.id", ondelete="CASCADE"), primary_key=True)


class PostChunk(Base):
    """Keeps a chunk for as long as a post has it."""

    __tablename__ = "post_chunks"
    __table_args__ = (Index("post_chunks_by_hash", "hash"),)

    post_id: Mapped[str] = mapped_column(ForeignKey("posts.id", ondelete="CASCADE"), primary_key=True)
    hash: Mapped[str] = mapped_column(ForeignKey("chunks.hash"), primary_key=True)
