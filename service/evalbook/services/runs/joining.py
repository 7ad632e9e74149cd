"""Joins an open run's batches into the chunks that one request would have given, so that runs share them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import polars as pl
from sqlalchemy.orm import Session

from evalbook.analysis.columns import Columns
from evalbook.domain.layout import Layout, StoredColumn
from evalbook.domain.run import Run
from evalbook.errors import Conflict
from evalbook.formats import kinds
from evalbook.formats.sheet import ReadOptions
from evalbook.formats.text import numbers
from evalbook.protocol.values import CHUNK_ROWS
from evalbook.rows import per_row
from evalbook.rows.subsets import Subset
from evalbook.services import references
from evalbook.services.stored_columns import StoredColumns
from evalbook.store import chunks, runs
from evalbook.store.database import Database
from evalbook.tables.chunking import count_parts, cut, part_of
from evalbook.tables.table import type_whole_column


class Overtaken(Conflict):
    def __init__(self) -> None:
        super().__init__(
            "batch_arrived", "A batch arrived while the run was being finished. Finish it again."
        )


def still_open(session: Session, run: Run) -> Run:
    latest = references.still_there(runs.locked(session, run.seq))
    if latest.status != "open":
        raise Overtaken
    return latest


def joined(database: Database, run: Run, sources: Sequence[Columns]) -> StoredColumns:
    """All the batches as one. A column is cut again unless its chunks fit as they are."""
    whole_chunks = all(source.n % CHUNK_ROWS == 0 for source in sources[:-1])
    columns = {}
    for name in sources[0].names:
        stored = [source.layout.columns[name] for source in sources]
        kind = kinds.widest(column.kind for column in stored)
        if (typed := _typed_as_a_whole(database, run, sources, name)) is not None:
            kind = kinds.kind_of(typed)
            hashes = _store(database, run, (part_of(typed, part) for part in range(count_parts(len(typed)))))
        elif whole_chunks and all(column.kind == kind for column in stored):
            hashes = [hash for column in stored for hash in column.chunks]
        else:
            pieces = (source.series(name, part) for source in sources for part in source.parts())
            hashes = _store(database, run, (piece.cast(kinds.DTYPES[kind]) for piece in pieces))
        columns[name] = StoredColumn(kind, hashes)
    float32 = [name for name in columns if _is_float32(name, sources)]
    return StoredColumns(database, run, Layout(sum(source.n for source in sources), columns, float32))


def _typed_as_a_whole(
    database: Database, run: Run, sources: Sequence[Columns], name: str
) -> pl.Series | None:
    """A column of a text file as the whole file would give it. None if the batches' own types will do."""
    texts = [source.layout.source for source in sources if source.layout.source]
    if len(sources) == 1 or len(texts) < len(sources) or name in (*run.roles.scored, *run.roles.scales):
        return None
    if {source.kind(name) for source in sources} in ({"int"}, {"text"}):
        return None
    pieces = []
    for source, text in zip(sources, texts, strict=True):
        written = StoredColumns(database, run, text.layout) if name in text.layout.columns else source
        pieces.append(written.series(name).cast(pl.String))
    options = ReadOptions(**(run.read_options or {}))
    if run.batch_state and run.batch_state.readings.get(numbers.mark_of(run.roles.actual)) == "a comma":
        options = replace(options, decimal="comma")
    return type_whole_column(pl.concat(pieces), run.roles, texts[0].separator, options)


def _is_float32(name: str, sources: Sequence[Columns]) -> bool:
    filled = [source for source in sources if source.kind(name) != "empty"]
    return bool(filled) and all(name in source.layout.float32 for source in filled)


def filtered(database: Database, run: Run, source: Columns, keep: Subset) -> StoredColumns:
    columns = {}
    for name in source.names:
        pieces = per_row.each(pl.Series.filter, source.stored(name), keep.mask)
        columns[name] = StoredColumn(source.kind(name), _store(database, run, pieces))
    return StoredColumns(database, run, Layout(len(keep), columns, source.layout.float32))


def _store(database: Database, run: Run, pieces: Iterable[pl.Series]) -> list[str]:
    """Writes a column in whole chunks, and gives their hashes."""
    hashes = []
    for stretch in _regrouped(pieces, 8 * CHUNK_ROWS):
        layout, new = cut(stretch.to_frame())
        with database.read() as connection:
            sound = chunks.sound(connection, new)
        # In short transactions of their own, so that other writers are not kept waiting.
        with database.write() as session:
            still_open(session, run)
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
