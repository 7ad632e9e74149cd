"""A metric over time, run by run or period by period, and since when it has been worse."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from functools import partial
from typing import TypeVar

from evalbook.domain import cursors, test_sets
from evalbook.domain.history import Explanation, History, Period, Series, Timeline
from evalbook.domain.questions import MetricsQuestion, Ranking, Uncertainty
from evalbook.errors import Conflict, Invalid, NotFound
from evalbook.out_of_core import chunked
from evalbook.services.caller import Caller
from evalbook.services.compare import sets
from evalbook.services.history import causes, deciding, degradation, profiles, pruned_runs, staleness, summed
from evalbook.services.history.periods import Calendar, RunPart
from evalbook.services.history.points import points_of
from evalbook.services.inspect.scores import ScoredSet
from evalbook.services.models import conditions
from evalbook.services.rankings.ranking import is_training, levels_of, values_of, while_unchanged
from evalbook.services.rankings.summed import counted
from evalbook.services.runs.search import searching
from evalbook.store import names as stored_names
from evalbook.store import runs
from evalbook.store.search import standings
from evalbook.store.search.standings import Standing

Item = TypeVar("Item")

_JUDGED_RUNS = 1000  # The newest of a series, which say whether it is degraded.


def history(
    caller: Caller,
    ranking: Ranking,
    names: Sequence[str] = (),
    confidence: float = 0.95,
    cursor: str | None = None,
    timeline: Timeline | None = None,
) -> History:
    """A page holds the newest points, oldest first. `next` leads to older ones."""
    caller.metrics[ranking.metric]  # Refuses an unknown one before any run is read.
    timeline = timeline or Timeline()
    if timeline.every and timeline.x == "step":
        raise Invalid("invalid_parameter", "`every` orders a history by time, and x=step by step. Keep one.")
    if timeline.every:
        return _by_period(caller, ranking, names, confidence, cursor, timeline)
    if timeline.by:
        raise Invalid(
            "invalid_parameter", "`by` slices the rows of calendar periods. Add `every`, as in every=week."
        )
    asked = ranking, names, confidence, cursor, timeline

    def by_run() -> History:
        return pruned_runs.marked(_by_run(caller, *asked), pruned_runs.days(caller, names))

    return while_unchanged(caller, ["history", *asked], by_run)


def _by_run(
    caller: Caller,
    ranking: Ranking,
    names: Sequence[str],
    confidence: float,
    cursor: str | None,
    timeline: Timeline,
) -> History:
    skipped, after = cursors.decode(cursor, "history")
    if cursor and not (len(after) == 1 and type(after[0]) is int and 0 <= after[0] < 2**63):
        raise cursors.unfit()
    with searching(caller, ranking.where, [ranking.metric]) as (fields, tests):
        tests = [*tests, *standings.named(names), *([standings.HAS_STEP] if timeline.x == "step" else [])]
        # Runs that are logged after the first page was read do not move the later pages.
        up_to = after[0] if after else standings.last_seq(fields.connection)
        found = standings.newest_in_turn(fields, tests, up_to, skipped, ranking.limit + 1)
        if not found:
            return History(ranking.metric, [], None)
        page = dict(found[: ranking.limit])
        # The run that a point is tested against may be on any older page.
        whole = standings.of_names(fields, tests, ranking.metric, list(set(page.values())))
        settings = stored_names.settings(fields.connection, caller.project, names)
    following = cursors.encode("history", skipped + len(page), [up_to]) if len(found) > len(page) else None
    if timeline.x == "step":
        whole.sort(key=lambda run: run.step or 0)
    lines = _lines([(run.name, run.split, run) for run in whole])
    if ranking.sum_by:
        read = [run for line in lines for run in line if run.seq in page]
        read += [run for line in lines for run in line[-_JUDGED_RUNS:] if run.seq not in page]
        in_totals = {run.seq: run for run in counted(caller, read, ranking)}
        lines = [[in_totals.get(run.seq, run) for run in line] for line in lines]
    points = points_of(caller, lines, page, ranking, confidence)
    shown = []
    for line in lines:
        if on_page := [points[run.seq] for run in line if run.seq in points]:
            shown.append(Series(line[0].name, line[0].split, on_page))
            deciding.apply(shown[-1], settings)
            if judged := deciding.of_runs(shown[-1], line):
                _judge_runs(caller, shown[-1], judged[-_JUDGED_RUNS:], ranking)
    return History(ranking.metric, shown, following)


def _judge_runs(caller: Caller, series: Series, line: Sequence[Standing], ranking: Ranking) -> None:
    metric, levels = caller.metrics[ranking.metric], levels_of(caller, line, ranking)
    line = [run for run, own in zip(line, levels, strict=True) if own == levels[-1]]
    line = degradation.on_one_test_set(line, test_sets.identify(line))

    def explain(before: Sequence[Standing], after: Sequence[Standing]) -> Explanation:
        sides = causes.windows(before, after, daily=causes.are_daily([run.evaluated_at for run in before]))
        earlier, later = (causes.thinned(side, [run.n for run in side]) for side in sides)
        lineup = sets.RunsByTestSet([[[run]] for run in (*earlier, *later)])

        def compute() -> Explanation:
            alone, question = lineup.alone(caller), MetricsQuestion(**ranking.aggregation)
            columns = [own for (own,) in alone]
            if ranking.sum_by:
                places = range(len(columns))
                apart = [
                    summed.with_points(own, chunked.constant(own.whole.n, at))
                    for at, own in enumerate(columns)
                ]
                return summed.cause(apart, question, metric, places[: len(earlier)], places[len(earlier) :])
            sizes = [sum(run.n for run in side) for side in (earlier, later)]
            late = chunked.joined([*map(chunked.constant, sizes, (False, True))])
            scored = ScoredSet(alone, question)
            return causes.find(scored, columns, metric, chunked.constant(len(late), True), late)

        with suppress(Conflict, Invalid, NotFound):  # The runs before and after cannot be pooled.
            asked = ["cause", metric.name, ranking.aggregation, len(earlier)]
            return lineup.cached(caller, asked, Explanation, compute)
        return causes.UNREAD

    points = [*zip(line, values_of(caller, line, ranking), strict=True)]
    of_rows = None if ranking.sum_by else partial(profiles.of_runs, caller, line)
    degradation.judge(series, points, metric, levels[-1], of_rows, explain)


def whole_by_period(
    caller: Caller, ranking: Ranking, names: Sequence[str], timeline: Timeline, confidence: float = 0.95
) -> tuple[list[Series], list[list[RunPart]], dict[str, date]]:
    """Every point, the runs that they rest on, and the day of each name that pruning makes start later."""
    of_runs, of_rows = map(conditions.written, conditions.split_for(caller, ranking.where, names))
    with searching(caller, of_runs, ()) as (fields, tests):
        found = runs.by_seqs(fields.connection, standings.seqs(fields, [*tests, *standings.named(names)]))
        settings = stored_names.settings(fields.connection, caller.project, names)
    found, starts = pruned_runs.added(caller, found, ranking, names, timeline)
    question = MetricsQuestion([ranking.metric], of_rows, Uncertainty(confidence), **ranking.aggregation)
    periods = Calendar(caller, timeline, question, settings)
    series = periods.series(_lines([(run.name, run.labels.split, run) for run in found]))
    return series, periods.lines, starts


def _by_period(
    caller: Caller,
    ranking: Ranking,
    names: Sequence[str],
    confidence: float,
    cursor: str | None,
    timeline: Timeline,
) -> History:
    series, _, starts = whole_by_period(caller, ranking, names, timeline, confidence)
    skipped, _ = cursors.decode(cursor, "periods")
    days = sorted({p.period for each in series for p in each.points if isinstance(p, Period)}, reverse=True)
    end = skipped + ranking.limit
    on_page = set(days[skipped:end])
    for each in series:
        each.points = [
            point for point in each.points if isinstance(point, Period) and point.period in on_page
        ]
        each.changes = [change for change in each.changes if change.period in on_page]
    following = cursors.encode("periods", end) if end < len(days) else None
    shown = [each for each in series if each.points]
    for each in shown:
        each.stale = not timeline.by and bool(staleness.silences(caller, each.name, each.split))
    return pruned_runs.marked(History(ranking.metric, shown, following), starts)


def _lines(runs_in_order: Sequence[tuple[str, str | None, Item]]) -> list[list[Item]]:
    """The runs of each name and split. A name's training data comes after its other splits."""
    lines = defaultdict(list)
    for name, split, run in runs_in_order:
        lines[name, split].append(run)
    return [lines[key] for key in sorted(lines, key=lambda key: (key[0], is_training(key[1]), key[1] or ""))]
