"""A metric over time, with changes of test set and regressions marked."""

from itertools import groupby

from evalbook.domain import cursors
from evalbook.domain.questions import Ranking
from evalbook.domain.standings import History, Point, Series
from evalbook.scoring import metrics
from evalbook.services.caller import Caller
from evalbook.services.compare.ranking import losses, quick_tests, values_of
from evalbook.services.runs.search import searching
from evalbook.store.search import standings
from evalbook.store.search.standings import Standing


def history(
    caller: Caller,
    ranking: Ranking,
    name: str | None = None,
    confidence: float = 0.95,
    cursor: str | None = None,
) -> History:
    """A page holds the newest points, oldest first. `next` leads to older ones."""
    metrics.find(ranking.metric)
    _, after = cursors.decode(cursor, "history")
    with searching(caller, ranking.where) as (fields, tests):
        # One more than the page, so that its oldest point has a version before it.
        found = standings.newest_first(fields, tests, ranking.metric, name, ranking.limit + 1, after)[::-1]
    shown = list(zip(found, _points(caller, found, ranking, confidence), strict=True))[-ranking.limit :]
    following = None
    if len(found) > ranking.limit:
        oldest = found[1]
        following = cursors.encode("history", 0, [oldest.name, oldest.evaluated_at, oldest.version])
    by_name = groupby(shown, key=lambda each: each[0].name)
    series = [Series(each, [point for _, point in points]) for each, points in by_name]
    return History(ranking.metric, series, following)


def _points(caller: Caller, found: list[Standing], ranking: Ranking, confidence: float) -> list[Point]:
    """Only a point that looks worse than the one before it is tested."""
    values = values_of(caller, found, ranking)
    loss = losses(caller, found, values, ranking)
    points, worse = [], []
    for index, run in enumerate(found):
        point = Point(run.id, run.version, run.evaluated_at, run.step, values[index], run.fingerprint)
        points.append(point)
        if index and found[index - 1].name == run.name:
            point.previous = found[index - 1].id
            point.test_set_changed = run.fingerprint != found[index - 1].fingerprint
            if not point.test_set_changed and point.value is not None and loss[index] > loss[index - 1]:
                worse.append(index)
    tested = quick_tests(caller, [(found[index - 1], found[index]) for index in worse], ranking)
    for index, test in zip(worse, tested, strict=True):
        points[index].test_set_changed = not test.same_test_set
        points[index].p_value = test.p_value
        points[index].regression = test.p_value is not None and test.p_value < 1 - confidence
    return points
