"""The rows of a table that become a run's, which logging and its preview must agree on."""

import polars as pl

from evalbook.analysis import repeats
from evalbook.analysis.columns import FrameColumns
from evalbook.formats.sheet import ReadOptions
from evalbook.tables.table import Table


def kept_rows(
    title: str, table: Table, options: ReadOptions, notes: list[str]
) -> tuple[pl.DataFrame, FrameColumns]:
    """Without exact repeats, if those are to be dropped. `notes` is told of them."""
    columns = FrameColumns(title, table.roles, table.frame, table.float32)
    keep = repeats.rows_to_keep(columns) if options.repeats == "drop" else None
    if keep is None:
        return table.frame, columns
    notes.append(repeats.note(keep))
    frame = table.frame.filter(keep.mask[:])
    return frame, FrameColumns(title, table.roles, frame, table.float32)
