"""The data behind plots. A large run is binned, so that a plot costs the same at any size."""

from dataclasses import dataclass
from typing import Annotated, Literal

from evalbook.domain.marks import InReply, Omitted

Line = list[float | None]


@dataclass
class Axis:
    """What a plot's coordinates stand for. A category's coordinate is its index in `categories`."""

    field: str
    kind: Literal["number", "time", "category"]
    categories: Omitted[list[str] | None] = None


@dataclass
class Plot:
    n: int
    x_axis: Axis
    count: list[int]  # The rows behind each point or bar.


@dataclass
class Scatter(Plot):
    binned: bool
    y_axis: Axis
    x: Line
    y: Line


@dataclass
class Histogram(Plot):
    edges: Line
    below: int = 0
    above: int = 0
    min: float | None = None
    max: float | None = None


@dataclass
class Trend(Plot):
    """The mean of each line at each x, and the lowest and highest actual there."""

    binned: bool
    x: Line
    low: Line
    high: Line
    lines: Annotated[dict[str, Line], InReply(keys=["actual"], optional_keys=["predicted", "a", "b"])]
    quantiles: dict[str, dict[str, Line]]  # For each line that has any, by level.


@dataclass
class SeriesList:
    """A forecast's first series, each with the `where` that selects it, and how many there are."""

    field: str
    filters: dict[str, str]
    count: int
