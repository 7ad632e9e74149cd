"""Judges one rule of a gate on the numbers of some rows."""

from collections.abc import Sequence
from dataclasses import replace

from evalbook.domain.comparison import Judgement, MetricDifference
from evalbook.domain.evaluation import Interval, SliceHeading
from evalbook.domain.gate import WORST_FIRST, Outcome, Rule, RuleResult, Ruling, SliceRuling, worst
from evalbook.domain.run import Scores
from evalbook.metrics.registry import Metric
from evalbook.statistics import inference
from evalbook.wording import apart, counted, interval, number

_SHOWN_SLICES = 100


def judge_value(rule: Rule, scores: Scores, n: int) -> Ruling:
    """For a rule that needs no baseline."""
    value = scores.metrics[rule.metric]
    ruling = Ruling(n, value, None, None, None, "pass", "within its limits", None)
    if fault := _broken_limit(rule, value, scores.undefined.get(rule.metric)):
        ruling.outcome, ruling.reason = "fail", fault
    return ruling


def judge_difference(
    rule: Rule, metric: Metric, judgement: Judgement, n: int, levels: Sequence[float], alpha: float
) -> Ruling:
    """The baseline is a, and the candidate is b."""
    found = judgement.metrics[rule.metric]
    reason = "there are too few independent rows for an interval"
    ruling = Ruling(n, found.b, found.a, found.delta, found.interval, "inconclusive", reason, None)
    if fault := _broken_limit(rule, found.b, judgement.undefined.get(rule.metric)):
        ruling.outcome, ruling.reason = "fail", fault
    elif judgement.verdict == "tie":
        ruling.outcome, ruling.reason = "pass", "the predictions are the same"
    elif metric.quantile == 1 and not found.interval:
        ruling.reason = "the change of a maximum has no interval, so limit it with `max`"
    else:
        _judge_worsening(ruling, rule, metric, found, levels, alpha)
    return ruling


def combine(rule: Rule, whole: Ruling, slices: Sequence[tuple[SliceHeading, Ruling]]) -> RuleResult:
    """What comes of a rule, from what came of it on all rows together and on each slice."""
    result = RuleResult(**vars(whole), rule=rule)
    if not (rule.by or rule.veto_by):
        return result
    judged = [
        SliceRuling(**vars(ruling), slice=heading.value, where=heading.where)
        for heading, ruling in slices
        if ruling.n >= (rule.min_rows or 0)
    ]
    if rule.veto_by:
        # A slice on which the metric has no value, as R² on one row, shows no fault of the candidate.
        judged = [replace(s, outcome="inconclusive") if _lacks_both(s) else s for s in judged]
    judged.sort(key=lambda each: WORST_FIRST.index(each.outcome))
    result.slices = judged[:_SHOWN_SLICES]
    result.outcome, reason = _veto(result, judged) if rule.veto_by else _all_must_pass(result, judged)
    if len(judged) < len(slices):
        reason += f", leaving out {len(slices) - len(judged):,} below `min_rows`"
    if whole.outcome != "pass" or rule.veto_by:
        reason = f"on all rows {whole.reason}; {reason}"
    result.reason = reason
    if result.outcome != "inconclusive":
        result.rows_needed = None
    return result


def _lacks_both(ruling: Ruling) -> bool:
    return ruling.candidate is None and ruling.baseline is None


def _veto(result: RuleResult, slices: Sequence[SliceRuling]) -> tuple[Outcome, str]:
    result.undecided = [each.slice for each in slices if each.outcome == "inconclusive"]
    failed = sum(each.outcome == "fail" for each in slices)
    reason = f"{failed or 'none'} of {counted(len(slices), 'slice')} {'fail' if failed > 1 else 'fails'}"
    if result.undecided:
        reason += f", with {len(result.undecided):,} undecided"
    return ("fail" if failed else result.outcome), reason


def _all_must_pass(result: RuleResult, slices: Sequence[SliceRuling]) -> tuple[Outcome, str]:
    if not slices:
        return "fail", "no slice has enough rows to be judged"
    undecided = [each for each in (result, *slices) if each.outcome == "inconclusive"]
    growth = [each.rows_needed / each.n for each in undecided if each.rows_needed]
    # More rows are taken to fall into the slices as these did.
    known = growth and len(growth) == len(undecided)
    result.rows_needed = inference.roughly(result.n * max(growth)) if known else None
    outcome = worst(slices)
    count = sum(each.outcome == outcome for each in slices)
    return worst([result, *slices]), f"{outcome} in {count:,} of {counted(len(slices), 'slice')}"


def _broken_limit(rule: Rule, value: float | None, undefined: str | None) -> str | None:
    if undefined or value is None:
        return f"undefined, because {undefined}"
    if rule.max is not None and value > rule.max:
        return "{} is above the maximum of {}".format(*apart(value, rule.max))
    if rule.min is not None and value < rule.min:
        return "{} is below the minimum of {}".format(*apart(value, rule.min))
    return None


def _judge_worsening(
    ruling: Ruling, rule: Rule, metric: Metric, found: MetricDifference, levels: Sequence[float], alpha: float
) -> None:
    if found.a is None or found.b is None or not (found.interval and found.uncorrected):
        return
    baseline = found.a
    before = metric.loss(baseline, levels)
    tolerances = [] if rule.max_worsening is None else [rule.max_worsening * abs(before)]
    if rule.max_worsening_absolute is not None:
        tolerances.append(rule.max_worsening_absolute)
    tolerance = max(tolerances)  # The absolute one is then a floor for a baseline near 0.

    def worsening(change: Interval) -> Interval:
        possible = [baseline + end for end in change]
        target = metric.target(levels)
        if target is not None and possible[0] < target < possible[1]:
            possible.append(target)
        worsenings = [metric.loss(value, levels) - before for value in possible]
        return min(worsenings), max(worsenings)

    # Any one slice can fail a rule, so failing is corrected for their number. Passing takes them all.
    least, most = worsening(found.interval)
    most_alone = worsening(found.uncorrected)[1]
    if most_alone <= tolerance:
        ruling.outcome, ruling.interval = "pass", found.uncorrected
        least, most = worsening(found.uncorrected)
    elif least > tolerance:
        ruling.outcome = "fail"
    else:
        seen = metric.loss(found.b, levels) - before
        reach = most_alone - seen if seen < tolerance else seen - least
        ruling.rows_needed = inference.rows_needed(ruling.n, reach, abs(tolerance - seen), found.luck, alpha)
    if most < 0 <= tolerance:
        ruling.reason = f"it is better by {interval([-most, -least])}"
    else:
        ruling.reason = f"the worsening is {interval([least, most])}, and {number(tolerance)} is tolerated"
