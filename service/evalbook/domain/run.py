"""A run: one model's pairs on one test set, and what is known about them."""

from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Any, Literal, Protocol

from evalbook.domain.layout import Layout, StoredColumn
from evalbook.domain.marks import Flattened, Hidden, InReply, Omitted, Shown, Timestamp
from evalbook.protocol import splits
from evalbook.protocol.roles import Roles

Status = Literal["open", "finished"]

_AS_COLUMNS = InReply(name="columns", convert=Roles.named, openapi={"type": "object", "readOnly": True})
_AS_COUNT = InReply(name="runs", convert=len, openapi={"type": "integer", "readOnly": True})


@dataclass(slots=True)
class Labels:
    """What users say about a run. Labels can be edited, and no metric depends on them."""

    evaluated_at: Timestamp
    dataset: str | None = None
    step: int | None = None
    unit: str | None = None
    note: str | None = None
    tags: dict[str, str] = field(default_factory=dict)
    params: dict[str, Any] = field(default_factory=dict)
    given_split: Hidden[str | None] = None  # Empty text switches off the one that the dataset implies.
    replace: Omitted[bool | None] = None  # False keeps the rows of earlier versions beside its own.

    @property
    def split(self) -> Shown[str | None]:
        if self.given_split is None:
            return splits.implied_by(self.dataset)
        return self.given_split or None


@dataclass
class Scores:
    """Metrics by name. One that is None has its reason in `undefined`."""

    metrics: dict[str, float | None]
    undefined: dict[str, str]


@dataclass(slots=True)
class DailySums:
    """A run's rows by day. The day None has those without a time, which go by the run's `evaluated_at`.

    Each day is cut into a few consecutive blocks, whose scatter gives a period its interval. A cell is one
    output's rows in one block. `weight` has a little-endian float64 for each cell, and `means` one for each
    cell and term. A metric whose columns the run lacks has no bytes.
    """

    column: str | None = None  # That the times are from.
    has_clock: bool = False  # Whether they have a time of day, so that another zone has other days.
    days: list[date | None] = field(default_factory=list)
    n: list[int] = field(default_factory=list)
    pending: list[int] = field(default_factory=list)
    blocks: list[int] = field(default_factory=list)  # Of each cell: 24 * its place in `days`, plus an hour.
    by_clock: bool = False  # Whether those are hours of the day. Otherwise they only give the rows' order.
    outputs: list[str] = field(default_factory=list)  # Of each cell, if the run has outputs.
    weight: bytes = b""
    weighted: bool = False
    means: dict[str, bytes] = field(default_factory=dict)
    may_have_groups: bool = False  # Errors may then be alike within groups, which blocks do not show.
    # For each column that could name units, the `independence.bucket_sums` that show whether it does.
    unit_sums: dict[str, bytes] = field(default_factory=dict)
    id_sample: list[int] = field(default_factory=list)  # The least hashes, which show if ids recur.


@dataclass(slots=True)
class RunSums:
    """A run's `Sums` as they are stored, so that runs can be pooled without reading their pairs.

    `weight` has a number for each cell. `means` has, for each metric, such a list for each of its terms.
    `cells` has each cell's value of the columns that part them, and is empty if there is one cell.
    """

    weight: list[float | None] = field(default_factory=list)
    means: dict[str, list[list[float | None]]] = field(default_factory=dict)
    cells: dict[str, list[str]] = field(default_factory=dict)
    weighted: bool = False
    daily: DailySums | None = None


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

    names: Hidden[list[str] | None] = None  # Of the columns, once a batch has had any.
    batches: int = 0
    at: Annotated[Timestamp | None, InReply(name="last_batch_at")] = None  # When the latest arrived.
    readings: Hidden[dict[str, str]] = field(default_factory=dict)  # How ambiguous text was read.
    overhangs: Hidden[dict[str, list[int]]] = field(default_factory=dict)  # Long text, by column.
    tentative: Hidden[bool] = False  # Whether it has batches that count only if the finish keeps them.
    failed: Hidden[FailedFinish | None] = None
    imported: Hidden[bool] = False  # It was checked when it was first logged, by the rules of that release.
    links: Hidden[dict[str, Any]] = field(default_factory=dict)  # What its export says of posts and runs.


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

    seq: Hidden[int] = 0  # The database's key. Users see only `id`.
    id: str
    project: str
    name: str
    version: int = 0
    status: Status = "open"
    n: int = 0
    dropped: int = 0
    pending: int = 0  # Rows whose actuals have yet to come. They are not in `n`.
    revision: int = 1
    fingerprint: str | None = None  # Names the test set.
    roles: Annotated[Roles, _AS_COLUMNS] = field(default_factory=Roles)
    scores: Flattened[Scores] = field(default_factory=lambda: Scores({}, {}))
    labels: Flattened[Labels]
    created_at: Timestamp
    line: Omitted[dict[str, Any] | None] = None  # The straight line that stands in for predictions.
    read_options: Hidden[dict[str, Any] | None] = None  # What holds for all its batches.
    batch_state: Flattened[BatchState | None] = None
    in_order: Hidden[str | None] = None  # Names its actuals, weights and outputs in their stored order.
    content: Hidden[str | None] = None  # Names all the columns with their roles. The cache is keyed on it.
    waited: Hidden[bool] = False  # Whether it had pending rows when it was finished.
    key_set: Hidden[str | None] = None  # Names its rows' keys, for replacement.
    scored_with: Hidden[str | None] = None  # The signature of the metrics' definitions.
    sums: Hidden[RunSums | None] = None  # Set when it is scored, to be stored. Reads leave it out.
    # How its file was read. These two are for the sender, and are not stored.
    notes: Omitted[list[str] | None] = None
    file: Omitted[FileOrigin | None] = None
    # Only `name@all` has these two: its runs, and how many of their rows later ones replace.
    members: Annotated[Omitted["list[Run] | None"], _AS_COUNT] = None
    replaced_rows: Omitted[int | None] = None
    pruned_before: Omitted[date | None] = None  # Of `name@all`, if older runs were pruned.

    @property
    def reference(self) -> str:
        return f"{self.name}@{'all' if self.members else self.version}"

    @property
    def has_ids(self) -> bool:
        return bool(self.roles.id)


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
    at: Timestamp
    by: str | None


@dataclass(frozen=True)
class Project:
    name: str
    runs: int
    open_runs: int
    last_run_at: Timestamp


@dataclass(frozen=True)
class StoredBatch:
    run: str
    number: int
    n: int
    dropped: int
    notes: Omitted[list[str] | None]
    file: Omitted[FileOrigin | None]


@dataclass
class Preview:
    """What logging a table would take from it, with the problem if it would be refused."""

    names: list[str]
    n: int
    columns: dict[str, Any]
    notes: list[str]
    file: Omitted[FileOrigin | None]
    rows: list[dict[str, str | None]] = field(default_factory=list)
    dropped: int = 0
    pending: int = 0
    problem: str | None = None
    predictions: list[str] = field(default_factory=list)  # The columns that look like predictions.
    # For each model that has them, its columns of quantiles by level, such as those of `ETS-lo-80`.
    quantiles: dict[str, dict[str, str]] = field(default_factory=dict)
    fingerprint: str | None = None  # Of the test set that the run would have.
