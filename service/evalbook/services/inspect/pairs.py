"""Reading a run's pairs back: by page, or whole as a file."""

from collections.abc import Iterator
from itertools import chain

from evalbook.analysis import listing
from evalbook.domain.evaluation import ColumnDescription, PairPage
from evalbook.domain.questions import Page
from evalbook.formats import writing
from evalbook.services import references
from evalbook.services.admission import admitted
from evalbook.services.cache import cached
from evalbook.services.caller import Caller
from evalbook.services.stored_columns import StoredColumns


def describe_columns(caller: Caller, reference: str) -> list[ColumnDescription]:
    return listing.describe(StoredColumns(caller.database, references.finished(caller, reference)))


def list_pairs(
    caller: Caller,
    reference: str,
    where: str | None,
    page: Page,
    revision: int | None = None,
    *,
    numbered: bool = False,
) -> PairPage:
    """Pending rows are listed too, with no actual, unless the order is one of actuals or errors."""
    run = references.finished(caller, reference, revision)

    def compute() -> PairPage:
        columns = StoredColumns.with_pending(caller.database, run)
        if run.pending and listing.sorts_by_outcome(columns, page):
            columns = StoredColumns(caller.database, run)
        return listing.of_run(columns, where, page, numbered)

    if where or page.sort:
        return cached(caller.database, [run], ["pairs", where, page, numbered], PairPage, compute)
    return compute()  # It reads one chunk of each column, which is no slower than the cache.


def download(
    caller: Caller, reference: str, format: str, where: str | None = None, revision: int | None = None
) -> tuple[str, Iterator[bytes]]:
    """The run's name and the file's bytes. An early failure is raised here, before any is sent."""
    run = references.finished(caller, reference, revision)
    frames = listing.frames(StoredColumns.with_pending(caller.database, run), where)
    blocks = writing.as_csv(frames) if format == "csv" else writing.as_parquet(frames)
    with admitted(run.n + run.pending):
        return run.reference, chain([next(blocks)], blocks)
