"""Finds a leaderboard's baseline on each board, and each entry's skill against it."""

from collections.abc import Sequence

from evalbook.domain import test_sets
from evalbook.domain.questions import CompareQuestion, Ranking, Uncertainty
from evalbook.domain.standings import Skill
from evalbook.errors import Conflict, Invalid, NotFound, TooLarge, nearest, quoted, unknown
from evalbook.services import references
from evalbook.services.caller import Caller
from evalbook.services.compare.paired_test import PairedSets
from evalbook.services.compare.sets import Members, line_up
from evalbook.services.inspect.scores import finite, finite_interval
from evalbook.services.rankings.entrants import Contest
from evalbook.services.runs.search import searching
from evalbook.statistics import inference
from evalbook.store.search import standings


def of_b(paired: PairedSets) -> Skill:
    """Against a, in a metric for which lower is better."""
    partition, selection = paired.partition(), paired.selection
    difference = paired.difference(partition)
    baseline, value = finite(difference.a.values[0]), finite(difference.b.values[0])
    if baseline is None:
        return Skill(reason=f"the baseline's value is undefined: {difference.a.reasons[0]}")
    if value is None:
        return Skill(reason=f"the value is undefined: {difference.b.reasons[0]}")
    if baseline <= 0:
        return Skill(reason=f"the baseline's value is {'negative' if baseline else 0}")
    found = finite(1 - value / baseline)
    if found is None:
        return Skill(reason="the baseline's value is too near 0")
    if value <= 0:
        return Skill(found, reason="there is no interval for a value that is not above 0")
    if finite(difference.p_value[0]) is None:
        return Skill(found, reason="there is no interval, because the difference has no test")
    a, b = paired.scorers(partition)
    error = inference.ratio_error(
        a, b, paired.metric, selection.estimator(partition), selection.cells_are_sampled
    )
    low, high = inference.interval(difference, error, paired.question.uncertainty.alpha)
    ends = finite_interval(low[0], high[0])
    return Skill(found, ends, None if ends else "there are too few rows for an interval")


class Baseline:
    """An entry's name or key, or else any reference to a run, whether or not it passes `where`."""

    def __init__(
        self, caller: Caller, name: str, contests: Sequence[Contest], ranking: Ranking, confidence: float
    ) -> None:
        self._caller, self._name, self._metric = caller, name, caller.metrics[ranking.metric]
        self._question = CompareQuestion(
            [ranking.metric], None, ranking.average_by, Uncertainty(confidence), ranking.metric
        )
        entered = {each.name for contest in contests for each in contest.entrants}
        self._runs: Members = []
        try:
            self._runs = self._referred_to()
        except (NotFound, Conflict) as problem:
            if name in entered:
                return
            if nearest(name, entered) and "@" not in name:
                raise unknown("baseline", name, entered) from None
            raise Invalid("unknown_baseline", f"Unknown baseline. {problem.detail}") from None

    def _referred_to(self) -> Members:
        """A name means all its versions, oldest first, since each test set has its own latest."""
        run = references.finished(self._caller, self._name)
        if run.name != self._name:
            return [run] if run.n else []
        literal = self._name.replace("'", "''")
        with searching(self._caller, f"name = '{literal}'") as (fields, tests):
            found = standings.every(fields, [*tests, standings.HAS_ACTUALS], self._metric.name)
        return sorted(found, key=lambda each: each.version)

    def on(self, contest: Contest) -> Members:
        """Its runs on a board. There are none unless it has all the board's test sets."""
        for each in contest.entrants:
            if each.name == self._name and each.is_latest:
                return each.side
        count = len(self._runs)
        names = test_sets.identify([*self._runs, *contest.entrants[0].side])
        latest, needed = dict(zip(names[:count], self._runs, strict=True)), dict.fromkeys(names[count:])
        return [latest[name] for name in needed] if needed.keys() <= latest.keys() else []

    def skill(self, baseline: Members, side: Members) -> Skill:
        if self._metric.better != "lower":
            return Skill(reason=f"skill needs a metric for which lower is better, unlike {self._metric.name}")
        if not baseline:
            return Skill(reason=f"{quoted(self._name)} has no run on this test set")
        caller, question = self._caller, self._question
        try:
            lineup = line_up(baseline, side)
            found = lineup.cached(
                caller, ["skill", question], Skill, lambda: of_b(lineup.paired(caller, question))
            )
        except (Conflict, Invalid, NotFound, TooLarge) as problem:
            return Skill(reason=problem.detail)
        is_itself = {run.seq for run in baseline} == {run.seq for run in side}
        return Skill(0.0, (0.0, 0.0)) if is_itself and found.value is not None else found
