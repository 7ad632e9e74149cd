"""The points of a history, each tested against the run before it on the same test set."""

from collections.abc import Collection, Sequence

from evalbook.domain import test_sets
from evalbook.domain.history import Point
from evalbook.domain.questions import Ranking
from evalbook.services.caller import Caller
from evalbook.services.rankings.ranking import QuantileLevels, levels_of, loss_of, quick_tests, values_of
from evalbook.store.search.standings import Standing


def _as_point(run: Standing) -> Point:
    point = Point(run.id, run.version, run.evaluated_at, run.step, None, run.fingerprint, run.dataset)
    point.n, point.pending = run.n, run.pending
    return point


def points_of(
    caller: Caller,
    lines: Sequence[Sequence[Standing]],
    wanted: Collection[int],
    ranking: Ranking,
    confidence: float,
) -> dict[int, Point]:
    """The points of the wanted runs, by seq. A line is the runs of one series, oldest first."""
    every = [run for line in lines for run in line]
    levels = dict(zip((run.seq for run in every), levels_of(caller, every, ranking), strict=True))
    points: dict[int, Point] = {}
    duos: list[tuple[Standing, Standing]] = []
    for line in lines:
        names = test_sets.identify(line)
        last: dict[tuple[str, QuantileLevels], Standing] = {}
        for index, run in enumerate(line):
            ground = names[index], levels[run.seq]
            if run.seq in wanted:
                point = _as_point(run)
                points[run.seq] = point
                if index:
                    point.previous, point.test_set_changed = (
                        line[index - 1].id,
                        names[index] != names[index - 1],
                    )
                if ground in last and run.n:
                    duos.append((last[ground], run))
            last[ground] = run

    needed = {*points, *(before.seq for before, _ in duos)}
    scored = [run for run in every if run.seq in needed]
    values = dict(zip((run.seq for run in scored), values_of(caller, scored, ranking), strict=True))
    for seq, point in points.items():
        point.value = values[seq]
    tests = quick_tests(caller, [([before], [run]) for before, run in duos], ranking)
    for (before, run), test in zip(duos, tests, strict=True):
        point = points[run.seq]
        if not test.same_test_set:  # The actuals differ beyond the fingerprint's precision.
            point.test_set_changed = True
            continue
        point.tested_against, point.p_value = before.id, test.p_value
        old, new = (
            loss_of(values[each.seq], levels[run.seq], caller.metrics[ranking.metric])
            for each in (before, run)
        )
        point.regression = new > old and test.p_value is not None and test.p_value < 1 - confidence
    return points
