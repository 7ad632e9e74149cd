"""Where an analysis gets its columns from."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import polars as pl

from evalbook.protocol.roles import Roles
from evalbook.scoring.pairs import Codes, Grouping, Keys


class ColumnSource(Protocol):
    """Rows that can be filtered, sliced and grouped: of one run, two side by side, or pooled ones."""

    @property
    def n(self) -> int: ...

    @property
    def roles(self) -> Roles: ...

    @property
    def rows(self) -> Codes | None:
        """The rows that may be scored. None means all."""

    @property
    def kinds(self) -> Mapping[str, str]:
        """Each stored field that is no prediction, and the kind of its values."""

    @property
    def order(self) -> Codes | None:
        """Each row's place as it was logged, if that is not its place here."""

    @property
    def test_sets(self) -> Grouping | None:
        """Which one each row is from, if several are pooled."""

    @property
    def views(self) -> Sequence["ColumnSource"]:
        """Itself, and then the same rows as b describes them, if that may differ."""

    def find(self, field: str) -> str:
        """The field that a user means by this name."""

    def field(self, field: str, part: int | None = None) -> pl.Series: ...

    def parts(self) -> Sequence[int | None]:
        """The parts in which a field can be read, so that not all of it need be in memory."""

    def keys(self, names: Sequence[str]) -> Keys:
        """A number for each row that stands for its values in these columns."""
