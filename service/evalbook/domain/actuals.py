"""Actuals that are posted to a dataset, apart from any run."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from evalbook.domain.marks import Flattened, Hidden, InReply, Omitted, Timestamp


@dataclass
class Counts:
    """What a post did. Each posted row is in one of the first four, and `runs` is how many runs changed."""

    added: int = 0
    changed: int = 0
    unchanged: int = 0
    unmatched: int = 0
    runs: int = 0


@dataclass(kw_only=True)
class Post:
    """One request's actuals, without their values. A dry run has no id."""

    id: str | None
    counts: Flattened[Counts] = field(default_factory=Counts)
    project: str
    dataset: str
    split: str | None = None  # If set, it is only for the runs on this split.
    on: list[str] = field(default_factory=list)  # Empty means each run's own ids and output.
    # Its own columns: those that name a row, the values, and the values that these superseded.
    key: Hidden[list[str]]
    output: Hidden[str | None] = None
    actual: Hidden[str]
    previous: Hidden[str]
    correct: bool = False
    by: str | None = None  # The name of a token, if one was used.
    created_at: Timestamp
    imported: Omitted[bool | None] = None  # Set if it came from an export.
    notes: Omitted[list[str] | None] = None  # For the sender. They are not stored.

    @property
    def columns(self) -> Annotated[dict[str, Any], InReply(openapi={"type": "object", "readOnly": True})]:
        return {
            "id": [name for name in self.key if name != self.output],
            **({"output": self.output} if self.output else {}),
            "actual": self.actual,
            "previous": self.previous,
        }


@dataclass(frozen=True)
class PostPage:
    posts: list[Post]
    next: str | None
