"""Where an analysis gets its columns from."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from evalbook.protocol.roles import Roles
from evalbook.rows.groupings import Grouping
from evalbook.rows.per_row import Array, Field
from evalbook.rows.subsets import Subset


class ColumnSource(Protocol):
    """Rows that can be filtered, sliced and grouped: of one run, two side by side, or pooled ones."""

    @property
    def n(self) -> int: ...

    @property
    def roles(self) -> Roles: ...

    @property
    def rows(self) -> Subset | None:
        """The rows that may be scored. None means all."""

    @property
    def kinds(self) -> Mapping[str, str]:
        """Each stored field that is no prediction, and the kind of its values."""

    @property
    def order(self) -> Array | None:
        """Each row's place as it was logged, if that is not its place here."""

    @property
    def test_sets(self) -> Grouping | None:
        """Which one each row is from, if several are pooled."""

    @property
    def views(self) -> Sequence["ColumnSource"]:
        """Itself, and then the same rows as b describes them, if that may differ."""

    def find(self, field: str) -> str:
        """The field that a user means by this name."""

    def field(self, field: str) -> Field: ...

    def keys(self, names: Sequence[str]) -> Array:
        """A number for each row that stands for its values in these columns."""
