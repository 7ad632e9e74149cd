"""Judges one rule of a gate on the numbers of some rows."""

from collections.abc import Sequence

from evalbook.domain.comparison import Judgement
from evalbook.domain.evaluation import Interval
from evalbook.domain.gate import Outcome, Rule, Ruling
from evalbook.domain.run import Scores
from evalbook.scoring import metrics
from evalbook.wording import apart, interval, number


def judge_value(rule: Rule, scores: Scores, n: int) -> Ruling:
    """For a rule that needs no baseline."""
    value = scores.metrics[rule.metric]
    ruling = Ruling(n, value, None, None, None, "pass", "within its limits")
    if fault := _broken_limit(rule, value, scores.undefined.get(rule.metric)):
        ruling.outcome, ruling.reason = "fail", fault
    return ruling


def judge_difference(rule: Rule, judgement: Judgement, n: int, levels: Sequence[float]) -> Ruling:
    """The baseline is a, and the candidate is b."""
    found = judgement.metrics[rule.metric]
    outcome: Outcome
    if fault := _broken_limit(rule, found.b, judgement.undefined.get(rule.metric)):
        outcome, reason = "fail", fault
    elif judgement.verdict == "tie":
        outcome, reason = "pass", "the predictions are the same"
    elif found.a is not None and found.interval:
        outcome, reason = _judge_worsening(rule, found.a, found.interval, levels)
    elif metrics.find(rule.metric).quantile == 1:
        outcome, reason = "inconclusive", "the change of a maximum has no interval, so limit it with `max`"
    else:
        outcome, reason = "inconclusive", "there are too few independent rows for an interval"
    return Ruling(n, found.b, found.a, found.delta, found.interval, outcome, reason)


def _broken_limit(rule: Rule, value: float | None, undefined: str | None) -> str | None:
    if undefined or value is None:
        return f"undefined, because {undefined}"
    if rule.max is not None and value > rule.max:
        return "{} is above the maximum of {}".format(*apart(value, rule.max))
    if rule.min is not None and value < rule.min:
        return "{} is below the minimum of {}".format(*apart(value, rule.min))
    return None


def _judge_worsening(
    rule: Rule, baseline: float, change: Interval, levels: Sequence[float]
) -> tuple[Outcome, str]:
    metric = metrics.find(rule.metric)
    before = metric.loss(baseline, levels)
    tolerances = [] if rule.max_worsening is None else [rule.max_worsening * abs(before)]
    if rule.max_worsening_absolute is not None:
        tolerances.append(rule.max_worsening_absolute)
    tolerance = max(tolerances)  # The absolute one is then a floor for a baseline near 0.
    possible = [baseline + end for end in change]
    target = metric.target(levels)
    if target is not None and possible[0] < target < possible[1]:
        possible.append(target)
    worsenings = [metric.loss(value, levels) - before for value in possible]
    least, most = min(worsenings), max(worsenings)
    reason = f"the worsening is {interval([least, most])}, and {number(tolerance)} is tolerated"
    if most <= tolerance:
        return "pass", reason
    return ("fail" if least > tolerance else "inconclusive"), reason
