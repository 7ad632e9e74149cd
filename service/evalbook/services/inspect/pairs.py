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


def list_pairs(caller: Caller, reference: str, where: str | None, page: Page) -> PairPage:
    run = references.finished(caller, reference)

    def compute() -> PairPage:
        return listing.of_run(StoredColumns(caller.database, run), where, page)

    if where or page.sort:
        return cached(caller.database, [run], ["pairs", where, page], PairPage, compute)
    return compute()  # It reads one chunk of each column, which is no slower than the cache.


def download(
    caller: Caller, reference: str, format: str, where: str | None = None
) -> tuple[str, Iterator[bytes]]:
    """The run's name and the file's bytes. An early failure is raised here, before any is sent."""
    run = references.finished(caller, reference)
    frames = listing.frames(StoredColumns(caller.database, run), where)
    blocks = writing.as_csv(frames) if format == "csv" else writing.as_parquet(frames)
    with admitted(run.n):
        return run.reference, chain([next(blocks)], blocks)
