"""Writes stored pairs as files to download, a few rows at a time, however wide the table is."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import numpy as np
import orjson
import polars as pl

from evalbook import scratch
from evalbook.errors import Unavailable
from evalbook.protocol import limits

_PART_BYTES = 16 * limits.MIB
_BATCH_ROWS = 512  # The fewest that can be read back at once.
FLOAT32 = "evalbook.float32"  # The key in Parquet's metadata. It lists the columns that came as float32.
_FORMULA = r"^(?:[\t\r]|\s*[=+@-])"
_NUMBER = r"^[+-]?[0-9]*\.?[0-9]+(?:[eE][+-]?[0-9]+)?$"


def check_disk(needed: int = 0) -> None:
    """Temporary files may share their disk with the database, which must not be left without room."""
    if shutil.disk_usage(tempfile.gettempdir()).free < needed + limits.SPARE_DISK_BYTES.most:
        raise Unavailable(
            "storage_full",
            "The server's temporary folder has no room for this reply (SPARE_DISK_BYTES). Ask for fewer rows"
            " with `where`, or set TMPDIR on the server to a larger disk.",
        )


def by_rows(columns: Iterable[pl.Series]) -> Iterator[pl.DataFrame]:
    """The table in parts of few rows, at least one. Columns that do not fit in memory wait on disk."""
    with ExitStack() as stack:
        folder: str | None = None
        on_disk: list[pl.LazyFrame] = []
        held: list[pl.Series] = []
        row_bytes, held_bytes = np.zeros(1, np.int64), 0
        for column in columns:
            sizes = _cell_bytes(column)
            if held and held_bytes + sizes.sum() > 2 * _PART_BYTES:
                folder = folder or stack.enter_context(scratch.folder())
                on_disk.append(_set_aside(held, Path(folder, str(len(on_disk)))))
                held, held_bytes = [], 0
            held.append(column)
            row_bytes, held_bytes = row_bytes + sizes, held_bytes + sizes.sum()
        starts = np.flatnonzero(np.diff(row_bytes.cumsum() // _PART_BYTES)) + 1
        for start, end in pairwise([0, *starts.tolist(), len(row_bytes)]):
            groups = [*(group[start:end].collect() for group in on_disk), pl.DataFrame(held)[start:end]]
            yield pl.DataFrame([column for group in groups for column in group])


def _cell_bytes(column: pl.Series) -> np.ndarray:
    if column.dtype == pl.String:
        return (column.str.len_bytes().fill_null(0).cast(pl.Int64) + 16).to_numpy()
    return np.full(len(column), 8)


def _set_aside(columns: list[pl.Series], path: Path) -> pl.LazyFrame:
    check_disk()
    pl.DataFrame(columns).write_ipc(path, record_batch_size=_BATCH_ROWS)
    return pl.scan_ipc(path, glob=False)


def as_csv(parts: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    for index, part in enumerate(parts):
        if index == 0:
            header = _escape_formulas(pl.Series(part.columns)).to_frame().transpose()
            yield header.write_csv(include_header=False).encode()
        columns = [_escape_formulas(column) if column.dtype == pl.String else column for column in part]
        yield pl.DataFrame(columns).write_csv(include_header=False).encode()


def _escape_formulas(texts: pl.Series) -> pl.Series:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    risky = texts.str.contains(_FORMULA) & ~texts.str.contains(_NUMBER)
    return ("'" + texts).zip_with(risky.fill_null(False), texts).alias(texts.name) if risky.any() else texts


def as_parquet(parts: Iterable[pl.DataFrame], float32: Sequence[str] = ()) -> Iterator[bytes]:
    """The parts as one Parquet file. It is built on disk, since a run may not fit in memory."""
    with scratch.folder() as name:
        pieces, whole, rows = [], Path(name, "pairs.parquet"), 1
        for index, part in enumerate(parts):
            if index:
                check_disk()
            rows = max(rows, len(part))  # A row group is built in memory, so it is no larger than a part.
            pieces.append(Path(name, f"{index}.arrow"))
            # Not every reader knows Parquet's type for a column that has no values.
            part.cast({pl.Null: pl.String}).write_ipc(pieces[-1], compression="lz4")
        if len(pieces) > 1:
            check_disk(sum(piece.stat().st_size for piece in pieces))
        noted = {FLOAT32: orjson.dumps(float32).decode()} if float32 else None
        pl.scan_ipc(pieces, glob=False).sink_parquet(
            whole, compression="snappy", row_group_size=rows, metadata=noted
        )
        for piece in pieces:
            piece.unlink()
        with whole.open("rb") as file:
            while block := file.read(1 << 20):
                yield block
