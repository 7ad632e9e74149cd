"""How a run's pairs are kept: each column is a list of chunks, and a chunk is known by its hash."""

from dataclasses import dataclass, field
from typing import Any

from blake3 import blake3


@dataclass(frozen=True)
class Chunk:
    """Up to CHUNK_ROWS values of one column, as bytes."""

    encoding: str
    data: bytes | memoryview

    def hash(self) -> str:
        return blake3(self.data, derive_key_context=f"evalbook chunk {self.encoding}").hexdigest()


@dataclass(frozen=True)
class StoredColumn:
    """A column's kind, and the hashes of its chunks in the order of its rows."""

    kind: str
    chunks: list[str]


@dataclass(frozen=True)
class Layout:
    """The columns of a run, or of one of its batches."""

    rows: int
    columns: dict[str, StoredColumn]
    float32: list[str] = field(default_factory=list)  # The columns that their sender had as float32.
    source: "SourceText | None" = None
    pending: int = 0  # How many of a finished run's rows have NaN for an actual.

    def for_digest(self) -> dict[str, Any]:
        """The values alone, which tell whether a request is a repeat."""
        return {"rows": self.rows, "columns": self.columns}

    def hashes(self) -> set[str]:
        return {hash for column in self.columns.values() for hash in column.chunks}


@dataclass(frozen=True)
class SourceText:
    """The cells of a text file's batch as they were written, wherever reading them as a type lost that.

    What 3.10 or 01/02/2026 means can depend on other batches, so finishing the run reads them again.
    """

    separator: str | None
    layout: Layout
