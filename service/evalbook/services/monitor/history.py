"""A metric over time, with changes of test set and regressions marked."""

from collections import defaultdict
from collections.abc import Sequence

from evalbook.domain import cursors
from evalbook.domain.history import History, Series, Timeline
from evalbook.domain.questions import Ranking
from evalbook.scoring import metrics
from evalbook.services.caller import Caller
from evalbook.services.compare.ranking import is_training
from evalbook.services.monitor.points import points_of
from evalbook.services.runs.search import searching
from evalbook.store.search import standings
from evalbook.store.search.standings import Standing


def history(
    caller: Caller,
    ranking: Ranking,
    names: Sequence[str] = (),
    confidence: float = 0.95,
    cursor: str | None = None,
    timeline: Timeline | None = None,
) -> History:
    """A page holds the newest points, oldest first. `next` leads to older ones."""
    metrics.find(ranking.metric)
    _, after = cursors.decode(cursor, "history")
    with searching(caller, ranking.where) as (fields, tests):
        found = standings.newest_first(fields, tests, ranking.metric, names, ranking.limit + 1, after)
        if not found:
            return History(ranking.metric, [], None)
        page = found[: ranking.limit]
        newest, oldest = page[0], page[-1]
        # The run that a point is tested against may be on any older page.
        whole = standings.of_names(fields, tests, ranking.metric, oldest.name, newest.name)
    following = None
    if len(found) > len(page):
        following = cursors.encode("history", 0, [oldest.name, oldest.evaluated_at, oldest.version])
    lines = _by_name_and_split(whole)
    points = points_of(caller, lines, {run.seq for run in page}, ranking, confidence)
    series = [
        Series(line[0].name, line[0].split, [points[run.seq] for run in line if run.seq in points])
        for line in lines
    ]
    return History(ranking.metric, [each for each in series if each.points], following)


def _by_name_and_split(runs: Sequence[Standing]) -> list[list[Standing]]:
    """A name's training data comes after its other splits."""
    lines = defaultdict(list)
    for run in runs:
        lines[run.name, run.split].append(run)
    return [lines[key] for key in sorted(lines, key=lambda key: (key[0], is_training(key[1]), key[1] or ""))]
