"""The roles that a run's columns can play."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal


def _role(help: str, holds: Literal["weights", "labels", "scales"], usual_name: str | None = None) -> Any:
    """An optional role that takes one column."""
    return field(default=None, metadata={"help": help, "holds": holds, "usual_name": usual_name})


@dataclass(frozen=True)
class Roles:
    """Which column plays which role. An open run may not know its pair yet.

    This is the one table of roles: the lists below it, the request schemas and the options follow from it.
    """

    actual: str = field(default="", metadata={"help": "The column of actuals."})
    predicted: str = field(default="", metadata={"help": "The column of predictions."})
    id: list[str] = field(
        default_factory=list,
        metadata={"help": "The columns that identify a row. Empty: none.", "usual_name": "id"},
    )
    weight: str | None = _role("Sample weights. Empty: none.", "weights", "sample_weight")
    group: str | None = _role("Rows that are not independent. Empty: none.", "labels", "unique_id")
    time: str | None = _role("The order of rows whose errors follow each other. Empty: none.", "labels", "ds")
    output: str | None = _role("Which target of a multi-output model a row is for.", "labels")
    scale: str | None = _role("The naive in-sample error, for MASE.", "scales")
    squared_scale: str | None = _role("The naive in-sample squared error, for RMSSE.", "scales")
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
        return list(dict.fromkeys([*filter(None, self.id), *self._columns(LABELS)]))

    @property
    def levels(self) -> list[float]:
        """The levels of the quantiles, from the lowest."""
        return sorted(map(float, self.quantiles))

    @property
    def scales(self) -> list[str]:
        """The columns that errors are divided by. They hold numbers, and may have gaps."""
        return list(dict.fromkeys(self._columns(SCALES)))

    def _columns(self, roles: tuple[str, ...]) -> list[str]:
        return [name for role in roles if (name := getattr(self, role))]


def _declared(key: str) -> dict[str, str]:
    return {role.name: role.metadata[key] for role in fields(Roles) if role.metadata.get(key)}


HELP = _declared("help")
# A column of such a name takes the role unasked. Case and punctuation do not matter.
USUAL_NAMES = _declared("usual_name")
PAIR = ("actual", "predicted")
# Beside the pair, these take one column each. `id` takes several, and `quantiles` one for each level.
SINGLE = tuple(_declared("holds"))
OPTIONAL = ("id", *SINGLE)
LABELS = tuple(role for role, holds in _declared("holds").items() if holds == "labels")
SCALES = tuple(role for role, holds in _declared("holds").items() if holds == "scales")
NOT_NEGATIVE = ("weight", *SCALES)
