"""A metric against a param. The runs that share its value, such as seeds, are one group."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evalbook import wording
from evalbook.domain.questions import Ranking
from evalbook.domain.standings import Group
from evalbook.protocol.labels import flattened
from evalbook.services.caller import Caller
from evalbook.services.rankings.summary import summary
from evalbook.services.runs import search
from evalbook.web.helpers import link, shown
from evalbook.web.lists import group_filter, on_split

_LINES = 8  # As many as there are colours.
_SAMPLED_RUNS = 200
_REPEATS = ("seed", "random_state", "fold")


def params_of(caller: Caller) -> list[str]:
    return [field for field in search.list_fields(caller) if field.startswith("params.")]


def first_choice(caller: Caller, params: Sequence[str]) -> str:
    """A param that varies among the newest runs, and is not what tells repeats apart."""
    values = defaultdict(set)
    for run in search.list_runs(caller, limit=_SAMPLED_RUNS).runs:
        for name, value in flattened("params.", run.labels.params):
            values[name].add(repr(value))
    return min(params, key=lambda name: (len(values[name]) < 2, name.endswith(_REPEATS)), default="name")


@dataclass(frozen=True)
class Row:
    """A group, at its `value` of the param. `where` is the search for its runs."""

    group: Group
    value: Any
    line: str
    where: str | None


class Sweep:
    def __init__(self, caller: Caller, ranking: Ranking, param: str, lines: str | None) -> None:
        self.param, self.lines = param, lines if lines != param else None
        self.fields = [param, self.lines] if self.lines else [param]
        self.metric = caller.metrics[ranking.metric]
        found = summary(caller, ranking, self.fields)
        self.group_count = found.group_count
        self.rows = [self._row(group, ranking.where) for group in found.groups]

    def _row(self, group: Group, where: str | None) -> Row:
        value, *others = group.key if self.lines else [group.key]
        line = " · ".join(filter(None, [*map(shown, others), group.split]))
        return Row(group, value, line, group_filter(self.fields, group.key, where, on_split(group.split)))

    def chart(self) -> dict[str, Any] | None:
        rows = [row for row in self.rows if row.value is not None and row.group.mean is not None]
        if not rows:
            return None
        values = [row.value for row in rows]
        kind = "category"
        if all(type(value) in (int, float) for value in values):
            kind = "log" if min(values) > 0 and max(values) / min(values) >= 100 else "number"
        lines = defaultdict(list)
        for row in rows:
            lines[row.line].append(
                self._point(row, shown(row.value, 17) if kind == "category" else row.value)
            )
        notes = {
            "A point is the mean of a group's runs, and its bar goes from the least to the greatest.": True,
            "A hollow point is on other test sets than most.": not all(row.group.comparable for row in rows),
            f"The best {_LINES} of {len(lines):,} lines are drawn.": len(lines) > _LINES,
            "Click a point to see its runs.": True,
        }
        return {
            "x": {"name": self.param, "kind": kind},
            "y": self.metric.label,
            "lines": [
                {"name": name or self.metric.label, "points": sorted(points, key=lambda point: point["x"])}
                for name, points in list(lines.items())[:_LINES]
            ],
            "caption": " ".join(note for note, applies in notes.items() if applies),
        }

    def _point(self, row: Row, x: Any) -> dict[str, Any]:
        group = row.group
        mean = f"mean of {wording.counted(group.count, 'run')}: {wording.number(group.mean, 6)}"
        return {
            "x": x,
            "y": group.mean,
            "interval": [group.min, group.max] if group.count > 1 else None,
            "hollow": not group.comparable,
            "tip": [f"{self.param} = {shown(row.value)}", mean],
            "href": row.where and link("pages.run_list", where=row.where),
        }
