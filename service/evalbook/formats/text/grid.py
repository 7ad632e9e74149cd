"""Rows of text cells, from a CSV file or a spreadsheet: naming their columns and keeping only the data."""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, islice

import numpy as np
import polars as pl

from evalbook.errors import Invalid
from evalbook.formats.sheet import ReadOptions, Sheet, check_names, check_size, numbered_names
from evalbook.formats.text import totals
from evalbook.formats.text.header import PADDING, Header, Row
from evalbook.wording import counted

_DIGITS = re.compile(r"\d+")
_CELLS_A_STEP = 200_000


def column_names(header: Header) -> list[str]:
    if header.problem:
        raise header.problem
    check_size(0, len(header.cells))
    if header.line is None:
        return numbered_names(len(header.cells))
    names = [" ".join(cell.strip(PADDING).split()) for cell in header.cells]
    names[0] = names[0].removeprefix("# ")  # As numpy.savetxt writes it.
    if names[0] in ("", "Unnamed: 0") and "index" not in names:
        names[0] = "index"
    names = [name or _unnamed(position) for position, name in enumerate(names)]
    check_names(names)
    return names


def collect(rows: Iterable[Row], header: Header, names: Sequence[str], place_name: str) -> Sheet:
    """The rows below the header, each checked to be as wide as it."""
    width = len(names)
    named_width = max(position for position, name in enumerate(names) if name != _unnamed(position)) + 1
    schema = dict.fromkeys(names, pl.String)
    frames, places = [pl.DataFrame(schema=schema)], array("q")
    repeated: list[int] = []
    remaining = _data_rows(rows, header, repeated)
    while batch := list(islice(remaining, 1 + _CELLS_A_STEP // width)):
        kept = []
        for line, cells in batch:
            if len(cells) != width:
                if not _filled(cells):
                    continue
                if len(cells) < named_width or _filled(cells[width:]):
                    raise _ragged(f"{place_name} {line}", len(cells), named_width)
                cells = [*cells[:width], *[""] * (width - len(cells))]
            kept.append(cells)
            places.append(line)
        check_size(len(places), width)
        if kept:
            frames.append(pl.DataFrame(list(zip(*kept, strict=True)), schema=schema, orient="col"))
    sheet = Sheet(
        pl.concat(frames), "anything", place_name=place_name, places=pl.Series(np.array(places, np.int64))
    )
    if repeated:
        sheet.notes.append(
            f"Skipped {counted(len(repeated), 'repeat')} of the header, from {place_name} {repeated[0]}."
        )
    return sheet


def _data_rows(rows: Iterable[Row], header: Header, repeated: list[int]) -> Iterator[Row]:
    """Appended logs repeat their header, and their titles above it. `repeated` gets those headers' lines."""
    if header.line is None:
        yield from rows
        return
    names = _filled(header.cells)
    titles = {_without_digits(cells) for cells in header.titles if _has_words(cells)}
    held: list[Row] = []  # Rows that may yet turn out to be the titles of a repeated header.
    for line, cells in dropwhile(lambda row: row[0] <= (header.line or 0), rows):
        # Looking for one name first is much quicker than trimming every cell.
        if names[-1] in "".join(cells) and _filled(cells) == names and _has_words(names):
            held.clear()
            repeated.append(line)
        elif titles and (_without_digits(cells) in titles or (held and not _filled(cells))):
            held.append((line, cells))
        else:
            yield from held
            held.clear()
            yield line, cells
    yield from held


def _has_words(cells: Sequence[str]) -> bool:
    return any(character.isalpha() and character not in "eE" for character in "".join(cells))


def _without_digits(cells: Sequence[str]) -> str:
    """A title such as TABLE NO. 2 counts up."""
    return _DIGITS.sub("0", " ".join("".join(cells).split()))


def tidy(sheet: Sheet, header: Header, options: ReadOptions, *, padded: bool) -> None:
    """Removes what is not data: padding, empty rows, empty unnamed columns and rows of totals."""
    if header.titles:
        sheet.notes.append(f"Skipped {counted(len(header.titles), sheet.place_name)} above the header.")
    if header.joined_from:
        sheet.notes.append(f"Joined the names on {sheet.place_name}s {header.joined_from} to {header.line}.")
    if padded:
        untidy = sheet.frame.select(pl.all().str.contains("^[^!-~]|[^ -~]|[^!-~]$|^$").any()).row(0)
        cells = pl.nth([position for position, flag in enumerate(untidy) if flag])
        if any(untidy):
            sheet.frame = sheet.frame.with_columns(cells.str.strip_chars(PADDING).str.normalize("NFC"))
            sheet.frame = sheet.frame.with_columns(cells.replace("", None))
    if all(column.null_count() for column in sheet.frame):
        filled = sheet.frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        if not filled.all():
            sheet.notes.append(f"Skipped {counted(int((~filled).sum()), 'empty row')}.")
            sheet.keep(filled)
    for position, column in enumerate(sheet.frame.get_columns()):
        if column.name == _unnamed(position) and column.null_count() == len(column):
            sheet.frame.drop_in_place(column.name)
    totals.settle_labelled(sheet, options)


def _ragged(place: str, cells: int, headers: int) -> Invalid:
    return Invalid(
        "ragged_row",
        f"The row on {place} has {counted(cells, 'cell')} under {counted(headers, 'header')}. Correct"
        " it or remove it, put quotes around cells that hold the separator, or set the option `separator`"
        " or `header`.",
    )


def _unnamed(position: int) -> str:
    return f"unnamed_{position + 1}"


def _filled(cells: Sequence[str]) -> list[str]:
    return [text for cell in cells if (text := cell.strip(PADDING))]
