"""One metric over seeds or folds."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from evalbook.expressions import grammar
from evalbook.scoring import metrics
from evalbook.services import evaluation
from evalbook.services.documents import finite, run_document
from evalbook.services.runs import searching
from evalbook.services.scope import Document, Scope
from evalbook.store import runs, standings
from evalbook.store.filters import COLUMNS
from evalbook.times import timestamp


def summary(
    scope: Scope,
    metric: str = "rmse",
    group_by: Sequence[str] = ("name",),
    where: str | None = None,
    average_by: str | None = None,
    limit: int = 1000,
) -> Document:
    summarised = metrics.find(metric)
    with searching(scope, where) as (fields, tests):
        names = [fields.resolve(grammar.field_name(name)) for name in group_by]
        members = standings.grouped(fields, tests, metric, names)
    values = evaluation.values_of(scope, members, summarised, average_by)
    losses = evaluation.losses(scope, members, values, summarised)
    groups: dict[bytes, list[int]] = defaultdict(list)
    for index, member in enumerate(members):
        groups[orjson.dumps(member.key)].append(index)

    def standing(indexes: list[int]) -> float:
        defined = [losses[index] for index in indexes if values[index] is not None]
        return sum(defined) / len(defined) if defined else float("inf")

    shown = sorted(groups.values(), key=standing)[:limit]
    best = [members[min(indexes, key=losses.__getitem__)].seq for indexes in shown]
    with scope.database.read() as link:
        records = {run.seq: run_document(run) for run in runs.by_seqs(link, best)}
    rows = []
    for indexes, seq in zip(shown, best, strict=True):
        defined = [value for index in indexes if (value := values[index]) is not None]
        rows.append(
            {
                "key": _key(names, members[indexes[0]].key),
                "count": len(defined),
                "undefined": len(indexes) - len(defined),
                **_moments(defined),
                "best": records.get(seq) if defined else None,
            }
        )
    return {"metric": metric, "groups": rows, "group_count": len(groups)}


def _key(names: Sequence[str], key: Sequence[Any]) -> Any:
    parts = [timestamp(v) if COLUMNS.get(name) == "time" else v for name, v in zip(names, key, strict=True)]
    return parts if len(parts) > 1 else parts[0]


def _moments(values: list[float]) -> Document:
    if not values:
        return dict.fromkeys(("mean", "std", "min", "max"))
    with np.errstate(all="ignore"):
        spread = finite(np.std(values, ddof=1)) if len(values) > 1 else None
        return {"mean": finite(np.mean(values)), "std": spread, "min": min(values), "max": max(values)}
