"""Shows how a table would be read, and stores nothing."""

import polars as pl

from evalbook.domain.run import Preview
from evalbook.errors import Invalid
from evalbook.formats import kinds
from evalbook.formats.column_names import fitting
from evalbook.formats.sheet import ReadOptions, Sheet
from evalbook.ingest import roles
from evalbook.ingest.table import Table, no_pairs, prepare
from evalbook.services.runs.row_identity import fingerprint, kept_rows

_SHOWN_ROWS = 5


def preview(sheet: Sheet, options: ReadOptions) -> Preview:
    names = sheet.frame.columns
    found = Preview(names, len(sheet.frame), roles.guess(names, options.columns), sheet.notes, sheet.origin)
    found.predictions = fitting("predicted", names)
    head = sheet.frame.head(_SHOWN_ROWS)
    cells = {column.name: kinds.normalise(column) for column in head if not column.dtype.is_nested()}
    try:
        table = prepare(sheet, options)
        found.columns = table.roles.named()
        frame = _rows_to_log(table, options, found.notes)
    except Invalid as problem:
        found.problem = problem.detail
    else:
        found.pending = frame[table.roles.actual].null_count()
        found.n, found.dropped = len(frame) - found.pending, table.dropped
        cells = frame.head(_SHOWN_ROWS).to_dict()
    rows = zip(*(column.cast(str) for column in cells.values()), strict=True)
    found.rows = [dict(zip(cells, row, strict=True)) for row in rows]
    return found


def _rows_to_log(table: Table, options: ReadOptions, notes: list[str]) -> pl.DataFrame:
    """Checks what logging checks once it has all the rows."""
    if not len(table.frame):
        raise no_pairs(table.dropped)
    frame, columns = kept_rows("The table", table, options, notes)
    if table.roles.id:
        fingerprint(columns)  # It refuses repeated ids.
    return frame
