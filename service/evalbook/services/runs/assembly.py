"""Finishing an open run: its batches become the chunks that one request would have given."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sqlalchemy.orm import Session

from evalbook.analysis import repeats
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
from evalbook.tables.chunking import cut, part_of
from evalbook.tables.table import no_pairs

_SHOWN_NUMBERS = 12


class _Overtaken(Conflict):
    def __init__(self) -> None:
        super().__init__(
            "batch_arrived", "A batch arrived while the run was being finished. Finish it again."
        )


def finish(
    caller: Caller,
    reference: str,
    count: int | None = None,
    required: Sequence[int] = (),
    repeats_option: str | None = None,
) -> Run:
    run = references.resolve(caller, reference)
    with caller.database.read() as connection:
        numbers = batches.numbers(connection, run.seq)
    if numbers or run.status == "open":
        _check_complete(numbers, count, required)
    notes = None
    if run.status == "open":
        drop_repeats = (repeats_option or (run.read_options or {}).get("repeats")) == "drop"
        try:
            with admitted(run.n):
                notes = _assemble(caller.database, run, numbers, drop_repeats)
        except (Damaged, _Overtaken):
            # Another request may have finished the run, and freed the batches' chunks.
            if references.resolve(caller, run.id).status == "open":
                raise
    run = rescoring.current(caller.database, references.resolve(caller, run.id))
    run.notes = notes
    return run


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


def _assemble(database: Database, run: Run, numbers: set[int], drop_repeats: bool) -> list[str] | None:
    """Gives the notes for the sender, if there are any."""
    with database.read() as connection:
        layouts = batches.layouts(connection, run.seq)
        run = runs.by_seq(connection, run.seq) or run
    if set(layouts) != numbers:
        raise _Overtaken
    sources = [StoredColumns(database, run, layout) for layout in layouts.values() if layout.rows]
    if not sources:
        raise no_pairs(run.dropped)
    columns = _joined(database, run, sources)
    keep = repeats.rows_to_keep(columns) if drop_repeats else None
    if keep is not None:
        columns = _filtered(database, run, columns, keep)
    layout = columns.layout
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
    return None if keep is None else [repeats.note(keep)]


def _still_open(session: Session, run: Run) -> Run:
    latest = references.still_there(runs.locked(session, run.seq))
    if latest.status != "open":
        raise _Overtaken
    return latest


def _joined(database: Database, run: Run, sources: Sequence[Columns]) -> StoredColumns:
    """All the batches as one. A column is cut again unless its chunks fit as they are."""
    whole_chunks = all(source.n % CHUNK_ROWS == 0 for source in sources[:-1])
    columns = {}
    for name in sources[0].names:
        stored = [source.layout.columns[name] for source in sources]
        kind = kinds.widest(column.kind for column in stored)
        if whole_chunks and all(column.kind == kind for column in stored):
            hashes = [hash for column in stored for hash in column.chunks]
        else:
            pieces = (source.series(name, part) for source in sources for part in source.parts())
            hashes = _store(database, run, (piece.cast(kinds.DTYPES[kind]) for piece in pieces))
        columns[name] = StoredColumn(kind, hashes)
    float32 = [name for name in columns if _is_float32(name, sources)]
    return StoredColumns(database, run, Layout(sum(source.n for source in sources), columns, float32))


def _is_float32(name: str, sources: Sequence[Columns]) -> bool:
    filled = [source for source in sources if source.kind(name) != "empty"]
    return bool(filled) and all(name in source.layout.float32 for source in filled)


def _filtered(database: Database, run: Run, source: Columns, keep: NDArray[np.bool_]) -> StoredColumns:
    flags = pl.Series(keep)
    columns = {}
    for name in source.names:
        pieces = (source.series(name, part).filter(part_of(flags, part)) for part in source.parts())
        columns[name] = StoredColumn(source.kind(name), _store(database, run, pieces))
    return StoredColumns(database, run, Layout(int(keep.sum()), columns, source.layout.float32))


def _store(database: Database, run: Run, pieces: Iterable[pl.Series]) -> list[str]:
    """Writes a column in whole chunks, and gives their hashes."""
    hashes = []
    for stretch in _regrouped(pieces, 8 * CHUNK_ROWS):
        layout, new = cut(stretch.to_frame())
        with database.read() as connection:
            sound = chunks.sound(connection, new)
        # In short transactions of their own, so that other writers are not kept waiting.
        with database.write() as session:
            _still_open(session, run)
            chunks.add(session, run.seq, new, sound)
        hashes += layout.columns[stretch.name].chunks
    return hashes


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
