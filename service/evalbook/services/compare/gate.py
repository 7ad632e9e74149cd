"""The gate: whether a candidate passes each of some rules, on all rows and on each slice."""

from collections.abc import Sequence
from dataclasses import replace

from evalbook.domain.comparison import DataScope, Judgement, MetricDifference, Side, runs_of
from evalbook.domain.evaluation import Interval, SliceHeading
from evalbook.domain.gate import (
    WORST_FIRST,
    CheckResult,
    GateResult,
    Outcome,
    Rule,
    RuleResult,
    SliceResult,
    worst,
)
from evalbook.domain.questions import CompareQuestion, Page, Rows, Slicing, Uncertainty, Wanted
from evalbook.domain.run import Run, Scores
from evalbook.errors import Invalid, quoted
from evalbook.metrics.registry import Metric
from evalbook.protocol import limits
from evalbook.reports import sentences
from evalbook.reports.gate import markdown
from evalbook.services.caller import Caller
from evalbook.services.compare import comparison, sets
from evalbook.services.compare.comparison import paired_test
from evalbook.services.models import table
from evalbook.statistics import inference
from evalbook.store import runs
from evalbook.wording import apart, counted, interval, number

_SHOWN_SLICES = 100


def gate(
    caller: Caller,
    candidate: Wanted,
    baseline: Wanted | None,
    rules: Sequence[Rule],
    uncertainty: Uncertainty,
    rows: Rows = "all",
    allow_pending: bool = False,
) -> GateResult:
    new, old = (
        comparison.find_sides(caller, candidate, baseline)
        if baseline
        else (comparison.find_side(caller, candidate), None)
    )
    if isinstance(new, Run) and isinstance(old, Run) and old.id == new.id:
        raise Invalid(
            "same_run",
            f"The candidate and the baseline are both {quoted(new.reference)}, so the gate would prove"
            f" nothing. Use an alias or {quoted(new.name + '@previous')} as the baseline.",
        )
    for rule in rules:
        _check(rule, caller.metrics[rule.metric], has_baseline=old is not None)
    question = CompareQuestion(uncertainty=uncertainty, rows=rows)
    judge = _Judge(caller, new, old, question)
    results = [judge.apply(rule, allow_pending) for rule in rules]
    scope = DataScope.of([new, old] if old else [new], judge.pending, judge.datasets or None)
    result = GateResult(
        **vars(scope),
        outcome=worst(results),
        candidate=comparison.up_to_date(caller, new),
        baseline=comparison.up_to_date(caller, old) if old else None,
        n=judge.size - judge.unshared,
        only_candidate=judge.unshared,
        confidence=uncertainty.confidence,
        rules=results,
        notes=[
            *_left_out(new, judge.skipped),
            *filter(None, dict.fromkeys(judge.cautions)),
            *_newer_version(caller, candidate, new),
        ],
    )
    result.markdown = markdown(result, caller.metrics)
    return result


def _allowing_for(pending: int, result: RuleResult, allowed: bool) -> RuleResult:
    """The result, made inconclusive while rows are pending: the first actuals are rarely typical."""
    if not pending or allowed or not result.n:
        return result
    unit = "total" if result.rule.sum_by else "row"
    reason = f"the actuals of {counted(pending, unit)} are pending; so far {result.outcome}: {result.reason}"
    return replace(result, outcome="inconclusive", reason=reason, rows_needed=None)


def _check(rule: Rule, metric: Metric, has_baseline: bool) -> None:
    if rule.compares and not has_baseline:
        raise Invalid(
            "invalid_rule", f"The rule on {metric.name} limits worsening, so it needs a `baseline`."
        )
    if not (rule.compares or rule.has_limits):
        raise Invalid(
            "invalid_rule", f"The rule on {metric.name} sets no limit. Add max, min or max_worsening."
        )
    if rule.by and rule.veto_by:
        raise Invalid(
            "invalid_rule", f"The rule on {metric.name} has both by and veto_by. Make it two rules."
        )


def _left_out(candidate: Side, skipped: int) -> list[str]:
    notes = []
    if skipped:
        notes.append(f"The candidate lacks {counted(skipped, 'pair')} that the baseline has.")
    if dropped := sum(run.dropped for run in runs_of(candidate)):
        notes.append(f"The candidate was logged without {counted(dropped, 'row')} that lacked a value.")
    return notes


def _newer_version(caller: Caller, wanted: Wanted, candidate: Side) -> list[str]:
    if not (isinstance(candidate, Run) and wanted == candidate.name):
        return []
    with caller.database.read() as reader:
        newer = runs.newer_and_open(reader, candidate)
    return [f"The newer {newer.reference} is still open, and was not judged."] if newer else []


class _Judge:
    """Applies rules to one candidate.

    Comparisons leave out `unshared` of its rows, and `skipped` of the baseline's.
    """

    def __init__(
        self, caller: Caller, candidate: Side, baseline: Side | None, question: CompareQuestion
    ) -> None:
        self._caller, self._question = caller, question
        self._sides = [candidate, baseline] if baseline else [candidate]
        self.size = sum(on_one[0].n for (on_one,) in sets.by_test_set(runs_of(candidate)))
        self.unshared = self.skipped = 0
        self.pending = 0  # The most that any rule waits for.
        self.datasets: list[str | None] = []  # Those of the rows that were judged.
        self.cautions: list[str] = []

    def apply(self, rule: Rule, allow_pending: bool) -> RuleResult:
        sides, where = table.narrowed(self._caller, self._sides[: 1 + rule.compares], rule.where)
        question, _ = self._asked(replace(rule, where=where))
        pending = comparison.pending_within(self._caller, sides, question)
        if rule.has_limits:  # They hold on all the candidate's rows.
            pending = max(pending, comparison.pending_within(self._caller, sides[:1], question))
        self.pending = max(self.pending, pending)
        result = self._judged(replace(rule, where=where), *sides)
        if pending and not result.n:
            result = _all_pending(rule)
        return _allowing_for(pending, replace(result, rule=rule), allow_pending)

    def _judged(self, rule: Rule, candidate: Side, baseline: Side | None = None) -> RuleResult:
        if not all(run.n for side in (candidate, baseline) if side for run in runs_of(side)):
            return _all_pending(rule)
        if not baseline:
            return self._on_values(rule, candidate)
        result = self._on_differences(rule, candidate, baseline)
        if rule.has_limits and self.unshared:
            # A limit is about the candidate alone, so it holds on all its rows and not only the shared ones.
            alone = self._on_values(rule, candidate)
            if alone.outcome != "pass":
                return replace(alone, reason=f"on the whole run {alone.reason}")
            unlimited = self._on_differences(replace(rule, max=None, min=None), candidate, baseline)
            return replace(unlimited, rule=rule)
        return result

    def _asked(self, rule: Rule) -> tuple[CompareQuestion, Slicing | None]:
        question = replace(
            self._question,
            metric=rule.metric,
            metrics=[rule.metric],
            where=rule.where,
            **rule.aggregation,
        )
        by = rule.by or rule.veto_by
        slicing = Slicing(by, Page(limits.SLICES_PAGE.most), rule.bins, rule.zone or "UTC") if by else None
        return question, slicing

    def _note_datasets(self, judged: Sequence[Run], used: Sequence[str] | None = None) -> None:
        named = [each.labels.dataset for run in judged for each in run.members or [run]]
        self.datasets += named if used is None else used

    def _on_values(self, rule: Rule, candidate: Side) -> RuleResult:
        self._note_datasets(runs_of(candidate))
        waiting = comparison.all_runs([candidate])
        scored = sets.evaluate(self._caller, runs_of(candidate), *self._asked(rule), waiting)
        slices: list[tuple[SliceHeading, CheckResult]] = []
        if scored.page:
            _check_slice_count(scored.page.slice_count)
            slices = [(each, judge_value(rule, each, each.n)) for each in scored.page.slices]
        return combine(rule, judge_value(rule, scored, scored.n), slices)

    def _on_differences(self, rule: Rule, candidate: Side, baseline: Side) -> RuleResult:
        matched = comparison.match(self._caller, [baseline, candidate], self._question.rows)
        tested = paired_test(self._caller, matched, *self._asked(rule))
        self.size = matched.n + matched.left_out[1]
        self._note_datasets([*runs_of(baseline), *runs_of(candidate)], matched.datasets)
        self.unshared, self.skipped = tested.only_b, tested.only_a
        self.cautions.append(sentences.differing_columns(tested))
        metric = self._caller.metrics[rule.metric]
        levels, alpha = runs_of(candidate)[0].roles.levels, self._question.uncertainty.alpha
        slices: list[tuple[SliceHeading, CheckResult]] = []
        if tested.page:
            _check_slice_count(tested.page.slice_count)
            slices = [(s, judge_difference(rule, metric, s, s.n, levels, alpha)) for s in tested.page.slices]
        whole = judge_difference(rule, metric, tested, tested.n, levels, alpha)
        return replace(combine(rule, whole, slices), method=tested.method)


def _all_pending(rule: Rule) -> RuleResult:
    return RuleResult(0, None, None, None, None, "inconclusive", "all actuals are pending", None, rule)


def _check_slice_count(count: int) -> None:
    limits.SLICES_PAGE.enforce(count, "slices in a rule", "Slice more coarsely.")


def judge_value(rule: Rule, scores: Scores, n: int) -> CheckResult:
    """Judges a rule that needs no baseline."""
    value = scores.metrics[rule.metric]
    check = CheckResult(n, value, None, None, None, "pass", "within its limits", None)
    if fault := _broken_limit(rule, value, scores.undefined.get(rule.metric)):
        check.outcome, check.reason = "fail", fault
    return check


def judge_difference(
    rule: Rule, metric: Metric, judgement: Judgement, n: int, levels: Sequence[float], alpha: float
) -> CheckResult:
    """Judges a rule on a comparison in which the baseline is a, and the candidate is b."""
    found = judgement.metrics[rule.metric]
    reason = "there are too few independent rows for an interval"
    check = CheckResult(n, found.b, found.a, found.delta, found.interval, "inconclusive", reason, None)
    if fault := _broken_limit(rule, found.b, judgement.undefined.get(rule.metric)):
        check.outcome, check.reason = "fail", fault
    elif judgement.verdict == "tie":
        check.outcome, check.reason = "pass", "the predictions are the same"
    elif metric.quantile == 1 and not found.interval:
        check.reason = "the change of a maximum has no interval, so limit it with `max`"
    else:
        _judge_worsening(check, rule, metric, found, levels, alpha)
    return check


def combine(rule: Rule, whole: CheckResult, slices: Sequence[tuple[SliceHeading, CheckResult]]) -> RuleResult:
    """What comes of a rule, from what came of it on all rows together and on each slice."""
    result = RuleResult(**vars(whole), rule=rule)
    if not (rule.by or rule.veto_by):
        return result
    judged = [
        SliceResult(**vars(check), slice=heading.value, where=heading.where)
        for heading, check in slices
        if check.n >= (rule.min_rows or 0)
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


def _lacks_both(check: CheckResult) -> bool:
    return check.candidate is None and check.baseline is None


def _veto(result: RuleResult, slices: Sequence[SliceResult]) -> tuple[Outcome, str]:
    result.undecided = [each.slice for each in slices if each.outcome == "inconclusive"]
    failed = sum(each.outcome == "fail" for each in slices)
    reason = f"{failed or 'none'} of {counted(len(slices), 'slice')} {'fail' if failed > 1 else 'fails'}"
    if result.undecided:
        reason += f", with {len(result.undecided):,} undecided"
    return ("fail" if failed else result.outcome), reason


def _all_must_pass(result: RuleResult, slices: Sequence[SliceResult]) -> tuple[Outcome, str]:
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
    check: CheckResult,
    rule: Rule,
    metric: Metric,
    found: MetricDifference,
    levels: Sequence[float],
    alpha: float,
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
        check.outcome, check.interval = "pass", found.uncorrected
        least, most = worsening(found.uncorrected)
    elif least > tolerance:
        check.outcome = "fail"
    else:
        seen = metric.loss(found.b, levels) - before
        reach = most_alone - seen if seen < tolerance else seen - least
        check.rows_needed = inference.rows_needed(check.n, reach, abs(tolerance - seen), found.luck, alpha)
    if most < 0 <= tolerance:
        check.reason = f"it is better by {interval([-most, -least])}"
    else:
        check.reason = f"the worsening is {interval([least, most])}, and {number(tolerance)} is tolerated"
