"""Finishing an open run: its batches become the chunks that one request would have given."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import polars as pl
from sqlalchemy.orm import Session

from evalbook.analysis.columns import Columns
from evalbook.analysis.scores import stored_scores
from evalbook.analysis.threads import alongside
from evalbook.domain.layout import Layout, StoredColumn
from evalbook.domain.run import Run
from evalbook.errors import Conflict, Damaged
from evalbook.formats import kinds
from evalbook.protocol.values import CHUNK_ROWS
from evalbook.services import references
from evalbook.services.admission import admitted
from evalbook.services.caller import Caller
from evalbook.services.runs import finishing, rescoring
from evalbook.services.stored_columns import StoredColumns
from evalbook.store import batches, chunks, runs
from evalbook.store.database import Database
from evalbook.tables.chunking import cut
from evalbook.tables.table import no_pairs

_SHOWN_NUMBERS = 12


class _Overtaken(Conflict):
    def __init__(self) -> None:
        super().__init__(
            "batch_arrived", "A batch arrived while the run was being finished. Finish it again."
        )


def finish(caller: Caller, reference: str, count: int | None = None, required: Sequence[int] = ()) -> Run:
    run = references.resolve(caller, reference)
    with caller.database.read() as connection:
        numbers = batches.numbers(connection, run.seq)
    if numbers or run.status == "open":
        _check_complete(numbers, count, required)
    if run.status == "open":
        try:
            with admitted(run.n):
                _assemble(caller.database, run, numbers)
        except (Damaged, _Overtaken):
            # Another request may have finished the run, and freed the batches' chunks.
            if references.resolve(caller, run.id).status == "open":
                raise
    return rescoring.current(caller.database, references.resolve(caller, run.id))


def _check_complete(numbers: set[int], count: int | None, required: Sequence[int]) -> None:
    expected = chain(required, range(count or 0))
    absent = list(islice((number for number in expected if number not in numbers), _SHOWN_NUMBERS + 1))
    if absent:
        shown = ", ".join(map(str, absent[:_SHOWN_NUMBERS]))
        more = " and more" if len(absent) > _SHOWN_NUMBERS else ""
        raise Conflict(
            "batches_missing", f"These batches have not arrived: {shown}{more}. Send them, then finish again."
        )
    if count is not None and len(numbers) > count:
        raise Conflict(
            "batches_extra",
            f"The run has {len(numbers):,} batches, not {count:,}, up to number {max(numbers)}. Correct"
            " `batches`.",
        )


def _assemble(database: Database, run: Run, numbers: set[int]) -> None:
    with database.read() as connection:
        layouts = batches.layouts(connection, run.seq)
        run = runs.by_seq(connection, run.seq) or run
    if set(layouts) != numbers:
        raise _Overtaken
    sources = [StoredColumns(database, run, layout) for layout in layouts.values() if layout.rows]
    if not sources:
        raise no_pairs(run.dropped)
    layout = Layout(
        sum(source.n for source in sources),
        {name: _joined(database, run, sources, name) for name in sources[0].names},
    )
    columns = StoredColumns(database, run, layout)
    scoring = alongside(columns.n, lambda: stored_scores(columns))
    test_set = finishing.identify_test_set(database, columns)
    scores = scoring()
    with database.write() as session:
        latest = _still_open(session, run)
        if batches.numbers(session, run.seq) != numbers:
            raise _Overtaken
        finishing.mark_finished(latest, columns, test_set, scores)
        runs.save(session, latest, layout=layout)
        batches.forget_layouts(session, run.seq)
        chunks.release(session, run.seq, keep=layout.hashes())
        finishing.remember(session, run, test_set)
    database.jobs_waiting.set()


def _still_open(session: Session, run: Run) -> Run:
    latest = references.still_there(runs.locked(session, run.seq))
    if latest.status != "open":
        raise _Overtaken
    return latest


def _joined(database: Database, run: Run, sources: Sequence[Columns], name: str) -> StoredColumn:
    """One column of all the batches. It is cut again unless their chunks fit as they are."""
    kind = kinds.widest(source.kind(name) for source in sources)
    one_kind = all(source.kind(name) == kind for source in sources)
    if one_kind and all(source.n % CHUNK_ROWS == 0 for source in sources[:-1]):
        return StoredColumn(kind, [hash for source in sources for hash in source.layout.columns[name].chunks])
    pieces = (
        source.series(name, part).cast(kinds.DTYPES[kind]) for source in sources for part in source.parts()
    )
    hashes = []
    for stretch in _regrouped(pieces, 8 * CHUNK_ROWS):
        layout, new = cut(stretch.to_frame())
        with database.read() as connection:
            sound = chunks.sound(connection, new)
        # In short transactions of their own, so that other writers are not kept waiting.
        with database.write() as session:
            _still_open(session, run)
            chunks.add(session, run.seq, new, sound)
        hashes += layout.columns[name].chunks
    return StoredColumn(kind, hashes)


def _regrouped(pieces: Iterable[pl.Series], rows: int) -> Iterator[pl.Series]:
    held: list[pl.Series] = []
    count = 0
    for piece in pieces:
        held.append(piece)
        count += len(piece)
        if count >= rows:
            joined = pl.concat(held)
            yield joined.head(rows)
            held, count = [joined.slice(rows)], count - rows
    if count:
        yield pl.concat(held)
