"""May the candidate ship? Gets the numbers for each rule, on all rows and on each slice."""

from collections.abc import Sequence
from dataclasses import replace

from evalbook.analysis.rules import judge_difference, judge_value
from evalbook.domain.evaluation import SliceHeading
from evalbook.domain.gate import WORST_FIRST, GateResult, Rule, RuleResult, Ruling, SliceRuling, worst
from evalbook.domain.questions import CompareQuestion, Page, Rows, Slicing, Uncertainty
from evalbook.domain.run import Run
from evalbook.errors import Invalid, quoted
from evalbook.protocol import limits
from evalbook.reports.gate import markdown
from evalbook.scoring import metrics
from evalbook.services import references
from evalbook.services.caller import Caller
from evalbook.services.compare.comparison import paired_test
from evalbook.services.inspect.metrics import evaluate
from evalbook.services.runs import rescoring
from evalbook.wording import counted

_SHOWN_SLICES = 100


def gate(
    caller: Caller,
    candidate: str,
    baseline: str | None,
    rules: Sequence[Rule],
    uncertainty: Uncertainty,
    rows: Rows = "all",
) -> GateResult:
    run = references.to_judge(caller, candidate)
    base = references.to_judge(caller, baseline) if baseline else None
    if base and base.seq == run.seq:
        raise Invalid(
            "same_run",
            f"The candidate and the baseline are both {quoted(run.reference)}, so the gate would prove"
            f" nothing. Use an alias or {quoted(run.name + '@previous')} as the baseline.",
        )
    for rule in rules:
        _check(rule, has_baseline=base is not None)
    question = CompareQuestion(uncertainty=uncertainty, rows=rows)
    results = [_apply(caller, run, base, rule, question) for rule in rules]
    result = GateResult(
        outcome=worst(results),
        candidate=rescoring.current(caller.database, run),
        baseline=rescoring.current(caller.database, base) if base else None,
        confidence=uncertainty.confidence,
        rules=results,
    )
    result.markdown = markdown(result)
    return result


def _check(rule: Rule, has_baseline: bool) -> None:
    metrics.find(rule.metric)
    if rule.compares and not has_baseline:
        raise Invalid(
            "invalid_rule", f"The rule on {rule.metric} limits worsening, so it needs a `baseline`."
        )
    if not rule.compares and rule.max is None and rule.min is None:
        raise Invalid(
            "invalid_rule", f"The rule on {rule.metric} sets no limit. Add max, min or max_worsening."
        )


def _apply(caller: Caller, run: Run, base: Run | None, rule: Rule, question: CompareQuestion) -> RuleResult:
    question = replace(
        question, metric=rule.metric, metrics=[rule.metric], where=rule.where, average_by=rule.average_by
    )
    slicing = Slicing(rule.by, Page(limits.SLICES_PAGE.most), rule.bins) if rule.by else None
    slices: list[tuple[SliceHeading, Ruling]] = []
    if base and rule.compares:
        tested = paired_test(caller, base, run, question, slicing)
        whole = judge_difference(rule, tested, tested.n, run.roles.levels)
        if tested.page:
            _check_slice_count(tested.page.slice_count)
            slices = [(s, judge_difference(rule, s, s.n, run.roles.levels)) for s in tested.page.slices]
    else:
        scored = evaluate(caller, run, question, slicing)
        whole = judge_value(rule, scored, scored.n)
        if scored.page:
            _check_slice_count(scored.page.slice_count)
            slices = [(each, judge_value(rule, each, each.n)) for each in scored.page.slices]
    result = RuleResult(**vars(whole), rule=rule)
    if slicing:
        _add_slices(result, [SliceRuling(**vars(r), slice=s.value, where=s.where) for s, r in slices])
    return result


def _check_slice_count(count: int) -> None:
    limits.SLICES_PAGE.enforce(count, "slices in a rule", "Slice more coarsely.")


def _add_slices(result: RuleResult, slices: list[SliceRuling]) -> None:
    """The rule holds only if it holds on all rows together and on every slice that is large enough."""
    judged = [each for each in slices if each.n >= (result.rule.min_rows or 0)]
    judged.sort(key=lambda each: WORST_FIRST.index(each.outcome))
    result.slices = judged[:_SHOWN_SLICES]
    if not judged:
        result.outcome, result.reason = "fail", "no slice has enough rows to be judged"
        return
    outcome = worst(judged)
    count = sum(each.outcome == outcome for each in judged)
    reason = f"{outcome} in {count:,} of {counted(len(judged), 'slice')}"
    if len(judged) < len(slices):
        reason += f", leaving out {len(slices) - len(judged):,} below `min_rows`"
    if result.outcome != "pass":
        reason = f"on all rows {result.reason}; {reason}"
    result.outcome, result.reason = worst([result, *judged]), reason
