"""A reply's whole table as a file, for `format=csv` and `format=markdown`."""

from collections.abc import Callable, Iterator
from typing import Any

import orjson
import polars as pl
from flask import Response, request
from marshmallow import Schema, validate

from evalbook.api import downloads
from evalbook.api.schemas import fields
from evalbook.concurrency import admitted_as_heavy
from evalbook.errors import Invalid
from evalbook.formats.writing import as_csv, by_rows
from evalbook.protocol import markdown
from evalbook.protocol.tables import Row, Table, grouped_by

MEDIA_TYPES = {"csv": "text/csv", "markdown": "text/markdown"}


def download(table: Table, format: str, query: Row, answer: Callable[[Row], Row]) -> Response:
    """Returns the rows of every page, unless the request has a `limit` of its own."""
    lacks_by = table.csv_needs_by and not query.get("by")
    if lacks_by and format == "csv":
        raise Invalid("invalid_parameter", "This CSV file has a row for each slice. Add `by`.")
    if not lacks_by:
        query = query | {name: size for name, size in table.page_sizes.items() if name not in request.args}
    cell = _csv_cell if format == "csv" else markdown.cell

    def cells(page: Row) -> pl.DataFrame:
        """As columns of text, a page takes a fraction of the memory of its rows."""
        rows = list(table.rows(page, query))
        names = dict.fromkeys([*(() if lacks_by else table.columns), *(name for row in rows for name in row)])
        return pl.DataFrame([pl.Series(n, [cell(n, row.get(n)) for row in rows], pl.String) for n in names])

    page = answer(query)
    parts, caption = [cells(page)], table.caption(page)
    if not page.get("next") or "limit" in request.args:
        return _file(table, format, grouped_by(query), caption, parts)
    if table.csv_needs_by:  # Each page of slices goes over all rows again, so few large ones are quicker.
        query["limit"] *= 5
    with admitted_as_heavy():
        while page.get("next"):
            page = answer(query | {"cursor": page["next"]})
            parts.append(cells(page))
        return _file(table, format, grouped_by(query), caption, parts)


def _file(
    table: Table, format: str, keys: list[str], caption: list[str], parts: list[pl.DataFrame]
) -> Response:
    joined = pl.concat(parts, how="diagonal")
    columns = sorted(joined.columns, key=lambda each: (each.startswith("tags."), each.startswith("params.")))
    if table.key_first:
        columns.sort(key=lambda each: f"by.{each}" in joined or each.removeprefix("by.") not in keys)
    cells = pl.DataFrame([joined[each] for each in columns])
    if format == "markdown":
        cells = _for_reading(cells, [name for name in table.hashes if name not in keys])
        return downloads.send(_as_markdown(caption, cells), MEDIA_TYPES[format])
    disposition = {"Content-Disposition": f"attachment; filename={table.name}.csv"}
    return downloads.send(as_csv(by_rows(cells)), MEDIA_TYPES[format], disposition)


def _for_reading(cells: pl.DataFrame, hashes: list[str]) -> pl.DataFrame:
    """Leaves out hashes and empty columns. Several test sets are told apart by a number instead."""
    kept = []
    for column in cells:
        if column.name not in hashes:
            if cells.is_empty() or (column != "").any():
                kept.append(column)
        elif column.name == "test_set" and column.n_unique() > 1:
            kept.append((column.rle_id() + 1).cast(pl.String))
    return pl.DataFrame(kept)


def _as_markdown(caption: list[str], cells: pl.DataFrame) -> Iterator[bytes]:
    header = markdown.row(map(markdown.escaped, cells.columns)) + markdown.row(["---"] * cells.width)
    yield "".join([*map(markdown.paragraph, caption), header]).encode()
    for part in by_rows(cells):
        yield "".join(map(markdown.row, part.iter_rows())).encode()


def with_format(query: type[Schema]) -> type[Schema]:
    """Adds `csv` and `markdown` to the formats that a query has."""
    own = query().fields.get("format")
    known = [c for v in (own.validators if own else ()) if isinstance(v, validate.OneOf) for c in v.choices]
    about = f"{own.metadata.get('description', '') if own else ''} `csv` and `markdown` give the whole table."
    choice = fields.choice(*(known or ["json"]), *MEDIA_TYPES, about=about.strip())
    return type(query.__name__, (query,), {"format": choice})


def _csv_cell(_: str, value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else orjson.dumps(value).decode()
