"""Where an analysis gets its columns from."""

from collections.abc import Sequence
from typing import Protocol

import polars as pl

from evalbook.protocol.roles import Roles
from evalbook.scoring.pairs import Codes, Keys


class ColumnSource(Protocol):
    """Rows that can be filtered, sliced and grouped: those of one run, or of two side by side."""

    @property
    def n(self) -> int: ...

    @property
    def roles(self) -> Roles: ...

    @property
    def rows(self) -> Codes | None:
        """The rows that may be scored. None means all."""

    def find(self, field: str) -> str:
        """The field that a user means by this name."""

    def field(self, field: str, part: int | None = None) -> pl.Series: ...

    def parts(self) -> Sequence[int | None]:
        """The parts in which a field can be read, so that not all of it need be in memory."""

    def keys(self, names: Sequence[str]) -> Keys:
        """A number for each row that stands for its values in these columns."""
