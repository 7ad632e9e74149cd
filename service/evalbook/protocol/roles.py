"""The roles that a run's columns can play."""

from dataclasses import dataclass, field
from typing import Any

PAIR = ("actual", "predicted")
# Beside the pair, these take one column each. `id` takes several, and `quantiles` one for each level.
SINGLE = ("weight", "group", "time", "output", "scale", "squared_scale")
OPTIONAL = ("id", *SINGLE)
# A column of such a name takes the role unasked. Case and punctuation do not matter.
USUAL_NAMES = {"id": "id", "weight": "sample_weight", "group": "unique_id", "time": "ds"}


@dataclass(frozen=True)
class Roles:
    """Which column plays which role. An open run may not know its pair yet."""

    actual: str = ""
    predicted: str = ""
    id: list[str] = field(default_factory=list)
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    output: str | None = None
    scale: str | None = None
    squared_scale: str | None = None
    quantiles: dict[str, str] = field(default_factory=dict)

    def named(self) -> dict[str, Any]:
        """The roles that have columns."""
        return {role: columns for role, columns in vars(self).items() if columns}

    @property
    def key(self) -> list[str]:
        """The columns that tell rows apart. A multi-output run repeats each id once per output."""
        extra = [self.output] if self.id and self.output and self.output not in self.id else []
        return [*self.id, *extra]

    @property
    def scored(self) -> list[str]:
        """The columns in which every row needs a finite number."""
        names = [self.actual, self.predicted, self.weight, *self.quantiles.values()]
        return list(dict.fromkeys(name for name in names if name))

    @property
    def labelling(self) -> list[str]:
        """The columns that say which row, group, period or output a pair belongs to."""
        return list(dict.fromkeys(n for n in (*self.id, self.group, self.time, self.output) if n))

    @property
    def levels(self) -> list[float]:
        """The levels of the quantiles, from the lowest."""
        return sorted(map(float, self.quantiles))

    @property
    def scales(self) -> list[str]:
        """The columns that errors are divided by. They hold numbers, and may have gaps."""
        return list(dict.fromkeys(name for name in (self.scale, self.squared_scale) if name))
