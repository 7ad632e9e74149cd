"""Roles that are given as the names of a table's columns, for tables that the caller does not hold."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from evalbook.errors import unknown

if TYPE_CHECKING:
    from evalbook.client.inputs.frames import Frame


@dataclass(frozen=True)
class ColumnRoles:
    """Names by role. Without `features`, all other columns are features."""

    named: dict[str, Any]
    features: list[str] | None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> ColumnRoles:
        named = {role: value for role, value in given.items() if value is not None}
        for role, value in named.items():
            _names(role, value)
        if "predicted" not in named and "quantiles" not in named:
            raise TypeError("Give `predicted`, or a 0.5 quantile to stand in for it.")
        if "id" in named and not isinstance(named["id"], str):
            named["id"] = list(named["id"]) or ""
        features = named.pop("features", None)
        return cls(named, None if features is None else _names("features", features))

    @property
    def asked(self) -> list[str]:
        """The columns that the caller has named."""
        with_roles = [name for role, value in self.named.items() for name in _names(role, value)]
        return [name for name in (*with_roles, *(self.features or ())) if name]

    def chosen(self, names: Sequence[str]) -> list[str]:
        """Which of a table's columns are logged, in the table's order."""
        asked = self.asked
        for name in asked:
            if name not in names:
                raise ValueError(unknown("column", name, names).detail)
        found = [name for name in names if self.features is None or name in asked]
        if twice := [name for name in found if found.count(name) > 1]:
            raise ValueError(f"Two columns are called {twice[0]!r}. Rename or drop one of them.")
        return found

    def batches(self, table: Any, labels: Mapping[str, Any]) -> Iterator[Frame]:
        """The table's rows, checked as `log` checks them."""
        from evalbook.client.inputs import arrays  # Late, so that commands start without NumPy.

        columns = arrays.named_columns(table, "tables")
        if not any(map(len, columns.values())):
            return
        extras = self.named | {"features": {name: columns[name] for name in self.chosen(list(columns))}}
        yield from arrays.to_frame(extras.get("actual"), extras.get("predicted"), extras, labels).batches()


def _names(role: str, value: Any) -> list[str]:
    names, wanted = [value], "the name of a column"
    if role == "quantiles":
        wanted = "a dict from levels to the names of columns"
        names = list(value.values()) if isinstance(value, Mapping) else [None]
    elif role in ("id", "features"):
        wanted = "the name of a column, or a list of names"
        names = list(value) if isinstance(value, list | tuple) else names
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"`{role}` must be {wanted}.")
    return names
