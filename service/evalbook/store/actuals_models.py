"""The tables of posted actuals, of the revisions that they make, and of the index of ids."""

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from evalbook.domain.actuals import Post
from evalbook.domain.layout import Layout
from evalbook.domain.run import Scores
from evalbook.store.models import Base, RunKey, TextKey
from evalbook.store.types import Json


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


class IdSet(Base):
    """The sorted row keys that some runs or posts of one dataset have."""

    __tablename__ = "id_sets"
    __table_args__ = (Index("id_sets_by_dataset", "project", "dataset"),)

    name: Mapped[TextKey]
    project: Mapped[str]
    dataset: Mapped[str]
    created_at: Mapped[int]
    low: Mapped[int]
    high: Mapped[int]
    sample: Mapped[bytes]
    hash: Mapped[str]
    data: Mapped[bytes]


class IdOverlap(Base):
    """Two sets that share a key. It is there in both directions."""

    __tablename__ = "id_overlaps"
    __table_args__ = (Index("id_overlaps_by_other", "other"),)

    name: Mapped[str] = mapped_column(ForeignKey("id_sets.name", ondelete="CASCADE"), primary_key=True)
    other: Mapped[str] = mapped_column(ForeignKey("id_sets.name", ondelete="CASCADE"), primary_key=True)


class RunIdSet(Base):
    """A run's keys under one way of matching. Null if it lacks the columns."""

    __tablename__ = "run_id_sets"
    __table_args__ = (Index("run_id_sets_by_set", "id_set"),)

    run_seq: Mapped[RunKey]
    matching: Mapped[TextKey]
    id_set: Mapped[str | None] = mapped_column(ForeignKey("id_sets.name"))


class PostRow(Base):
    __tablename__ = "posts"
    __table_args__ = (
        Index("posts_in_order", "project", "dataset", "number", unique=True),
        Index("posts_by_correction", "project", "dataset", "changed"),
        Index("posts_by_set", "id_set"),
    )

    id: Mapped[TextKey]
    project: Mapped[str]
    dataset: Mapped[str]
    number: Mapped[int]  # Its place among the dataset's posts.
    created_at: Mapped[int]
    changed: Mapped[int]
    matching: Mapped[str]
    id_set: Mapped[str] = mapped_column(ForeignKey("id_sets.name"))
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
