"""Rows of text cells, from a CSV file or a spreadsheet: finding the header and keeping the data."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice

import polars as pl

from evalbook.errors import Invalid
from evalbook.formats.column_names import recognised
from evalbook.formats.sheet import ReadOptions, Sheet, check_names, check_size
from evalbook.formats.text import totals
from evalbook.wording import counted

HEAD_ROWS = 60
Row = tuple[int, Sequence[str]]  # Its line number, and its cells.

_NUMBER = re.compile(r"\s*[-+]?\.?\d[\d.,]*(e[-+]?\d+)?\s*", re.IGNORECASE)
_PADDING = " \t\r\n\0\xa0\ufeff\u200b"


def find_header(head: Sequence[Row], options: ReadOptions) -> tuple[tuple[int, ...], int]:
    """The likeliest header among the first rows: how convincing it is, and its index."""
    filled = [(index, cells) for index, (_, cells) in enumerate(head) if _count_filled(cells)]
    best: tuple[tuple[int, ...], int] = ((), 0)
    for (index, cells), (_, below) in zip(filled, [*filled[1:], *filled[-1:]], strict=True):
        width = _count_filled(cells)
        named = recognised([cell[:200] for cell in cells], options.columns) if width > 1 else 0
        numbers = (not count_numbers(cells), count_numbers(below) > 0)
        score = (named, width > 1, len(cells) == len(below), *numbers, width)
        if score > best[0]:
            best = (score, index)
        if best[0][:5] == (2, True, True, True, True):
            break
    return best


def column_names(head: Sequence[Row], header: int, place_name: str) -> list[str]:
    line, cells = head[header]
    for above, others in head[:header]:
        if len(others) == len(cells) and count_numbers(others) >= max(2, _count_filled(cells) / 2):
            raise Invalid(
                "invalid_table",
                f"The header seems to be on {place_name} {line}, but {place_name} {above} above it"
                " looks like data. Put the header first.",
            )
    check_size(0, len(cells))
    names = [" ".join(cell.strip(_PADDING).split()) for cell in cells]
    names[0] = names[0].removeprefix("# ")  # As numpy.savetxt writes it.
    if names[0] in ("", "Unnamed: 0") and "index" not in names:
        names[0] = "index"
    names = [name or _unnamed(position) for position, name in enumerate(names)]
    check_names(names)
    return names


def collect(rows: Iterable[Row], names: Sequence[str], place_name: str) -> Sheet:
    """The rows below the header, each checked to be as wide as it."""
    width = len(names)
    named_width = max(p for p, name in enumerate(names) if name != _unnamed(p)) + 1
    schema = dict.fromkeys(names, pl.String)
    frames, places = [pl.DataFrame(schema=schema)], []
    remaining = iter(rows)
    while batch := list(islice(remaining, 1 + 200_000 // width)):
        kept = []
        for line, cells in batch:
            if len(cells) != width:
                if not _count_filled(cells):
                    continue
                if len(cells) < named_width or _count_filled(cells[width:]):
                    raise _ragged(f"{place_name} {line}", len(cells), named_width)
            kept.append(cells if len(cells) == width else [*cells[:width], *[""] * (width - len(cells))])
            places.append(line)
        check_size(len(places), width)
        if kept:
            frames.append(pl.DataFrame(list(zip(*kept, strict=True)), schema=schema, orient="col"))
    return Sheet(
        pl.concat(frames), "anything", place_name=place_name, places=pl.Series(places, dtype=pl.Int64)
    )


def tidy(sheet: Sheet, head: Sequence[Row], header: int, options: ReadOptions, *, padded: bool) -> None:
    """Removes what is not data: padding, empty rows, empty unnamed columns and rows of totals."""
    if titles := sum(1 for _, cells in head[:header] if _count_filled(cells)):
        sheet.notes.append(f"Skipped {counted(titles, sheet.place_name)} above the header.")
    if padded:
        untidy = sheet.frame.select(pl.all().str.contains("^[^!-~]|[^ -~]|[^!-~]$|^$").any()).row(0)
        cells = pl.nth([position for position, flag in enumerate(untidy) if flag])
        if any(untidy):
            sheet.frame = sheet.frame.with_columns(cells.str.strip_chars(_PADDING).str.normalize("NFC"))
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
        " it, put quotes around cells that hold the separator, or set the option `separator`.",
    )


def _unnamed(position: int) -> str:
    return f"unnamed_{position + 1}"


def _count_filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip(_PADDING))


def count_numbers(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if _NUMBER.fullmatch(cell))
