"""Rows of totals, which spreadsheets add and which would be scored as huge pairs."""

import math
from collections.abc import Sequence

import polars as pl

from evalbook.errors import Invalid, quoted
from evalbook.formats.sheet import ReadOptions, Sheet
from evalbook.wording import counted

_TOTAL = r"(?i)^(?:(?:grand )?totals?\b.*|.+ total|sum|summe|gesamt):?$"
_SUMMARY = _TOTAL + r"|^(?:average|mean):?$|^(?-i:All)$"
# These can be names too, so they count only beside one of the others.
_STATISTIC = r"(?i)^(?:std|sd|stdev|median|min|max|count):?$"
_ANYWHERE = r"(?i)^sub[- ]?totals?\b"
_OF_GROUP = _ANYWHERE + r"|. total$"  # As Excel labels them, above a grand total.
_FEWEST_SUMMED = 4  # Since 1, 2, 3 is a sum too.


def settle_labelled(sheet: Sheet, options: ReadOptions) -> None:
    """Drops or refuses the last rows if they are labelled as totals. All cells must still be text."""
    frame = sheet.frame
    if options.totals == "keep" or not len(frame):
        return
    labels = _labels_at_the_end(frame)
    pattern = _OF_GROUP if labels else _ANYWHERE
    is_number = pl.Series(frame.row(0), dtype=pl.String).cast(pl.Float64, strict=False).is_not_null()
    for position, column in enumerate(frame.get_columns()):
        if position == 0 or not is_number[position]:
            labels |= dict.fromkeys(column.str.contains(pattern).arg_true(), column.name)
    if labels:
        row, name = min(labels.items())
        _settle(sheet, list(labels), f"At {sheet.cell(name, row)}, {quoted(frame[name][row])}", options)


def _labels_at_the_end(frame: pl.DataFrame) -> dict[int, str]:
    """The last rows, if they sum up the others, each with the column that holds its label."""
    labels: dict[int, str] = {}
    is_summary = False
    for row in reversed(range(max(0, len(frame) - 10), len(frame))):
        cells = pl.Series(frame.row(row), dtype=pl.String)
        # A first row has nothing above it to average, but it may be the total of earlier batches.
        sure = cells.str.contains(_SUMMARY if row else _TOTAL)
        labelled = (sure | cells.str.contains(_STATISTIC) if row else sure).arg_true()
        # A label that recurs is a level of a hierarchy, and its rows are data.
        alone = [place for place in labelled if (frame[:, place] == cells[place]).sum() == 1]
        if not alone:
            break
        labels[row] = frame.columns[alone[0]]
        is_summary |= any(sure[place] for place in alone)
    return labels if is_summary else {}


def settle_sums(sheet: Sheet, pair: Sequence[str], options: ReadOptions) -> None:
    """Drops or refuses an unlabelled last row whose actual and prediction are the sums of those above."""
    if options.totals == "keep" or len(sheet.frame) <= _FEWEST_SUMMED:
        return
    for column in map(sheet.frame.get_column, pair):
        last, above = column[-1], column[:-1]
        if not last or not math.isclose(last, above.sum(), rel_tol=1e-4) or (above == last).any():
            return
    row = len(sheet.frame) - 1
    _settle(sheet, [row], f"The pair on {sheet.place(row)} is the sum of the others, so it", options)


def _settle(sheet: Sheet, rows: list[int], subject: str, options: ReadOptions) -> None:
    if options.totals is None:
        raise Invalid(
            "ambiguous_row",
            f"{subject} looks like a row of totals. Say what to do with the option `totals`: drop or keep.",
        )
    sheet.notes.append(f"Left out {counted(len(rows), 'row')} of totals, from {sheet.place(min(rows))}.")
    sheet.keep(~pl.int_range(len(sheet.frame), eager=True).is_in(rows))
