"""One metric over seeds or folds."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from evalbook.analysis.scores import finite
from evalbook.domain.questions import Ranking
from evalbook.domain.standings import Group, Summary
from evalbook.expressions import grammar
from evalbook.scoring import metrics
from evalbook.services.caller import Caller
from evalbook.services.compare.ranking import losses, values_of
from evalbook.services.runs.search import searching
from evalbook.store import runs
from evalbook.store.search import standings
from evalbook.store.search.filters import COLUMNS
from evalbook.times import timestamp


def summary(caller: Caller, ranking: Ranking, group_by: Sequence[str] = ("name",)) -> Summary:
    metrics.find(ranking.metric)
    with searching(caller, ranking.where) as (fields, tests):
        names = [fields.resolve(grammar.field_name(name)) for name in group_by]
        members = standings.grouped(fields, tests, ranking.metric, names)
    values = values_of(caller, members, ranking)
    loss = losses(caller, members, values, ranking)
    by_key: dict[bytes, list[int]] = defaultdict(list)
    for index, member in enumerate(members):
        by_key[orjson.dumps(member.key)].append(index)

    def mean_loss(indexes: list[int]) -> float:
        defined = [loss[index] for index in indexes if values[index] is not None]
        return sum(defined) / len(defined) if defined else math.inf

    shown = sorted(by_key.values(), key=mean_loss)[: ranking.limit]
    best = [members[min(indexes, key=loss.__getitem__)].seq for indexes in shown]
    with caller.database.read() as connection:
        best_runs = {run.seq: run for run in runs.by_seqs(connection, best)}
    groups = []
    for indexes, seq in zip(shown, best, strict=True):
        group = _group(_key(names, members[indexes[0]].key), [values[index] for index in indexes])
        group.best = best_runs.get(seq) if group.count else None
        groups.append(group)
    return Summary(ranking.metric, groups, len(by_key))


def _key(names: Sequence[str], key: Sequence[Any]) -> Any:
    parts = [timestamp(v) if COLUMNS.get(name) == "time" else v for name, v in zip(names, key, strict=True)]
    return parts if len(parts) > 1 else parts[0]


@np.errstate(all="ignore")
def _group(key: Any, values: list[float | None]) -> Group:
    defined = [value for value in values if value is not None]
    group = Group(key, len(defined), len(values) - len(defined))
    if defined:
        group.mean, group.min, group.max = finite(np.mean(defined)), min(defined), max(defined)
        group.std = finite(np.std(defined, ddof=1)) if len(defined) > 1 else None
    return group
