"""Excel workbooks (xlsx)."""

import io
import re
import zipfile
import zlib
from datetime import date
from itertools import islice

from python_calamine import CalamineError, CalamineWorkbook

from evalbook.errors import Invalid, Unreadable, listed, unknown
from evalbook.formats.sheet import ReadOptions, Sheet, check_size
from evalbook.formats.text import grid
from evalbook.formats.text.grid import Row
from evalbook.protocol import limits

_CELL_COLUMN = re.compile(rb"""\br\s*=\s*["']([A-Za-z]+)[0-9]""")
_CALCULATED = re.compile(rb"</f><v>(?!0?</v>)")
_PLACEHOLDER = re.compile(rb'<c( r="\w+")[^<>]*><f[^<>]*>[^<>]*</f>(?:<v>0?</v>|<v ?/>)')
_CELL_ROW = re.compile(rb"""\br\s*=\s*["'][A-Za-z]*([0-9]{1,18})""")


def read(data: bytes, options: ReadOptions) -> Sheet:
    try:
        _check_expansion(data)
        book = CalamineWorkbook.from_filelike(io.BytesIO(_with_placeholders_marked(data)))
        if options.sheet and options.sheet not in book.sheet_names:
            raise unknown("sheet", options.sheet, book.sheet_names)
        names = [options.sheet] if options.sheet else book.sheet_names
        heads = {name: _rows(book, name, grid.HEAD_ROWS) for name in names}
        found = {name: grid.find_header(head, options) for name, head in heads.items()}
        chosen = _only_table({name: score for name, (score, _) in found.items() if score})
        rows = _rows(book, chosen, None)
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise Unreadable(
            "unreadable_file", f"The workbook cannot be read ({error}). Save it again as xlsx or CSV."
        ) from None
    _, header = found[chosen]
    columns = grid.column_names(rows, header, "row")
    sheet = grid.collect(islice(rows, header + 1, None), columns, "row")
    grid.tidy(sheet, rows, header, options, padded=True)
    return sheet


def _only_table(scores: dict[str, tuple[int, ...]]) -> str:
    if not scores:
        raise Invalid("empty", "The workbook is empty. Send a header row and at least one pair.")
    most = max(score[0] for score in scores.values())
    best = [name for name, score in scores.items() if score[0] == most]
    if len(best) > 1:
        raise Invalid(
            "ambiguous_sheet",
            f"{len(best)} sheets could hold the pairs: {listed(best)}. Name one with the option `sheet`.",
        )
    return best[0]


def _rows(book: CalamineWorkbook, name: str, most: int | None) -> list[Row]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    first = sheet.start[0] + 1 if sheet.start else 1
    return [(line, [*map(_text, cells)]) for line, cells in enumerate(sheet.to_python(nrows=most), first)]


def _text(cell: object) -> str:
    if isinstance(cell, float):
        # A fourth decimal, so that a number cell such as 1.234 can never be taken for thousands.
        text = repr(cell).removesuffix(".0")
        return text + "0" if text[-4:-3] == "." and "e" not in text else text
    return cell.isoformat() if isinstance(cell, date) else str(cell)


def _with_placeholders_marked(data: bytes) -> bytes:
    """Libraries that write formulas store a 0 for each, until a spreadsheet program calculates them."""
    marked = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as archive, zipfile.ZipFile(marked, "w") as copy:
        if "xl/workbook.xml" not in archive.namelist():
            return data
        if b"fullCalcOnLoad" not in archive.read("xl/workbook.xml"):
            return data
        for name in dict.fromkeys(archive.namelist()):
            content = archive.read(name)
            if b"</f>" in content and not _CALCULATED.search(content):
                content = _PLACEHOLDER.sub(rb'<c\1 t="str"><v>formula not calculated</v>', content)
            copy.writestr(name, content)
    return marked.getvalue()


def _last_column(sheet_xml: bytes) -> int:
    """The number of the rightmost column, where A is 1 and AA is 27."""
    letters = max(_CELL_COLUMN.findall(sheet_xml), key=lambda name: (len(name), name.upper()), default=b"A")
    number = 0
    for letter in letters.upper()[:4]:  # Four letters are already past every limit.
        number = number * 26 + letter - ord("A") + 1
    return number


def _check_expansion(data: bytes) -> None:
    """The reader fills the rectangle around a sheet's cells, so two far cells could take all memory."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
        limits.WORKBOOK_BYTES.enforce(size, "bytes of XML in the workbook", "Save it as CSV.")
        for entry in archive.infolist():
            with archive.open(entry) as part:
                content = part.read(entry.file_size + 1)
            if b"sheetData" not in content:
                continue
            width = _last_column(content)
            height = max(map(int, _CELL_ROW.findall(content)), default=0)
            check_size(height, width)
            limits.WORKBOOK_CELLS.enforce(height * width, "cells in a sheet", "Save it as CSV.")
