"""A metric over time, with changes of test set and regressions marked."""

from itertools import groupby

from evalbook.scoring import metrics
from evalbook.services import comparison, evaluation
from evalbook.services.runs import searching
from evalbook.services.scope import Document, Scope
from evalbook.store import search, standings
from evalbook.times import timestamp


def history(
    scope: Scope,
    name: str | None = None,
    metric: str = "rmse",
    where: str | None = None,
    average_by: str | None = None,
    confidence: float = 0.95,
    limit: int = 1000,
    cursor: str | None = None,
) -> Document:
    """A page holds the newest points, oldest first. `next` leads to older ones."""
    tracked = metrics.find(metric)
    after = search.decode_cursor(cursor, "history")[1] if cursor else []
    with searching(scope, where) as (fields, tests):
        # One more than the page, so that its oldest point has a version before it.
        found = standings.newest_first(fields, tests, metric, name, limit + 1, after)[::-1]
    values = evaluation.values_of(scope, found, tracked, average_by)
    losses = evaluation.losses(scope, found, values, tracked)
    follows = {index for index in range(1, len(found)) if found[index].name == found[index - 1].name}
    changed = {index for index in follows if found[index].fingerprint != found[index - 1].fingerprint}
    worse = sorted(i for i in follows - changed if values[i] is not None and losses[i] > losses[i - 1])
    duos = [(found[index - 1], found[index]) for index in worse]
    tested = dict(zip(worse, comparison.p_values(scope, duos, tracked, average_by), strict=True))
    changed |= {index for index, result in tested.items() if not result["same_test_set"]}

    def point(index: int) -> Document:
        run, p_value = found[index], tested[index]["p_value"] if index in tested else None
        return {
            "run": run.id,
            "version": run.version,
            "evaluated_at": timestamp(run.evaluated_at),
            "step": run.step,
            "value": values[index],
            "fingerprint": run.fingerprint,
            "previous": found[index - 1].id if index in follows else None,
            "test_set_changed": index in changed,
            "regression": p_value is not None and p_value < 1 - confidence,
            "p_value": p_value,
        }

    first = int(len(found) > limit)
    oldest = found[first] if first else None
    by_name = groupby(range(first, len(found)), key=lambda index: found[index].name)
    return {
        "metric": metric,
        "series": [{"name": each, "points": [*map(point, indexes)]} for each, indexes in by_name],
        "next": oldest
        and search.encode_cursor("history", 0, [oldest.name, oldest.evaluated_at, oldest.version]),
    }
