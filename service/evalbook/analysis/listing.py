"""Rows of pairs, filtered and sorted: of one run, or of two side by side."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from evalbook.analysis.alignment import AlignedRuns
from evalbook.analysis.columns import DERIVED, Columns
from evalbook.analysis.selection import matching
from evalbook.domain import cursors
from evalbook.domain.digests import digest
from evalbook.domain.evaluation import ColumnDescription, PairPage
from evalbook.domain.questions import Page
from evalbook.expressions import grammar
from evalbook.formats import kinds
from evalbook.formats.column_names import find_column
from evalbook.protocol.values import CHUNK_ROWS
from evalbook.scoring.pairs import Codes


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
    error = frame["predicted"] - frame["actual"]
    return PairPage(_records(frame.with_columns(error=error, residual=0 - error)), following)


def sorts_by_outcome(columns: Columns, page: Page) -> bool:
    """Whether the order is one in which a pending row has no place."""
    fields = [columns.find(name) for name, _ in grammar.parse_sort(page.sort)] if page.sort else []
    return any(field in DERIVED or columns.stored_fields[field] == columns.roles.actual for field in fields)


def side_by_side(aligned: AlignedRuns, where: str | None, page: Page) -> PairPage:
    """`delta` is b's absolute error minus a's, so that `-delta` puts what got worse first."""
    of_a, of_b = aligned.pairs()
    pair = pl.DataFrame({"actual": of_a.actual, "predicted_a": of_a.predicted, "predicted_b": of_b.predicted})
    derived = {f"error_{side}": pl.col(f"predicted_{side}") - pl.col("actual") for side in "ab"}
    derived["delta"] = derived["error_b"].abs() - derived["error_a"].abs()
    sortable = {name: pl.col(name) for name in pair.columns} | derived | {"abs_delta": derived["delta"].abs()}
    kept = [name for name, holder in aligned.holders.items() if holder is aligned.a and name not in sortable]

    def field(name: str) -> pl.Series:
        name = find_column(name, list(dict.fromkeys([*aligned.holders, *sortable])))
        return pair.select(sortable[name]).to_series() if name in sortable else aligned.field(name)

    rows, following = _page(aligned.n, matching(aligned, where), where, page, field)
    frame = pl.DataFrame([*_rows_of(aligned.a, rows, kept), *pair[rows].with_columns(**derived)])
    if not aligned.a.roles.id and "row" not in frame.columns:
        frame.insert_column(0, pl.Series("row", rows + 1))
    return PairPage(_records(frame), following)


def frames(columns: Columns, where: str | None) -> Iterator[pl.DataFrame]:
    """Every stored column of the rows that pass, a part at a time."""
    rows = matching(columns, where)
    for part, frame in enumerate(columns.frames()):
        if rows is None:
            yield frame
        else:
            low, high = np.searchsorted(rows, [part * CHUNK_ROWS, (part + 1) * CHUNK_ROWS])
            yield frame[rows[low:high] % CHUNK_ROWS]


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
    n: int, rows: Codes | None, where: str | None, page: Page, field: Callable[[str], pl.Series]
) -> tuple[Codes, str | None]:
    """The rows on the page, and its `next`. Pairs never change, so a cursor can be a plain offset."""
    listing = digest([where, page.sort])[:8]
    start, _ = cursors.decode(page.cursor, listing)
    total = n if rows is None else len(rows)
    end = min(start + page.limit, total)
    places: Codes = np.arange(start, end)
    keys, descending = [], []
    for index, (name, down) in enumerate(grammar.parse_sort(page.sort) if page.sort else ()):
        key = field(name).alias(str(index))
        if key.dtype != pl.Null:
            keys.append(key if rows is None else key.gather(rows))
            descending.append(down)
    if keys and len(places):
        places = _first_in_order(pl.DataFrame(keys), descending, end)[start:]
    following = cursors.encode(listing, end) if end < total else None
    return (places if rows is None else rows[places]), following


def _first_in_order(frame: pl.DataFrame, descending: list[bool], count: int) -> Codes:
    by, reverse = [*frame.columns, "row"], [*descending, False]
    frame = frame.with_row_index("row")
    first = frame.to_series(1)
    if first.dtype.is_numeric() and count < len(first) - first.null_count():
        # Only the rows up to the last one wanted need sorting.
        share = count / (len(first) - first.null_count())
        edge = first.quantile(1 - share, "lower") if descending[0] else first.quantile(share, "higher")
        as_floats = first.cast(pl.Float64)
        frame = frame.filter(as_floats >= edge if descending[0] else as_floats <= edge)
    return frame.sort(by, descending=reverse, nulls_last=True)["row"].head(count).to_numpy().astype(np.int64)
