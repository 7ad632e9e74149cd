"""Cuts columns into batches, and packs each as a frame: a JSON header and raw buffers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from evalbook.client.inputs.columns import Column
from evalbook.client.inputs.values import plain
from evalbook.client.transport import Piece
from evalbook.protocol.frame import ALIGNMENT, opening
from evalbook.protocol.values import CHUNK_ROWS

_BATCH_BYTES = 32 << 20


@dataclass(frozen=True)
class Frame:
    """Checked columns of one length, and the roles that they play."""

    columns: dict[str, Column]
    roles: dict[str, Any]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())).values)

    def __getitem__(self, rows: slice) -> "Frame":
        return Frame({name: column[rows] for name, column in self.columns.items()}, self.roles)

    def batches(self) -> Iterator["Frame"]:
        rows = batch_rows(sum(map(_cell_bytes, self.columns.values())))
        for start in range(0, len(self), rows):
            yield self[start : start + rows]

    def pack(self, labels: Mapping[str, Any]) -> list[Piece]:
        pairs: dict[str, Any] = {}
        buffers: list[Piece] = []
        for name, column in self.columns.items():
            values = column.values
            if values.dtype.kind in "fiubM":
                offset = sum(map(len, buffers))
                pairs[name] = {
                    "dtype": values.dtype.str,
                    "offset": offset,
                    "count": len(values),
                    "utc": column.utc,
                }
                raw = np.ascontiguousarray(values).view(np.uint8).data
                padding = bytes(-values.nbytes % ALIGNMENT)
                buffers += [raw, padding]
            else:
                pairs[name] = values.tolist()
        return [header({**labels, "columns": self.roles, "pairs": pairs}), *filter(len, buffers)]


def header(document: Mapping[str, Any]) -> bytes:
    return opening(orjson.dumps(document, default=plain))


def batch_rows(row_bytes: int) -> int:
    """The rows in a batch: whole chunks, which the server need not cut again, unless rows are very wide."""
    rows = max(1, _BATCH_BYTES // row_bytes)
    if 3 * rows < CHUNK_ROWS:
        return rows
    return max(1, rows // CHUNK_ROWS) * CHUNK_ROWS


def _cell_bytes(column: Column) -> int:
    if column.values.dtype.kind in "fiubM":
        return 8
    sample = column.values[:: 1 + len(column.values) // 100].tolist()
    return 8 + 2 * sum(len(str(cell)) for cell in sample) // len(sample)
