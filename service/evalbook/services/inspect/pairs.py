"""Reading a run's pairs back: by page, or whole as a file."""

from collections.abc import Iterator

from evalbook.concurrency import admitted
from evalbook.domain.evaluation import ColumnDescription, PairPage
from evalbook.domain.questions import Page
from evalbook.formats import writing
from evalbook.pair_queries import listing
from evalbook.pair_queries.columns import Columns
from evalbook.protocol import limits
from evalbook.services.cache import cached
from evalbook.services.caller import Caller
from evalbook.services.models import table
from evalbook.services.models.table import columns_of

_OBJECT_BYTES = 100  # What a cell takes as a Python object in a dict.
_WHOLE_PAGE_BYTES = 32 * limits.MIB


def describe_columns(caller: Caller, reference: str) -> list[ColumnDescription]:
    return listing.describe(columns_of(caller.database, table.find(caller, reference)))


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
    run, where = table.select(caller, reference, where, revision)

    def compute() -> PairPage:
        columns = columns_of(caller.database, run, with_pending=True)
        if run.pending and listing.sorts_by_outcome(columns, page):
            columns = columns_of(caller.database, run)
        return listing.of_run(columns, where, page, numbered)

    if where or page.sort:
        return cached(caller, [run], ["page", where, page, numbered], PairPage, compute)
    return compute()  # It reads one chunk of each column, which is no slower than the cache.


def large_page(
    caller: Caller, reference: str, where: str | None, page: Page, revision: int | None = None
) -> Iterator[PairPage] | None:
    """The page of `list_pairs` a few rows at a time, or None if it is sure to be small."""
    run, where = table.select(caller, reference, where, revision)
    columns = columns_of(caller.database, run, with_pending=True)
    if is_small(page, columns):
        return None
    if run.pending and listing.sorts_by_outcome(columns, page):
        columns = columns_of(caller.database, run)
    return _page_in_parts(columns, where, page)


def is_small(page: Page, *runs: Columns) -> bool:
    sizes = (min(page.limit, columns.n) * _most_row_bytes(columns, _OBJECT_BYTES) for columns in runs)
    return sum(sizes) <= _WHOLE_PAGE_BYTES


def _page_in_parts(columns: Columns, where: str | None, page: Page) -> Iterator[PairPage]:
    with admitted(columns.n, _most_row_bytes(columns, _OBJECT_BYTES)):
        yield from listing.of_run_in_parts(columns, where, page)


def download(
    caller: Caller, reference: str, format: str, where: str | None = None, revision: int | None = None
) -> tuple[str, Iterator[bytes]]:
    """The run's name and the file's bytes, which hold a place among the heavy requests until they end."""
    run, where = table.select(caller, reference, where, revision)
    columns = columns_of(caller.database, run, with_pending=True)

    def blocks() -> Iterator[bytes]:
        with admitted(columns.n, _most_row_bytes(columns, 8)):
            parts = listing.frames(columns, where)
            yield from (
                writing.as_csv(parts)
                if format == "csv"
                else writing.as_parquet(parts, columns.layout.float32)
            )

    return run.reference, blocks()


def _most_row_bytes(columns: Columns, cell_bytes: int) -> int:
    """The length of text is not known before it is read."""
    texts = sum(columns.kind(name) == "text" for name in columns.names)
    return len(columns.names) * cell_bytes + texts * limits.CELL_CHARS.most
