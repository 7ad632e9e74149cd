"""How a run stands to posts and other runs. An export keeps this, so that an import need not guess it."""

from dataclasses import dataclass, field


@dataclass
class RunLinks:
    run: str
    posts: list[str] = field(default_factory=list)  # Those that have reached it, the oldest first.
    replace: bool = True
    waited: bool = False  # Whether it was logged with pending rows.
    # The first run of each set of rows that it was found to share some with. None if that is undecided.
    shares: list[str] | None = None


@dataclass(frozen=True)
class LinksPage:
    links: list[RunLinks]
    next: str | None
