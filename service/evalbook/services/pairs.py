"""Reading pairs back: by page, side by side for two runs, or whole as a file."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import numpy as np
import polars as pl

from evalbook.expressions import grammar
from evalbook.formats import writing
from evalbook.formats.column_names import find_column
from evalbook.scoring.pairs import Codes
from evalbook.services import cache, references
from evalbook.services.admission import admitted
from evalbook.services.alignment import Aligned
from evalbook.services.columns import CHUNK_ROWS, DERIVED, Columns
from evalbook.services.scope import Document, Scope
from evalbook.services.study import Query, matching
from evalbook.store import search


def describe_columns(scope: Scope, reference: str) -> Document:
    columns = Columns(scope.database, references.finished(scope, reference))
    roles = columns.roles.named()
    held = {
        role: [*of.values()] if isinstance(of, dict) else of if isinstance(of, list) else [of]
        for role, of in roles.items()
    }
    fields = {name: field for field, name in reversed(columns.fields.items())}
    return {
        "columns": [
            {
                "name": name,
                "field": fields[name],
                "kind": columns.kind(name),
                "roles": [r for r in held if name in held[r]],
            }
            for name in columns.names
        ]
    }


def list_pairs(scope: Scope, reference: str, query: Query) -> Document:
    run = references.finished(scope, reference)

    def compute() -> Document:
        columns = Columns(scope.database, run)
        rows, following = _page(columns.n, matching(columns, query.where), query, columns.field)
        frame = _rows_of(columns, rows, [field for field in columns.fields if field not in DERIVED])
        error = frame["predicted"] - frame["actual"]
        return {"pairs": _records(frame.with_columns(error=error, residual=0 - error)), "next": following}

    if query.where or query.sort:
        return dict(cache.cached(scope.database, [run], ["pairs", query], compute))
    return compute()


def _rows_of(columns: Columns, rows: Codes, fields: Sequence[str]) -> pl.DataFrame:
    taken = {name: columns.take(name, rows) for name in {columns.fields[field] for field in fields}}
    return pl.DataFrame([taken[columns.fields[field]].alias(field) for field in fields])


def _records(frame: pl.DataFrame) -> list[Document]:
    columns = [
        column.dt.to_string("iso:strict").str.replace(r"(\.0+)?\+00:00$", "Z").str.replace(r"\.0+$", "")
        if column.dtype.is_temporal()
        else column
        for column in frame
    ]
    return pl.DataFrame(columns).to_dicts()


def _page(
    n: int, rows: Codes | None, query: Query, field: Callable[[str], pl.Series]
) -> tuple[Codes, str | None]:
    """Pairs never change, so a cursor can be a plain offset."""
    signature = cache.digest([query.where, query.sort])[:8]
    start = search.decode_cursor(query.cursor, signature)[0] if query.cursor else 0
    total = n if rows is None else len(rows)
    end = min(start + query.limit, total)
    places: Codes = np.arange(start, end)
    if query.sort:
        order = grammar.parse_sort(query.sort)
        keys = [field(name).alias(str(index)) for index, (name, _) in enumerate(order)]
        frame = pl.DataFrame(
            [key if rows is None else key.gather(rows) for key in keys if key.dtype != pl.Null]
        )
        descending = [down for key, (_, down) in zip(keys, order, strict=True) if key.dtype != pl.Null]
        if descending and len(places):
            places = _first_in_order(frame, descending, end)[start:]
    return places if rows is None else rows[places], search.encode_cursor(
        signature, end
    ) if end < total else None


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


def download(
    scope: Scope, reference: str, format: str, where: str | None = None
) -> tuple[str, Iterator[bytes]]:
    """The run's name and the file's bytes. An early failure is raised here, before any is sent."""
    run = references.finished(scope, reference)
    columns = Columns(scope.database, run)
    with admitted(run.n):
        rows = matching(columns, where)
        parts = columns.parts() if rows is None else _filtered(columns, rows)
        blocks = writing.as_csv(parts) if format == "csv" else writing.as_parquet(parts)
        return run.reference, chain([next(blocks)], blocks)


def _filtered(columns: Columns, rows: Codes) -> Iterator[pl.DataFrame]:
    for index, part in enumerate(columns.parts()):
        low, high = np.searchsorted(rows, [index * CHUNK_ROWS, (index + 1) * CHUNK_ROWS])
        yield part[rows[low:high] % CHUNK_ROWS]


def compare_pairs(scope: Scope, reference_a: str, reference_b: str, query: Query) -> Document:
    """`delta` is b's absolute error minus a's, so the default order puts what got worse first."""
    a, b = references.finished(scope, reference_a), references.finished(scope, reference_b)

    def compute() -> Document:
        aligned = Aligned(
            Columns(scope.database, a), Columns(scope.database, b), shared=query.rows == "shared"
        )
        of_a, of_b = aligned.pairs()
        pair = pl.DataFrame(
            {"actual": of_a.actual, "predicted_a": of_a.predicted, "predicted_b": of_b.predicted}
        )
        derived = {f"error_{side}": pl.col(f"predicted_{side}") - pl.col("actual") for side in "ab"}
        derived["delta"] = derived["error_b"].abs() - derived["error_a"].abs()
        sortable = (
            {name: pl.col(name) for name in pair.columns} | derived | {"abs_delta": derived["delta"].abs()}
        )
        kept = [
            name for name, holder in aligned.fields.items() if holder is aligned.a and name not in sortable
        ]

        def field(name: str) -> pl.Series:
            name = find_column(name, [*aligned.fields, *sortable.keys() - aligned.fields.keys()])
            return pair.select(sortable[name]).to_series() if name in sortable else aligned.field(name)

        rows, following = _page(aligned.n, matching(aligned, query.where), query, field)
        frame = pl.DataFrame([*_rows_of(aligned.a, rows, kept), *pair[rows].with_columns(**derived)])
        if not aligned.a.roles.id and "row" not in frame.columns:
            frame.insert_column(0, pl.Series("row", rows + 1))
        return {"pairs": _records(frame), "next": following}

    return dict(cache.cached(scope.database, [a, b], ["pairs", query], compute))
