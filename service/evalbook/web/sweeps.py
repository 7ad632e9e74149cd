"""A metric against a param. The runs that share its value, such as seeds, are one group."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median_low
from typing import Any

from evalbook import wording
from evalbook.domain.questions import Ranking
from evalbook.domain.run import Run
from evalbook.domain.standings import Group
from evalbook.expressions.literals import write_value
from evalbook.protocol import limits
from evalbook.protocol.labels import flattened
from evalbook.services.caller import Caller
from evalbook.services.rankings.summary import summary
from evalbook.services.runs import search
from evalbook.web.helpers import both, link, shown
from evalbook.web.lists import group_filter, on_split

_LINES = 8  # As many as there are colours.
_SAMPLED_RUNS = 200
_SAMPLED_NAMES = 20
_REPEATS = ("seed", "random_state", "fold")
_NOT_SET = "not set"
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_TICKS = 8
_FAR = 4  # A point that is worse than its line's median by so many times that median has diverged.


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
    """A group, at its `value` of the param. `where` is the search for the runs that count in it."""

    group: Group
    value: Any
    label: str
    line: str
    where: str | None

    @property
    def steps(self) -> str:
        steps = sorted(step for step in self.group.steps if step is not None)
        return " to ".join(dict.fromkeys(f"{step:,}" for step in steps[:1] + steps[-1:])) or "–"


class Sweep:
    def __init__(self, caller: Caller, ranking: Ranking, param: str, lines: str | None) -> None:
        self.param, self.lines = param, lines if lines != param else None
        self.fields = [param, self.lines] if self.lines else [param]
        self.metric = caller.metrics[ranking.metric]
        found = summary(caller, ranking, self.fields)
        self.left_out = self._lacking(caller, found.groups)
        if self.left_out:
            names = ", ".join(map(write_value, self.left_out))
            lacking = group_filter([param], None, f"name in ({names})")
            ranking = replace(ranking, where=both(ranking.where, f"not ({lacking})"))
            found = summary(caller, ranking, self.fields)
        self.where = ranking.where
        self.group_count = found.group_count
        self.earlier_steps = sum(group.earlier_steps or 0 for group in found.groups)
        self.rows = [self._row(group, ranking.where) for group in found.groups]

    def _lacking(self, caller: Caller, groups: Sequence[Group]) -> list[str]:
        """The names without the param, if they would be averaged with runs that set it to None."""
        blank = [each for each in groups if (each.key[0] if self.lines else each.key) is None]
        latest = {name: max(versions) for each in blank for name, versions in each.versions.items()}
        if not 1 < len(latest) <= _SAMPLED_NAMES:
            return []
        runs = search.list_runs(caller, _listed({name: [last] for name, last in latest.items()})).runs
        lacking = sorted(run.name for run in runs if not self._is_logged(run))
        return lacking if len(lacking) < len(runs) else []

    def _is_logged(self, run: Run) -> bool:
        return self.param in dict(flattened("params.", run.labels.params))

    def _row(self, group: Group, where: str | None) -> Row:
        value, *others = group.key if self.lines else [group.key]
        line = " · ".join(filter(None, [*map(shown, others), group.split]))
        label = shown(value)
        if value is None:
            label = "None" if group.best and self._is_logged(group.best) else _NOT_SET
        return Row(group, value, label, line, self._search(group, where))

    def _search(self, group: Group, where: str | None) -> str | None:
        step = None
        if group.earlier_steps:
            step = "step is null" if group.steps == [None] else f"step = {group.steps[0]}"
        by_key = group_filter(self.fields, group.key, where, on_split(group.split), step)
        if by_key and not (step and len(group.steps) > 1):
            return by_key
        listed = _listed(group.versions)
        return listed if 0 < len(listed) <= limits.WHERE_CHARS.most else None

    def chart(self) -> dict[str, Any] | None:
        # Runs that lack the param are part of the sweep only if they are on its test sets.
        rows = [row for row in self.rows if row.group.mean is not None]
        swept = {
            (row.group.split, row.group.n, row.group.comparable) for row in rows if row.label != _NOT_SET
        }
        rows = [row for row in rows if (row.group.split, row.group.n, row.group.comparable) in swept]
        if not rows:
            return None
        axis, places = _axis(rows)
        lines = defaultdict(list)
        for row, place in sorted(zip(rows, places, strict=True), key=lambda each: _natural(each[0].value)):
            lines[row.line].append(self._point(row, place))
        best_lines = list(dict.fromkeys(row.line for row in rows))[:_LINES]
        far = self._bring_in([lines[name] for name in best_lines])
        notes = {
            "A point is the mean of a group's runs, and its bar goes from the least to the greatest.": True,
            "A hollow point is on other test sets than most.": not all(row.group.comparable for row in rows),
            "A triangle is far off the scale, and the table has its value.": far,
            f"The best {_LINES} of {len(lines):,} lines are drawn.": len(lines) > _LINES,
            "Click a point to see its runs.": True,
        }
        return {
            "x": {"name": self.param, **axis},
            "y": self.metric.label,
            "lines": [{"name": name or self.metric.label, "points": lines[name]} for name in best_lines],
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
            "apart": row.value is None,
            "tip": [f"{self.param} = {row.label}", mean],
            "href": row.where and link("pages.run_list", where=row.where),
        }

    def _bring_in(self, lines: list[list[dict[str, Any]]]) -> bool:
        """Marks the points that diverged and moves them to the edge, where they flatten no others."""
        sign = -1 if self.metric.better == "higher" else 1
        near = []
        for points in lines:
            middle = median_low(sign * point["y"] for point in points)
            usual = max(abs(middle), median_low(abs(sign * point["y"] - middle) for point in points))
            near += [each["y"] for each in points if not usual or sign * each["y"] - middle <= _FAR * usual]
        low, high = min(near), max(near)
        room = (high - low) / 3 or abs(high) / 3
        far = [point for points in lines for point in points if not low - room <= point["y"] <= high + room]
        for point in far:
            point.update(y=high + room if point["y"] > high else low - room, interval=None, bad=True)
        for before, after in (pair for points in lines for pair in pairwise(points)):
            after["apart"] |= (
                "bad" in before or "bad" in after
            )  # A line to the edge would have a false slope.
        return bool(far)


def _listed(versions: dict[str, list[int]]) -> str:
    """The search for these versions of each name."""
    return " or ".join(
        f"name = {write_value(name)} and version in ({', '.join(map(str, sorted(each)))})"
        for name, each in versions.items()
    )


def _natural(value: Any) -> tuple[int, Any]:
    """Numbers by size, also those logged as text, then lists, then other text, and last None."""
    if isinstance(value, list):
        return 1, [_natural(each) for each in value]
    if type(value) in (int, float) or (isinstance(value, str) and _NUMBER.fullmatch(value)):
        return 0, float(value)
    return (3, "") if value is None else (2, shown(value))


def _axis(rows: Sequence[Row]) -> tuple[dict[str, Any], list[Any]]:
    """The x axis, and each row's place on it. None, and 0 on a log scale, stand just beyond its ends."""
    values = [row.value for row in rows if row.value is not None]
    if not values or any(type(value) not in (int, float) for value in values):
        places = [row.label if row.value is None else shown(row.value, 17) for row in rows]
        ordered = sorted(zip(rows, places, strict=True), key=lambda each: _natural(each[0].value))
        return {"kind": "category", "values": list(dict.fromkeys(place for _, place in ordered))}, places
    numbers = sorted(set(values))
    low, high = numbers[0], numbers[-1]
    least = min((value for value in numbers if value > 0), default=math.inf)
    is_log = low >= 0 and high / least >= 100
    moved = {0: least / 10, None: high * 10} if is_log else {None: high + ((high - low) / 4 or 1)}
    places = [moved.get(row.value, row.value) for row in rows]
    axis: dict[str, Any] = {"kind": "log" if is_log else "number"}
    special = {moved[row.value]: row.label for row in rows if row.value in moved}
    if special:
        marked = numbers[:: math.ceil(len(numbers) / _TICKS)]
        ticks = {value: f"{value:.4g}" for value in marked if value not in moved} | special
        axis["ticks"] = sorted(ticks.items())
    return axis, places
