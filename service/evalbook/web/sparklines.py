"""Small charts without axes, as coordinates for the SVG in model_macros.html."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from evalbook.domain.drift import ColumnDrift, Profile
from evalbook.domain.models import ModelRow

_WIDTH, _HEIGHT, _MARGIN = 160, 40, 4


@dataclass(frozen=True)
class Sparkline:
    """`late` is the stretch since a change, from the point before it. `level` is the height of the usual."""

    points: list[tuple[float, float]]
    late: list[tuple[float, float]]
    level: float | None


def of_model(row: ModelRow) -> Sparkline | None:
    """A period that is incomplete would look like news, so it is left out. Those before a baseline stay."""
    start = row.baseline_from or date.min
    points = [(each.period, each.value) for each in row.recent if each.decides or each.period < start]
    return _drawn(points, date.fromisoformat(row.since) if row.cause and row.since else None, row.usual)


def of_column(column: ColumnDrift) -> Sparkline | None:
    """Of the figure in which its kind of drift shows."""

    def figure(point: Profile) -> float | None:
        if column.kind in ("absent", "missing"):
            return point.absent if column.kind == "absent" else point.missing
        return point.median if column.kind == "shift" else point.distinct

    return _drawn([(each.period, figure(each)) for each in column.points if each.decides], column.since, None)


def _drawn(
    points: Sequence[tuple[date, float | None]], since: date | None, usual: float | None
) -> Sparkline | None:
    known = [(day.toordinal(), value) for day, value in points if value is not None]
    if not known:
        return None
    values = [value for _, value in known] + ([] if usual is None else [usual])
    low, high, first, last = min(values), max(values), known[0][0], known[-1][0]
    # Ordinary scatter would otherwise fill the height, and look as bad as a fault.
    slack = max(abs(high) / 2 - (high - low), 0) / 2

    def place(value: float, start: float, end: float, size: int) -> float:
        share = (value - start) / (end - start) if end != start else 0.5
        return round(_MARGIN + share * (size - 2 * _MARGIN), 1)

    def height(value: float) -> float:
        return place(value, high + slack, low - slack, _HEIGHT)

    placed = [(place(day, first, last, _WIDTH), height(value)) for day, value in known]
    early = sum(day < since.toordinal() for day, _ in known) if since else None
    late = [] if early is None else placed[max(early - 1, 0) :]
    return Sparkline(placed, late, None if usual is None else height(usual))
