"""Joins an open run's batches into the chunks that one request would have given, so that runs share them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import polars as pl
from sqlalchemy.orm import Session

from evalbook.domain.layout import Chunk, Layout, StoredColumn
from evalbook.domain.run import Run
from evalbook.errors import Conflict
from evalbook.formats import kinds
from evalbook.formats.sheet import ReadOptions
from evalbook.formats.text import numbers
from evalbook.ingest.chunking import count_parts, cut, part_of
from evalbook.ingest.table import type_whole_column
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Subset
from evalbook.pair_queries.columns import Columns
from evalbook.protocol.values import CHUNK_ROWS
from evalbook.services import references
from evalbook.services.stored_columns import StoredColumns
from evalbook.store import chunks, runs
from evalbook.store.database import Database

_BYTES_A_TRANSACTION = 8 << 20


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
    writer, columns = _Writer(database, run), {}
    for name in sources[0].names:
        stored = [source.layout.columns[name] for source in sources]
        kind = kinds.widest(column.kind for column in stored)
        if (typed := _typed_as_a_whole(database, run, sources, name)) is not None:
            kind = kinds.kind_of(typed)
            hashes = writer.add(part_of(typed, part) for part in range(count_parts(len(typed))))
        elif whole_chunks and all(column.kind == kind for column in stored):
            hashes = [hash for column in stored for hash in column.chunks]
        else:
            pieces = (source.series(name, part) for source in sources for part in source.parts())
            hashes = writer.add(piece.cast(kinds.DTYPES[kind]) for piece in pieces)
        columns[name] = StoredColumn(kind, hashes)
    float32 = [name for name in columns if _is_float32(name, sources)]
    return writer.stored(Layout(sum(source.n for source in sources), columns, float32))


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
    writer, columns = _Writer(database, run), {}
    for name in source.names:
        pieces = chunked.each(pl.Series.filter, source.stored(name), keep.mask)
        columns[name] = StoredColumn(source.kind(name), writer.add(pieces))
    return writer.stored(Layout(len(keep), columns, source.layout.float32))


class _Writer:
    """Writes columns in whole chunks, in short transactions, so that other writers are not kept waiting."""

    def __init__(self, database: Database, run: Run) -> None:
        self._database, self._run = database, run
        self._waiting: dict[str, Chunk] = {}

    def add(self, pieces: Iterable[pl.Series]) -> list[str]:
        """Gives the hashes of the column that these pieces make."""
        hashes = []
        for chunk in _regrouped(pieces):
            layout, new = cut(chunk.to_frame())
            hashes += layout.columns[chunk.name].chunks
            self._waiting |= new
            if sum(len(chunk.data) for chunk in self._waiting.values()) >= _BYTES_A_TRANSACTION:
                self._write()
        return hashes

    def stored(self, layout: Layout) -> StoredColumns:
        if self._waiting:
            self._write()
        return StoredColumns(self._database, self._run, layout)

    def _write(self) -> None:
        staged = chunks.stage(self._database, self._waiting)
        # Nothing depends on these until the finish commits, which flushes them too.
        with self._database.write(durable=False) as session:
            still_open(session, self._run)
            chunks.add(session, self._run.seq, self._waiting, staged)
        self._waiting = {}


def _regrouped(pieces: Iterable[pl.Series]) -> Iterator[pl.Series]:
    held: list[pl.Series] = []
    count = 0
    for piece in pieces:
        held.append(piece)
        count += len(piece)
        while count >= (rows := _held_rows(piece)):
            joined = pl.concat(held)
            yield joined.head(rows)
            held, count = [joined.slice(rows)], count - rows
    if count:
        yield pl.concat(held)


def _held_rows(piece: pl.Series) -> int:
    """Several chunks are written together, unless one alone may be large."""
    return CHUNK_ROWS if piece.dtype == pl.String else 8 * CHUNK_ROWS
