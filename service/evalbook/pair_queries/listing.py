"""Rows of pairs, filtered and sorted: of one run, or of two side by side."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalbook.domain import cursors
from evalbook.domain.digests import digest
from evalbook.domain.evaluation import ColumnDescription, PairPage
from evalbook.domain.questions import Page
from evalbook.expressions import grammar
from evalbook.formats import kinds, writing
from evalbook.formats.column_names import find_column
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Field, Subset
from evalbook.out_of_core.groupings import Codes
from evalbook.pair_queries.alignment import AlignedRuns
from evalbook.pair_queries.columns import DERIVED, Columns
from evalbook.pair_queries.selection import matching
from evalbook.protocol.values import CHUNK_ROWS
from evalbook.threads import on_all_cores

_CELLS = 100_000  # How many of a large page are made into objects at once.


def describe(columns: Columns) -> list[ColumnDescription]:
    roles: dict[str, list[str]] = {name: [] for name in columns.names}
    for role, named in columns.roles.named().items():
        if isinstance(named, dict):
            named = named.values()
        for name in [named] if isinstance(named, str) else dict.fromkeys(named):
            roles[name].append(role)
    # The pair's columns have two fields each, of which their own name comes first.
    fields = {name: field for field, name in reversed(columns.stored_fields.items())}
    return [ColumnDescription(name, fields[name], columns.kind(name), roles[name]) for name in columns.names]


def of_run(columns: Columns, where: str | None, page: Page, numbered: bool = False) -> PairPage:
    rows, following = _page(columns.n, matching(columns, where), where, page, columns.field)
    frame = _rows_of(columns, rows, list(columns.stored_fields))
    if numbered and "row" not in frame.columns:
        frame.insert_column(0, pl.Series("row", rows + 1))
    return PairPage(_records(_with_errors(frame)), following)


def of_run_in_parts(columns: Columns, where: str | None, page: Page) -> Iterator[PairPage]:
    """The page of `of_run`, a few rows at a time."""
    rows, following = _page(columns.n, matching(columns, where), where, page, columns.field)
    frames = writing.by_rows(_one_by_one(columns, rows, columns.stored_fields))
    return _in_parts(map(_with_errors, frames), following)


def _in_parts(frames: Iterable[pl.DataFrame], following: str | None) -> Iterator[PairPage]:
    for frame in frames:
        for few in frame.iter_slices(_CELLS // frame.width):
            yield PairPage(_records(few), following)
    yield PairPage([], following)


def _with_errors(frame: pl.DataFrame) -> pl.DataFrame:
    error = frame["predicted"] - frame["actual"]
    return frame.with_columns(error=error, residual=0 - error)


def frames(columns: Columns, where: str | None) -> Iterator[pl.DataFrame]:
    """Every stored column of the rows that pass, in small parts."""
    rows = matching(columns, where)
    for part in columns.parts():
        stored = (columns.as_sent(columns.series(name, part)) for name in columns.names)
        if rows is not None:
            passing = pl.Series(rows.mask[part * CHUNK_ROWS : (part + 1) * CHUNK_ROWS])
            if part and not passing.any():
                continue
            stored = (column.filter(passing) for column in stored)
        yield from writing.by_rows(stored)


def sorts_by_outcome(columns: Columns, page: Page) -> bool:
    """Whether the order is one in which a pending row has no place."""
    fields = [columns.find(name) for name, _ in grammar.parse_sort(page.sort)] if page.sort else []
    return any(field in DERIVED or columns.stored_fields[field] == columns.roles.actual for field in fields)


def side_by_side(aligned: AlignedRuns, where: str | None, page: Page) -> PairPage:
    columns, following = _side_by_side(aligned, where, page)
    return PairPage(_records(pl.DataFrame(list(columns))), following)


def side_by_side_in_parts(aligned: AlignedRuns, where: str | None, page: Page) -> Iterator[PairPage]:
    columns, following = _side_by_side(aligned, where, page)
    return _in_parts(writing.by_rows(columns), following)


def _side_by_side(
    aligned: AlignedRuns, where: str | None, page: Page
) -> tuple[Iterator[pl.Series], str | None]:
    """`delta` is b's absolute error minus a's, so that `-delta` puts what got worse first."""
    of_a, of_b = aligned.pairs()
    pair = {"actual": of_a.actual, "predicted_a": of_a.predicted, "predicted_b": of_b.predicted}
    derived = {f"error_{side}": pl.col(f"predicted_{side}") - pl.col("actual") for side in "ab"}
    # Two errors that overflow have no difference, and Polars would sort NaN as the largest.
    derived["delta"] = (derived["error_b"].abs() - derived["error_a"].abs()).fill_nan(None)
    sortable = {name: pl.col(name) for name in pair} | derived | {"abs_delta": derived["delta"].abs()}
    shown, only_b = (
        [name for name, holder in aligned.holders.items() if holder is run and name not in sortable]
        for run in (aligned.a, aligned.b)
    )

    def field(name: str) -> Field:
        name = find_column(name, list(dict.fromkeys([*aligned.holders, *sortable])))
        if name not in sortable:
            return aligned.field(name)
        return chunked.mapped(
            lambda *own: pl.DataFrame(dict(zip(pair, own, strict=True))).select(sortable[name]).to_series(),
            *pair.values(),
        )

    rows, following = _page(aligned.n, matching(aligned, where), where, page, field)
    numbers = pl.DataFrame({name: chunked.take(column, rows) for name, column in pair.items()})
    in_b = chunked.take(aligned.reordering.in_b, rows) if aligned.reordering else rows
    only_b = [name for name in only_b if name not in shown and name not in aligned.b.roles.scored]
    is_numbered = not aligned.a.roles.id and "row" not in (*shown, *only_b)
    columns = chain(
        [pl.Series("row", rows + 1)] if is_numbered else [],
        _one_by_one(aligned.a, rows, shown),
        _one_by_one(aligned.b, in_b, only_b),
        numbers.with_columns(**derived),
    )
    return columns, following


def _one_by_one(columns: Columns, rows: Codes, fields: Iterable[str]) -> Iterator[pl.Series]:
    return (_rows_of(columns, rows, [field]).to_series() for field in fields)


def _rows_of(columns: Columns, rows: Codes, fields: Sequence[str]) -> pl.DataFrame:
    stored = columns.stored_fields
    taken = {
        name: kinds.as_typed(columns.as_sent(columns.take(name, rows)))
        for name in {stored[field] for field in fields}
    }
    return pl.DataFrame([taken[stored[field]].alias(field) for field in fields])


def _records(frame: pl.DataFrame) -> list[dict[str, Any]]:
    return pl.DataFrame(
        [_iso(column) if column.dtype.is_temporal() else column for column in frame]
    ).to_dicts()


def _iso(times: pl.Series) -> pl.Series:
    """Without a fraction of a second that is all zeros."""
    return times.dt.to_string("iso:strict").str.replace(r"(\.0+)?\+00:00$", "Z").str.replace(r"\.0+$", "")


def _page(
    n: int, rows: Subset | None, where: str | None, page: Page, field: Callable[[str], Field]
) -> tuple[Codes, str | None]:
    """The rows on the page, and its `next`. That is an offset, with the last row if they are sorted."""
    listing = digest([where, page.sort])[:8]
    start, last = cursors.decode(page.cursor, listing)
    total = n if rows is None else len(rows)
    end = min(start + page.limit, total)
    keys = [(field(name), down) for name, down in (grammar.parse_sort(page.sort) if page.sort else ())]
    keys = [(key, down) for key, down in keys if key[:0].dtype != pl.Null]
    if start >= end:
        return np.arange(0), None
    if keys:
        if start and not (len(last) == 1 and type(last[0]) is int and 0 <= last[0] < n):
            raise cursors.unfit()
        found = _first_in_order(n, rows, keys, end - start, last[0] if start else None)
    else:
        found = np.arange(start, end) if rows is None else rows.rows[start:end]
    is_last = end == total or not len(found)
    return found, None if is_last else cursors.encode(listing, end, [int(found[-1])] if keys else [])


def _first_in_order(
    n: int, rows: Subset | None, keys: Sequence[tuple[Field, bool]], count: int, after: int | None
) -> Codes:
    """Keeps only the leading rows as it goes. Once it has enough, the last of them rules out most others."""
    marks = [] if after is None else [key[after : after + 1] for key, _ in keys]
    descending = [*(down for _, down in keys), False]
    edge = None

    def candidates(chunk: slice) -> list[pl.Series]:
        first = keys[0][0][chunk]
        passing = np.ones(len(first), dtype=bool) if edge is None else _reaches(first, edge, descending[0])
        if rows is not None:
            passing = passing & rows.mask[chunk]
        places = pl.Series(np.flatnonzero(passing), dtype=pl.UInt32)
        if not len(places):
            return []
        columns = (first, *(key[chunk] for key, _ in keys[1:]))
        found = [*(chunked.detached(each.gather(places)) for each in columns), places + chunk.start]
        if after is None:
            return found
        is_later = found[-1] > after  # Ties go by the stored order.
        for column, mark, down in reversed([*zip(found, marks, descending, strict=False)]):
            is_beyond = (column < mark if down else column > mark).fill_null(not mark.has_nulls())
            is_later = is_beyond | (column.eq_missing(mark) & is_later)
        return [each.filter(is_later) for each in found] if is_later.any() else []

    def leading(held: list[list[pl.Series]]) -> list[pl.Series]:
        frame = pl.DataFrame(
            {str(index): pl.concat(each) for index, each in enumerate(zip(*held, strict=True))}
        )
        by = frame.columns
        if len(frame) > 20 * count:
            frame = frame.top_k(count, by=by, reverse=[not down for down in descending])
        return frame.sort(by, descending=descending, nulls_last=True).head(count).get_columns()

    held: list[list[pl.Series]] = []
    for found in filter(None, on_all_cores(candidates, chunked.chunk_slices(n))):
        held.append(found)
        if sum(len(each[0]) for each in held) > 2 * count:
            held = [leading(held)]
            if not held[0][0].has_nulls():
                edge = held[0][0].tail(1)
    return leading(held)[-1].to_numpy().astype(np.intp) if held else np.arange(0)


def _reaches(column: pl.Series, edge: pl.Series, descending: bool) -> NDArray[np.bool_]:
    compare = operator.ge if descending else operator.le
    if column.dtype.is_float():  # NumPy is quicker by a query's fixed cost, and a missing value is NaN there.
        return np.asarray(compare(column.to_numpy(), edge.to_numpy()))
    return np.asarray(compare(column, edge).fill_null(False))
