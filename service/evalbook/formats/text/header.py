"""Finds the header among a file's first rows, from their shape.

The rule: the header is the row above the first row of numbers that has words over the most columns of
numbers. Of rows that are equal in that, the fuller one wins, then one that names the pair.
A tie goes to the lower row if a blank line sets the other off, and otherwise the sender is asked.
Two rows that name the columns only together, as pandas writes them, are joined.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evalbook.errors import Invalid
from evalbook.formats.column_names import recognised
from evalbook.formats.sheet import ReadOptions
from evalbook.formats.text import numbers

HEAD_ROWS = 60
PADDING = " \t\r\n\0\xa0\ufeff\u200b"

Row = tuple[int, Sequence[str]]  # Its line number, and its cells.

_LONGEST_NAME = 200


class _Shape(NamedTuple):
    """A row that is not empty, with the positions of its numbers and of its words."""

    line: int
    cells: list[str]
    numbers: set[int]
    words: set[int]


class Fit(NamedTuple):
    """How much some rows look like a table. The best fit decides between separators."""

    has_header: bool  # With a name for each column of numbers, or for all but one.
    has_pair: bool  # Two columns of numbers.
    all_named: bool
    digits: int  # In the numbers of the first rows.
    named_roles: int
    width: int


@dataclass(frozen=True)
class Header:
    """Where the data starts. If `problem` is set, the rows do not tell, and the sender has to."""

    line: int | None  # None if there is no header.
    cells: Sequence[str]
    titles: list[Sequence[str]]  # The rows above it.
    number_columns: set[int]
    fit: Fit
    problem: Invalid | None = None
    joined_from: int | None = None  # The first line, if the header takes several.


def rows_needed(options: ReadOptions) -> int:
    return HEAD_ROWS + (options.header if isinstance(options.header, int) else 0)


def find(head: Sequence[Row], options: ReadOptions, place_name: str) -> Header | None:
    """The header among these rows, or None if they are all empty."""
    shapes = _shapes(head)
    if not shapes:
        return None
    said = options.header
    columns = _number_columns([row for row in shapes if not isinstance(said, int) or row.line > said])
    data = next((row for row in shapes if _looks_like_data(row, columns)), None)
    problem = None
    if said == "none":
        chosen = None
    elif said:
        chosen = next((row for row in shapes if row.line == said), None)
        if chosen is None:
            problem = _no_such_line(said, place_name)
    else:
        above = [row for row in shapes if not data or row.line < data.line]
        chosen = _best(above, columns, options)
        if data and chosen and (joined := _joined(chosen, above, shapes, columns, options)):
            return joined
        if data and chosen and _names_columns(chosen, columns):
            problem = _rival_above(chosen, above, columns, options, place_name)
            problem = problem or _numbers_as_names(chosen, data, shapes, place_name)
        if data and not (chosen and _names_columns(chosen, columns)):
            # Numbers can be names, but only the sender can say so: here, by asking for them.
            asks_for_it = all(options.columns.get(role) in data.cells for role in ("actual", "predicted"))
            chosen = data if asks_for_it else None
            problem = None if asks_for_it else _starts_with_data(data, shapes, columns, options, place_name)
    titles: list[Sequence[str]] = [row.cells for row in shapes if chosen and row.line < chosen.line]
    fit = _fit(chosen, shapes, columns, options)
    if chosen is None:
        return Header(None, [""] * len(shapes[0].cells), titles, columns, fit, problem)
    cells = next(cells for line, cells in head if line == chosen.line)
    return Header(chosen.line, cells, titles, columns, fit, problem)


def _shapes(head: Sequence[Row]) -> list[_Shape]:
    rows = [(line, [cell[:_LONGEST_NAME].strip(PADDING) for cell in cells]) for line, cells in head]
    kinds = numbers.are_numbers({cell for _, cells in rows for cell in cells})
    return [
        _Shape(
            line,
            cells,
            {position for position, cell in enumerate(cells) if kinds[cell]},
            {position for position, cell in enumerate(cells) if kinds[cell] is False},
        )
        for line, cells in rows
        if any(cells)
    ]


def _number_columns(shapes: Sequence[_Shape]) -> set[int]:
    """The columns that hold numbers, judged on rows that could hold a pair, since titles have numbers too."""
    sample = [row for row in shapes if len(row.numbers) > 1] or [row for row in shapes if row.numbers]
    with_numbers = Counter(position for row in sample for position in row.numbers)
    with_words = Counter(position for row in sample for position in row.words)
    return {position for position, count in with_numbers.items() if count >= with_words[position]}


def _looks_like_data(row: _Shape, columns: set[int]) -> bool:
    """It has no word in a column of numbers, reaches the last of them, and has a pair's worth."""
    if not columns or row.words & columns or len(row.cells) <= max(columns):
        return False
    return len(row.numbers & columns) >= min(2, len(columns))


def _names_columns(row: _Shape, columns: set[int]) -> bool:
    return bool(row.words & columns) and (_filled(row) > 1 or len(columns) == 1)


def _rank(row: _Shape, columns: set[int], options: ReadOptions) -> tuple[int, int, int]:
    names = {row.cells[position] for position in row.words & columns}  # A row of units repeats itself.
    return len(names), _filled(row), recognised(row.cells, options.columns)


def _best(candidates: Sequence[_Shape], columns: set[int], options: ReadOptions) -> _Shape | None:
    # Without a column of numbers nothing marks the data's start, so no lower row may be preferred.
    preferred_first = reversed(candidates) if columns else candidates
    return max(preferred_first, key=lambda row: _rank(row, columns, options), default=None)


def _rival_above(
    chosen: _Shape, rows: Sequence[_Shape], columns: set[int], options: ReadOptions, place_name: str
) -> Invalid | None:
    """The lower of two such rows may as well be units, or a first row whose numbers are missing."""
    rival = next((row for row in rows if row.line == chosen.line - 1), None)
    if rival is None or _rank(rival, columns, options) != _rank(chosen, columns, options):
        return None
    return Invalid(
        "ambiguous_header",
        f"The header could be on {place_name} {rival.line} or {chosen.line}. Say which with the option"
        f" `header`, as in `header={chosen.line}`, and remove a row of units if there is one.",
    )


def _numbers_as_names(
    chosen: _Shape, first: _Shape, shapes: Sequence[_Shape], place_name: str
) -> Invalid | None:
    """A pivot by year has a second row of names that looks like data, but for its place beside the index."""
    later = [row for row in shapes if row.line > first.line]
    if not later:
        return None
    lacks_label = not first.cells[0] and later[0].cells[0]
    above_index_name = not chosen.cells[0] and 0 in later[0].words and not later[0].numbers
    values = Counter(first.cells[position] for position in first.numbers)
    are_years = all(len(value) == 4 and "1900" <= value <= "2100" for value in values)
    are_levels = are_years or min(values.values()) > 1 or _has_repeats(chosen.cells)
    if not (are_levels and (lacks_label or above_index_name)):
        return None
    return Invalid(
        "ambiguous_header",
        f"The numbers on {place_name} {first.line} could be data or a second row of names, as in a pivot"
        " table. If they are names, write the header as one row, with names such as actual_2025. If they"
        f" are data, use the option `header={chosen.line}`.",
    )


def _joined(
    chosen: _Shape, above: list[_Shape], shapes: Sequence[_Shape], columns: set[int], options: ReadOptions
) -> Header | None:
    """The last two rows above the data, if the better one will not do alone. A third may name the index."""
    last = above[-1]
    names_index = last is not chosen and _filled(last) < len(last.cells) and all(last.cells[: _filled(last)])
    rows = above[:-1] if names_index else above
    if len(rows) < 2 or chosen not in rows[-2:]:
        return None
    upper, lower = rows[-2:]
    if lower.line != upper.line + 1 or not len(upper.cells) == len(lower.cells) == len(last.cells):
        return None
    # An index has no name in the lower row, also once it has become a column.
    has_index = not lower.cells[0] and (not upper.cells[0] or len(lower.words & columns) > 1)
    has_gap = not upper.words & columns <= lower.words
    lower_wins = _rank(lower, columns, options) > _rank(upper, columns, options)
    if lower_wins and not has_gap and not names_index:
        is_needed = _has_repeats(lower.cells)
    else:
        is_needed = has_index or _has_repeats(upper.cells) or _has_repeats(chosen.cells)
    if lower.numbers or not is_needed:
        return None
    cells, group = [], ""
    for position, (top, bottom) in enumerate(zip(upper.cells, lower.cells, strict=True)):
        group = top or (group if bottom else "")  # A workbook merges the cells of a group.
        index_name = last.cells[position] if names_index else ""
        cells.append(index_name or "_".join(filter(None, [group, bottom])))
    if _has_repeats(cells):
        return None
    titles: list[Sequence[str]] = [row.cells for row in rows[:-2]]
    fit = _fit(lower._replace(cells=cells), shapes, columns, options)
    return Header(last.line, cells, titles, columns, fit, joined_from=upper.line)


def _has_repeats(cells: Sequence[str]) -> bool:
    names = [cell for cell in cells if cell]
    return len(set(names)) < len(names)


def _filled(row: _Shape) -> int:
    return sum(map(bool, row.cells))


def _fit(chosen: _Shape | None, shapes: Sequence[_Shape], columns: set[int], options: ReadOptions) -> Fit:
    digits = sum(len(row.cells[position]) for row in shapes for position in row.numbers & columns)
    if chosen is None:
        return Fit(False, len(columns) > 1, False, digits, 0, 0)
    unnamed = sum(position >= len(chosen.cells) for position in columns)
    named_roles = recognised(chosen.cells, options.columns) if _filled(chosen) > 1 else 0
    has_header = _filled(chosen) > 1 and unnamed <= 1 and bool(columns or named_roles == 2)
    return Fit(has_header, len(columns) > 1, has_header and not unnamed, digits, named_roles, _filled(chosen))


def _starts_with_data(
    data: _Shape, shapes: Sequence[_Shape], columns: set[int], options: ReadOptions, place_name: str
) -> Invalid:
    later = _best([row for row in shapes if row.line > data.line and columns <= row.words], columns, options)
    if later:
        return Invalid(
            "ambiguous_header",
            f"The header seems to be on {place_name} {later.line}, but {place_name} {data.line} above it"
            " looks like data. Put the header first, or skip what is above it with the option"
            f" `header={later.line}`.",
        )
    return Invalid(
        "missing_header",
        f"The file seems to have no header, since {place_name} {data.line} looks like data. With the option"
        " `header=none` its columns are column_1, column_2 and so on. If those numbers are names, use"
        f" `header={data.line}`.",
    )


def _no_such_line(line: int, place_name: str) -> Invalid:
    return Invalid(
        "missing_header",
        f"The file has nothing on {place_name} {line}, which the option `header` names. Count from 1.",
    )
