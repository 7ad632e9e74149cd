"""A run: one model's pairs on one test set, and what is known about them."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from evalbook.domain.layout import Layout, StoredColumn
from evalbook.protocol import splits
from evalbook.protocol.roles import Roles

Status = Literal["open", "finished"]


@dataclass(slots=True)
class Labels:
    """What users say about a run. Labels can be edited, and no metric depends on them."""

    evaluated_at: int
    dataset: str | None = None
    step: int | None = None
    unit: str | None = None
    note: str | None = None
    tags: dict[str, str] = field(default_factory=dict)
    params: dict[str, Any] = field(default_factory=dict)
    given_split: str | None = None  # Empty text switches off the one that the dataset implies.

    @property
    def split(self) -> str | None:
        if self.given_split is None:
            return splits.implied_by(self.dataset)
        return self.given_split or None


@dataclass
class Scores:
    """Metrics by name. One that is None has its reason in `undefined`."""

    metrics: dict[str, float | None]
    undefined: dict[str, str]


@dataclass(frozen=True)
class Turn:
    """Which request is finishing a run, and until when its worker counts as alive."""

    holder: str
    until: int


@dataclass(frozen=True)
class FailedFinish:
    """Why a finish was refused, for a sender that may not have stayed for the reply."""

    key: str
    status: int
    code: str
    detail: str


@dataclass
class BatchState:
    """What an open run has been sent so far, which later batches must agree with."""

    names: list[str] | None = None  # Of the columns, once a batch has had any.
    batches: int = 0
    at: int | None = None  # When the latest arrived.
    readings: dict[str, str] = field(default_factory=dict)  # How ambiguous text was read.
    overhangs: dict[str, list[int]] = field(default_factory=dict)  # How much long text each column has.
    tentative: bool = False  # Whether it has batches that count only if the finish keeps them.
    turn: Turn | None = None
    failed: FailedFinish | None = None
    imported: bool = False  # It was checked when it was first logged, by the rules of that release.


@dataclass(frozen=True)
class BatchLayout(Layout):
    """A batch's columns, and how many of its rows were left out for a missing value."""

    dropped: int = 0
    # The JSON text that was read as dates. Another batch may show that the column is text after all.
    written: dict[str, StoredColumn] = field(default_factory=dict)


@dataclass(frozen=True)
class FileOrigin:
    """Where in a text file or a workbook a table was found. `header` is its line, if it has one."""

    header: int | None
    sheet: str | None = None
    other_sheets: list[str] = field(default_factory=list)


@dataclass(slots=True, kw_only=True)
class Run:
    """A run without its pairs. It gets its `seq` and `version` when it is stored."""

    seq: int = 0  # The database's key. Users see only `id`.
    id: str
    project: str
    name: str
    version: int = 0
    status: Status = "open"
    created_at: int
    labels: Labels
    n: int = 0
    dropped: int = 0
    pending: int = 0  # Rows whose actuals have yet to come. They are not in `n`.
    revision: int = 1
    roles: Roles = field(default_factory=Roles)
    line: dict[str, Any] | None = None  # The straight line that stands in for predictions.
    read_options: dict[str, Any] | None = None  # What holds for all its batches.
    batch_state: BatchState | None = None
    fingerprint: str | None = None  # Names the test set.
    in_order: str | None = None  # Names its actuals, weights and outputs in their stored order.
    content: str | None = None  # Names all the columns with their roles. The cache is keyed on it.
    scores: Scores = field(default_factory=lambda: Scores({}, {}))
    scored_with: str | None = None  # The signature of the metrics' definitions.
    # How its file was read. These two are for the sender, and are not stored.
    notes: list[str] | None = None
    file: FileOrigin | None = None

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def has_ids(self) -> bool:
        return bool(self.roles.id)

    @property
    def is_plain(self) -> bool:
        """Whether every row counts the same in its metrics."""
        return not (self.roles.weight or self.roles.output)


class RunHandle(Protocol):
    """As much of a finished run as it takes to find its pairs and its cached results."""

    @property
    def seq(self) -> int: ...
    @property
    def content(self) -> str | None: ...
    @property
    def n(self) -> int: ...


@dataclass(frozen=True)
class RunPage:
    runs: list[Run]
    next: str | None


@dataclass(frozen=True)
class PinnedRun:
    alias: str
    project: str
    run: Run


@dataclass(frozen=True)
class AliasMove:
    """`run` is an id, and None if the alias was deleted. `by` is the name of a token, if one was used."""

    run: str | None
    reference: str | None
    at: int
    by: str | None


@dataclass(frozen=True)
class Project:
    name: str
    runs: int
    open_runs: int
    last_run_at: int


@dataclass(frozen=True)
class StoredBatch:
    run: str
    number: int
    n: int
    dropped: int
    notes: list[str] | None
    file: FileOrigin | None


@dataclass
class Preview:
    """What logging a table would take from it, with the problem if it would be refused."""

    names: list[str]
    n: int
    columns: dict[str, Any]
    notes: list[str]
    file: FileOrigin | None
    rows: list[dict[str, str | None]] = field(default_factory=list)
    dropped: int = 0
    pending: int = 0
    problem: str | None = None
    predictions: list[str] = field(default_factory=list)  # The columns that are named like predictions.
