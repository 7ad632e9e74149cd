"""Excel workbooks (xlsx)."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable
from datetime import date
from functools import lru_cache, partial

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from evalbook.domain.run import FileOrigin
from evalbook.errors import Invalid, Unreadable, listed, quoted, unknown
from evalbook.formats import sheet
from evalbook.formats.sheet import ReadOptions, Sheet, check_size
from evalbook.formats.text import grid
from evalbook.formats.text import header as headers
from evalbook.formats.text.header import Header, Row
from evalbook.protocol import limits

# A pattern that starts with a letter is found much faster than one that starts with \b.
_CELL_COLUMN = re.compile(rb"""r(?<!\wr)\s*=\s*["']([A-Za-z]+)[0-9]""")
_CALCULATED = re.compile(rb"</f><v>(?!0?</v>)")
_PLACEHOLDER = re.compile(rb'<c( r="\w+")[^<>]*><f[^<>]*>[^<>]*</f>(?:<v>0?</v>|<v ?/>)')
_MUCH_LONGER = 4
# Cells, and then rows, that hold only formatting. The reader gives them no room.
_BLANKS = [re.compile(rb"<(%s)\b[^<>]*(?:/>|>\s*</\1>)" % tag) for tag in (rb"(?:\w+:)?c", rb"(?:\w+:)?row")]
_CELL_ROW = re.compile(rb"""r(?<!\wr)\s*=\s*["'][A-Za-z]*([0-9]{1,18})""")


def read(data: bytes, options: ReadOptions) -> Sheet:
    try:
        _check_expansion(data)
        book = CalamineWorkbook.from_filelike(io.BytesIO(_with_placeholders_marked(data)))
        # Getting a sheet parses all of it. Only the last is kept, since each may be large.
        get_sheet = lru_cache(1)(partial(book.get_sheet_by_name, load_merged_cells=False))
        name, header = _find_table(book, get_sheet, options)
        rows = _rows(get_sheet(name), None)
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise Unreadable(
            "unreadable_file", f"The workbook cannot be read ({error}). Save it again as xlsx or CSV."
        ) from None
    sheet = grid.collect(rows, header, grid.column_names(header), "row")
    others = [other for other in book.sheet_names if other != name]
    sheet.origin = FileOrigin(header.line, name, others)
    if others:
        sheet.notes.append(f"Read the sheet {quoted(name)}, and not {listed(others)}.")
    grid.tidy(sheet, header, options, padded=True)
    return sheet


def _find_table(
    book: CalamineWorkbook, get_sheet: Callable[[str], CalamineSheet], options: ReadOptions
) -> tuple[str, Header]:
    """The sheet that is asked for, or else the only visible one that could hold the pairs."""
    if options.sheet and options.sheet not in book.sheet_names:
        raise unknown("sheet", options.sheet, book.sheet_names)
    visible = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
    found = {}
    for name in [options.sheet] if options.sheet else visible:
        if header := headers.find(_rows(get_sheet(name), headers.rows_needed(options)), options, "row"):
            found[name] = header
    if not found:
        hidden = (
            " Name a hidden sheet with the option `sheet`." if len(visible) < len(book.sheet_names) else ""
        )
        raise Invalid("empty", f"The workbook is empty. Send a header row and at least one pair.{hidden}")
    tables = {name: header for name, header in found.items() if header.fit.has_pair} or found
    most = max(header.fit.named_roles for header in tables.values())
    best = [name for name, header in tables.items() if header.fit.named_roles == most]
    if len(best) == 1 and not (options.columns.get("actual") and options.columns.get("predicted")):
        # A short sheet of totals often has the plainest names, while the pairs are on a much longer one.
        heights = {name: get_sheet(name).height for name in tables} if len(tables) > 1 else {}
        best += [name for name, height in heights.items() if height >= _MUCH_LONGER * heights[best[0]]]
    if len(best) > 1:
        raise Invalid(
            "ambiguous_sheet",
            f"{len(best)} sheets could hold the pairs: {listed(best)}. Name one with the option `sheet`.",
        )
    return best[0], tables[best[0]]


def _rows(sheet: CalamineSheet, most: int | None) -> list[Row]:
    first = sheet.start[0] + 1 if sheet.start else 1
    try:
        rows = sheet.to_python(nrows=most)
    except BaseException as error:
        # The reader panics on some such cells, and a panic is no Exception.
        if not isinstance(error, OverflowError) and type(error).__name__ != "PanicException":
            raise
        raise Invalid(
            "invalid_table",
            f"A cell in sheet {quoted(sheet.name)} is formatted as a date or a duration, and its number is"
            " too large for one. Format it as a number.",
        ) from None
    return [(line, [*map(_text, cells)]) for line, cells in enumerate(rows, first)]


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
    names = set(_CELL_COLUMN.findall(sheet_xml))
    letters = max(names, key=lambda name: (len(name), name.upper()), default=b"A")
    number = 0
    for letter in letters.upper()[:4]:  # Four letters are already past every limit.
        number = number * 26 + letter - ord("A") + 1
    return number


def _check_expansion(data: bytes) -> None:
    """The reader fills the rectangle around a sheet's cells, so two far cells could take all memory."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
        limits.WORKBOOK_BYTES.enforce(size, "bytes of XML in the workbook", "Save it as CSV.")
        sheet.announce_size(size)
        for entry in archive.infolist():
            with archive.open(entry) as part:
                content = part.read(entry.file_size + 1)
            if b"sheetData" not in content:
                continue
            for blank in _BLANKS:
                content = blank.sub(b"", content)
            width = _last_column(content)
            height = max(map(int, _CELL_ROW.findall(content)), default=0)
            check_size(height, width)
            limits.WORKBOOK_CELLS.enforce(height * width, "cells in a sheet", "Save it as CSV.")


def sheet_names(data: bytes) -> list[str]:
    """A workbook's sheets, without reading their cells. Empty for any other file, or too large a one."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
            # Other kinds of workbook have their cells read as soon as they are opened.
            if size > limits.WORKBOOK_BYTES.most or "xl/workbook.xml" not in archive.namelist():
                return []
        return CalamineWorkbook.from_filelike(io.BytesIO(data)).sheet_names
    except (CalamineError, zipfile.BadZipFile, ValueError):
        return []
