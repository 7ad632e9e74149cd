"""Shows how a table would be read, and stores nothing."""

from evalbook.domain.run import Preview
from evalbook.errors import Invalid
from evalbook.formats import kinds
from evalbook.formats.sheet import ReadOptions, Sheet
from evalbook.tables import roles
from evalbook.tables.table import prepare

_SHOWN_ROWS = 5


def preview(sheet: Sheet, options: ReadOptions) -> Preview:
    names = sheet.frame.columns
    found = Preview(names, len(sheet.frame), roles.guess(names, options.columns), sheet.notes, sheet.origin)
    head = sheet.frame.head(_SHOWN_ROWS)
    cells = {column.name: kinds.normalise(column) for column in head if not column.dtype.is_nested()}
    try:
        table = prepare(sheet, options)
    except Invalid as problem:
        found.problem = problem.detail
    else:
        found.n, found.pending = len(table.frame) - table.pending, table.pending
        found.dropped, found.columns = table.dropped, table.roles.named()
        cells = table.frame.head(_SHOWN_ROWS).to_dict()
    rows = zip(*(column.cast(str) for column in cells.values()), strict=True)
    found.rows = [dict(zip(cells, row, strict=True)) for row in rows]
    return found
