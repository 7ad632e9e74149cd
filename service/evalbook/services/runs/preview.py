"""Shows how a table would be read, and stores nothing."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import polars as pl

from evalbook.domain.run import Preview
from evalbook.errors import Invalid
from evalbook.formats import kinds
from evalbook.formats.column_names import fitting
from evalbook.formats.sheet import ReadOptions, Sheet
from evalbook.ingest import roles
from evalbook.ingest.table import Table, no_pairs, prepare
from evalbook.protocol.quantile_names import split_name
from evalbook.services.runs.row_identity import fingerprint, kept_rows

_SHOWN_ROWS = 5
_NOT_MODELS = ("fold", "horizon")


def preview(sheet: Sheet, options: ReadOptions) -> Preview:
    names = sheet.frame.columns
    found = Preview(names, len(sheet.frame), roles.guess(names, options.columns), sheet.notes, sheet.origin)
    found.predictions = _predictions(sheet.frame, roles.guess(names, {}))
    found.quantiles = _quantiles(names)
    head = sheet.frame.head(_SHOWN_ROWS)
    cells = {column.name: kinds.normalise(column) for column in head if not column.dtype.is_nested()}
    try:
        table = prepare(sheet, options)
        found.columns = table.roles.named()
        frame, found.fingerprint = _rows_to_log(table, options, found.notes)
    except Invalid as problem:
        found.problem = problem.detail
    else:
        found.pending = frame[table.roles.actual].null_count()
        found.n, found.dropped = len(frame) - found.pending, table.dropped
        cells = frame.head(_SHOWN_ROWS).to_dict()
    rows = zip(*(column.cast(str) for column in cells.values()), strict=True)
    found.rows = [dict(zip(cells, row, strict=True)) for row in rows]
    return found


def _predictions(frame: pl.DataFrame, taken: Mapping[str, Any]) -> list[str]:
    names = frame.columns
    free = [name for name in names if name not in (*taken.values(), *_NOT_MODELS)]
    forecasts = [name for name in roles.forecast_columns(free, names) if _looks_numeric(frame[name])]
    return fitting("predicted", names) or forecasts


def _looks_numeric(column: pl.Series) -> bool:
    """A text file's columns have no types until they have roles."""
    if column.dtype == pl.String:
        numbers = column.drop_nulls().head(100).str.contains(r"^\W*\d")
        return 2 * numbers.sum() > len(numbers)
    return column.dtype.is_numeric()


def _quantiles(names: list[str]) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = {}
    for name in names:
        with suppress(ValueError):  # Its name gives no level.
            model, level = split_name(name, None)
            # Prophet's bounds do not say how wide they are.
            if level and model in names and model != "yhat":
                found.setdefault(model, {})[repr(level)] = name
    return found


def _rows_to_log(table: Table, options: ReadOptions, notes: list[str]) -> tuple[pl.DataFrame, str]:
    """The rows and their fingerprint. It checks what logging checks once it has all the rows."""
    if not len(table.frame):
        raise no_pairs(table.dropped)
    frame, columns = kept_rows("The table", table, options, notes)
    return frame, fingerprint(columns)  # It refuses repeated ids.
