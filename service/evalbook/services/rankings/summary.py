"""Summaries: one metric over groups of runs, such as seeds or folds."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from evalbook.domain.questions import Ranking
from evalbook.domain.run import Run
from evalbook.domain.standings import Group, Summary
from evalbook.out_of_core.chunked import Floats
from evalbook.services.caller import Caller
from evalbook.services.inspect.scores import finite
from evalbook.services.rankings import summed
from evalbook.services.rankings.groups import RunGroup, run_groups
from evalbook.services.rankings.ranking import is_training, loss_of, while_unchanged
from evalbook.services.runs.rescoring import without_outdated
from evalbook.store import runs


def summary(caller: Caller, ranking: Ranking, group_by: Sequence[str] = ("name",)) -> Summary:
    caller.metrics[ranking.metric]  # Refuses an unknown one before any run is read.
    return while_unchanged(
        caller, ["summary", ranking, group_by], lambda: _summary(caller, ranking, group_by)
    )


def _summary(caller: Caller, ranking: Ranking, group_by: Sequence[str]) -> Summary:
    sets = run_groups(caller, ranking, group_by, last_steps=True)
    metric, usual = caller.metrics[ranking.metric], _usual_scopes(sets)

    def place(each: RunGroup) -> tuple[Any, ...]:
        # The mean orders the groups that have no pooled value.
        value = _mean(each.defined) if each.pooled is None else each.pooled
        section = each.scope not in usual, is_training(each.split), each.split or ""
        return *section, each.pooled is None, loss_of(value, each.levels, metric), each.oldest

    shown = sorted(sets, key=place)[: ranking.limit]
    best = [each.best(metric).seq for each in shown]
    with caller.database.read() as connection:
        found = runs.by_seqs(connection, best)
    best_runs = {run.seq: run for run in without_outdated(caller, found)}
    groups = [
        _group(each, each.scope in usual, best_runs.get(seq)) for each, seq in zip(shown, best, strict=True)
    ]
    if ranking.sum_by:
        for group, each in zip(groups, shown, strict=True):
            group.n, group.pending, group.reason = summed.count(
                caller, each.matched(caller, ranking), ranking
            )
    return Summary(ranking.metric, groups, len(sets))


def _usual_scopes(sets: Sequence[RunGroup]) -> set[Any]:
    """For each split, what most of its groups cover. Of equals, the one with more rows, then the older."""
    counts = Counter(each.scope for each in sets)

    def preference(each: RunGroup) -> tuple[bool, int, int, int]:
        has_values = len(each.defined) > 0 and len(each.all_levels) == 1
        return has_values, counts[each.scope], each.n, -each.oldest

    return set({each.split: each.scope for each in sorted(sets, key=preference)}.values())


def _has_blank(key: Any) -> bool:
    return key is None or (isinstance(key, list) and None in key)


@np.errstate(all="ignore")
def _mean(values: Floats) -> float | None:
    return finite(values.sum() / len(values)) if len(values) else None


@np.errstate(all="ignore")
def _group(each: RunGroup, comparable: bool, best: Run | None) -> Group:
    defined = each.defined
    group = Group(
        key=each.key,
        split=each.split,
        pooled=each.pooled,
        n=each.n,
        pending=each.pending,
        dropped=each.dropped,
        test_sets=len(each.test_sets),
        comparable=comparable,
        count=len(defined),
        undefined=len(each.values) - len(defined),
        earlier_steps=sum(part.earlier_steps for part in each.parts) or None,
        steps=list({run.step for run in each.members}),
    )
    # A search cannot test a param that is a list, nor tell None from a param that is not set.
    kinds = {*each.parts[0].first.key[::3]}
    if (group.earlier_steps and len(group.steps) > 1) or "json" in kinds or _has_blank(each.key):
        for run in each.members:
            group.versions.setdefault(run.name, []).append(run.version)
    if len(defined):
        group.mean, group.best = _mean(defined), best
        group.min, group.max = float(defined.min()), float(defined.max())
        group.std = finite(np.std(defined, ddof=1)) if len(defined) > 1 else None
    return group
