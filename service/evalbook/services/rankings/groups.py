"""The sets of runs that `group_by` makes, and their pooled values."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evalbook.domain import test_sets
from evalbook.domain.questions import Ranking
from evalbook.expressions import grammar
from evalbook.metrics.registry import Metric
from evalbook.services.caller import Caller
from evalbook.services.compare.sets import pooled_values
from evalbook.services.inspect.scores import finite
from evalbook.services.rankings.ranking import QuantileLevels, levels_of, quick_tests, values_of
from evalbook.services.runs.search import searching
from evalbook.store.search import standings
from evalbook.store.search.filters import COLUMNS
from evalbook.store.search.standings import GroupedRun, below
from evalbook.times import timestamp

# Their other terms depend on the actuals alone, so over repeats they are the mean of the values.
_LINEAR_ON_ONE_TEST_SET = ("r2", "wape")
# With errors above this share of the actuals, float32's rounding is under a ten-thousandth of them.
_SMALL_WAPE = 1e-3


@dataclass
class RunGroup:
    """The runs that share a key and a split."""

    key: Any
    split: str | None
    members: list[GroupedRun] = field(default_factory=list)
    values: list[float | None] = field(default_factory=list)
    # For each test set, the places of its runs in the two lists above.
    repeats: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    all_levels: set[QuantileLevels] = field(default_factory=set)
    pooled: float | None = None
    pending: int = 0  # Also of runs that have no actuals at all, which are members only if no other is.

    @property
    def n(self) -> int:
        return sum(self.members[places[0]].n for places in self.repeats.values())

    @property
    def dropped(self) -> int:
        return sum(max(self.members[place].dropped for place in places) for places in self.repeats.values())

    @property
    def levels(self) -> QuantileLevels:
        return max(self.all_levels)

    @property
    def scope(self) -> tuple[str | None, frozenset[str], frozenset[QuantileLevels]]:
        """Sets are comparable if this is the same."""
        return self.split, frozenset(self.repeats), frozenset(self.all_levels)

    def best(self, metric: Metric) -> GroupedRun:
        losses = metric.loss(np.array(self.values, dtype=float), self.levels)
        return self.members[int(np.where(np.isnan(losses), np.inf, losses).argmin())]


def run_groups(caller: Caller, ranking: Ranking, group_by: Sequence[str]) -> list[RunGroup]:
    with searching(caller, ranking.where, [ranking.metric, *map(grammar.field_name, group_by)]) as (
        fields,
        tests,
    ):
        names = [fields.to_group_by(grammar.field_name(name)) for name in group_by]
        members = standings.grouped(fields, tests, ranking.metric, names)
    members.sort(key=lambda member: not member.n)
    values, levels = values_of(caller, members, ranking), levels_of(caller, members, ranking)
    test_sets = checked_test_sets(caller, members)
    found: dict[Any, RunGroup] = {}
    for member, value, at, test_set in zip(members, values, levels, test_sets, strict=True):
        each = found.get((member.key, member.split))
        if each is None:
            each = found[member.key, member.split] = RunGroup(_key(names, member), member.split)
        each.pending += member.pending
        if each.members and not member.n:
            continue
        each.repeats[test_set].append(len(each.members))
        each.members.append(member)
        each.values.append(value)
        each.all_levels.add(at)
    _pool(caller, list(found.values()), ranking)
    return list(found.values())


def _key(names: Sequence[str], member: GroupedRun) -> Any:
    key = standings.key_values(member.key)
    parts = [timestamp(v) if COLUMNS.get(name) == "time" else v for name, v in zip(names, key, strict=True)]
    return parts if len(parts) > 1 else parts[0]


def _pool(caller: Caller, sets: Sequence[RunGroup], ranking: Ranking) -> None:
    """Reads pairs only where the runs' own values do not give the answer."""
    metric, from_pairs = caller.metrics[ranking.metric], []
    for each in sets:
        if len(each.members) == 1:
            each.pooled = each.values[0]
        elif len(each.all_levels) > 1:
            each.pooled = None
        elif not ranking.average_by and _values_suffice(each, metric):
            each.pooled = _from_values(each, metric)
        else:
            from_pairs.append(each)
    if from_pairs:
        pooled = pooled_values(caller, [each.members for each in from_pairs], ranking)
        for each, value in zip(from_pairs, pooled, strict=True):
            each.pooled = value


def _values_suffice(each: RunGroup, metric: Metric) -> bool:
    one_test_set = len(each.repeats) == 1
    if metric.own or metric.quantile == 1:
        return False
    if metric.quantile is not None or metric.name in _LINEAR_ON_ONE_TEST_SET:
        return one_test_set
    if not metric.stored or len(metric.terms) > 1:
        return False
    # With several outputs, RMSE is a mean of roots, which no square turns back into a mean of terms.
    linear = one_test_set and metric.combine is not np.sqrt
    return linear or all(member.is_plain for member in each.members)


@np.errstate(all="ignore")
def _from_values(each: RunGroup, metric: Metric) -> float | None:
    """Each test set counts once, by its rows. An undefined value becomes NaN, and so does the result."""
    power = 2 if metric.combine is np.sqrt else 1
    values = np.array(each.values, dtype=float) ** power
    means = [values[places].mean() for places in each.repeats.values()]
    rows = [each.members[places[0]].n for places in each.repeats.values()]
    return finite(np.average(means, weights=rows) ** (1 / power))


def checked_test_sets(caller: Caller, members: Sequence[GroupedRun]) -> list[str]:
    """Each run's test set, apart from the others if a comparison would refuse its copy of the actuals.

    This is for summaries, which run no test that would find it out. Few runs have their pairs read.
    """
    names = test_sets.identify(members)
    with caller.database.read() as connection:
        sensitive = below(connection, caller.project, "wape", _SMALL_WAPE)
    if not sensitive:
        return names
    copies = {
        (name, run.in_order): run for name, run in zip(names, members, strict=True) if run.seq in sensitive
    }
    at_risk = {name for name, _ in copies}
    oldest: dict[str, GroupedRun] = {}
    for name, run in zip(names, members, strict=True):
        if name in at_risk and run.seq <= oldest.get(name, run).seq:
            oldest[name] = run
    doubtful = [(name, copy) for name, copy in copies if copy != oldest[name].in_order]
    if not doubtful:
        return names
    results = quick_tests(caller, [(oldest[name], copies[name, copy]) for name, copy in doubtful], Ranking())
    apart = {copy for copy, result in zip(doubtful, results, strict=True) if not result.same_test_set}
    return [
        (run.in_order or name) if (name, run.in_order) in apart else name
        for name, run in zip(names, members, strict=True)
    ]
