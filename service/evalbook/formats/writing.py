"""Stored pairs as files to download, a part at a time."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import orjson
import polars as pl

from evalbook import scratch
from evalbook.formats.parts import check_disk

FLOAT32 = "evalbook.float32"  # The key in Parquet's metadata. It lists the columns that came as float32.
_FORMULA = r"^(?:[\t\r]|\s*[=+@-])"
_NUMBER = r"^[+-]?[0-9]*\.?[0-9]+(?:[eE][+-]?[0-9]+)?$"


def as_csv(parts: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    for index, part in enumerate(parts):
        if index == 0:
            header = _defused(pl.Series(part.columns)).to_frame().transpose()
            yield header.write_csv(include_header=False).encode()
        columns = [_defused(column) if column.dtype == pl.String else column for column in part]
        yield pl.DataFrame(columns).write_csv(include_header=False).encode()


def _defused(texts: pl.Series) -> pl.Series:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    risky = texts.str.contains(_FORMULA) & ~texts.str.contains(_NUMBER)
    return ("'" + texts).zip_with(risky.fill_null(False), texts).alias(texts.name) if risky.any() else texts


def as_parquet(parts: Iterable[pl.DataFrame], float32: Sequence[str] = ()) -> Iterator[bytes]:
    """Through temporary files: Parquet ends with an index of itself, and a run may not fit in memory."""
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
