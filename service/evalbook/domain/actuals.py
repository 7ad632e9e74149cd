"""Actuals that are posted to a dataset, apart from any run."""

from dataclasses import dataclass, field


@dataclass
class Counts:
    """Each posted row is in one of the first four. `runs` is how many runs changed."""

    added: int = 0
    changed: int = 0
    unchanged: int = 0
    unmatched: int = 0
    runs: int = 0


@dataclass(kw_only=True)
class Post:
    """One request's actuals, without their values. A dry run has no id."""

    id: str | None
    project: str
    dataset: str
    created_at: int
    split: str | None = None  # If set, it is only for the runs on this split.
    on: list[str] = field(default_factory=list)  # Empty means each run's own ids and output.
    # Its own columns: those that name a row, the values, and the values that these superseded.
    key: list[str]
    output: str | None = None
    actual: str
    previous: str
    correct: bool = False
    counts: Counts = field(default_factory=Counts)
    by: str | None = None  # The name of a token, if one was used.
    notes: list[str] | None = None  # For the sender. They are not stored.


@dataclass(frozen=True)
class PostPage:
    posts: list[Post]
    next: str | None
