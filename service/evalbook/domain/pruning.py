"""What pruning did, and what it keeps of a run."""

from dataclasses import dataclass, field
from datetime import date
from typing import Any

from evalbook.domain.run import DailySums, Labels
from evalbook.protocol.roles import Roles


@dataclass
class Pruned:
    """What was deleted. `kept` counts the runs that stay although all their rows lie before the day."""

    runs: int = 0
    rows: int = 0
    posts: int = 0
    kept: int = 0


@dataclass
class Totals:
    """What is left of a pruned run. The names of its fields are part of the storage format."""

    version: int
    created_at: int
    labels: Labels
    roles: Roles
    fingerprint: str | None
    rows: int
    replaced: int  # Of those rows. `daily` leaves them out.
    daily: DailySums


@dataclass
class PrunedName:
    """A name's day and some of its totals, as an export has them."""

    name: str
    before: date
    totals: list[dict[str, Any]] = field(default_factory=list)
    # By run: the rows that pruned runs had replaced, as a compressed mask in base64.
    replaced: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class PrunedPage:
    project: str
    names: list[PrunedName]
    next: str | None
