"""The groups of runs that `group_by` makes, and their pooled values."""

import operator
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from evalbook.domain import test_sets
from evalbook.domain.questions import Ranking
from evalbook.domain.run import RunSums
from evalbook.errors import NotFound
from evalbook.expressions import grammar
from evalbook.lazy import lazy
from evalbook.metrics import terms
from evalbook.metrics.registry import Metric
from evalbook.metrics.sums import Sums
from evalbook.out_of_core.chunked import Floats
from evalbook.services.cache import Subject, cached_each
from evalbook.services.caller import Caller
from evalbook.services.compare.sets import RunsByTestSet, by_test_set, trial_of, value_of
from evalbook.services.inspect.scores import finite, stored_scores, summed_terms, sums_key
from evalbook.services.rankings import summed
from evalbook.services.rankings.ranking import (
    QuantileLevels,
    by_name,
    check_average_by,
    levels_of,
    quick_tests,
    values_of,
)
from evalbook.services.stored_columns import StoredColumns
from evalbook.store import runs as stored_runs
from evalbook.store import scores
from evalbook.store.search import standings
from evalbook.store.search.filters import COLUMNS, SearchFields
from evalbook.store.search.plans import Test
from evalbook.store.search.standings import GroupedRun
from evalbook.times import timestamp

# With errors above this share of the actuals, float32's rounding is under a ten-thousandth of them.
_SMALL_WAPE = 1e-3
_PARTS_AT_ONCE = 50  # Their runs' sums are dropped before the next are read, which spares memory.


class _Actuals(NamedTuple):
    """One copy of a test set's actuals. Copies may differ in order or precision, or in having ids."""

    fingerprint: str
    in_order: str | None
    has_ids: bool


@dataclass(slots=True, eq=False)
class GroupPart:
    """One name's runs in a group that have the same actuals. A worker keeps it until the name changes."""

    name: str
    first: GroupedRun
    runs: list[GroupedRun]  # Oldest first.
    values: Floats  # NaN where a run has none.
    group: tuple[Any, str | None]  # The key and the split.
    actuals: _Actuals
    levels: QuantileLevels
    pending: int
    dropped: int
    earlier_steps: int = 0  # Runs that were left out.
    # Read on first use: the mean of the runs' sums, and what must be equal for sums to be added.
    sums: tuple[Sums, Any] | None = None


@dataclass
class RunGroup:
    """The runs that share a key and a split. Those on one test set are repeats."""

    key: Any
    split: str | None
    test_sets: dict[str, list[GroupPart]] = field(default_factory=lambda: defaultdict(list))
    pooled: float | None = None
    pending: int = 0  # Also of runs that have no actuals at all, which are members only if no other is.
    waiting: list[GroupedRun] = field(default_factory=list)  # Those that are no members, with `sum_by`.

    @lazy
    def parts(self) -> list[GroupPart]:
        return list(chain.from_iterable(self.test_sets.values()))

    @lazy
    def members(self) -> list[GroupedRun]:
        return list(chain.from_iterable([part.runs for part in self.parts]))

    @lazy
    def values(self) -> Floats:
        """Each member's value, or NaN."""
        return np.concatenate([part.values for part in self.parts])

    @lazy
    def defined(self) -> Floats:
        return self.values[~np.isnan(self.values)]

    @lazy
    def all_levels(self) -> frozenset[QuantileLevels]:
        return frozenset({part.levels for part in self.parts})

    @lazy
    def oldest(self) -> int:
        return min(part.first.seq for part in self.parts)

    @lazy
    def scope(self) -> tuple[str | None, frozenset[str], frozenset[QuantileLevels]]:
        """The split, test sets and quantile levels. Groups are comparable if these are the same."""
        return self.split, frozenset(self.test_sets), self.all_levels

    @property
    def n(self) -> int:
        return sum(parts[0].first.n for parts in self.test_sets.values())

    @property
    def dropped(self) -> int:
        return sum(max(part.dropped for part in parts) for parts in self.test_sets.values())

    @property
    def levels(self) -> QuantileLevels:
        return max(self.all_levels)

    def matched(self, caller: Caller, ranking: Ranking) -> RunsByTestSet:
        members = RunsByTestSet(by_test_set(self.members))
        return summed.awaiting(caller, members, ranking, [[*self.members, *self.waiting]])

    def best(self, metric: Metric) -> GroupedRun:
        """The member with the best value, and of equals the oldest."""
        losses = np.fmin(metric.loss(self.values, self.levels), np.inf)  # NaN becomes the worst.
        places: list[int] = (losses == losses.min()).nonzero()[0].tolist()
        return min((self.members[place] for place in places), key=lambda run: run.seq)


def run_groups(
    caller: Caller, ranking: Ranking, group_by: Sequence[str], *, last_steps: bool = False
) -> list[RunGroup]:
    """With `last_steps`, a group holds only the last of each trial's checkpoints."""
    names = [grammar.field_name(name) for name in group_by]

    def read(fields: SearchFields, tests: list[Test]) -> list[GroupedRun]:
        return standings.grouped(fields, tests, ranking.metric, [*map(fields.to_group_by, names)])

    question = ["groups", ranking.metric, ranking.aggregation, names, last_steps]
    prepare = partial(_last_parts if last_steps else _parts, caller, ranking)
    parts = by_name(caller, question, ranking.where, [ranking.metric, *names], read, prepare)
    parts.sort(key=lambda part: not part.first.n)
    if ranking.aggregation and parts and all(np.isnan(part.values).all() for part in parts):
        check_average_by(caller, parts[0].first.seq, ranking)
    test_set_of = _test_sets(caller, parts)
    groups: dict[Any, RunGroup] = {}
    for part in parts:
        group = groups.get(part.group)
        if group is None:
            group = groups[part.group] = RunGroup(_key(names, part.first), part.first.split)
        group.pending += part.pending
        if part.first.n or not group.test_sets:
            group.test_sets[test_set_of[part.actuals]].append(part)
        elif ranking.sum_by:
            group.waiting += part.runs
    _pool(caller, list(groups.values()), ranking)
    return list(groups.values())


def _parts(caller: Caller, ranking: Ranking, found: list[GroupedRun]) -> dict[str, list[GroupPart]]:
    found.sort(key=lambda run: run.seq)
    values = np.array(values_of(caller, found, ranking, check=False), dtype=float)
    alike = defaultdict(list)
    for index, (run, levels) in enumerate(zip(found, levels_of(caller, found, ranking), strict=True)):
        actuals = run.fingerprint, run.in_order, run.has_ids
        alike[run.name, (run.key, run.split), actuals, levels, run.n].append(index)
    parts = defaultdict(list)
    for (name, group, actuals, levels, n), indexes in alike.items():
        pending = sum(found[index].pending for index in indexes)
        # One run stands for all that have no actuals yet, unless they hold totals back.
        kept = indexes if n or ranking.sum_by else indexes[:1]
        runs = [found[index] for index in kept]
        dropped = max(run.dropped for run in runs)
        parts[name].append(
            GroupPart(name, runs[0], runs, values[kept], group, _Actuals(*actuals), levels, pending, dropped)
        )
    return parts


def _last_parts(caller: Caller, ranking: Ranking, found: list[GroupedRun]) -> dict[str, list[GroupPart]]:
    earlier = _earlier_steps(caller, found)
    parts = _parts(caller, ranking, [run for run in found if run.seq not in earlier])
    counts = Counter((run.name, (run.key, run.split)) for run in found if run.seq in earlier)
    for part in chain.from_iterable(parts.values() if counts else ()):
        part.earlier_steps = counts.pop((part.name, part.group), 0)
    return parts


def _earlier_steps(caller: Caller, found: list[GroupedRun]) -> set[int]:
    """The seqs of the checkpoints whose trial has a later one in their group, on their test set."""
    if all(run.step is None for run in found):
        return set()
    alike = defaultdict(list)
    for run in found:
        alike[run.name, run.key, run.split, run.fingerprint].append(run)
    mixed = {
        run.seq: place
        for place, runs in enumerate(alike.values())
        if len({run.step for run in runs}) > 1
        for run in runs
    }
    trials: dict[Any, dict[int, int | None]] = defaultdict(dict)
    with caller.database.read() as connection:
        for each in stored_runs.by_seqs(connection, sorted(mixed)):
            trials[mixed[each.seq], trial_of(each)][each.seq] = each.labels.step
    earlier: set[int] = set()
    for steps in trials.values():
        # A run without a step that follows the checkpoints is the finished model.
        last = None if steps[max(steps)] is None else max(step for step in steps.values() if step is not None)
        earlier.update(seq for seq, step in steps.items() if step != last)
    return earlier


def _key(names: Sequence[str], run: GroupedRun) -> Any:
    key = standings.key_values(run.key)
    parts = [timestamp(v) if COLUMNS.get(name) == "time" else v for name, v in zip(names, key, strict=True)]
    return parts if len(parts) > 1 else parts[0]


def _test_sets(caller: Caller, parts: Sequence[GroupPart]) -> dict[_Actuals, str]:
    """The test set of each copy of the actuals. A copy that a comparison would refuse gets its own.

    Actuals that differ only beyond float32's precision share a fingerprint. That matters only where errors
    are tiny, so few runs have their pairs read.
    """
    counts: Counter[_Actuals] = Counter()
    for part in parts:
        counts[part.actuals] += len(part.runs)
    names = dict(zip(counts, test_sets.identify(list(counts), list(counts.values())), strict=True))
    with caller.database.read() as connection:
        sensitive = standings.below(connection, caller.project, "wape", _SMALL_WAPE)
    if not sensitive:
        return names
    oldest = {names[part.actuals]: part.first for part in sorted(parts, key=lambda part: -part.first.seq)}
    doubtful = {
        (names[part.actuals], run.in_order): run
        for part in parts
        if part.first.in_order != oldest[names[part.actuals]].in_order
        for run in part.runs
        if run.seq in sensitive
    }
    results = quick_tests(caller, [([oldest[name]], [run]) for (name, _), run in doubtful.items()], Ranking())
    apart = {copy for copy, result in zip(doubtful, results, strict=True) if not result.same_test_set}
    return {
        each: (each.in_order or name) if (name, each.in_order) in apart else name
        for each, name in names.items()
    }


@np.errstate(all="ignore")
def _pool(caller: Caller, groups: Sequence[RunGroup], ranking: Ranking) -> None:
    """Sets each group's pooled value: from its runs' values or sums if they suffice, or else from pairs."""
    metric, from_sums, from_pairs = caller.metrics[ranking.metric], [], []
    is_mean_over_repeats = metric.combine is None and metric.quantile != 1 and not ranking.aggregation
    for group in groups:
        if len(group.all_levels) > 1:
            continue
        if group.waiting:
            from_pairs.append(group)
        elif len(group.values) == 1 or (is_mean_over_repeats and len(group.test_sets) == 1):
            group.pooled = finite(group.values.sum() / len(group.values))
        elif ranking.aggregation or not _sums_suffice(group, metric):
            from_pairs.append(group)
        elif len(group.defined) == len(group.values):
            from_sums.append(group)
        elif metric.own or (len(group.test_sets) > 1 and len(metric.terms) > 1):
            from_pairs.append(group)  # A ratio can be undefined on one test set, but not on all together.
    unread = [part for group in from_sums for part in group.parts if not part.sums]
    for start in range(0, len(unread), _PARTS_AT_ONCE):
        _read_sums(caller, unread[start : start + _PARTS_AT_ONCE], metric)
    for group in from_sums:
        if sums := _merged_sums(group):
            group.pooled = _value(sums, metric)
        else:
            from_pairs.append(group)
    for group in from_pairs:
        group.pooled = value_of(caller, group.matched(caller, ranking), ranking)


def _sums_suffice(group: RunGroup, metric: Metric) -> bool:
    """A covariance of predictions is taken for each repeat over all test sets, so its mean will not do."""
    if 1 < len(group.test_sets) < len(group.values):
        covariances = {term for term in metric.terms if isinstance(term, terms.Covariance)}
        if covariances - terms.OF_TEST_SET:
            return False
    return bool(summed_terms(metric))


def _read_sums(caller: Caller, parts: Sequence[GroupPart], metric: Metric) -> None:
    """Gives each part its sums. Those that an older release did not store are computed and cached."""
    key, runs = sums_key(metric), [run for part in parts for run in part.runs]
    with caller.database.read() as connection:
        found = scores.sums(connection, sorted(run.seq for run in runs), key)

    def compute(about: Subject) -> RunSums:
        try:
            columns = StoredColumns.by_seq(caller.database, about[0].seq, about[0].content)
            return stored_scores(columns, caller.metrics, only=[metric]).sums
        except NotFound:  # It was deleted meanwhile.
            return RunSums()

    if lacking := [run for run in runs if run.seq not in found or key not in found[run.seq].means]:
        computed = cached_each(caller, [[run] for run in lacking], ["sums", metric.name], RunSums, compute)
        found |= {run.seq: sums for run, sums in zip(lacking, computed, strict=True)}
    for part in parts:
        first, *others = of_runs = [found[run.seq] for run in part.runs]
        if all(key in each.means for each in of_runs) and all(each.cells == first.cells for each in others):
            means = np.array([each.means[key] for each in of_runs], dtype=float).mean(axis=0)
            by_term = dict(zip(summed_terms(metric), means, strict=True))
            part.sums = Sums(np.array(first.weight, dtype=float), by_term), (first.cells, first.weighted)


def _merged_sums(group: RunGroup) -> Sums | None:
    """The mean of the repeats on each test set, added up. None if their outputs or weighting differ."""
    first = group.parts[0].sums
    by_test_set = []
    for parts in group.test_sets.values():
        repeats = [part.sums[0] for part in parts if first and part.sums and part.sums[1] == first[1]]
        if len(repeats) < len(parts):
            return None
        counts = [len(part.runs) for part in parts]
        total = sum(counts)
        shares = [count / total for count in counts]
        by_test_set.append(Sums.of_repeats(repeats, shares) if len(parts) > 1 else repeats[0])
    merged = reduce(operator.add, by_test_set)
    return merged if len(by_test_set) == 1 or np.isfinite(merged.weight).all() else None


def _value(sums: Sums, metric: Metric) -> float | None:
    """The mean over the outputs. Rounding can carry it just past the metric's bounds."""
    cells, (low, high) = sums.value(metric), metric.bounds
    value = finite(cells.sum() / len(cells))
    return value if value is None or low is None or high is None else min(max(value, low), high)
