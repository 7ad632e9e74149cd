"""CSV and TSV. Polars reads a file whose shape is provably plain; the csv module reads any other."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from operator import itemgetter

import numpy as np
import polars as pl

from evalbook.domain.run import FileOrigin
from evalbook.errors import Invalid, Unreadable
from evalbook.formats.sheet import ReadOptions, Sheet, check_cells, check_size
from evalbook.formats.text import grid
from evalbook.formats.text import header as headers
from evalbook.formats.text.header import HEAD_ROWS, PADDING, Header, Row
from evalbook.protocol import limits

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}

_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1251", "gb18030", "cp932", "cp949", "big5hkscs"),
)
_HEAD_BYTES = 1 << 20
_NUMBER = re.compile(r"\s*[-+]?\.?\d[\d.,]*(e[-+]?\d+)?\s*", re.IGNORECASE)
_QUOTED_STARTS = re.compile(rb'"[^\n]*\n"')
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)")


def read(data: bytes, options: ReadOptions) -> Sheet:
    data, encoding = _as_utf8(data, options.encoding)
    data = _trimmed(data)
    separator, head, header = _find_table(data, options)
    if separator != "," and header.line:  # After a comma, an extra cell may be half of a number.
        header = replace(header, cells=_aligned_header(data, head, header))
    names = grid.column_names(header)
    has_literal_quotes = options.quoting == "off" and b'"' in data
    sheet = None if has_literal_quotes else _read_plain(data, separator, names, header.line or 0)
    if sheet and _repeats_header(sheet, header):
        sheet = None
    padded = sheet is None or not data.isascii() or any(c in data for c in b' \t\0"' if c != ord(separator))
    if sheet is None:
        check_cells(max(_count(data, "\n"), _count(data, "\r")))  # A blank line takes time too.
        filled = filter(itemgetter(1), _rows(data, separator, options))
        sheet = grid.collect(filled, header, names, "line")
    sheet.separator, sheet.origin = separator, FileOrigin(header.line)
    if not encoding.lower().startswith(("utf", "ascii")) and not options.encoding:
        sheet.notes.append(f"Read as {encoding}. If text looks wrong, set the option `encoding`.")
    grid.tidy(sheet, header, options, padded=padded)
    return sheet


def _find_table(data: bytes, options: ReadOptions) -> tuple[str, list[Row], Header]:
    """The separator under which the first rows look most like a table, with those rows and their header."""
    start = data[:_HEAD_BYTES].decode(errors="ignore").encode() if len(data) > _HEAD_BYTES else data
    separators = [mark for mark in SEPARATORS.values() if mark.encode() in start] or [","]
    found = []
    for separator in [SEPARATORS[options.separator]] if options.separator else separators:
        head = _head(start, separator, options)
        if header := headers.find(head, options, "line"):
            found.append((separator, head, header))
    if not found:
        list(islice(_rows(data, separators[0], options), HEAD_ROWS))  # Raises if quotes are the cause.
        raise Invalid("empty", "The file is empty. Send a header row and at least one pair.")
    # Spaces split titles, names and numbers too, so they count only where no other mark gives a table.
    tables = [each for each in found if each[0] != " " and each[2].fit.has_pair and each[2].fit.all_named]
    best = max(tables or found, key=lambda each: each[2].fit)
    # Numbers with a unit, as in 1 010,5 kg, look like numbers only once a space or a comma cuts them apart.
    for separator, head, header in found if best[0] in " ," else ():
        starts_earlier = best[2].problem or (header.line or 0) < (best[2].line or 0)
        if separator != " " and starts_earlier and _is_even(head, header):
            return separator, head, header
    return best


def _is_even(head: list[Row], header: Header) -> bool:
    """Whether the header has several names, none led by a digit, and as many cells as each row below it."""
    below = {len(cells) for line, cells in head if cells and line > (header.line or 0)}
    is_words = not any(cell[:1].isdigit() for cell in header.cells)
    return header.fit.width > 1 and is_words and below == {len(header.cells)}


def _repeats_header(sheet: Sheet, header: Header) -> bool:
    named = [position for position in header.number_columns if position < len(header.cells)]
    name = header.cells[max(named)].strip(PADDING) if named else ""
    return bool(name and sheet.frame.to_series(max(named)).str.contains(name, literal=True).any())


def _as_utf8(data: bytes, encoding: str | None) -> tuple[bytes, str]:
    if encoding is None and data.isascii() and b"\0" not in data[:100]:
        return data, "ascii"  # Nothing to decode.
    if encoding is None:
        import chardet

        guess = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)
        encoding = guess["encoding"] or "utf-8"
    try:
        return data.decode(encoding).encode(), encoding
    except (UnicodeError, LookupError) as error:
        raise Unreadable(
            "unreadable_text",
            f"The file is not text in {encoding} ({error}). Name its encoding with the option"
            " `encoding`, such as cp1252, or save it as UTF-8.",
        ) from None


def _trimmed(data: bytes) -> bytes:
    """Drops a byte-order mark and what may follow the last row: blank lines or a code fence."""
    tail = data[-4096:]
    bare = tail.rstrip(b"\r\n\x1a").removesuffix(b"\n```").rstrip(b"\r\n")
    if tail[len(bare) :] not in (b"", b"\n", b"\r\n"):
        data = data[: len(data) - len(tail) + len(bare)]
    return data.removeprefix(b"\xef\xbb\xbf")


def _aligned_header(data: bytes, head: list[Row], header: Header) -> Sequence[str]:
    """A name for each column. numpy.savetxt puts a # first, and R has no name over its row names."""
    cells = header.cells
    below = [row for line, row in head if row and line > (header.line or 0)]
    if cells[0] == "#" and all(len(row) == len(cells) - 1 for row in below):
        return cells[1:]
    has_row_names = all(len(row) == len(cells) + 1 and row[-1] for row in below)
    return ["", *cells] if below and has_row_names and _QUOTED_STARTS.match(data) else cells


def _rows(data: bytes, separator: str, options: ReadOptions) -> Iterator[Row]:
    text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")
    quote = None if options.quoting == "off" else '"'
    reader = csv.reader(text, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line and not options.quoting:
                _refuse_swallowed_rows(cells, separator, line)
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            what = f"or more characters in a cell on line {line}"
            limits.CELL_CHARS.enforce(csv.field_size_limit(), what, "Shorten it, or close its quote.")
        raise Invalid(
            "invalid_table",
            f"The quotes on line {line} do not match up ({error}). Close the quoted cell and double"
            " any quote inside it, or read quotes as text with the option `quoting=off`.",
        ) from None


def _refuse_swallowed_rows(cells: list[str], separator: str, line: int) -> None:
    """Two stray quotes make one cell of all the rows between them."""
    rows = [each.split(separator) for each in separator.join(cells).splitlines()]
    if len(rows) > 1 and all(len(row) == len(cells) and _count_numbers(row) > 1 for row in rows):
        raise Invalid(
            "ambiguous_row",
            f"A quote on line {line} starts a cell of {len(rows):,} lines, which could be rows of their own."
            " Say whether quotes enclose cells with the option `quoting`: on or off.",
        )


def _count_numbers(cells: Sequence[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _head(data: bytes, separator: str, options: ReadOptions) -> list[Row]:
    """The first rows, as far as they can be read with this separator."""
    head: list[Row] = []
    with suppress(Invalid):
        for line, cells in islice(_rows(data, separator, options), headers.rows_needed(options)):
            head.append((line, cells[: limits.COLUMNS.most + 1]))
    return head


def _read_plain(data: bytes, separator: str, names: list[str], header_line: int) -> Sheet | None:
    """None unless each line is one whole row. Polars would pad a short row without a word."""
    top = [line[0] for line in islice(_LINE.finditer(data[:_HEAD_BYTES]), header_line)]
    if len(top) < header_line or separator == " " or any(not line.endswith(b"\n") for line in top):
        return None
    rows = _count(data, "\n") + (not data.endswith(b"\n")) - header_line
    if rows * len(names) > len(data) or (b"\r" in data and _count(data, "\r") != data.count(b"\r\n")):
        return None
    check_size(rows, len(names))
    try:
        frame = pl.read_csv(
            data,
            has_header=False,
            skip_lines=header_line,
            separator=separator,
            infer_schema=False,
            truncate_ragged_lines=False,
        )
    except pl.exceptions.PolarsError:
        return None
    if frame.shape != (rows, len(names)):
        return None
    marks = _count(data, separator) - sum(line.count(separator.encode()) for line in top)
    if b'"' in data:
        # Every quote must have been one of a pair around a plain cell.
        if frame.select(pl.any_horizontal(pl.all().str.contains('"', literal=True).any())).item():
            return None
        if _STRAY_QUOTE[separator].search(data):
            return None
        marks -= sum(frame.select(pl.all().str.count_matches(separator, literal=True).sum()).row(0))
    if marks != rows * (len(names) - 1):
        return None
    frame.columns = names
    return Sheet(frame, "anything", place_name="line", first_place=header_line + 1)


_STRAY_QUOTE = {
    mark: re.compile(rb'"(?<=[^\n%s]")(?=[^\r\n%s])' % (mark.encode(), mark.encode()))
    for mark in SEPARATORS.values()
}


def _count(data: bytes, character: str) -> int:
    """How often a byte occurs. Ten times as fast as bytes.count, and without the GIL."""
    view, step = np.frombuffer(data, np.uint8), 1 << 18
    return sum(
        int(np.count_nonzero(view[low : low + step] == ord(character))) for low in range(0, len(view), step)
    )
